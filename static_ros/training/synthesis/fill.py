"""Hole filling and edge-preserving resizing of maps."""

import cv2
import numpy as np


def fill_smoothly(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Push-pull interpolation of a float32 map of one or more channels."""
    if known.all() or not known.any():
        return values
    size = values.shape[1::-1]
    half = ((size[0] + 1) // 2, (size[1] + 1) // 2)
    mask = known.view(np.uint8)
    coverage = cv2.resize(known.astype(np.float32), half, interpolation=cv2.INTER_AREA)
    sums = cv2.resize(cv2.copyTo(values, mask, np.zeros_like(values)), half, interpolation=cv2.INTER_AREA)
    divisor = np.maximum(coverage, 1e-6)
    coarse = fill_smoothly(sums / (divisor if values.ndim == 2 else divisor[..., None]), coverage > 1e-6)
    return cv2.copyTo(values, mask, cv2.resize(coarse, size, interpolation=cv2.INTER_LINEAR))


def fill_from_background(depth: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Fills each hole with the depth of its farther side, because disocclusions reveal background."""
    if known.all() or not known.any():
        return depth
    farthest = cv2.dilate(np.where(known, depth, np.float32(0)), np.ones((3, 3), np.uint8))[::2, ::2]
    coarse = fill_from_background(farthest, farthest > 0)
    return np.where(known, depth, coarse.repeat(2, 0).repeat(2, 1)[: depth.shape[0], : depth.shape[1]])


def resize_depth(depth: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Interpolate along surfaces, and never across an edge or a hole."""
    smooth = cv2.resize(depth, size, interpolation=cv2.INTER_LINEAR)
    nearest = cv2.resize(depth, size, interpolation=cv2.INTER_NEAREST_EXACT)
    return np.where(np.abs(smooth - nearest) < 0.02 * nearest, smooth, nearest)
