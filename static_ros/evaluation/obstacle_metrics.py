"""Scores the detected obstacles against the ground truth, per direction."""

import math

import cv2
import numpy as np
from scipy.ndimage import minimum_filter1d

from static_ros import metrics
from static_ros.data.scene import Frame
from static_ros.evaluation.sectors import back_project_reference, compute_bearings
from static_ros.geometry.ground_plane import SAMPLES, GroundPlane, estimate_ground_plane
from static_ros.obstacles import ObstacleFrame, RobotLimits

DIRECTION_DEGREES = 2
# Heights in metres. Between FLOOR_HEIGHT and a definite obstacle, ground-truth noise dominates.
FLOOR_HEIGHT = RobotLimits.min_height
DEFINITE_OBSTACLE_HEIGHTS = (2 * FLOOR_HEIGHT, RobotLimits.robot_height - 0.2)


class GroundTruthObstacles:
    """Sampled ground-truth pixels, classified as floor or obstacle. Without a ground plane, all are obstacles."""

    def __init__(self, frame: Frame, pixels: np.ndarray, near: float) -> None:
        assert frame.depth is not None
        self._pixels, self._shape, self._near = pixels, frame.depth.shape, near
        points = back_project_reference(frame, pixels)
        self._true = points[:, 2]
        self._floor = (
            estimate_ground_truth_plane(frame) if (self._true < metrics.DELTA**2 * near).any() or frame.mount else None
        )
        heights = (
            self._floor.heights(points) if self._floor else np.full(len(points), np.mean(DEFINITE_OBSTACLE_HEIGHTS))
        )
        self._off_floor = heights > FLOOR_HEIGHT
        self._directions = ((compute_bearings(points, frame) + 90) // DIRECTION_DEGREES).astype(np.intp)
        self._definite = self._find_nearest_per_direction(
            self._true, (heights > DEFINITE_OBSTACLE_HEIGHTS[0]) & (heights < DEFINITE_OBSTACLE_HEIGHTS[1])
        )
        self._possible = _min_over_neighbors(self._find_nearest_per_direction(self._true, self._off_floor))

    def compare(self, predicted: np.ndarray, obstacle_frame: ObstacleFrame) -> dict[str, np.ndarray]:
        """For each metric, a failure flag per sample. `predicted` is the depth at the same pixels."""
        failures = {
            "near_too_far": metrics.is_too_far(predicted, self._true)[self._off_floor & (self._true < self._near)]
        }
        if min(predicted.min(), self._true.min()) >= self._near:
            return failures
        reported = self._find_nearest_per_direction(predicted, self._sample_obstacle_mask(obstacle_frame))
        # Without a true floor, a pixel that is rightly taken for floor must not count as a miss.
        seen = _min_over_neighbors(
            reported if self._floor else self._find_nearest_per_direction(predicted, self._off_floor)
        )
        return failures | {
            "obstacles_missed": metrics.is_too_far(seen, self._definite)[self._definite < self._near],
            "obstacles_phantom": metrics.is_too_far(self._possible, reported)[reported < self._near],
        }

    def _sample_obstacle_mask(self, obstacle_frame: ObstacleFrame) -> np.ndarray:
        mask = obstacle_frame.obstacle_mask
        resized = cv2.resize(mask.view(np.uint8), self._shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        return resized.take(self._pixels) > 0

    def _find_nearest_per_direction(self, depth: np.ndarray, selection: np.ndarray) -> np.ndarray:
        """The minimum selected depth per direction; infinite where there is none."""
        nearest = np.full(180 // DIRECTION_DEGREES + 1, np.inf, depth.dtype)
        np.minimum.at(nearest, self._directions[selection], depth[selection])
        return nearest


def _min_over_neighbors(nearest: np.ndarray) -> np.ndarray:
    """Adjacent directions match too, to tolerate registration error."""
    return minimum_filter1d(nearest, 3)


def estimate_ground_truth_plane(frame: Frame) -> GroundPlane | None:
    """Fitted to block means of inverse depth, which fill the gaps between a lidar's rings."""
    assert frame.depth is not None
    measured = frame.depth > 0
    scale = min(1, math.sqrt(SAMPLES / measured.size))
    camera = frame.camera.resized(*(max(round(side * scale), 1) for side in measured.shape[::-1]))
    inverse = np.divide(1, frame.depth, out=np.zeros_like(frame.depth), where=measured)
    fraction, total = (
        cv2.resize(each, camera.size, interpolation=cv2.INTER_AREA) for each in (measured.astype(np.float32), inverse)
    )
    # A scan is one line in a level plane, which must not be fitted as the floor.
    is_surface = cv2.morphologyEx((total > 0).view(np.uint8), cv2.MORPH_OPEN, np.ones((5, 5), np.uint8)) > 0
    return estimate_ground_plane(
        np.divide(fraction, total, out=np.zeros_like(total), where=is_surface), camera, frame.mount
    )
