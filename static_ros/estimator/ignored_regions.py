"""Image regions that show no scene: the user's mask, black padding, and parts of the robot that move with the camera.

Masks are bool, and True means ignored.
"""

import math
from pathlib import Path

import cv2
import numpy as np

from static_ros.errors import InputError
from static_ros.geometry.se3 import to_rotation_vector
from static_ros.io.images import read_rgb
from static_ros.tracking.tracking_image import KERNEL_3X3, get_size
from static_ros.tracking.warping import KeyframeWarp

BLACK_LEVEL = 8
# Unlike a black object, padding covers this fraction of the border and is point-symmetric to this IoU.
MIN_PADDED_BORDER_FRACTION, MIN_PADDING_SYMMETRY, MAX_PADDING_FRACTION = 0.25, 0.6, 0.5
# Only rotation moves every part of a scene, however far it is.
MIN_ROTATION_RAD, MAX_ROTATION_RAD = math.radians(6), math.radians(25)
# Grey levels: a pixel is unchanged within the first, and an edge has a contrast of the second.
MAX_STATIC_DIFFERENCE, MIN_EDGE_CONTRAST = 14, 30
MIN_REGION_FRACTION, MIN_FIXED_EDGE_COUNT = 0.005, 12
REFERENCE_UPDATE_WEIGHT = 0.1


def load_image_mask(image_mask: Path | str | np.ndarray) -> np.ndarray:
    """Black, zero or False pixels are ignored."""
    if isinstance(image_mask, np.ndarray):
        if image_mask.ndim not in (2, 3) or not image_mask.size:
            raise InputError(f"image_mask must be an HxW array or an image file, not of shape {image_mask.shape}")
        mask = ~np.atleast_3d(image_mask).any(2)
    else:
        mask = read_rgb(Path(image_mask).expanduser()).max(2) < 128
    if mask.all():
        raise InputError("image_mask is black everywhere, so it would hide the whole image")
    return mask


def detect_padding(grey: np.ndarray) -> np.ndarray | None:
    """Black borders from rectification, letterboxing or a vignette."""
    border = np.concatenate([grey[0], grey[-1], grey[:, 0], grey[:, -1]])
    if np.count_nonzero(border <= BLACK_LEVEL) < MIN_PADDED_BORDER_FRACTION * len(border):
        return None
    black = cv2.copyMakeBorder((grey <= BLACK_LEVEL).view(np.uint8), 1, 1, 1, 1, cv2.BORDER_CONSTANT, value=1)
    cv2.floodFill(black, None, (0, 0), 2)  # type: ignore[call-overload]
    mask = cv2.dilate((black[1:-1, 1:-1] == 2).view(np.uint8), KERNEL_3X3) > 0
    flipped = mask[::-1, ::-1]
    is_symmetric = np.count_nonzero(mask & flipped) > MIN_PADDING_SYMMETRY * np.count_nonzero(mask | flipped)
    return mask if is_symmetric and mask.mean() < MAX_PADDING_FRACTION else None


class StaticRegionDetector:
    """Finds regions at the image's border whose edges stay fixed while the camera rotates.

    A pixel stays ignored only while it keeps its colour, so an obstacle in front of such a region is seen at once.
    """

    def __init__(self) -> None:
        self._reference: np.ndarray | None = None
        self._unchanged_mask: np.ndarray = np.zeros(0, np.uint8)
        self._body_mask: np.ndarray = np.zeros(0, np.uint8)
        self._body_color: np.ndarray = np.zeros(0, np.uint8)
        self._rotation = np.zeros(3)

    def update_mask(self, color: np.ndarray, warp: KeyframeWarp | None) -> np.ndarray | None:
        """Call it on each keyframe, with the tracking image's colour."""
        if self._reference is None:
            self._body_mask, self._body_color = np.zeros(color.shape[:2], np.uint8), color
            self._start_segment(color)
        elif warp is not None:
            self._unchanged_mask &= _is_similar(color, self._reference)
            self._rotation += to_rotation_vector(warp.tracking.transform) * (not warp.tracking.is_lost)
            if math.hypot(*self._rotation[:2]) > MIN_ROTATION_RAD:
                self._body_mask, self._body_color = self._find_regions(color), color
                if not self._body_mask.any() or math.hypot(*self._rotation[:2]) > MAX_ROTATION_RAD:
                    self._start_segment(color)
        if not self._body_mask.any():
            return None
        mask = self._body_mask & _is_similar(color, self._body_color)
        blended = cv2.addWeighted(color, REFERENCE_UPDATE_WEIGHT, self._body_color, 1 - REFERENCE_UPDATE_WEIGHT, 0)
        self._body_color = cv2.copyTo(blended, mask, self._body_color.copy())
        return cv2.dilate(mask, KERNEL_3X3) > 0

    def _start_segment(self, color: np.ndarray) -> None:
        self._reference, self._rotation = color, np.zeros(3)
        self._unchanged_mask = np.full(color.shape[:2], 255, np.uint8)

    def _find_regions(self, color: np.ndarray) -> np.ndarray:
        unchanged = cv2.morphologyEx(self._unchanged_mask, cv2.MORPH_OPEN, KERNEL_3X3)
        # An edge along the direction of motion is unchanged in a moving scene too, so only edges across it count.
        flow_x, flow_y = np.array([self._rotation[1], -self._rotation[0]]) / math.hypot(*self._rotation[:2])
        grey = cv2.cvtColor(color, cv2.COLOR_RGB2GRAY)
        slope = cv2.addWeighted(cv2.Sobel(grey, cv2.CV_32F, 1, 0), flow_x, cv2.Sobel(grey, cv2.CV_32F, 0, 1), flow_y, 0)
        edges = (np.abs(slope) > 4 * MIN_EDGE_CONTRAST) & (cv2.erode(unchanged, KERNEL_3X3) > 0)
        mask = np.zeros_like(unchanged)
        if np.count_nonzero(edges) < MIN_FIXED_EDGE_COUNT:
            return mask
        count, labels, statistics, _ = cv2.connectedComponentsWithStats(unchanged, connectivity=4)
        (left, top, width, height, area), size = statistics.T, get_size(color)
        at_border = (left == 0) | (top == 0) | (left + width == size[0]) | (top + height == size[1])
        has_edges = np.bincount(labels[edges].astype(np.intp), minlength=count) >= MIN_FIXED_EDGE_COUNT
        is_body = at_border & has_edges & (area > MIN_REGION_FRACTION * mask.size)
        is_body[0] = False
        return is_body[labels] * np.uint8(255)


def _is_similar(color: np.ndarray, reference: np.ndarray) -> np.ndarray:
    return cv2.inRange(cv2.absdiff(color, reference), (0, 0, 0), (MAX_STATIC_DIFFERENCE,) * 3)  # type: ignore[call-overload]
