"""Obstacle points of earlier frames: they confirm uncertain marks, and persist until they are observed to be gone."""

from typing import NamedTuple

import cv2
import numpy as np

from static_ros.geometry.point_cloud import project_to_pixels
from static_ros.obstacles.depth_grid import KERNEL_3X3, DepthGrid

CELL_SIZE_M = 0.05
# An uncertain mark is published after it has recurred in the same or an adjacent cell for this long.
CONFIRMATION_TIME_S = 0.3
# Marks beyond this range, or with a larger sigma of range, are too inaccurate to store.
MAX_STORED_RANGE_M, MAX_STORED_SIGMA_M = 2.5, 0.35
# A point this close to the camera's vertical axis is inside the robot, which has therefore driven over it.
MIN_STORED_RANGE_M = 0.08
# The log depth ratio beyond which a pixel shows another surface than the point, in sigmas and at least.
GATE_SIGMAS, MIN_GATE = 1.0, 0.1
# Within the gate, a low obstacle and the floor behind it cannot be told apart in one frame. The point is deleted once
# its pixel has been floor, and farther by MISS_RATIO, for MAX_MISS_TIME_S. One frame counts MAX_FRAME_TIME_S at most.
MISS_RATIO, MAX_MISS_TIME_S, MAX_FRAME_TIME_S = 0.03, 0.6, 0.35
MAX_POINT_COUNT = 4000
_TABLE_RADIUS = 64


class ObstacleHistory(NamedTuple):
    """Immutable, so that an ObstacleFrame stays valid after later frames."""

    points: np.ndarray
    """Nx3 float32 in the optical frame."""
    pending_s: np.ndarray
    """The time until each point is confirmed; 0 or less once it is."""
    missed_s: np.ndarray

    @classmethod
    def from_points(cls, points: np.ndarray, pending_s: np.ndarray) -> "ObstacleHistory":
        return cls(points, pending_s, np.zeros_like(pending_s))

    def propagate(self, transform: np.ndarray) -> "ObstacleHistory":
        """The history in another optical frame."""
        transform = transform.astype(np.float32)
        return self._replace(points=self.points @ transform[:3, :3].T + transform[:3, 3])

    def compute_pending_times(self, grid: DepthGrid, x: np.ndarray, y: np.ndarray, elapsed_s: float) -> np.ndarray:
        """The time until confirmation of uncertain marks at `x`, `y` in the level frame."""
        table = np.full((2 * _TABLE_RADIUS + 1,) * 2, CONFIRMATION_TIME_S, np.float32)
        stored_x, stored_y, _ = (self.points @ grid.level_to_optical).T
        np.minimum.at(table.ravel(), _compute_table_indices(stored_x, stored_y), self.pending_s - np.float32(elapsed_s))
        return cv2.erode(table, KERNEL_3X3).take(_compute_table_indices(x, y))

    def select_persistent(self, grid: DepthGrid, obstacle_mask: np.ndarray, elapsed_s: float) -> "ObstacleHistory":
        """The confirmed points that this frame neither measures again nor observes to be gone."""
        x, y, _ = (self.points @ grid.level_to_optical).T
        ranges = np.hypot(x, y)
        keep = (self.pending_s <= 0) & (ranges > MIN_STORED_RANGE_M) & (ranges <= grid.limits.max_range)
        indices, rows, columns = project_to_pixels(self.points, grid.camera)
        # NaN where the pixel is masked, which keeps the point.
        log_ratio = np.log(grid.depth[rows, columns] / self.points[indices, 2])
        gate = np.maximum(GATE_SIGMAS * grid.sigma[rows, columns], MIN_GATE)
        may_clear = ~grid.uncertain_mask[rows, columns] & (grid.depth[rows, columns] > grid.min_depth)
        is_marked = cv2.dilate(obstacle_mask.view(np.uint8), KERNEL_3X3)[rows, columns] > 0
        missed_s = self.missed_s.copy()
        missed_s[indices[may_clear & (log_ratio > MISS_RATIO)]] += min(elapsed_s, MAX_FRAME_TIME_S)
        keep[indices[(may_clear & (log_ratio > gate)) | (is_marked & (np.abs(log_ratio) <= gate))]] = False
        keep &= missed_s < MAX_MISS_TIME_S
        return ObstacleHistory(self.points[keep], self.pending_s[keep], missed_s[keep])

    def extend(self, newer: "ObstacleHistory") -> "ObstacleHistory":
        """Beyond MAX_POINT_COUNT, the oldest points are dropped."""
        return ObstacleHistory(*(np.concatenate(pair)[-MAX_POINT_COUNT:] for pair in zip(self, newer, strict=True)))


EMPTY_HISTORY = ObstacleHistory.from_points(np.zeros((0, 3), np.float32), np.zeros(0, np.float32))


def _compute_table_indices(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Positions beyond the table share its border cells."""
    row, column = (
        np.clip(values / CELL_SIZE_M + _TABLE_RADIUS, 0, 2 * _TABLE_RADIUS).astype(np.intp) for values in (x, y)
    )
    return row * (2 * _TABLE_RADIUS + 1) + column
