"""The tracker's motion for a clip in which every frame is a keyframe, as training needs it."""

from collections.abc import Sequence

import numpy as np

from static_ros.camera import Camera
from static_ros.model.controls import MOTION_CHANNELS
from static_ros.tracking.config import TrackingConfig
from static_ros.tracking.tracker import Tracker
from static_ros.tracking.tracking_image import TrackingImage, get_size
from static_ros.tracking.warping import KeyframeWarp


def track_clip(
    images: Sequence[np.ndarray], inverse_depths: np.ndarray, camera: Camera, interval_s: float
) -> np.ndarray:
    """[time, MOTION_CHANNELS, h, w] from RGB `images` and [time, h, w] inverse depths. The first frame's is zero."""
    config = TrackingConfig()
    tracker = Tracker(config)
    motions = np.zeros((len(images), MOTION_CHANNELS, *inverse_depths.shape[1:]), np.float32)
    for index, (rgb, inverse_depth) in enumerate(zip(images, inverse_depths, strict=True)):
        image, stamp, tracking = TrackingImage.from_rgb(rgb, camera), index * interval_s, None
        if index:
            tracking = tracker.add_object_motion(tracker.track_frame(image, stamp))
            motions[index] = KeyframeWarp(tracking, config).make_network_motion(get_size(inverse_depth))
        tracker.set_keyframe(image, stamp, inverse_depth, tracker.get_continued_features(tracking))
    return motions
