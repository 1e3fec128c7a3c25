"""Turns one camera's stream of depth results into obstacle points, clearing rays and a laser scan."""

from functools import cached_property
from typing import Any

import cv2
import numpy as np

from static_ros.geometry.point_cloud import project_to_pixels
from static_ros.geometry.se3 import invert_transform
from static_ros.obstacles.depth_grid import TOLERANCE_PER_RANGE, DepthGrid
from static_ros.obstacles.floor_parallax import FLOOR, RAISED, FloorParallax
from static_ros.obstacles.history import (
    CELL_SIZE_M,
    EMPTY_HISTORY,
    MAX_STORED_RANGE_M,
    MAX_STORED_SIGMA_M,
    ObstacleHistory,
)
from static_ros.obstacles.limits import DEFAULT_LIMITS, RobotLimits
from static_ros.obstacles.scan import Scan, project_to_scan

# A stored obstacle in view within this depth explains a blind frame: the robot is facing it.
MAX_BLOCKING_DEPTH_M = 1.0
_AXIS_BITS, _INDEX_BITS = 14, 16


class ObstacleFrame:
    """One frame's planner inputs. Each is computed when first read, and stays valid after later frames."""

    def __init__(
        self,
        result: Any,
        grid: DepthGrid,
        obstacle_mask: np.ndarray,
        marks: np.ndarray,
        stored_points: np.ndarray,
        motion: np.ndarray | None,
    ) -> None:
        self.ground_plane = grid.ground_plane
        """The floor in this frame's depth; None if there is none, and no mount."""
        self.motion = motion
        """The 4x4 from the optical frame of the last frame that was not blind to this one's; None if unknown."""
        self._result, self._grid, self._obstacle_mask = result, grid, obstacle_mask
        self._marks, self._stored_points = marks, stored_points

    @cached_property
    def is_valid(self) -> bool:
        """Whether to publish. False for a blind frame, so that a costmap times out on a covered lens.

        It stays true while the robot faces a stored obstacle that fills the view, so that the robot can turn away.
        """
        if not self._result.blind:
            return True
        in_view = project_to_pixels(self._stored_points, self._grid.camera)[0]
        return bool((self._stored_points[in_view, 2] < MAX_BLOCKING_DEPTH_M).any())

    @cached_property
    def obstacles(self) -> np.ndarray:
        """Nx3 float32 in the optical frame: this frame's marks, one per voxel, range returns and stored obstacles."""
        # A costmap layer could not clear a return outside the view.
        in_view = project_to_pixels(self._range_obstacles, self._grid.camera)[0]
        return np.concatenate([self._marks, self._range_obstacles[in_view], self._stored_points])

    @cached_property
    def clearing(self) -> np.ndarray:
        """Nx3 float32 in the optical frame: the ends of free rays."""
        return self._grid.compute_clearing_points()

    @cached_property
    def scan(self) -> Scan:
        extra_points = np.concatenate([self._range_obstacles, self._stored_points])
        return project_to_scan(self._grid, self._obstacle_mask, extra_points)

    @cached_property
    def obstacle_mask(self) -> np.ndarray:
        """HxW bool at the depth's size: the pixels that are marked."""
        mask = self._obstacle_mask.astype(np.uint8)
        mask[project_to_pixels(self._range_obstacles, self._grid.camera)[1:]] = 1
        return cv2.resize(mask, self._result.camera.size, interpolation=cv2.INTER_NEAREST_EXACT) > 0

    @cached_property
    def _range_obstacles(self) -> np.ndarray:
        """The range returns within the robot's height. They are measured, so the depth's tolerance does not apply."""
        points, grid = self._result.range_points, self._grid
        if points is None:
            return EMPTY_HISTORY.points
        points = points.astype(np.float32)
        x, y, z = (points @ grid.level_to_optical).T
        ranges = np.hypot(x, y)
        heights = grid.measured_plane.heights(points) if grid.measured_plane else np.inf
        is_raised = heights > grid.limits.min_height + TOLERANCE_PER_RANGE * ranges
        return points[is_raised & (z <= grid.overhead_clearance) & (ranges <= grid.limits.max_range)]


