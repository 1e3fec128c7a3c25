"""Removes range returns on the robot itself: masts, bumpers, a payload."""

from collections import deque

import numpy as np
from scipy.ndimage import maximum_filter
from scipy.spatial import KDTree

from static_ros.geometry.point_cloud import transform_points

HALF_EXTENT_M = 0.6  # of the occupancy grid, which is centered on the sensor
_CELL_SIZE_M = 0.05
_GRID_SHAPE = (round(2 * HALF_EXTENT_M / _CELL_SIZE_M),) * 3
_UPDATE_DISTANCE_M = 0.05
_BASELINE_UPDATE_COUNT = 5  # the reference scan is this many updates old, which is at least 0.25 m of travel
_STATIC_MATCH_DISTANCE_M = 0.1
_MIN_UPDATE_COUNT = 15
_MIN_OCCUPANCY = 0.8


class SelfFilter:
    """An occupancy grid, in the sensor's frame, of returns that move with the robot.

    A wall that the robot follows also has constant coordinates in that frame. It is excluded because an earlier scan
    contains the same points in the odometry frame.
    """

    def __init__(self) -> None:
        self._hit_counts = np.zeros(_GRID_SHAPE, np.int32)
        self._update_count = 0
        self._last_position = np.full(3, np.inf)
        self._recent_points: deque[np.ndarray] = deque(maxlen=_BASELINE_UPDATE_COUNT)
        self._body_cells: np.ndarray | None = None

    def update_occupancy(self, points: np.ndarray, sensor_to_odom: np.ndarray) -> None:
        """`points` are Nx3 in the sensor's frame."""
        if np.linalg.norm(sensor_to_odom[:3, 3] - self._last_position) < _UPDATE_DISTANCE_M:
            return
        self._last_position = sensor_to_odom[:3, 3]
        if len(self._recent_points) == _BASELINE_UPDATE_COUNT:
            candidates = points[_is_within(points, HALF_EXTENT_M)]
            if len(candidates):
                self._add_hits(candidates, transform_points(sensor_to_odom, candidates))
            self._update_count += 1
            body_cells = self._hit_counts > _MIN_OCCUPANCY * self._update_count
            self._body_cells = body_cells if self._update_count >= _MIN_UPDATE_COUNT and body_cells.any() else None
        self._recent_points.append(transform_points(sensor_to_odom, points[_is_within(points, 4 * HALF_EXTENT_M)]))

    def contains_points(self, points: np.ndarray) -> np.ndarray:
        is_on_robot = np.zeros(len(points), bool)
        if self._body_cells is not None:
            is_in_grid = _is_within(points, HALF_EXTENT_M)
            is_on_robot[is_in_grid] = self._body_cells[_to_cell_indices(points[is_in_grid])]
        return is_on_robot

    def _add_hits(self, points: np.ndarray, points_in_odom: np.ndarray) -> None:
        distances, _ = KDTree(self._recent_points[0]).query(
            points_in_odom, distance_upper_bound=_STATIC_MATCH_DISTANCE_M
        )
        if (is_moving := np.isinf(distances)).any():
            occupied = np.zeros(_GRID_SHAPE, bool)
            occupied[_to_cell_indices(points[is_moving])] = True
            self._hit_counts += maximum_filter(occupied, 3)  # range noise moves a return to an adjacent cell


def _is_within(points: np.ndarray, half_extent_m: float) -> np.ndarray:
    x, y, z = np.abs(points.T) < half_extent_m
    return x & y & z


def _to_cell_indices(points: np.ndarray) -> tuple[np.ndarray, ...]:
    return tuple(np.minimum((points + HALF_EXTENT_M) // _CELL_SIZE_M, _GRID_SHAPE[0] - 1).astype(np.intp).T)
