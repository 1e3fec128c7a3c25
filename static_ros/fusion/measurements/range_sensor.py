"""Returns of a scanner or a lidar as a measurement, with a check of the sensor against the image."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from static_ros.camera import Camera, Mount
from static_ros.fusion.config import RangeConfig
from static_ros.fusion.maps import Prediction
from static_ros.fusion.measurements.measurement import RANGE, Measurement, Samples
from static_ros.geometry.point_cloud import project_to_pixels, subsample_indices

MAX_POINT_COUNT, MIN_SAMPLE_COUNT = 8192, 4
SCALE_STEP = 0.02
# A beam through glass, or behind what the camera sees, measures too far. Few causes make it measure too near.
FARTHER_OUTLIER_ODDS, NEARER_OUTLIER_ODDS = 0.2, 0.07
# A sweep shows about this many independent surfaces, whatever its number of returns.
SURFACE_COUNT = 8
MAX_RESIDUAL_SIGMAS = (-4.0, 2.5)
OCCLUSION_RANGE_M, MAX_PLANE_THICKNESS_M = 2.5, 0.1
MIN_HEIGHT_M, FLOOR_DROP_RATIO, OUTLIER_RESIDUAL = 0.08, 0.93, -5.0
CONTACT_RANGE_RATIO, MIN_FLOOR_NORMAL_COSINE = 0.8, 0.7
# Rotations about gravity by which drivers and robot models are commonly wrong.
ROTATION_ERRORS_DEG = (180, 90, -90)
MAX_ORIENTATION_EVIDENCE, MIN_SHAPE_STD = 20.0, 0.08
SMOOTHING_WEIGHT, MIN_REPORTED_COUNT = 0.15, 5


class ScaleFit(NamedTuple):
    log_scale: float
    log_likelihood: float
    inlier_fraction: float


class RangeSensorModel:
    def __init__(self, config: RangeConfig) -> None:
        self._config = config
        self._points: np.ndarray | None = None
        self._stamp = -math.inf
        self._inlier_fraction, self._measurement_count = 0.0, 0
        self._orientation_evidence, self._rotation_error_deg = 0.0, 0

    @property
    def points(self) -> np.ndarray | None:
        """The last sweep in the current optical frame, unless it has expired.

        A rotated one keeps its near returns: that verdict could be wrong, and a false obstacle is the lesser error.
        """
        if self._points is None or self._orientation_evidence >= 0:
            return self._points
        return self._points[np.linalg.norm(self._points, axis=1) < self._config.safety_range_m]

    @property
    def error(self) -> str | None:
        if self._orientation_evidence < 0:
            return (
                f"the scan is not used: it matches the image only when rotated by {self._rotation_error_deg} degrees. "
                "Check the laser's TF and its driver's zero bearing"
            )
        if self._measurement_count >= MIN_REPORTED_COUNT and self._inlier_fraction < self._config.min_inlier_fraction:
            return "the scan or lidar sets no scale: most of its returns disagree with the image. Check its TF"
        return None

    def add_sweep(self, points: np.ndarray | None, stamp: float, step: np.ndarray | None) -> None:
        """Call it on every frame. `step` is the transform from the previous frame, where known."""
        if points is not None:
            points = points[subsample_indices(len(points), MAX_POINT_COUNT)]
            self._points, self._stamp = points[np.isfinite(points).all(1)].astype(np.float32), stamp
        elif not 0 <= stamp - self._stamp <= self._config.max_age_s:
            self._points = None
        elif self._points is not None and len(self._points) and step is not None:
            self._points = cv2.transform(self._points[None], step[:3])[0]

    def measure_depth(self, prediction: Prediction, mount: Mount | None) -> Measurement | None:
        config, points = self._config, self._points
        if points is None:
            return None
        samples = self._compare_returns(points, prediction, mount)
        if mount is not None:
            samples = samples.select(~_find_occluded_returns(samples, prediction, mount, config))
        if len(samples.residuals) < MIN_SAMPLE_COUNT:
            return None
        fit = self._fit_scale(samples, mount)
        self._check_orientation(points, fit, prediction, mount)
        self._measurement_count += 1
        weight = max(1 / self._measurement_count, SMOOTHING_WEIGHT)
        self._inlier_fraction += weight * (fit.inlier_fraction - self._inlier_fraction)
        # A wrong sensor sometimes agrees by chance, so its running mean must pass too.
        mean_passes = self._inlier_fraction >= config.min_inlier_fraction and self._orientation_evidence >= 0
        if not mean_passes or fit.inlier_fraction < 0.75 * config.min_inlier_fraction:
            return None

        deviations = (samples.residuals - fit.log_scale) / config.inlier_sigma
        outlier_probability = 1 / (1 + np.exp(-0.5 * np.minimum(deviations**2, 50)) / _get_outlier_odds(deviations))
        sigmas = np.hypot(samples.sigmas, outlier_probability * deviations * config.inlier_sigma)
        is_inlier = (deviations > MAX_RESIDUAL_SIGMAS[0]) & (deviations < MAX_RESIDUAL_SIGMAS[1])
        scale_sigma = math.hypot(config.scale_sigma, float(np.median(sigmas)), config.inlier_sigma / len(sigmas) ** 0.5)
        return Measurement(RANGE, fit.log_scale, scale_sigma, samples._replace(sigmas=sigmas).select(is_inlier))

    def _compare_returns(self, points: np.ndarray, prediction: Prediction, mount: Mount | None) -> Samples:
        config, camera, log_depth = self._config, prediction.camera, prediction.log_depth
        indices, rows, columns = project_to_pixels(points, camera)
        usable = np.flatnonzero(prediction.valid_mask[rows, columns] & (points[indices, 2] > config.min_range_m))
        usable = usable[subsample_indices(len(usable), config.sample_count)]
        points, rows, columns = points[indices[usable]], rows[usable], columns[usable]
        offsets = (
            max(1, round(config.misalignment_rad * camera.fx)) * np.array([[-1, 1, 0, 0], [0, 0, -1, 1]])[..., None]
        )
        around = log_depth[
            (rows + offsets[0]).clip(0, camera.height - 1), (columns + offsets[1]).clip(0, camera.width - 1)
        ]
        depths, predicted = points[:, 2], log_depth[rows, columns]
        variances = (config.noise_m / depths) ** 2 + (np.ptp(around, axis=0) / 2) ** 2
        is_planar = len(points) > 2 and np.linalg.eigvalsh(np.cov(points.T))[0] < MAX_PLANE_THICKNESS_M**2
        variances += np.minimum(0.2 * (depths / config.far_ranges_m[not is_planar]) ** 4, 1) ** 2
        coordinates = np.column_stack([points[:, :2] / points[:, 2:], predicted])
        residuals = np.log(depths) - predicted
        if mount is not None and mount.height is not None:
            # A return above the floor, in front of a pixel that shows the floor, is another surface. Any straight wall
            # would otherwise agree with the floor behind it at some scale.
            drops = points @ mount.down
            is_above_floor = mount.height - drops > MIN_HEIGHT_M + config.misalignment_rad * depths
            residuals[is_above_floor & (drops * np.exp(-residuals) > FLOOR_DROP_RATIO * mount.height)] = (
                OUTLIER_RESIDUAL
            )
        return Samples(coordinates, residuals, np.sqrt(variances))

    def _fit_scale(self, samples: Samples, mount: Mount | None) -> ScaleFit:
        """The maximum a posteriori scale under a mixture of inliers and outliers, refined by one EM step."""
        config = self._config
        # Without a mount, occluded returns cannot be told from a larger scale.
        limits = -config.max_log_scale, config.max_log_scale if mount else config.max_log_scale_without_mount
        log_scales = np.arange(*limits, SCALE_STEP, dtype=np.float32)
        variances = (config.inlier_sigma**2 + samples.sigmas**2).astype(np.float32)
        deviations = samples.residuals.astype(np.float32) - log_scales[:, None]
        likelihoods, odds = np.exp(np.maximum(deviations**2 / (-2 * variances), -30)), _get_outlier_odds(deviations)
        scores = SURFACE_COUNT * np.log(likelihoods + odds).mean(1) - 2 * np.log1p((log_scales / 0.5) ** 2)
        best = int(scores.argmax())
        weights = likelihoods[best] / (likelihoods[best] + odds[best]) / variances + 1e-9
        log_scale = float(np.clip(weights @ samples.residuals / weights.sum(), *limits))
        return ScaleFit(log_scale, float(scores[best]), float(np.mean(deviations[best] ** 2 < variances)))

    def _check_orientation(
        self, points: np.ndarray, fit: ScaleFit, prediction: Prediction, mount: Mount | None
    ) -> None:
        """A sequential likelihood ratio test, which ends once the sensor's orientation is confirmed.

        Disagreement alone does not reject a scan: it may see an obstacle that the network misses.
        """
        if self._orientation_evidence >= MAX_ORIENTATION_EVIDENCE:
            return
        evidence = 2.0 * (fit.inlier_fraction > self._config.min_inlier_fraction and abs(fit.log_scale) < 0.4)
        for degrees in ROTATION_ERRORS_DEG:
            rotation = cv2.Rodrigues((mount or Mount(pitch=0.0)).down * math.radians(degrees))[0]
            samples = self._compare_returns(points @ rotation.T, prediction, mount)
            # One flat wall matches any other.
            if len(samples.residuals) > 2 * MIN_SAMPLE_COUNT and samples.coordinates[:, 2].std() > MIN_SHAPE_STD:
                rotated = self._fit_scale(samples, mount)
                log_ratio = fit.log_likelihood - rotated.log_likelihood + SURFACE_COUNT / 2
                if rotated.inlier_fraction > 0.7 and abs(rotated.log_scale) < 0.4 and log_ratio < min(evidence, 0):
                    evidence, self._rotation_error_deg = log_ratio, degrees
        self._orientation_evidence = max(self._orientation_evidence + evidence, -MAX_ORIENTATION_EVIDENCE)


def _find_occluded_returns(samples: Samples, prediction: Prediction, mount: Mount, config: RangeConfig) -> np.ndarray:
    """The returns well behind a near surface, whose beams have passed under it, beside it or through it.

    Such a return does lie on that surface if the surface meets the floor right below it.
    """
    log_depths = samples.coordinates[:, 2]
    is_behind = (log_depths < math.log(OCCLUSION_RANGE_M)) & (samples.residuals > config.max_occluded_residual)
    if not is_behind.any() or mount.height is None:
        return is_behind
    camera, gravity = prediction.camera, mount.down
    points = np.column_stack([samples.coordinates[:, :2], np.ones(len(log_depths))])
    points *= np.exp(log_depths + samples.residuals)[:, None]
    horizontal = points - np.outer(points @ gravity, gravity)
    above_contact = horizontal + (mount.height - MIN_HEIGHT_M) * gravity
    before_contact = CONTACT_RANGE_RATIO * horizontal + mount.height * gravity
    indices, rows, columns = project_to_pixels(above_contact, camera)
    is_same_surface, is_floor = np.zeros((2, len(points)), bool)
    is_same_surface[indices] = np.abs(prediction.log_depth[rows, columns] - log_depths[indices]) < config.inlier_sigma
    normals = prediction.maps.normals
    indices, rows, columns = project_to_pixels(before_contact, camera.resized(normals.shape[1], normals.shape[0]))
    is_floor[indices] = normals[rows, columns] @ gravity < -MIN_FLOOR_NORMAL_COSINE
    return is_behind & ~(is_same_surface & is_floor)


def find_missed_returns(
    points: np.ndarray, log_depth: np.ndarray, camera: Camera, config: RangeConfig
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows, columns and log depths of returns that are clearly nearer than every surface around them."""
    indices, rows, columns = project_to_pixels(points, camera)
    side = 2 * max(1, round(config.misalignment_rad * camera.fx / 2)) + 1
    measured = np.log(points[indices, 2])
    nearest = cv2.erode(log_depth, np.ones((side, side), np.uint8))
    is_missed = nearest[rows, columns] - measured > config.override_residual
    return rows[is_missed], columns[is_missed], measured[is_missed]


