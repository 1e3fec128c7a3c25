"""Estimates the gravity direction and the camera height from an RGB-D image."""

import math

import cv2
import numpy as np

from static_ros.geometry.normals import compute_surface_normals
from static_ros.training.synthesis.view import Pose, RgbdView, back_project

# Camera height range in metres. A horizontal plane nearer than this may be a table.
HAND_HELD_HEIGHTS = (0.95, 2.2)
MIN_FLOOR_FRACTION = 0.03
MAX_FLOOR_DEPTH_M = 25.0


def find_pose(view: RgbdView, heights: tuple[float, float] = HAND_HELD_HEIGHTS) -> tuple[Pose, bool]:
    """The camera's pose, and whether the floor was found. Without one, the height is that of the lowest point."""
    size = max(view.camera.width // 8, 2), max(view.camera.height // 8, 2)
    depth = 1 / cv2.resize(1 / view.depth, size, interpolation=cv2.INTER_AREA)
    usable = (cv2.resize(view.confidence, size, interpolation=cv2.INTER_AREA) > 8) & (depth < MAX_FLOOR_DEPTH_M)
    if usable.sum() < 20:
        return Pose.above_floor(heights[1], 0), False
    points = back_project(depth, view.camera.resized(*size))[usable]
    normals = compute_surface_normals(1 / depth, view.camera)[usable]
    down = _estimate_gravity(normals)
    drops, level = points @ down, normals @ down < -0.9
    lowest = float(np.percentile(drops, 99))
    floor = level & (drops > 0.85 * lowest)
    if floor.mean() > MIN_FLOOR_FRACTION:
        plane = _fit_plane(points[floor])
        height = float(1 / np.linalg.norm(plane))
        if heights[0] < height < heights[1] and height * plane @ down > 0.99:
            return _make_pose(height * plane, height), True
    return _make_pose(down, max(lowest, 0.2)), False


def _estimate_gravity(normals: np.ndarray) -> np.ndarray:
    """The direction to which most normals are parallel or orthogonal (Gupta and others, 2013)."""
    down = np.array([0, 0.98, 0.2])
    for degrees in (40, 30, 20, 15, 10):
        alignment, tolerance = np.abs(normals @ down), math.radians(degrees)
        level, upright = normals[alignment > math.cos(tolerance)], normals[alignment < math.sin(tolerance)]
        down = np.linalg.eigh(upright.T @ upright - level.T @ level - 0.01 * len(normals) * np.outer(down, down))[1][
            :, 0
        ]
        down *= np.sign(down[1])
    return down


def _fit_plane(points: np.ndarray) -> np.ndarray:
    """The p with p.x = 1, by reweighted least squares."""
    weights = np.ones(len(points))
    for _ in range(5):
        plane = np.linalg.lstsq(points * weights[:, None], weights, rcond=None)[0]
        weights = 1 / np.hypot(1, (points @ plane - 1) / 0.01)
    return plane


def _make_pose(down: np.ndarray, height: float) -> Pose:
    pitch, roll = math.asin(np.clip(down[2], -1, 1)), math.atan2(down[0], down[1])
    return Pose.above_floor(height, math.degrees(pitch), roll=math.degrees(roll))
