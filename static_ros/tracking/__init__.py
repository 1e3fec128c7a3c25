"""Motion between frames: features, pose, the dense warp, and keyframe selection."""
