"""Angular sectors that separate the scored beams from the beams given to the estimator."""

import math
from dataclasses import replace

import numpy as np

from static_ros.data.scene import Frame, FrameStream

SECTOR_DEGREES = 8
"""Wide, because adjacent beams are strongly correlated."""
GUARD_DEGREES = 1


def compute_bearings(points: np.ndarray, frame: Frame) -> np.ndarray:
    """Degrees to the right of the optical axis in the upright image, of Nx3 points in the optical frame."""
    roll = math.radians(frame.mount.roll if frame.mount else 0)
    return np.degrees(np.arctan2(points[:, 0] * math.cos(roll) - points[:, 1] * math.sin(roll), points[:, 2]))


def back_project_reference(frame: Frame, pixels: np.ndarray) -> np.ndarray:
    """Nx3, of the reference's pixels with these flat indices."""
    assert frame.depth is not None
    camera = frame.camera.resized(*frame.depth.shape[::-1])
    rows, columns = np.divmod(pixels, camera.width)
    z = frame.depth.take(pixels)
    return np.stack([(columns - camera.cx) / camera.fx * z, (rows - camera.cy) / camera.fy * z, z], axis=1)


def is_reference_also_input(stream: FrameStream) -> bool:
    return stream.topics.get("reference", "") in (stream.topics.get("scan"), stream.topics.get("lidar"))


def split_beams(frame: Frame) -> Frame:
    """Sectors alternate: the estimator gets the points of one, and is scored on the next."""
    points, depth = frame.points, frame.depth
    if points is not None:
        points = points[compute_bearings(points, frame) % (2 * SECTOR_DEGREES) < SECTOR_DEGREES]
    if depth is not None:
        pixels = np.flatnonzero(depth)
        into_sector = (
            compute_bearings(back_project_reference(frame, pixels), frame) % (2 * SECTOR_DEGREES) - SECTOR_DEGREES
        )
        depth = depth.copy()
        depth.put(pixels[(into_sector < GUARD_DEGREES) | (into_sector > SECTOR_DEGREES - GUARD_DEGREES)], 0)
    return replace(frame, points=points, depth=depth)
