"""The one motion estimate: from the last keyframe to the current frame, by KLT features with the keyframe's depth."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from static_ros.geometry.se3 import IDENTITY, invert_transform, scale_transform
from static_ros.tracking.config import TrackingConfig
from static_ros.tracking.features import NO_FEATURES, Features, detect_features, track_features
from static_ros.tracking.object_motion import ObjectMotion, estimate_object_motion
from static_ros.tracking.pose import MIN_DEPTH_RATIO, Correspondences, make_points, project_points
from static_ros.tracking.tracking_image import TrackingImage, sample_map

# Features on a stationary untextured object have errors up to this.
MIN_COASTING_ERROR_PX = 1.5


@dataclass(frozen=True)
class Keyframe:
    image: TrackingImage
    stamp: float
    inverse_depth: np.ndarray
    features: Features
    points: np.ndarray
    """Nx4, of `features`."""
    ignored_mask: np.ndarray | None
    """bool, at the size of `image.grey`."""


@dataclass(frozen=True)
class TrackingResult:
    keyframe: Keyframe
    image: TrackingImage
    stamp: float
    transform: np.ndarray
    """From the keyframe's optical frame to the current one. While lost it is odometry's, or else the last known."""
    is_lost: bool
    correspondences: Correspondences
    errors_px: np.ndarray
    """Reprojection errors under `transform`; infinite where KLT failed."""
    threshold_px: float
    object_motion: ObjectMotion | None = None


class Tracker:
    def __init__(self, config: TrackingConfig) -> None:
        self._config, self._rng, self._next_id = config, np.random.default_rng(0), 0
        self.keyframe: Keyframe | None = None
        self.step: np.ndarray | None = None
        """The transform from the previous frame to the last tracked one; None if tracking was lost."""
        self._step_duration_s, self._last_stamp, self._last_transform = 0.0, 0.0, IDENTITY
        self._object_velocity, self._object_inverse_depth, self._object_stamp = np.zeros(3), 0.0, 0.0

    def get_continued_features(self, tracking: TrackingResult | None) -> Features:
        """The keyframe's features that were tracked reliably, at their current pixels."""
        if tracking is None or tracking.is_lost:
            return NO_FEATURES
        features = Features(tracking.keyframe.features.ids, tracking.correspondences.pixels)
        return features.select(tracking.errors_px < self._config.tracker.max_track_error_px)

    def set_keyframe(
        self,
        image: TrackingImage,
        stamp: float,
        inverse_depth: np.ndarray,
        continued: Features = NO_FEATURES,
        ignored_mask: np.ndarray | None = None,
    ) -> Keyframe:
        features = detect_features(continued, image.high_pass, inverse_depth, self._next_id, self._config.tracker)
        self._next_id += len(features.ids)
        if ignored_mask is not None:
            features = features.select(~sample_map(ignored_mask, features.pixels, image.camera))
        points = make_points(features.pixels, sample_map(inverse_depth, features.pixels, image.camera), image.camera)
        self.keyframe = Keyframe(image, stamp, inverse_depth, features, points, ignored_mask)
        self._last_transform, self._last_stamp = IDENTITY, stamp
        return self.keyframe

    def track_frame(self, image: TrackingImage, stamp: float, odometry: np.ndarray | None = None) -> TrackingResult:
        """`odometry` is the transform from the keyframe's optical frame to the current one, where known."""
        keyframe, config, interval_s = self.keyframe, self._config.tracker, stamp - self._last_stamp
        assert keyframe is not None
        predicted = self._last_transform
        if odometry is not None:
            predicted = odometry
        elif self.step is not None and self._step_duration_s > 0 and 0 < interval_s < config.max_prediction_interval_s:
            predicted = scale_transform(self.step, interval_s / self._step_duration_s) @ predicted
        pixels = project_points(keyframe.points, predicted, image.camera)
        result = self._estimate_motion(keyframe, image, stamp, predicted, pixels)
        if np.count_nonzero(result.errors_px < result.threshold_px) < config.min_inlier_fraction * len(pixels):
            pixels = keyframe.features.pixels + _estimate_image_shift(keyframe.image, image)
            retry = self._estimate_motion(keyframe, image, stamp, IDENTITY, pixels)
            result = min(
                result, retry, key=lambda each: np.minimum(each.errors_px, config.inlier_threshold_px[1]).sum()
            )
        if result.is_lost:
            result = replace(result, transform=self._last_transform if odometry is None else odometry)
        self.step = None if result.is_lost else result.transform @ invert_transform(self._last_transform)
        self._step_duration_s, self._last_stamp, self._last_transform = interval_s, stamp, result.transform
        return result

    def assume_motion(self, stamp: float, transform: np.ndarray) -> TrackingResult:
        """For a frame without texture. The keyframe's image stands in for it."""
        keyframe, self.step = self.keyframe, None
        assert keyframe is not None
        correspondences = Correspondences(keyframe.points, keyframe.features.pixels, keyframe.image.camera)
        errors = np.full(len(correspondences), np.inf)
        return TrackingResult(keyframe, keyframe.image, stamp, transform, True, correspondences, errors, 0.0)

    def predict_object_approach(self, elapsed_s: float) -> float:
        """The fraction of its depth by which the last detected object has approached after `elapsed_s`."""
        return -self._object_velocity[2] * self._object_inverse_depth * elapsed_s

    def add_object_motion(self, tracking: TrackingResult) -> TrackingResult:
        """Only keyframes need it: the residual that such an object leaves makes its frame a keyframe."""
        config, keyframe = self._config.object_motion, tracking.keyframe
        elapsed_s, predicted = tracking.stamp - keyframe.stamp, tracking.transform.copy()
        is_candidate = (tracking.errors_px > tracking.threshold_px) & (keyframe.points[:, 3] * config.max_range_m > 1)
        if np.count_nonzero(is_candidate) < config.min_inlier_count:
            self._object_velocity = np.zeros(3)
            return tracking
        was_moving = self._object_velocity.any() and elapsed_s < self._config.tracker.max_prediction_interval_s
        if was_moving:
            predicted[:3, 3] = self._object_velocity * elapsed_s
        self._object_velocity = np.zeros(3)
        candidates, is_tracked = tracking.correspondences[is_candidate], np.isfinite(tracking.errors_px[is_candidate])
        if was_moving:
            # The pyramid's coarse levels follow the background, so start from the object's own prediction.
            pixels, errors = track_features(
                keyframe.image.high_pass,
                tracking.image.high_pass,
                keyframe.features.pixels[is_candidate],
                project_points(candidates.points, predicted, candidates.camera),
                1,
                config.klt_window_px,
            )
            candidates, is_tracked = replace(candidates, pixels=pixels), np.isfinite(errors)
        candidates = candidates[is_tracked]
        motion = None
        if len(candidates) >= config.min_inlier_count:
            samples = self._rng.integers(len(candidates), size=(self._config.tracker.ransac_trial_count, 2))
            motion = estimate_object_motion(
                candidates, tracking.transform, predicted, tracking.threshold_px, samples, config
            )
        if motion is not None:
            self._object_stamp = tracking.stamp
        elif was_moving and self._may_coast(tracking):
            # Its features are lost first, as it leaves the view or blurs. The warp checks this against the images.
            motion = ObjectMotion(predicted, np.array([self._object_inverse_depth]))
        # Once the object holds most of the features, the scene's motion is its own.
        if (
            motion is not None
            and motion.compute_approach(tracking.transform) < config.min_depth_change * tracking.threshold_px
        ):
            motion = None
        if motion is not None and elapsed_s > 0:
            self._object_velocity = motion.transform[:3, 3] / elapsed_s
            inverse_depth = float(motion.inverse_depths.mean())
            self._object_inverse_depth = inverse_depth / max(
                1 + motion.transform[2, 3] * inverse_depth, MIN_DEPTH_RATIO
            )
        return replace(tracking, object_motion=motion)

    def _may_coast(self, tracking: TrackingResult) -> bool:
        """Not if the scene's motion explains most features at the object's depth: then it has stopped."""
        config = self._config.object_motion
        errors = tracking.errors_px[tracking.keyframe.points[:, 3] * config.depth_margin > self._object_inverse_depth]
        is_unexplained = 2 * np.count_nonzero(errors > max(tracking.threshold_px, MIN_COASTING_ERROR_PX)) > len(errors)
        return bool(is_unexplained) and tracking.stamp - self._object_stamp < config.max_coasting_s

    def _estimate_motion(
        self, keyframe: Keyframe, image: TrackingImage, stamp: float, transform: np.ndarray, predicted: np.ndarray
    ) -> TrackingResult:
        config = self._config.tracker
        pixels, klt_errors = track_features(
            keyframe.image.high_pass,
            image.high_pass,
            keyframe.features.pixels,
            predicted,
            config.pyramid_level_count,
            config.klt_window_px,
        )
        correspondences, is_tracked = Correspondences(keyframe.points, pixels, image.camera), np.isfinite(klt_errors)
        tracked, (min_threshold_px, threshold_px) = correspondences[is_tracked], config.inlier_threshold_px
        if len(tracked) >= config.min_inlier_count:
            samples = self._rng.integers(len(tracked), size=(config.ransac_trial_count, 4))
            transform = tracked.estimate_pose(transform, 1.0, samples)
            # The lower tercile, since half of the features may lie on a moving object.
            tercile = np.partition(tracked.compute_reprojection_errors(transform), len(tracked) // 3)[len(tracked) // 3]
            threshold_px = min(max(3 * float(tercile), min_threshold_px), threshold_px)
            transform = tracked.estimate_pose(transform, threshold_px)
        errors = np.where(is_tracked, correspondences.compute_reprojection_errors(transform), np.inf)
        is_lost = bool(np.count_nonzero(errors < threshold_px) < config.min_inlier_count)
        return TrackingResult(keyframe, image, stamp, transform, is_lost, correspondences, errors, threshold_px)


def _estimate_image_shift(previous: TrackingImage, current: TrackingImage) -> np.ndarray:
    """Pixels, by phase correlation, which finds a rotation too large for the pyramid."""
    first, second = (cv2.pyrDown(cv2.pyrDown(each.high_pass)).astype(np.float32) - 128 for each in (previous, current))
    return 4 * np.nan_to_num(np.array(cv2.phaseCorrelate(first, second)[0], np.float32))
