"""Dense optical flow with a forward-backward check, for metrics and labels, and resampling along a flow."""

from typing import NamedTuple

import cv2
import numpy as np

MAX_ROUND_TRIP_PX = 1.0  # pixels


class ConsistentFlow(NamedTuple):
    """How a frame's pixels relate to the last frame's."""

    flow: np.ndarray
    """HxWx2: from each pixel to where it was."""
    source: np.ndarray
    """HxWx2: the x and y where it was."""
    tracked: np.ndarray
    """HxW: it was in view, and the flow agrees both ways."""


def compute_consistent_flow(last_rgb: np.ndarray, rgb: np.ndarray) -> ConsistentFlow:
    """By OpenCV's DIS, at the size of the images."""
    last_grey, grey = (cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in (last_rgb, rgb))
    dis = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    backward, forward = dis.calc(grey, last_grey, None), dis.calc(last_grey, grey, None)  # type: ignore[call-overload]
    source = make_pixel_grid(*grey.shape) + backward
    round_trip = cv2.magnitude(*cv2.split(backward + warp(forward, source)))
    return ConsistentFlow(backward, source, (round_trip < MAX_ROUND_TRIP_PX) & is_in_view(source))


def make_pixel_grid(height: int, width: int) -> np.ndarray:
    """HxWx2 float32: each pixel's own x and y."""
    return cv2.merge(np.meshgrid(np.arange(width, dtype=np.float32), np.arange(height, dtype=np.float32)))


def warp(values: np.ndarray, source: np.ndarray, interpolation: int = cv2.INTER_LINEAR) -> np.ndarray:
    """`values` at the pixels that `source` names. The border is replicated."""
    return cv2.remap(values, source, None, interpolation, borderMode=cv2.BORDER_REPLICATE)  # type: ignore[call-overload]


def is_in_view(source: np.ndarray, margin: float = 0.0) -> np.ndarray:
    height, width = source.shape[:2]
    return cv2.inRange(source, (-margin, -margin), (width - 1 + margin, height - 1 + margin)) > 0  # type: ignore[call-overload]
