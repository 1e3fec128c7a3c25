"""A coarse grid over image position and log depth, [rows, columns, levels, channels], which follows depth edges."""

import math

import cv2
import numpy as np
from scipy.ndimage import uniform_filter

COLUMN_COUNT, ROW_COUNT = 16, 6
LOG_DEPTHS = np.linspace(math.log(0.12), math.log(100), 36, dtype=np.float32)
_LEVEL_STEP = LOG_DEPTHS[1] - LOG_DEPTHS[0]


def splat_grid(values: np.ndarray, log_depth: np.ndarray) -> np.ndarray:
    """The sums of HxWxC `values` in each cell, smoothed along the image's axes."""
    height, width = log_depth.shape
    cells = np.arange(height)[:, None] * ROW_COUNT // height * COLUMN_COUNT + np.arange(width) * COLUMN_COUNT // width
    levels = np.rint((log_depth - LOG_DEPTHS[0]) / _LEVEL_STEP).clip(0, len(LOG_DEPTHS) - 1).astype(np.intp)
    indices, size = (cells * len(LOG_DEPTHS) + levels).ravel(), ROW_COUNT * COLUMN_COUNT * len(LOG_DEPTHS)
    sums = np.stack([np.bincount(indices, channel.ravel(), size) for channel in cv2.split(values)], 1)
    return uniform_filter(sums.astype(np.float32).reshape(ROW_COUNT, COLUMN_COUNT, len(LOG_DEPTHS), -1), (3, 5, 1, 1))


def slice_grid(grid: np.ndarray, log_depth: np.ndarray) -> np.ndarray:
    """Trilinear interpolation at each pixel: with one grid row for each pixel row, one remap does the other axes."""
    (height, width), rows = log_depth.shape, grid.reshape(ROW_COUNT, -1)
    table = cv2.resize(rows, (rows.shape[1], height)).reshape(-1, *grid.shape[2:])
    columns = ((np.arange(width, dtype=np.float32) + 0.5) * (COLUMN_COUNT / width) - 0.5).clip(0, COLUMN_COUNT - 1)
    lines = np.arange(height, dtype=np.float32)[:, None] * COLUMN_COUNT + columns
    levels = (log_depth - LOG_DEPTHS[0]) / _LEVEL_STEP
    return cv2.remap(table, levels, lines, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