def apply_missed_returns(points: np.ndarray, log_depth: np.ndarray, camera: Camera, config: RangeConfig) -> np.ndarray:
    """`log_depth` with each missed return in a patch of its own, and with the surfaces of wide runs of them."""
    rows, columns, measured = find_missed_returns(points, log_depth, camera, config)
    if not len(rows):
        return log_depth
    returns = np.full_like(log_depth, np.inf)
    np.minimum.at(returns, (rows, columns), measured)
    side = 2 * max(1, round(config.misalignment_rad * camera.fx / 2)) + 1
    returns = cv2.erode(returns, np.ones((side, side), np.uint8))

    # Objects stand upright. The more the network errs on one, the less its prediction shows where that object ends.
    errors = np.maximum(log_depth - returns, 0)
    at_return = errors.argmax(0), np.arange(camera.width)
    kernel = np.ones((1, round(config.min_surface_width_rad * camera.fx) | 1), np.uint8)
    errors = cv2.morphologyEx(errors[at_return][None], cv2.MORPH_OPEN, kernel)[0]
    tolerance = 0.08 + 2 * np.maximum(errors - 2 * config.override_residual, 0)
    weights = (2 - np.abs(log_depth - log_depth[at_return]) / tolerance).clip(0, 1) * (errors > 0)
    pulled = log_depth - weights * np.maximum(log_depth - (log_depth[at_return] - errors), 0)
    return np.minimum(pulled, returns)


def _get_outlier_odds(deviations: np.ndarray) -> np.ndarray:
    return np.where(deviations > 0, np.float32(FARTHER_OUTLIER_ODDS), np.float32(NEARER_OUTLIER_ODDS))
