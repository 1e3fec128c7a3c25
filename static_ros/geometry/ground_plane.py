"""Fits the ground plane to a depth map, by RANSAC."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from static_ros.camera import Camera, Mount
from static_ros.geometry.normals import compute_surface_normals

SAMPLES = 1000
RANSAC_TRIAL_COUNT = 64
# In camera heights: the inlier threshold, and the depth below a plane at which a point counts against it.
THICKNESS, BELOW_THRESHOLD = 0.03, 0.1
MIN_AREA_FRACTION = 0.03
# Degrees from the expected direction of gravity to a sample's normal, beyond the tilt that is allowed.
NORMAL_TOLERANCE_DEG = 20
# Degrees by which the floor may be tilted from what a mount with a pitch says, and from a guess without one.
MAX_TILT_DEG, MAX_TILT_WITHOUT_PITCH_DEG = 6, 50
DEFAULT_PITCH_DEG = 20
# The floor's distance over the mount's height. A plane that is much nearer is the top of an object.
HEIGHT_RATIOS = (0.85, 1.5)


class GroundPlane(NamedTuple):
    down: np.ndarray
    """A unit vector in the optical frame."""
    height: float
    """Of the camera, in the depth map's metres."""
    area_fraction: float = 0.0
    """Of the image that lies on it."""

    def heights(self, points: np.ndarray) -> np.ndarray:
        """How far above the floor each of ...x3 points lies."""
        return self.height - points @ self.down.astype(points.dtype)


def estimate_ground_plane(depth: np.ndarray, camera: Camera, mount: Mount | None) -> GroundPlane | None:
    """The floor as this depth shows it, near where the mount expects it; else the mount's own, or None."""
    mount = mount or Mount()
    tilt = MAX_TILT_WITHOUT_PITCH_DEG if mount.pitch is None else MAX_TILT_DEG
    down = Mount(None, DEFAULT_PITCH_DEG if mount.pitch is None else mount.pitch, mount.roll).down
    heights = (HEIGHT_RATIOS[0] * mount.height, HEIGHT_RATIOS[1] * mount.height) if mount.height else (0, math.inf)
    inverse_depth = np.divide(1, depth, out=np.zeros_like(depth), where=depth > 0)
    plane = fit_ground_plane(inverse_depth, camera, down, tilt, heights)
    if plane is None and mount.height and mount.has_height_and_pitch:
        return GroundPlane(down, mount.height)
    return plane


def fit_ground_plane(
    inverse_depth: np.ndarray,
    camera: Camera,
    down: np.ndarray,
    max_tilt: float,
    heights: tuple[float, float] = (0, math.inf),
) -> GroundPlane | None:
    """The large plane with few points below it that is within `max_tilt` degrees of horizontal.

    A plane is the vector p for which p @ point = 1: its normal over its distance.
    """
    factor = min(1.0, math.sqrt(SAMPLES / inverse_depth.size))
    size = max(round(camera.width * factor), 2), max(round(camera.height * factor), 2)
    inverse_depth, camera = cv2.resize(inverse_depth, size), camera.resized(*size)
    is_valid = inverse_depth > 0
    points, normals = (
        camera.rays()[is_valid] / inverse_depth[is_valid, None],
        -compute_surface_normals(inverse_depth, camera)[is_valid],
    )
    is_level = normals @ down > math.cos(math.radians(max_tilt + NORMAL_TOLERANCE_DEG))
    if is_level.sum() < max(MIN_AREA_FRACTION * is_valid.size, 3):
        return None

    def is_plausible(planes: np.ndarray) -> np.ndarray:
        inverse_distance = np.linalg.norm(planes, axis=-1)
        is_horizontal = planes @ down > inverse_distance * math.cos(math.radians(max_tilt))
        return is_horizontal & (inverse_distance * heights[0] < 1) & (inverse_distance > 1 / heights[1])

    planes = _sample_planes(points[is_level])
    planes = planes[is_plausible(planes)]
    if not len(planes):
        return None
    offsets = planes @ points.T - 1
    facing = planes @ normals.T > np.linalg.norm(planes, axis=1, keepdims=True) * math.cos(
        math.radians(NORMAL_TOLERANCE_DEG)
    )
    support = (np.maximum(1 - np.square(offsets / THICKNESS), 0) * facing).sum(1)
    best = np.argmax(support - 2 * (offsets > BELOW_THRESHOLD).sum(1))
    plane, candidates = planes[best], points[facing[best]].astype(float)
    for _ in range(3):
        inliers = candidates[np.abs(candidates @ plane - 1) < THICKNESS]
        if len(inliers) < max(MIN_AREA_FRACTION * is_valid.size, 3):
            return None
        plane = np.linalg.lstsq(inliers, np.ones(len(inliers)), rcond=None)[0]
    if not is_plausible(plane) or (points @ plane > 1 + BELOW_THRESHOLD).sum() > len(inliers) / 2:
        return None
    height = float(1 / np.linalg.norm(plane))
    return GroundPlane(plane * height, height, len(inliers) / is_valid.size)


def _sample_planes(points: np.ndarray) -> np.ndarray:
    """Planes through triples of points, drawn the same way each time so that equal depth gives an equal floor."""
    a, b, c = points[np.random.default_rng(0).integers(len(points), size=(3, RANSAC_TRIAL_COUNT))]
    normals = np.cross(b - a, c - a)
    distances = (normals * a).sum(1, keepdims=True)
    return np.divide(normals, distances, out=np.zeros_like(normals), where=np.abs(distances) > 1e-9)
