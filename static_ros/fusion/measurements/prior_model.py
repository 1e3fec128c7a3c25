"""A second depth model as a measurement of shape, and of scale where its training lens is known."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from static_ros.fusion.config import PriorModelConfig
from static_ros.fusion.maps import MIN_INVERSE_DEPTH, DenseMaps
from static_ros.tracking.tracking_image import get_size

ROBUST_KERNEL_SCALE, ITERATION_COUNT, MIN_SAMPLE_COUNT = 0.15, 4, 50
SAMPLE_GRID = np.s_[2::4, 2::4]
# In log depth. Beyond this residual the two models see different surfaces, and a near obstacle must survive.
FARTHER_GATE = 0.6
# Up to the first depth a surface is only ever moved nearer. The restriction fades out by the second.
NEAR_RANGE_M = (1.0, 1.5)
# A metric model's depth saturates over this last fraction of its range.
SATURATED_FRACTION = 0.4


class PriorPrediction(NamedTuple):
    inverse_depth: np.ndarray
    is_metric: bool
    max_depth: float | None = None
    """The end of a metric model's range, in metres."""
    focal_ratio: float | None = None
    """The camera's focal length over that of a metric model's training lens, each relative to its image size."""


def fuse_prior_model(maps: DenseMaps, prediction: PriorPrediction, config: PriorModelConfig) -> DenseMaps:
    """Aligns `prediction` by a scale, and for a relative model by a shift too, and blends it in log depth."""
    own, prior = maps.inverse_depth, cv2.resize(prediction.inverse_depth, get_size(maps.inverse_depth))
    own_depth = 1 / np.maximum(own, MIN_INVERSE_DEPTH)
    # An indoor model has no valid output outdoors, even for the near pixels.
    median_depth = float(np.median(own_depth[SAMPLE_GRID]))
    range_weight = _compute_range_weight(np.maximum(own_depth, median_depth), prediction.max_depth)
    is_valid = (own > MIN_INVERSE_DEPTH) & np.isfinite(prior) & (range_weight > 0)
    scale, shift = _fit_alignment(prior, own, is_valid, prediction.is_metric)
    if not scale > 0:
        return maps
    aligned = np.where(is_valid, prior * scale + shift, own)
    farther = -np.log(own_depth * np.maximum(aligned, MIN_INVERSE_DEPTH))
    correction = config.shape_weight * farther / (1 + (np.maximum(farther, 0) / FARTHER_GATE) ** 4)
    if prediction.focal_ratio is not None:
        log_ratio = math.log(scale * prediction.focal_ratio)
        weight = float(np.interp(median_depth, config.scale_depth_range_m, (0, config.scale_weight)))
        correction += weight * log_ratio / (1 + (log_ratio / config.scale_gate) ** 4)
    near, far = NEAR_RANGE_M
    correction = np.minimum(correction, correction * np.clip((own_depth - near) / (far - near), 0, 1))
    return maps._replace(inverse_depth=own * np.exp(-range_weight * correction))


def _compute_range_weight(depth: np.ndarray, max_depth: float | None) -> np.ndarray:
    return np.clip((1 - depth / (max_depth or math.inf)) / SATURATED_FRACTION, 0, 1)


def _fit_alignment(prior: np.ndarray, own: np.ndarray, is_valid: np.ndarray, is_metric: bool) -> tuple[float, float]:
    """The scale and shift from `prior` to `own`, by iteratively reweighted least squares. Too few pixels give zeros."""
    targets, sources = (values[SAMPLE_GRID][is_valid[SAMPLE_GRID]].astype(float) for values in (own, prior))
    if len(targets) < MIN_SAMPLE_COUNT:
        return 0.0, 0.0
    # Rows are divided by their target, so that residuals are relative.
    rows = np.column_stack([sources, np.full_like(sources, not is_metric)]) / targets[:, None]
    weights = np.ones_like(targets)
    for _ in range(ITERATION_COUNT):
        solution = np.linalg.lstsq(rows * weights[:, None], weights, rcond=None)[0]
        weights = 1 / np.hypot(1, (rows @ solution - 1) / ROBUST_KERNEL_SCALE)
    return float(solution[0]), float(solution[1])