class ObstacleDetector:
    """Holds one camera's stored obstacles. Pass it each DepthResult in order, blind ones included."""

    def __init__(self, limits: RobotLimits = DEFAULT_LIMITS) -> None:
        self.limits = limits
        """May be replaced between frames."""
        self.reset()

    def reset(self) -> None:
        """Delete the stored obstacles."""
        self._history = EMPTY_HISTORY
        self._parallax: FloorParallax | None = None
        self._stamp: float | None = None
        self._pose: np.ndarray | None = None

    def update(self, result: Any) -> ObstacleFrame:
        grid, motion = DepthGrid(result, self.limits), self._get_motion(result)
        elapsed_s = 0.0 if self._stamp is None else max(result.stamp - self._stamp, 0.0)
        history = self._history if motion is None else self._history.propagate(motion)
        labels = self._label_by_parallax(result, grid, motion)
        grid.set_floor(grid.ambiguous_mask & (labels == FLOOR))

        pixels = np.flatnonzero(grid.candidate_mask & ~grid.flying_mask)
        depth = grid.depth.take(pixels)
        x, y, z = (depth * component.take(pixels) for component in (grid.ray_x, grid.ray_y, grid.ray_z))
        pending_s = np.zeros(len(pixels), np.float32)
        uncertain = np.flatnonzero(~(grid.confident_mask | (labels == RAISED)).take(pixels))
        # A distant mark waits for parallax. An imminent one cannot, so recurrence confirms it.
        min_pending_s = np.where(grid.imminent_mask.take(pixels[uncertain]), 0, np.finfo(np.float32).tiny)
        recurrence_s = history.compute_pending_times(grid, x[uncertain], y[uncertain], elapsed_s)
        pending_s[uncertain] = np.maximum(recurrence_s, min_pending_s)
        obstacle_mask = np.zeros(grid.depth.shape, bool)
        obstacle_mask.ravel()[pixels] = pending_s <= 0

        voxels, is_cell_representative = _select_voxels(x, y, z, pending_s > 0)
        pixels, pending_s = pixels[voxels], pending_s[voxels]
        points = grid.rays.reshape(-1, 3).take(pixels, axis=0) * depth[voxels, None]
        # With unknown motion, the stored points are near enough to confirm marks, but not to be published.
        stored = EMPTY_HISTORY if motion is None else history.select_persistent(grid, obstacle_mask, elapsed_s)
        if not result.blind:
            ranges = grid.range.take(pixels)
            is_accurate = (ranges <= MAX_STORED_RANGE_M) & (ranges * grid.sigma.take(pixels) <= MAX_STORED_SIGMA_M)
            is_stored = is_cell_representative & (is_accurate | (pending_s > 0))
            self._history = stored.extend(ObstacleHistory.from_points(points[is_stored], pending_s[is_stored]))
            self._stamp, self._pose = result.stamp, result.pose
        return ObstacleFrame(
            result, grid, obstacle_mask, points.compress(pending_s <= 0, axis=0), stored.points, motion
        )

    def _label_by_parallax(self, result: Any, grid: DepthGrid, motion: np.ndarray | None) -> np.ndarray:
        labels = np.zeros_like(grid.depth)
        if result.blind:
            return labels
        if grid.measured_plane is None:
            self._parallax = None
        elif self._parallax is None or motion is None or self._parallax.image.shape != grid.depth.shape:
            self._parallax = FloorParallax.from_result(result, grid)
        else:
            self._parallax, labels = self._parallax.update(result, grid, motion)
        return labels

    def _get_motion(self, result: Any) -> np.ndarray | None:
        """The 4x4 from the optical frame of the history to that of `result`, or None if it is unknown."""
        if self._stamp is None or result.stamp < self._stamp:
            return None
        pose, visual_motion = result.pose, result.visual_motion
        if pose is not None and self._pose is not None:
            return invert_transform(pose) @ self._pose
        if visual_motion is not None and visual_motion.previous_stamp == self._stamp:
            return visual_motion.transform
        return np.eye(4) if result.stamp == self._stamp else None


def _select_voxels(x: np.ndarray, y: np.ndarray, z: np.ndarray, is_pending: np.ndarray) -> tuple[np.ndarray, ...]:
    """The index of one point per voxel, and whether each represents its ground cell.

    The representative is a confirmed point if there is one, and the nearest to the camera's height. It is the last to
    leave the view on approach, so a person who walks away is seen to be gone even if their feet were below the view.
    """
    offset = 1 << (_AXIS_BITS - 1)
    voxels = np.clip(np.array([x, y, z]) / CELL_SIZE_M + offset, 0, 2 * offset - 1).astype(np.int16)
    # Adjacent pixels mostly share a voxel, so only the first of each run is sorted.
    indices = np.flatnonzero(np.logical_or.reduce([_is_first_of_run(values) for values in (*voxels, is_pending)]))
    row, column, layer = voxels.take(indices, axis=1).astype(np.int64)
    rank = (is_pending[indices] * offset + np.abs(layer - offset)) << 1 | (layer < offset)
    keys = (row << _AXIS_BITS | column) << (_AXIS_BITS + 2) | rank
    # Sorting keys with the index in their low bits is several times faster than np.unique.
    packed = np.sort(keys << _INDEX_BITS | indices)
    packed = packed[_is_first_of_run(packed >> _INDEX_BITS)]
    return packed & ((1 << _INDEX_BITS) - 1), _is_first_of_run(packed >> (_INDEX_BITS + _AXIS_BITS + 2))


def _is_first_of_run(values: np.ndarray) -> np.ndarray:
    is_first = np.ones(len(values), bool)
    is_first[1:] = values[1:] != values[:-1]
    return is_first
