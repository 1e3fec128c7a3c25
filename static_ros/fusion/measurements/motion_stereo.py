"""Motion stereo: the parallax of tracked features between two odometry poses measures their depth.

Without odometry, parallax could still refine the shape, but in traffic that is worse than the network alone.
"""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from static_ros.camera import Camera
from static_ros.fusion.config import MotionStereoConfig, OdometryConfig
from static_ros.fusion.maps import Prediction
from static_ros.fusion.measurements.focal_length import FocalLengthCheck
from static_ros.fusion.measurements.measurement import ODOMETRY, Measurement, Samples, Trend
from static_ros.fusion.measurements.odometry import OdometryMonitor
from static_ros.fusion.measurements.two_view import PosePrior, adjust_two_views
from static_ros.geometry.se3 import IDENTITY, invert_transform, to_rotation_vector
from static_ros.tracking.features import Features
from static_ros.tracking.pose import Correspondences, make_points
from static_ros.tracking.tracking_image import sample_map

MAX_REFERENCE_COUNT = 24
# A keyframe becomes a reference after this rotation, or half the least baseline, since the last one.
REFERENCE_ROTATION_RAD = 0.1


class Reference(NamedTuple):
    features: Features
    camera: Camera
    """Of `features`. The intrinsics change with the compensated roll."""
    visual_pose: np.ndarray
    odometry_pose: np.ndarray


