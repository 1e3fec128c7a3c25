"""Estimates the offset between the image stamps and the odometry's clock, by aligning their rotations in time.

Translation is not used: its scale is unknown in the images, and wheel slip during acceleration looks like a delay.
An offset is therefore observable only while the angular velocity changes.
"""

import math
from collections import deque
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from static_ros.geometry.se3 import to_rotation_vector
from static_ros.sensors.transforms import MAX_EXTRAPOLATION_S

MAX_OFFSET_S = 1.0
MIN_OFFSET_S = 0.05  # smaller offsets are within the exposure, rolling shutter and odometry latency of a correct robot
_MIN_CLOCK_LEAD_S = 0.25
_SAMPLE_PERIOD_S = 0.02
_CANDIDATE_OFFSETS_S = np.arange(-100, 101) * MAX_OFFSET_S / 100
_WINDOW_S = 2.0
_MIN_SEARCH_INTERVAL_S = 0.09  # bounds the CPU time while odometry is wrong for another reason
# The standard deviation of a rotation residual: a constant, a fraction of the rotation, and a term for the ambiguity
# between rotation and translation in the images.
_SIGMA_RAD, _RELATIVE_SIGMA, _SIGMA_RAD_PER_M = 0.003, 0.08, 0.02
# Costs are squared residuals over that variance. _MAX_COST < _MIN_COST_GAIN, so that no single motion is sufficient.
_MAX_COST, _MIN_COST_GAIN = 16.0, 20.0
_MAX_INLIER_COST, _MAX_MEAN_COST = 4.0, 2.0
_MIN_MOVING_COUNT = 2
_AMBIGUITY_COST, _MAX_AMBIGUITY_S = 6.0, 0.1  # offsets within this cost of the best must be within this time of it

OptionalPoseLookup = Callable[[float], np.ndarray | None]


class _Motion(NamedTuple):
    start_stamp: float
    end_stamp: float
    rotation_vector: np.ndarray
    """The camera's rotation, in its optical frame at `start_stamp`."""
    variance: float


