"""Converts a frame with partial depth to a view with dense depth, label confidence and a pose."""

from collections.abc import Callable
from dataclasses import replace

import cv2
import numpy as np

from static_ros.data.scene import Frame
from static_ros.training.labels.floor import HAND_HELD_HEIGHTS, find_pose
from static_ros.training.labels.sky import find_sky
from static_ros.training.synthesis.fill import fill_smoothly, resize_depth
from static_ros.training.synthesis.view import MAX_CONFIDENCE, SKY_DEPTH, Pose, RgbdView

Densifier = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""(RGB, depth with 0 for holes) to dense depth."""

MIN_DEPTH = 0.1
# Larger images are downscaled: no input size uses their detail.
MAX_PIXELS = 1280 * 720
INTERPOLATED_CONFIDENCE, EXTRAPOLATED_CONFIDENCE, SKY_CONFIDENCE = 16, 2, 32


def interpolate(rgb: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """Interpolates inverse depth, and extends each column's topmost measurement upwards at constant depth."""
    measured = depth > 0
    dense = 1 / fill_smoothly(1 / np.maximum(depth, MIN_DEPTH), measured)
    covered = cv2.dilate(measured.view(np.uint8), np.ones((1, 9), np.uint8))
    rows = np.maximum(np.arange(len(depth))[:, None], covered.argmax(0))
    return np.take_along_axis(dense, rows, 0)


def label_frame(
    frame: Frame,
    max_depth: float,
    outdoor: bool = False,
    densify: Densifier = interpolate,
    heights: tuple[float, float] = HAND_HELD_HEIGHTS,
) -> RgbdView:
    """The pose comes from `frame.mount`, or else from a floor plane within the range `heights` below the camera."""
    assert frame.depth is not None
    shrink = min(1.0, (MAX_PIXELS / (frame.camera.width * frame.camera.height)) ** 0.5)
    camera = frame.camera.resized(*(round(side * shrink) for side in frame.camera.size))
    rgb, depth = frame.camera.rectify(frame.rgb, camera.size), resize_depth(frame.depth, camera.size)
    measured = (depth > MIN_DEPTH) & (depth < max_depth)
    if not measured.any():
        return RgbdView(rgb, np.ones_like(depth), np.zeros(depth.shape, np.uint8), camera)

    dense = np.where(measured, depth, densify(rgb, depth * measured))
    between = cv2.morphologyEx(measured.view(np.uint8), cv2.MORPH_CLOSE, np.ones((11, 11), np.uint8)) > 0
    confidence = np.select(
        [measured, between], [MAX_CONFIDENCE, INTERPOLATED_CONFIDENCE], EXTRAPOLATED_CONFIDENCE * outdoor
    ).astype(np.uint8)
    if outdoor:
        sky = find_sky(rgb, depth * measured, camera.cy)
        dense[sky], confidence[sky] = SKY_DEPTH, SKY_CONFIDENCE
    view = RgbdView(rgb, dense, confidence, camera)
    mount = frame.mount
    if mount and mount.height is not None and mount.pitch is not None:
        return replace(view, pose=Pose.above_floor(mount.height, mount.pitch, roll=mount.roll), has_floor=True)
    pose, has_floor = find_pose(view, (0.8 * mount.height, 1.25 * mount.height) if mount and mount.height else heights)
    return replace(view, pose=pose, has_floor=has_floor)