class MotionStereo:
    def __init__(self, config: MotionStereoConfig, odometry_config: OdometryConfig) -> None:
        self._config, self._odometry_config = config, odometry_config
        self.odometry_monitor, self.focal_length_check = OdometryMonitor(odometry_config), FocalLengthCheck()
        self._references: deque[Reference] = deque(maxlen=MAX_REFERENCE_COUNT)
        self._visual_pose, self._is_reference_due = IDENTITY, True
        self._has_previous_estimate = False

    def add_keyframe(self, features: Features, camera: Camera, odometry_pose: np.ndarray | None) -> None:
        if self._is_reference_due and odometry_pose is not None:
            self._references.append(Reference(features, camera, self._visual_pose, odometry_pose))

    def measure_depth(
        self,
        prediction: Prediction,
        features: Features,
        camera: Camera,
        transform: np.ndarray,
        odometry_pose: np.ndarray | None,
        predicted_log_scale: float,
        sensor_log_scale: float | None,
        elapsed_s: float,
    ) -> Measurement | None:
        """`features` continue from the last keyframe, at pixels of `camera`, and `transform` comes from there."""
        config = self._config
        self._visual_pose, self._is_reference_due = self._visual_pose @ invert_transform(transform), True
        is_confirmed, self._has_previous_estimate = self._has_previous_estimate, False
        if odometry_pose is None or not self._references:
            return None
        features = features.select(sample_map(prediction.valid_mask, features.pixels, camera))
        if len(features.ids) < config.min_feature_count:
            self._references.clear()
            return None
        log_depths = sample_map(prediction.log_depth, features.pixels, camera)
        points = make_points(features.pixels, np.exp(-log_depths - predicted_log_scale), camera)
        inverse_depth = float(np.sort(points[:, 3])[len(points) // 2])
        self._check_step(features, points, odometry_pose, inverse_depth, elapsed_s)
        reference = self._select_reference(features, inverse_depth)
        if reference is None or np.array_equal(reference.odometry_pose[:3, 3], odometry_pose[:3, 3]):
            return None

        indices, reference_pixels = _match_features(features, reference.features)
        coordinates = np.column_stack([points[indices, :2], log_depths[indices]])
        odometry = invert_transform(reference.odometry_pose) @ odometry_pose
        prior = self._make_pose_prior(reference, odometry, predicted_log_scale)
        centre = np.array([0, 0, prediction.log_depth[2::8, 2::8][prediction.valid_mask[2::8, 2::8]].mean()])
        reference_rays = make_points(reference_pixels, np.zeros(len(indices)), reference.camera)[:, :2]
        estimate = adjust_two_views(
            coordinates, centre, reference_rays, prior, config.pixel_sigma_px / camera.fx, config
        )
        if estimate is None or estimate.log_baseline_sigma > self._odometry_config.max_scale_sigma:
            return None
        log_scale = math.log(math.hypot(*odometry[:3, 3]) / estimate.baseline)
        scale_sigma = math.hypot(estimate.log_baseline_sigma, self._odometry_config.relative_sigma)
        if not self.odometry_monitor.passes_scale_gate(log_scale, sensor_log_scale, elapsed_s):
            return None
        # An isolated estimate may be an outlier from a moving object, and no later one would correct it.
        self._has_previous_estimate = True
        if log_scale > predicted_log_scale and not is_confirmed:
            return None
        low, high = config.residual_limits
        sigmas = np.where((estimate.residuals > low) & (estimate.residuals < high), estimate.sigmas, np.inf)
        best = np.argsort(sigmas)[: min(config.sample_count, np.count_nonzero(sigmas < config.max_sample_sigma))]
        samples = Samples(coordinates, estimate.residuals + log_scale, np.hypot(sigmas, config.systematic_sigma))
        trend = Trend(estimate.slopes, centre)
        return Measurement(ODOMETRY, log_scale, scale_sigma, samples.select(best), is_relative=True, trend=trend)

    def _check_step(
        self,
        features: Features,
        points: np.ndarray,
        odometry_pose: np.ndarray,
        inverse_depth: float,
        elapsed_s: float,
    ) -> None:
        """Compares the motion since the last reference with odometry's, and decides whether a new one is due."""
        last = self._references[-1]
        visual = invert_transform(last.visual_pose) @ self._visual_pose
        self._is_reference_due = (
            math.hypot(*visual[:3, 3]) * inverse_depth > self._config.baseline_limits[0] / 2
            or math.hypot(*to_rotation_vector(visual)) > REFERENCE_ROTATION_RAD
        )
        odometry = invert_transform(last.odometry_pose) @ odometry_pose
        error = self.odometry_monitor.find_step_error(visual, odometry, inverse_depth)
        if error:
            self._is_reference_due = True
            self._references.clear()  # No baseline may span a slip or a jump.
        if self._is_reference_due:
            self.odometry_monitor.record_step(error, elapsed_s)
            indices, pixels = _match_features(features, last.features)
            if len(indices) >= self._config.min_feature_count:
                correspondences = Correspondences(points[indices], pixels, last.camera)
                self.focal_length_check.add_step(correspondences, visual, odometry)

    def _select_reference(self, features: Features, inverse_depth: float) -> Reference | None:
        """The latest reference with the preferred baseline, or else the farthest that shares enough features."""
        best, (longest, preferred) = None, self._config.baseline_limits
        for reference in reversed(self._references):
            # Ids ascend, and a lost feature never returns, so every feature that is old enough is in the reference.
            shared_count = np.searchsorted(features.ids, reference.features.ids.max(initial=-1), "right")
            if shared_count < self._config.min_feature_count or longest > preferred:
                break
            baseline = math.dist(reference.visual_pose[:3, 3], self._visual_pose[:3, 3]) * inverse_depth
            if baseline > longest:
                best, longest = reference, baseline
        return best

    def _make_pose_prior(self, reference: Reference, odometry: np.ndarray, log_scale: float) -> PosePrior:
        """Odometry's transform, with the length that the tracker measured, in the network's units."""
        config, transform = self._odometry_config, odometry.copy()
        length = math.dist(reference.visual_pose[:3, 3], self._visual_pose[:3, 3]) * math.exp(-log_scale)
        transform[:3, 3] *= length / math.hypot(*odometry[:3, 3])
        sigma = config.rotation_sigma_rad + config.relative_sigma * math.hypot(*to_rotation_vector(odometry))
        return PosePrior(transform, sigma, config.relative_sigma)


def _match_features(features: Features, reference: Features) -> tuple[np.ndarray, np.ndarray]:
    """The indices of the `features` that are in `reference`, and their pixels there."""
    _, indices, reference_indices = np.intersect1d(features.ids, reference.ids, assume_unique=True, return_indices=True)
    return indices, reference.pixels[reference_indices]
