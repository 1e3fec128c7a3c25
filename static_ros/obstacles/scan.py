"""Projects the obstacles within the robot's height into the ranges of a LaserScan."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from static_ros.obstacles.depth_grid import DepthGrid

MIN_ANGLE_INCREMENT = math.radians(0.5)
# Every depth edge is uncertain, so a few such pixels must not invalidate a beam.
MAX_UNCERTAIN_FRACTION = 0.2


class Scan(NamedTuple):
    ranges: np.ndarray
    """float32 metres, counterclockwise: +Inf is free as far as `range_max`, and NaN is unknown."""
    angle_min: float
    angle_increment: float
    range_min: float
    range_max: float
    pose: np.ndarray
    """4x4, the scan's frame to the optical frame. It lies at the camera, with z up and x the camera's heading."""


def project_to_scan(grid: DepthGrid, obstacle_mask: np.ndarray, extra_points: np.ndarray) -> Scan:
    """A beam ends at its nearest obstacle. One without an obstacle is +Inf if it is observed to be free, else NaN.

    `extra_points` are Nx3 further obstacles in the optical frame, which may lie below the image.
    """
    # At least a pixel wide, so that no beam falls between two pixels.
    increment = max(MIN_ANGLE_INCREMENT, 1.05 / min(grid.camera.fx, grid.camera.fy))
    beams = _compute_beam_indices(grid.ray_x, grid.ray_y, increment)
    first_beam = int(beams.min())
    beams -= first_beam
    beam_count = int(beams.max()) + 1

    # A beam clears up to its end, so an uncertain obstacle ends it one sigma early.
    ranges = grid.range / np.where(grid.uncertain_mask, grid.sigma_factor, np.float32(1))
    nearest = np.full(beam_count, np.inf, np.float32)
    np.minimum.at(nearest, beams[obstacle_mask], ranges[obstacle_mask])
    x, y, _ = (extra_points @ grid.level_to_optical).T
    extra_beams = _compute_beam_indices(x, y, increment) - first_beam
    in_scan = (extra_beams >= 0) & (extra_beams < beam_count)
    np.minimum.at(nearest, extra_beams[in_scan], np.hypot(x, y)[in_scan])

    # Where each ray leaves the robot's height, through the floor or overhead.
    ceiling_depth = np.float32(max(grid.overhead_clearance, 1e-3)) / np.maximum(grid.ray_z, 1e-9)
    exit_range = np.minimum(ceiling_depth, grid.floor_depth) * grid.range_per_depth
    is_valid = grid.depth > 0
    observed_range = np.zeros(beam_count, np.float32)
    np.maximum.at(observed_range, beams.ravel(), (exit_range * is_valid).ravel())
    # A camera that looks down does not see far, and +Inf is free only as far as range_max.
    observed = np.sort(observed_range[observed_range > 0]) if is_valid.any() else [math.inf]
    range_max = min(float(observed[len(observed) // 2]), grid.limits.max_range)

    may_be_occupied = grid.uncertain_mask & (ranges < np.minimum(exit_range, range_max))
    is_free = observed_range >= range_max
    if may_be_occupied.any():
        uncertain_count, valid_count = (np.bincount(beams[m], None, beam_count) for m in (may_be_occupied, is_valid))
        is_free &= uncertain_count <= MAX_UNCERTAIN_FRACTION * valid_count
    is_unconfirmed = grid.candidate_mask & ~obstacle_mask & ~grid.flying_mask
    is_free[beams[is_unconfirmed & (ranges <= range_max)]] = False
    scan_ranges = np.where(nearest <= range_max, nearest, np.where(is_free, np.inf, np.nan)).astype(np.float32)
    pose = np.eye(4)
    pose[:3, :3] = grid.level_to_optical
    return Scan(scan_ranges, first_beam * increment, increment, 0.0, range_max, pose)


def _compute_beam_indices(x: np.ndarray, y: np.ndarray, increment: float) -> np.ndarray:
    if not x.size:
        return np.zeros(0, np.intp)
    # cv2.phase is several times faster than np.arctan2. Its range is 0 to 2 pi.
    return np.rint((cv2.phase(-x, -y).reshape(x.shape) - math.pi) / increment).astype(np.intp)
