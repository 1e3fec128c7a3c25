"""Photometric comparison of a warped keyframe with the current image. Images are uint8 RGB."""

import cv2
import numpy as np

from static_ros.tracking.config import ResidualConfig
from static_ros.tracking.tracking_image import KERNEL_3X3, TrackingImage, get_size

SATURATION_LEVEL = 235
# Keeps the ratio of two dark pixels finite.
BLACK_OFFSET = np.float32(4)
COLUMN_STRIDE, BAND_SMOOTHING_ROWS = 6, 5


def estimate_row_gains(expected: np.ndarray, actual: np.ndarray, max_gain: float) -> np.ndarray:
    """Hx1x3 factors from `expected` to `actual`: exposure and white balance, times the band of each row.

    Mains lighting gives each row of a rolling shutter its own exposure.
    """
    ratios = (actual[:, 2::COLUMN_STRIDE] + BLACK_OFFSET) / (expected[:, 2::COLUMN_STRIDE] + BLACK_OFFSET)
    samples = np.sort(ratios[2::COLUMN_STRIDE].reshape(-1, 3), axis=0)
    exposure = samples[len(samples) // 2]
    # The gain closest to 1 between the quartiles: a band scales its whole row, and an object only a part.
    rows = np.sort(ratios[..., 1], axis=1) / exposure[1]
    quartile = rows.shape[1] // 4
    bands = np.minimum(np.maximum(rows[:, quartile], 1), rows[:, -1 - quartile])
    gains = cv2.blur(bands, (1, BAND_SMOOTHING_ROWS)).reshape(-1, 1, 1) * exposure
    return np.minimum(np.maximum(gains, 1 / max_gain), max_gain)


def apply_row_gains(expected: np.ndarray, gains: np.ndarray, actual: np.ndarray) -> np.ndarray:
    scaled = cv2.multiply(
        expected, cv2.resize(gains, get_size(expected), interpolation=cv2.INTER_NEAREST), dtype=cv2.CV_8U
    )
    # A saturated channel may have had any higher value.
    saturated = cv2.threshold(expected, SATURATION_LEVEL, 255, cv2.THRESH_BINARY)[1]
    return cv2.max(scaled, cv2.min(saturated, actual))


def compute_residual_mask(
    expected: np.ndarray, actual: TrackingImage, threshold_px: float, config: ResidualConfig
) -> np.ndarray:
    """uint8, 255 where the difference exceeds what noise and a misalignment of `threshold_px` explain."""
    contrast = cv2.min(cv2.morphologyEx(expected, cv2.MORPH_GRADIENT, KERNEL_3X3), actual.contrast)
    difference = cv2.absdiff(expected, actual.color)
    # The lower quartile still measures the noise when most of the image has changed.
    samples = difference[2::COLUMN_STRIDE, 2::COLUMN_STRIDE].sum(2).ravel()
    noise_level = float(np.partition(samples, samples.size // 4)[samples.size // 4])
    noise_level = min(max(config.min_noise_level, noise_level), 2 * config.min_noise_level)
    contrast_fraction = config.contrast_fraction + config.contrast_fraction_per_px * threshold_px
    tolerance = cv2.addWeighted(contrast, contrast_fraction, expected, config.intensity_fraction, 0)
    red, green, blue = cv2.split(cv2.subtract(difference, tolerance))
    return cv2.threshold(cv2.max(cv2.max(red, green), blue), noise_level, 255, cv2.THRESH_BINARY)[1]
