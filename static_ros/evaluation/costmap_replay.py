"""Replays a stream through the costmap model, and scores the lethal cells against the ground truth."""

import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from static_ros.data.scene import Frame
from static_ros.evaluation.costmap import DEPTH_LAYER, RESOLUTION_M, UPDATE_PERIOD_S, Costmap
from static_ros.evaluation.obstacle_metrics import DEFINITE_OBSTACLE_HEIGHTS, FLOOR_HEIGHT, estimate_ground_truth_plane
from static_ros.evaluation.sectors import back_project_reference
from static_ros.geometry.ground_plane import GroundPlane
from static_ros.geometry.point_cloud import transform_points
from static_ros.geometry.se3 import invert_transform, make_transform
from static_ros.obstacles import ObstacleFrame, RobotLimits
from static_ros.obstacles.depth_grid import compute_level_rotation

WINDOW_SIZE_M = 8.0
TOLERANCE_M = 0.15
MAX_GROUND_TRUTH_POINTS = 40_000


class CellScores(NamedTuple):
    """Boolean grids, limited to the layer's marking range."""

    floor: np.ndarray
    obstacles: np.ndarray
    verifiable: np.ndarray
    """The camera's lethal cells that lie on measured floor or near a measured obstacle."""
    false: np.ndarray
    missed: np.ndarray
    missed_by_lidar: np.ndarray

    def get_failures(self) -> dict[str, np.ndarray]:
        """For each metric, a failure flag per cell."""
        return {
            "cells_false": self.false[self.verifiable],
            "cells_missed": self.missed[self.obstacles],
            "cells_missed_by_lidar": self.missed_by_lidar[self.obstacles],
        }


class CostmapSnapshot(NamedTuple):
    """The lethal cells after one update."""

    lidar: np.ndarray
    depth: np.ndarray
    position: np.ndarray
    """The camera's xy in cells."""
    yaw: float
    scores: CellScores | None
    """None without a dense reference."""


class CostmapReplay:
    """The costmap's frame is on the floor. Where the camera's motion is unknown, the costmap starts empty again."""

    def __init__(self, has_dense_reference: bool) -> None:
        self._has_dense_reference, self._costmap = has_dense_reference, Costmap(WINDOW_SIZE_M)
        self._optical_to_map: np.ndarray | None = None
        self._update_stamp = -math.inf

    def add(self, frame: Frame, obstacle_frame: ObstacleFrame) -> CostmapSnapshot | None:
        """Add a frame that is not blind. Returns a snapshot if the costmap updates, at most every UPDATE_PERIOD_S."""
        if obstacle_frame.motion is None or self._optical_to_map is None:
            self._optical_to_map, self._update_stamp = None, -math.inf
            for layer in self._costmap.layers:
                layer.reset()
        else:
            self._optical_to_map = self._optical_to_map @ invert_transform(obstacle_frame.motion)
        is_due = frame.stamp - self._update_stamp > 0.95 * UPDATE_PERIOD_S
        if is_due and (plane := self._select_ground_plane(frame, obstacle_frame)):
            self._optical_to_map = _align_to_plane(self._optical_to_map, plane)
        if self._optical_to_map is None:
            return None
        position = self._optical_to_map[:2, 3]
        if frame.points is not None:
            returns = transform_points(self._optical_to_map, frame.points)
            is_obstacle = (returns[:, 2] > FLOOR_HEIGHT) & (returns[:, 2] < RobotLimits.robot_height)
            self._costmap.add_scan(position, returns[is_obstacle, :2])
        if not is_due:
            return None
        self._update_stamp = frame.stamp
        for layer in self._costmap.layers:
            layer.recenter(position)
        self._costmap.add_obstacles(self._optical_to_map, obstacle_frame.obstacles, obstacle_frame.clearing)
        cell_position = position / RESOLUTION_M - self._costmap.depth.first_cell
        heading = self._optical_to_map[:3, :3] @ compute_level_rotation(-self._optical_to_map[2, :3])[:, 0]
        scores = self._score_cells(frame, self._optical_to_map) if self._has_reference(frame) else None
        lidar, depth = (layer.lethal.copy() for layer in self._costmap.layers)
        return CostmapSnapshot(lidar, depth, cell_position, math.atan2(heading[1], heading[0]), scores)

    def _has_reference(self, frame: Frame) -> bool:
        return self._has_dense_reference and frame.depth is not None

    def _select_ground_plane(self, frame: Frame, obstacle_frame: ObstacleFrame) -> GroundPlane | None:
        if self._has_reference(frame):
            return estimate_ground_truth_plane(frame)
        if frame.mount and frame.mount.height and frame.mount.has_height_and_pitch:
            return GroundPlane(frame.mount.down, frame.mount.height)
        return obstacle_frame.ground_plane

    def _score_cells(self, frame: Frame, optical_to_map: np.ndarray) -> CellScores:
        assert frame.depth is not None
        pixels = np.flatnonzero(frame.depth)
        points = back_project_reference(frame, pixels[:: len(pixels) // MAX_GROUND_TRUTH_POINTS | 1])
        points, layer = transform_points(optical_to_map, points), self._costmap.depth
        cells, heights = np.floor(points[:, :2] / RESOLUTION_M).astype(np.intp) - layer.first_cell, points[:, 2]
        in_window = ((cells >= 0) & (cells < len(layer.lethal))).all(axis=1)

        def count_points(min_height: float, max_height: float) -> np.ndarray:
            counts = np.zeros(layer.lethal.shape, int)
            np.add.at(counts, tuple(cells[in_window & (heights > min_height) & (heights < max_height)].T), 1)
            return counts

        # Nav2's range limit is a 3D distance, so it is shortest on the floor.
        max_range = math.sqrt(max(DEPTH_LAYER.obstacle_max_range**2 - optical_to_map[2, 3] ** 2, 0))
        offsets = np.indices(layer.lethal.shape) - len(layer.lethal) // 2
        in_range = np.hypot(*offsets) * RESOLUTION_M < max_range
        floor = (count_points(-FLOOR_HEIGHT, FLOOR_HEIGHT) > 0) & in_range
        obstacles = (count_points(*DEFINITE_OBSTACLE_HEIGHTS) > 1) & in_range
        near_obstacle = _dilate_by_tolerance(count_points(FLOOR_HEIGHT, RobotLimits.robot_height + 0.1) > 0)
        verifiable = layer.lethal & in_range & (floor | near_obstacle)
        missed, missed_by_lidar = (
            obstacles & ~_dilate_by_tolerance(lethal) for lethal in (self._costmap.lethal, self._costmap.lidar.lethal)
        )
        return CellScores(floor, obstacles, verifiable, verifiable & ~near_obstacle, missed, missed_by_lidar)


def _align_to_plane(optical_to_map: np.ndarray | None, plane: GroundPlane) -> np.ndarray:
    """The pose with its xy and yaw kept, and its height and tilt taken from `plane`."""
    optical_to_base = np.eye(4)
    optical_to_base[:3, :3], optical_to_base[2, 3] = compute_level_rotation(plane.down).T, plane.height
    if optical_to_map is None:
        return optical_to_base
    x, y, _ = optical_to_map[:3, :3] @ optical_to_base[0, :3]
    return make_transform(np.array([0, 0, math.atan2(y, x)]), (*optical_to_map[:2, 3], 0)) @ optical_to_base


def _dilate_by_tolerance(cells: np.ndarray) -> np.ndarray:
    radius = round(TOLERANCE_M / RESOLUTION_M)
    return ndimage.binary_dilation(cells, np.hypot(*np.indices((2 * radius + 1,) * 2) - radius) <= radius)
