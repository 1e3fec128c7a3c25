"""Converts 16-bit images to 8 bits. Many cameras use only the low 10, 12 or 14 bits, and no metadata reports it."""

from collections import deque

import cv2
import numpy as np

_WHITE_LEVELS = (2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)
_BRIGHT_PERCENTILE = 99.5  # not the maximum, which a hot pixel or a reflector would set
_SAMPLE_COUNT = 10_000
_HISTORY_FRAME_COUNT = 300


class BitDepthConverter:
    """Use one instance per stream, so that a dark frame does not lower the estimated bit depth."""

    def __init__(self) -> None:
        self._white_levels: deque[int] = deque(maxlen=_HISTORY_FRAME_COUNT)

    def convert_to_8_bits(self, pixels: np.ndarray) -> np.ndarray:
        if pixels.dtype != np.uint16:
            return pixels
        step = int((pixels.size / _SAMPLE_COUNT) ** 0.5) | 1  # odd, to sample every colour of a Bayer mosaic
        bright_level = np.percentile(pixels[::step, ::step], _BRIGHT_PERCENTILE)
        self._white_levels.append(next(white_level for white_level in _WHITE_LEVELS if white_level >= bright_level))
        return cv2.convertScaleAbs(pixels, alpha=255 / max(self._white_levels))
