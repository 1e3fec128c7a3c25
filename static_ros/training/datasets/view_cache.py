"""Stores an RGB-D view as one uncompressed file, which loads in about a millisecond."""

from io import BytesIO
from pathlib import Path

import numpy as np

from static_ros.camera import Camera
from static_ros.files import write_atomically
from static_ros.training.synthesis.view import Pose, RgbdView


def write_view(path: Path, view: RgbdView) -> None:
    buffer, pose = BytesIO(), view.pose
    metadata = np.r_[view.camera.intrinsics, pose.rotation.ravel(), pose.position, view.has_floor]
    np.savez(buffer, rgb=view.rgb, depth=view.depth.astype(np.float16), confidence=view.confidence, metadata=metadata)
    write_atomically(path, buffer.getbuffer())


def read_view(path: Path) -> RgbdView:
    with np.load(path) as stored:
        rgb, depth, confidence = stored["rgb"], stored["depth"].astype(np.float32), stored["confidence"]
        intrinsics, rotation, position, has_floor = np.split(stored["metadata"], [4, 13, 16])
    camera = Camera.pinhole(rgb.shape[1], rgb.shape[0], *intrinsics.tolist())
    pose = Pose(rotation.reshape(3, 3).astype(np.float32), position.astype(np.float32))
    return RgbdView(rgb, depth, confidence, camera, pose, bool(has_floor[0]))
