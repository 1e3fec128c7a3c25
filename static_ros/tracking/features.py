"""Shi-Tomasi features on a grid, tracked by pyramidal Lucas-Kanade (KLT)."""

from typing import NamedTuple

import cv2
import numpy as np

from static_ros.camera import Size
from static_ros.tracking.config import TrackerConfig
from static_ros.tracking.tracking_image import get_size

KLT_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 0.03)
# A window across this ratio of depths contains two motions.
DEPTH_EDGE_RATIO = 1.3
# KLT models translation only, so a larger magnification is compensated first.
MAX_UNCOMPENSATED_ZOOM = 0.04
BORDER_PX = 2
_KERNEL_5X5 = np.ones((5, 5), np.uint8)


class Features(NamedTuple):
    ids: np.ndarray
    """Ascending. A feature keeps its id for as long as it is tracked."""
    pixels: np.ndarray

    def select(self, mask: np.ndarray) -> "Features":
        return Features(self.ids[mask], self.pixels[mask])


NO_FEATURES = Features(np.zeros(0, int), np.zeros((0, 2), np.float32))


def detect_features(
    tracked: Features, high_pass: np.ndarray, inverse_depth: np.ndarray, first_id: int, config: TrackerConfig
) -> Features:
    """The oldest of `tracked` in each grid cell, and the strongest corner of each other cell."""
    half = cv2.pyrDown(high_pass)
    response = cv2.cornerMinEigenVal(half, 3)
    inverse_depth = cv2.resize(inverse_depth, get_size(half), interpolation=cv2.INTER_NEAREST)
    on_edge = cv2.dilate(inverse_depth, _KERNEL_5X5) > DEPTH_EDGE_RATIO * cv2.erode(inverse_depth, _KERNEL_5X5)
    np.minimum(response, 2 * config.min_corner_response, out=response, where=on_edge)
    response[:BORDER_PX] = response[-BORDER_PX:] = response[:, :BORDER_PX] = response[:, -BORDER_PX:] = 0

    side = config.feature_spacing_px // 2
    row_count, column_count = half.shape[0] // side, half.shape[1] // side
    blocks = response[: row_count * side, : column_count * side].reshape(row_count, side, column_count, side)
    cells = blocks.swapaxes(1, 2).reshape(row_count * column_count, -1)
    x, y = np.minimum(tracked.pixels // (2 * side), (column_count - 1, row_count - 1)).astype(int).T
    occupied, oldest = np.unique(y * column_count + x, return_index=True)
    oldest.sort()
    strongest = cells.argmax(1)
    is_free = cells[np.arange(len(cells)), strongest] > config.min_corner_response
    is_free[occupied] = False
    rows, columns = np.divmod(np.flatnonzero(is_free), column_count)
    y, x = np.divmod(strongest[is_free], side)
    detected = 2 * np.stack([columns * side + x, rows * side + y], 1).astype(np.float32)
    ids = np.concatenate([tracked.ids[oldest], first_id + np.arange(len(detected))])
    return Features(ids, np.concatenate([tracked.pixels[oldest], detected]))


def track_features(
    previous: np.ndarray, current: np.ndarray, pixels: np.ndarray, predicted: np.ndarray, level_count: int, window: Size
) -> tuple[np.ndarray, np.ndarray]:
    """The positions in `current` of `pixels` of `previous`, and their KLT errors, which are infinite where lost."""
    if not len(pixels):
        return pixels, np.zeros(0, np.float32)
    centre, predicted_centre = pixels.sum(0) / len(pixels), predicted.sum(0) / len(pixels)
    offsets = (pixels - centre).ravel()
    zoom = float(offsets @ (predicted - predicted_centre).ravel() / (offsets @ offsets + 1e-6))
    if abs(zoom - 1) > MAX_UNCOMPENSATED_ZOOM and zoom > 0.5:
        translation = predicted_centre - zoom * centre
        affine = np.column_stack([zoom * np.eye(2), translation])
        previous = cv2.warpAffine(previous, affine, get_size(current), borderMode=cv2.BORDER_REPLICATE)
        pixels = zoom * pixels + translation
    tracked, status, errors = cv2.calcOpticalFlowPyrLK(
        previous,
        current,
        pixels.astype(np.float32),
        predicted.astype(np.float32),
        winSize=window,
        maxLevel=level_count,
        criteria=KLT_CRITERIA,
        flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
    )
    (x, y), (width, height) = tracked.T, get_size(current)
    margin = np.minimum(np.minimum(x, width - 1 - x), np.minimum(y, height - 1 - y))
    return tracked, np.where((status.ravel() > 0) & (margin >= BORDER_PX), errors.ravel(), np.inf)
