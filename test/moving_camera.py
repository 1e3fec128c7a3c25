"""Exact results of a camera that moves among the boxes of `boxes.py`, with the costmap's frame as its odometry."""

import numpy as np
from boxes import CAMERA, depth_of, world_from_optical
from fake_estimator import make_fake_result

from static_ros.sensors.optical import OPTICAL_TO_BODY

SMALL_CAMERA = CAMERA.resized(160, 128)


def make_result(boxes, mount, distance, stamp, sigma=0.05, **changes):
    """The result after driving `distance` metres ahead, which is the odometry's x."""
    depth, _ = depth_of([corners - (0, 0, distance) for corners in boxes], mount, SMALL_CAMERA)
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = OPTICAL_TO_BODY[:3, :3] @ world_from_optical(mount), (distance, 0.01, mount.height)
    fields = {"uncertainty": np.full_like(depth, sigma), "mount": mount, "stamp": stamp, "pose": pose}
    return make_fake_result(depth, SMALL_CAMERA, **fields | changes)
