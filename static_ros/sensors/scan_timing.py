"""Infers the beam order and the stamp convention of a 360 degree scanner, by scan matching against odometry.

LaserScan specifies that `ranges[0]` is measured first, at the header's stamp. The RPLIDAR and LDLidar drivers reverse
`ranges` but keep `time_increment` positive, and LDLidar's stamps the end of the sweep. Deskewing such a scan by the
specification increases its error.
"""

from collections import deque
from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree
from scipy.special import softmax

from static_ros.geometry.se3 import invert_transform, to_rotation_vector
from static_ros.sensors.range_scan import PoseLookup, RangeScan
from static_ros.sensors.transforms import TransformError

# Each hypothesis is (slope, intercept): true offset = slope * specified offset + intercept * sweep duration.
# In order: as specified; reversed; stamped at the end; reversed and stamped at the end.
_HYPOTHESES = np.array([(1, 0), (-1, 1), (1, -1), (-1, 0)], float)
# LDLidar's scans have angle_min = 0. Scans with another angle_min are usually stamped at the start.
_START_STAMP_LOG_PRIOR = np.array([3.0, 3.0, 0.0, 0.0])
_HISTORY_SCAN_COUNT = 7
_MIN_ROTATION_CHANGE_RAD = 0.015  # per sweep; scans taken at equal angular velocity have equal distortion
_MAX_MATCH_DISTANCE_M = 0.15
_MATCH_NOISE_M = 0.01
_MIN_POINT_COUNT, _MAX_QUERY_POINT_COUNT = 30, 360
_EVIDENCE_GAIN = 5.0  # log likelihood per unit of log mean squared distance
_MAX_EVALUATION_COUNT = 20  # a driver's convention is constant


class ScanTimingEstimator:
    """Point times are the posterior mean over the hypotheses. Under the prior, all points have the same time."""

    def __init__(self) -> None:
        self._log_likelihoods = np.zeros(len(_HYPOTHESES))
        self._evaluation_count = 0
        self._history: deque[RangeScan] = deque(maxlen=_HISTORY_SCAN_COUNT)

    def correct_times(self, scan: RangeScan) -> RangeScan:
        if not scan.full_turn_duration_s:
            return scan
        log_prior = _START_STAMP_LOG_PRIOR if abs(scan.angle_min) > 0.1 else 0.0
        return _apply_hypothesis(scan, softmax(self._log_likelihoods + log_prior) @ _HYPOTHESES)

    def update_posterior(self, scan: RangeScan, lookup_pose: PoseLookup) -> None:
        """`scan` has its specified times. It is evaluated one call later, when odometry covers every hypothesis."""
        is_usable = scan.full_turn_duration_s and len(scan.points) >= _MIN_POINT_COUNT
        if not is_usable or self._evaluation_count >= _MAX_EVALUATION_COUNT:
            return
        self._history.append(scan)
        if len(self._history) < 3:
            return
        pair = self._history[0], self._history[-2]
        with suppress(TransformError):
            rotations = [_compute_sweep_rotation(member, lookup_pose) for member in pair]
            if np.linalg.norm(rotations[1] - rotations[0]) >= _MIN_ROTATION_CHANGE_RAD:
                errors = [_compute_match_error(*pair, hypothesis, lookup_pose) for hypothesis in _HYPOTHESES]
                self._log_likelihoods -= _EVIDENCE_GAIN * np.log(errors)
                self._evaluation_count += 1


def _apply_hypothesis(scan: RangeScan, hypothesis: np.ndarray) -> RangeScan:
    slope, intercept = hypothesis
    return replace(scan, time_offsets=slope * scan.time_offsets + intercept * scan.full_turn_duration_s)


def _compute_sweep_rotation(scan: RangeScan, lookup_pose: PoseLookup) -> np.ndarray:
    start, end = (lookup_pose(scan.stamp + sign * scan.full_turn_duration_s / 2) for sign in (-1, 1))
    return to_rotation_vector(invert_transform(start) @ end)


def _compute_match_error(first: RangeScan, second: RangeScan, hypothesis: np.ndarray, lookup_pose: PoseLookup) -> float:
    """Return the truncated mean squared nearest-neighbour distance between the two deskewed scans."""
    target, source = (_apply_hypothesis(scan, hypothesis).deskew_points(lookup_pose) for scan in (first, second))
    distances, _ = KDTree(target).query(source[:: 1 + len(source) // _MAX_QUERY_POINT_COUNT])
    return float(np.mean(np.minimum(distances, _MAX_MATCH_DISTANCE_M) ** 2) + _MATCH_NOISE_M**2)
