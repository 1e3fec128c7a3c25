"""The colour map of depth images."""

import math

import cv2
import numpy as np

DepthRange = tuple[float, float]

_RANGE_STEPS = np.array([0.1, 0.2, 0.3, 0.5, 0.7, 1, 1.5, 2, 3, 5, 7, 10, 20, 30, 50, 100])


def compute_depth_range(depth: np.ndarray) -> DepthRange:
    """Round metres that enclose nearly all of the finite depth."""
    sample = depth.ravel()[:: max(depth.size // 1000, 1) | 1]
    sample = np.sort(sample[np.isfinite(sample) & (sample > 0)])
    tail_count = sample.size // 50
    near, far = sample[[tail_count, -1 - tail_count]] if sample.size else (1, 10)
    low = np.clip(np.searchsorted(_RANGE_STEPS, near, "right") - 1, 0, len(_RANGE_STEPS) - 2)
    high = np.clip(np.searchsorted(_RANGE_STEPS, far), low + 1, len(_RANGE_STEPS) - 1)
    return float(_RANGE_STEPS[low]), float(_RANGE_STEPS[high])


def colorize_depth(depth: np.ndarray, limits: DepthRange) -> np.ndarray:
    """Red is near and blue far, on a log scale. White is too near to measure; black is unknown or beyond range."""
    near, far = limits
    normalized_log_depth = np.log(np.fmin(depth, far).clip(near) / near) / math.log(far / near)
    # The darkest blues are left out, so that far never looks like unknown.
    image = cv2.applyColorMap((255 - 235 * normalized_log_depth).astype(np.uint8), cv2.COLORMAP_TURBO)
    known = (np.isfinite(depth) & (depth > 0)).view(np.uint8)
    image = cv2.cvtColor(cv2.copyTo(image, known), cv2.COLOR_BGR2RGB)
    image[depth == -np.inf] = 255
    return image
