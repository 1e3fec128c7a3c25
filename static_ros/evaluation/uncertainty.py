"""Calibration of the predicted uncertainty. Histograms are additive, so frames and inputs can be pooled."""

from typing import Any

import numpy as np

_BIN_COUNT = 160
_SIGMA_RANGE = (0.002, 2.0)
GROUP_COUNT = 10
"""Of equal size, from the most confident pixels to the most uncertain."""
_UNCERTAIN_GROUP_COUNT = GROUP_COUNT // 5


def make_empty_histogram() -> np.ndarray:
    """Binned by predicted sigma: pixel count, and sums of sigma, squared log error, relative error and coverage."""
    return np.zeros((5, _BIN_COUNT))


def compute_histogram(predicted: np.ndarray, true: np.ndarray, sigma: np.ndarray) -> np.ndarray:
    """Of one frame. Each frame has equal weight, however dense its reference."""
    has_sigma = np.isfinite(sigma)
    if not has_sigma.any():
        return make_empty_histogram()
    ratio, sigma = predicted[has_sigma] / true[has_sigma], sigma[has_sigma]
    lowest, highest = np.log(_SIGMA_RANGE)
    bins = ((np.log(sigma.clip(*_SIGMA_RANGE)) - lowest) / (highest - lowest) * (_BIN_COUNT - 1)).astype(np.intp)
    error = np.abs(np.log(ratio))
    weights = None, sigma, error * error, np.abs(ratio - 1), error <= 2 * sigma
    return np.array([np.bincount(bins, weight, _BIN_COUNT) for weight in weights]) / len(bins)


def compute_metrics(pooled: np.ndarray) -> dict[str, Any]:
    if not pooled[0].any():
        return {"by_uncertainty": []}
    running = np.pad(pooled[:, pooled[0] > 0].cumsum(axis=1), ((0, 0), (1, 0)))
    edges = np.linspace(0, running[0, -1], GROUP_COUNT + 1)
    sigma, squared, relative, covered = (np.diff(np.interp(edges, running[0], sums)) / edges[1] for sums in running[1:])
    rest = relative[:-_UNCERTAIN_GROUP_COUNT].mean()
    return {
        "uncertainty_coverage": float(covered.mean()),
        "doubtful_error_ratio": float(relative[-_UNCERTAIN_GROUP_COUNT:].mean() / rest) if rest > 0 else None,
        "by_uncertainty": [
            dict(zip(("sigma", "log_rmse", "abs_rel", "coverage"), map(float, group), strict=True))
            for group in zip(sigma, np.sqrt(squared.clip(0)), relative, covered, strict=True)
        ],
    }
