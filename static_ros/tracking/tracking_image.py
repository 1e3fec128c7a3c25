"""An image at the resolutions that tracking uses."""

import math
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from static_ros.camera import Camera, Size, resize_image

PIXEL_COUNT = 280 * 224
HIGH_PASS_WINDOW = (21, 21)
# Faint texture must survive the rounding to uint8.
HIGH_PASS_GAIN = 2.0
KERNEL_3X3 = np.ones((3, 3), np.uint8)


@dataclass(frozen=True)
class TrackingImage:
    camera: Camera
    """Of `grey`, which has at most PIXEL_COUNT pixels."""
    grey: np.ndarray
    color: np.ndarray
    """RGB at half that size, which is the depth filter's."""

    @classmethod
    def from_rgb(cls, rgb: np.ndarray, camera: Camera) -> "TrackingImage":
        factor = min(1.0, math.sqrt(PIXEL_COUNT / (camera.width * camera.height)))
        camera = camera.resized(*(4 * round(side * factor / 4) for side in camera.size))
        rgb = resize_image(rgb, camera.size)
        color = cv2.GaussianBlur(resize_image(rgb, (camera.width // 2, camera.height // 2)), (3, 3), 0.6)
        return cls(camera, cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), color)

    @cached_property
    def high_pass(self) -> np.ndarray:
        """uint8 without shading and exposure, which would violate KLT's brightness constancy."""
        mean = cv2.boxFilter(self.grey, cv2.CV_32F, HIGH_PASS_WINDOW)
        return cv2.addWeighted(self.grey, HIGH_PASS_GAIN, mean, -HIGH_PASS_GAIN, 128, dtype=cv2.CV_8U)

    @cached_property
    def contrast(self) -> np.ndarray:
        """The range of `color` in each 3x3 neighbourhood."""
        return cv2.morphologyEx(self.color, cv2.MORPH_GRADIENT, KERNEL_3X3)


def get_size(values: np.ndarray) -> Size:
    return values.shape[1], values.shape[0]


def sample_map(values: np.ndarray, pixels: np.ndarray, camera: Camera) -> np.ndarray:
    """The nearest values of a map of any size, at Nx2 `pixels` of `camera`."""
    height, width = values.shape[:2]
    columns = ((pixels[:, 0] + 0.5) * (width / camera.width)).astype(np.intp)
    rows = ((pixels[:, 1] + 0.5) * (height / camera.height)).astype(np.intp)
    return values[np.minimum(np.maximum(rows, 0), height - 1), np.minimum(np.maximum(columns, 0), width - 1)]