class ClockOffsetEstimator:
    def __init__(self) -> None:
        self.offset_s = 0.0
        """Add this to an image's stamp to get its time on the odometry's clock."""
        self._motions: deque[_Motion] = deque()
        self._sampled_poses: dict[int, np.ndarray] = {}
        self._last_search_stamp = -math.inf

    def add_motion(
        self, start_stamp: float, end_stamp: float, transform: np.ndarray, lookup_pose: OptionalPoseLookup
    ) -> None:
        """`transform` takes points from the optical frame at `start_stamp` to that at `end_stamp`."""
        if self._motions and end_stamp == self._motions[-1].end_stamp:
            return  # another estimator has processed the same frame
        if self._motions and end_stamp < self._motions[-1].end_stamp:
            self._motions.clear()
            self._sampled_poses.clear()
        if not 0 < end_stamp - start_stamp <= _WINDOW_S:
            return
        rotation_vector = -to_rotation_vector(transform)
        variance = (
            _SIGMA_RAD**2
            + _RELATIVE_SIGMA**2 * (rotation_vector @ rotation_vector)
            + _SIGMA_RAD_PER_M**2 * (transform[:3, 3] @ transform[:3, 3])
        )
        self._motions.append(_Motion(start_stamp, end_stamp, rotation_vector, variance))
        while self._motions[0].end_stamp < end_stamp - _WINDOW_S:
            self._motions.popleft()
        is_search_due = abs(end_stamp - self._last_search_stamp) >= _MIN_SEARCH_INTERVAL_S
        if is_search_due and not self._is_inlier(self._motions[-1], lookup_pose):
            self._last_search_stamp = end_stamp
            self._search_offset(lookup_pose)

    def _is_inlier(self, motion: _Motion, lookup_pose: OptionalPoseLookup) -> bool:
        start, end = lookup_pose(motion.start_stamp + self.offset_s), lookup_pose(motion.end_stamp + self.offset_s)
        if start is None or end is None:
            return False
        residual = _compute_relative_rotation(start, end) - motion.rotation_vector
        return bool(residual @ residual <= _MAX_INLIER_COST * motion.variance)

    def _search_offset(self, lookup_pose: OptionalPoseLookup) -> None:
        start_stamps, end_stamps, rotation_vectors, variances = map(np.array, zip(*self._motions, strict=True))
        # Tracking on a frozen image or on the robot's chassis gives no rotation, which matches any earlier standstill.
        is_moving = (rotation_vectors**2).sum(axis=1) > _MAX_INLIER_COST * variances
        if is_moving.sum() < _MIN_MOVING_COUNT:
            return
        residuals = self._predict_rotations(start_stamps, end_stamps, lookup_pose) - rotation_vectors[:, None]
        costs = np.minimum((residuals**2).sum(axis=2) / variances[:, None], _MAX_COST)  # motions x offsets
        # Each offset is compared with the current one on the motions for which odometry covers both.
        gains = costs[:, [np.abs(_CANDIDATE_OFFSETS_S - self.offset_s).argmin()]] - costs
        total_gains = np.nansum(gains, axis=0)
        best_index = total_gains.argmax()
        best_offset_s, is_covered = float(_CANDIDATE_OFFSETS_S[best_index]), np.isfinite(gains[:, best_index])
        plausible_offsets_s = _CANDIDATE_OFFSETS_S[total_gains > total_gains[best_index] - _AMBIGUITY_COST]
        if (
            total_gains[best_index] >= _MIN_COST_GAIN
            and (is_moving & (costs[:, best_index] <= _MAX_INLIER_COST)).sum() >= _MIN_MOVING_COUNT
            and costs[is_covered, best_index].mean() <= _MAX_MEAN_COST
            and np.abs(plausible_offsets_s - best_offset_s).max() <= _MAX_AMBIGUITY_S
        ):
            self.offset_s = best_offset_s if abs(best_offset_s) >= MIN_OFFSET_S else 0.0

    def _predict_rotations(
        self, start_stamps: np.ndarray, end_stamps: np.ndarray, lookup_pose: OptionalPoseLookup
    ) -> np.ndarray:
        """Return odometry's rotation vectors as motions x offsets x 3, with NaN where odometry is unavailable."""
        first_index = math.floor((start_stamps.min() - MAX_OFFSET_S) / _SAMPLE_PERIOD_S)
        indices = range(first_index, math.ceil((end_stamps.max() + MAX_OFFSET_S) / _SAMPLE_PERIOD_S) + 1)
        increments = self._sample_rotation_increments(indices, lookup_pose)
        # Rotation vectors add to first order. The last column counts unavailable samples.
        integrals = np.cumsum(np.c_[np.nan_to_num(increments), np.isnan(increments[:, 0])], axis=0)
        positions = (np.stack([start_stamps, end_stamps])[..., None] + _CANDIDATE_OFFSETS_S) / _SAMPLE_PERIOD_S
        at_start, at_end = np.stack([np.interp(positions, indices, column) for column in integrals.T], axis=-1)
        differences = at_end - at_start
        return np.where(differences[..., 3:] > 0.01, np.nan, differences[..., :3])

    def _sample_rotation_increments(self, indices: range, lookup_pose: OptionalPoseLookup) -> np.ndarray:
        """Return the rotation vector from each sample's predecessor to that sample."""
        cached = self._sampled_poses
        poses = [cached[index] if index in cached else lookup_pose(index * _SAMPLE_PERIOD_S) for index in indices]
        available = [(index, pose) for index, pose in zip(indices, poses, strict=True) if pose is not None]
        # The latest poses may be extrapolated, so they are not cached.
        self._sampled_poses = dict(available[: -math.ceil(MAX_EXTRAPOLATION_S / _SAMPLE_PERIOD_S) - 1])
        increments = np.full((len(poses), 3), np.nan)
        for row, (before, after) in enumerate(pairwise(poses), 1):
            if before is not None and after is not None:
                increments[row] = _compute_relative_rotation(before, after)
        return increments


def is_on_camera_clock(lead_s: float, offset_s: float) -> bool:
    """Whether a sensor whose stamps lead the odometry's by `lead_s` on arrival shares the camera's clock.

    Latency also causes small leads, and the camera is the more common source of an offset.
    """
    return abs(lead_s) >= _MIN_CLOCK_LEAD_S and abs(lead_s + offset_s) < abs(lead_s) / 2


def _compute_relative_rotation(start_pose: np.ndarray, end_pose: np.ndarray) -> np.ndarray:
    return to_rotation_vector(start_pose[:3, :3].T @ end_pose[:3, :3])
