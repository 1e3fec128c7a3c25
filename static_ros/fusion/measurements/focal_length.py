"""Detects a calibration for another sensor mode: a crop makes the image move more than odometry's rotation predicts."""

import math
from dataclasses import replace

import numpy as np

from static_ros.geometry.se3 import to_rotation_vector
from static_ros.tracking.pose import Correspondences

CANDIDATE_RATIOS = np.geomspace(0.4, 3.2, 43)
MIN_RATIO, MIN_ROTATION_RAD, MIN_VOTE_COUNT = 1.25, 0.03, 3
# Fractions: of the rotation's flow that may stay unexplained, and of the calibrated focal length's reprojection cost.
MAX_FLOW_ERROR, MAX_COST_RATIO = 0.2, 0.85
MAX_ERROR_PX = 1.5


class FocalLengthCheck:
    def __init__(self) -> None:
        self._ratios: list[float] = []

    @property
    def correction(self) -> float:
        """The true focal length over the calibrated one; 1 until enough successive steps agree."""
        is_confirmed = len(self._ratios) >= MIN_VOTE_COUNT and max(self._ratios) < MIN_RATIO * min(self._ratios)
        return float(np.median(self._ratios)) if is_confirmed else 1.0

    def add_step(self, correspondences: Correspondences, visual: np.ndarray, odometry: np.ndarray) -> None:
        """Wrong odometry changes the flow too, so another focal length must also explain the perspective better."""
        angle = math.hypot(*to_rotation_vector(odometry)[:2])
        if angle < MIN_ROTATION_RAD:
            return
        max_error_px, earlier, self._ratios = MAX_FLOW_ERROR * angle * correspondences.camera.fx, self._ratios, []
        if np.median(correspondences.compute_reprojection_errors(odometry)) < max_error_px:
            return
        errors = [
            np.median(_scale_focal_length(correspondences[::4], each).compute_reprojection_errors(odometry))
            for each in CANDIDATE_RATIOS
        ]
        ratio = float(CANDIDATE_RATIOS[np.argmin(errors)])
        if min(errors) < max_error_px and not 1 / MIN_RATIO < ratio < MIN_RATIO:
            cost = _compute_cost(_scale_focal_length(correspondences, ratio), odometry)
            if cost < MAX_COST_RATIO * _compute_cost(correspondences, visual):
                self._ratios = [*earlier[1 - MIN_VOTE_COUNT :], ratio]


def _scale_focal_length(correspondences: Correspondences, ratio: float) -> Correspondences:
    """The network's depth is proportional to the focal length too."""
    camera = replace(correspondences.camera, fx=ratio * correspondences.camera.fx, fy=ratio * correspondences.camera.fy)
    return Correspondences(correspondences.points / (ratio, ratio, 1, ratio), correspondences.pixels, camera)


def _compute_cost(correspondences: Correspondences, transform: np.ndarray) -> float:
    for threshold_px in (4.0, 1.0):
        transform = correspondences.estimate_pose(transform, threshold_px)
    return float(np.minimum(correspondences.compute_reprojection_errors(transform), MAX_ERROR_PX).mean())
