"""Turns the scale and the sparse samples into one dense measurement for the depth filter.

The network's errors follow surfaces, so residuals are interpolated by kriging over image position and log depth. The
result is evaluated on a bilateral grid, which each pixel slices at its own depth.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from static_ros.camera import Camera
from static_ros.fusion import bilateral_grid
from static_ros.fusion.config import InterpolationConfig
from static_ros.fusion.maps import Prediction
from static_ros.fusion.measurements.measurement import Measurement


class DenseMeasurement(NamedTuple):
    log_depth: np.ndarray
    support: np.ndarray
    """0 to 1: how much of each pixel's correction the samples determine."""


def correct_prediction(
    prediction: Prediction,
    log_scale: float,
    measurements: Sequence[Measurement],
    prior_log_depth: np.ndarray | None,
    config: InterpolationConfig,
) -> DenseMeasurement:
    """`prior_log_depth` is the propagated state, and -Inf where that is invalid."""
    log_depth, nearest = prediction.log_depth, math.log(config.near_range_m)
    offset: np.ndarray | float = log_scale
    residuals = [each.samples.residuals - (each.log_scale if each.is_relative else log_scale) for each in measurements]
    if sum(map(len, residuals)):
        coordinates = np.concatenate([each.samples.coordinates for each in measurements])
        sigmas = np.concatenate([each.samples.sigmas for each in measurements])
        nearest = min(nearest, float(coordinates[:, 2].min()))
        # Away from the samples, kriging returns to its mean, which must therefore include the trend.
        x, y, z = coordinates.T
        sample_trend = _evaluate_trend(measurements, x, y, z, config)
        offset = log_scale + _evaluate_trend(measurements, *_make_ray_axes(prediction.camera), log_depth, config)
        grid = _interpolate_on_grid(
            coordinates,
            np.concatenate(residuals) - sample_trend,
            sigmas,
            prediction,
            _widen_local_term(measurements, log_scale, config),
        )
        correction, support = cv2.split(bilateral_grid.slice_grid(grid, log_depth))
        corrected = log_depth + correction + offset
    else:
        corrected, support = log_depth + log_scale, np.zeros_like(log_depth)
    if np.any(excess := np.maximum(offset - config.near_scale_allowance, 0, dtype=np.float32)):
        # That a room is larger than predicted says little about a near object that was never measured.
        attenuated = corrected - excess * ((nearest - log_depth) / config.near_fade).clip(0, 1)
        corrected = (
            attenuated if prior_log_depth is None else np.maximum(attenuated, np.minimum(corrected, prior_log_depth))
        )
    return DenseMeasurement(corrected, support)


def _evaluate_trend(
    measurements: Sequence[Measurement],
    x: np.ndarray,
    y: np.ndarray,
    log_depth: np.ndarray,
    config: InterpolationConfig,
) -> np.ndarray | float:
    trend = next((each.trend for each in measurements if each.trend), None)
    if trend is None:
        return 0.0
    slope_x, slope_y, slope_z = trend.slopes.tolist()
    values = slope_x * x - float(trend.slopes @ trend.centre) + slope_y * y + slope_z * log_depth
    return values.clip(-config.max_trend, config.max_trend)


def _make_ray_axes(camera: Camera) -> tuple[np.ndarray, np.ndarray]:
    """x over z as a row, and y over z as a column."""
    x, y = (np.arange(side, dtype=np.float32) for side in camera.size)
    return (x - camera.cx) / camera.fx, (y[:, None] - camera.cy) / camera.fy


def _widen_local_term(
    measurements: Sequence[Measurement], log_scale: float, config: InterpolationConfig
) -> InterpolationConfig:
    """The network's errors are heavy-tailed, and the large ones belong to single objects. Only a source that measures
    depth directly shows them: large residuals of motion stereo are often its own."""
    sigma, *lengths = config.local_term
    for samples in (each.samples for each in measurements if not each.is_relative and len(each.samples.sigmas)):
        variance = np.average(np.square(samples.residuals - log_scale), weights=1 / (samples.sigmas**2 + sigma**2))
        sigma = max(sigma, math.sqrt(variance))
    return replace(config, local_term=(sigma, lengths[0], lengths[1], lengths[2]))


def _interpolate_on_grid(
    coordinates: np.ndarray,
    residuals: np.ndarray,
    sigmas: np.ndarray,
    prediction: Prediction,
    config: InterpolationConfig,
) -> np.ndarray:
    """[rows, columns, log depths, 2]: the residual, and the support, which is the interpolation of a constant 1."""
    terms, coordinates = np.array([config.broad_term, config.local_term], np.float32), coordinates.astype(np.float32).T
    variances, exponents = terms[:, 0] ** 2, -0.5 / terms[:, 1:] ** 2
    count = len(residuals)
    distances = np.square(coordinates[:, :, None] - coordinates[:, None]).reshape(3, -1)
    covariance = (variances @ np.exp(np.maximum(exponents @ distances, -30))).reshape(count, count)
    covariance.flat[:: count + 1] += sigmas**2 + config.nugget_sigma**2
    targets = np.stack([residuals, np.ones(count)], 1).astype(np.float32)
    weights = cv2.solve(covariance, targets, flags=cv2.DECOMP_CHOLESKY)[1]

    camera = prediction.camera.resized(bilateral_grid.COLUMN_COUNT, bilateral_grid.ROW_COUNT)
    nodes = *map(np.ravel, _make_ray_axes(camera)), bilateral_grid.LOG_DEPTHS
    # The kernel is separable. Each factor is [nodes, terms x samples], and is bounded to avoid denormal numbers.
    x, y, z = (
        np.exp(np.maximum(np.square(values[:, None, None] - along) * exponent[:, None], -20)).reshape(len(values), -1)
        for values, along, exponent in zip(nodes, coordinates, exponents.T, strict=True)
    )
    weighted_z = (z[:, None] * (weights.T[:, None] * variances[:, None]).reshape(2, -1)).reshape(-1, 2 * count)
    grid = ((y[:, None] * x).reshape(-1, 2 * count) @ weighted_z.T).reshape(len(y), len(x), len(z), 2)
    # Kriging continues a gradient between samples beyond them, which nothing has measured.
    grid[..., 0] = grid[..., 0].clip(min(residuals.min(), 0), max(residuals.max(), 0))
    grid[..., 1] = np.square(grid[..., 1].clip(0, 1))
    return grid
