"""Accuracy and temporal consistency of depth maps (the paper's section 4.1). Depth is in metres and never aligned."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np

from static_ros.camera import Size, resize_image
from static_ros.tracking.optical_flow import compute_consistent_flow, warp

Crop = tuple[float, float, float, float]
"""Top, bottom, left and right of the scored region, as fractions of the image."""

DELTA = 1.25
RTC_RATIO = 1.21  # the paper omits it; this is the value of the metric's authors
OPW_SHARPNESS = 50
FLOW_PIXELS = 320 * 240
_MIN_FLOW_SIDE = 64


@dataclass(frozen=True)
class Limits:
    """What is scored. The reference is left out beyond these, and predictions are clamped to them."""

    max_depth: float
    crop: Crop | None = None
    min_depth: float = 0.1

    def inside(self, shape: tuple[int, ...]) -> np.ndarray:
        top, bottom, left, right = self.crop or (0, 1, 0, 1)
        height, width = shape[:2]
        mask = np.zeros((height, width), bool)
        mask[round(top * height) : round(bottom * height), round(left * width) : round(right * width)] = True
        return mask

    def scored(self, reference: np.ndarray) -> np.ndarray:
        return self.inside(reference.shape) & (reference > self.min_depth) & (reference < self.max_depth)

    def clamp(self, depth: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """A prediction at `shape`. NaN counts as the far limit, so invalid pixels are penalized."""
        depth = np.fmin(depth, self.max_depth, dtype=np.float32).clip(self.min_depth)
        return depth if depth.shape == shape[:2] else cv2.resize(depth, (shape[1], shape[0]))


def accuracy(depth: np.ndarray, reference: np.ndarray, limits: Limits) -> dict[str, float]:
    """One image's `compute_errors`, at the reference's size. Empty where the reference has nothing to score."""
    scored = limits.scored(reference)
    return compute_errors(limits.clamp(depth, reference.shape)[scored], reference[scored]) if scored.any() else {}


def compute_errors(predicted: np.ndarray, true: np.ndarray) -> dict[str, float]:
    """AbsRel, SqRel, RMSE and the three deltas of paired depths."""
    error = np.abs(predicted - true)
    relative = error / true
    ratio = np.maximum(predicted, true) / np.minimum(predicted, true)
    return {
        "abs_rel": float(relative.mean()),
        "sq_rel": float((relative * error).mean()),
        "rmse": float(np.sqrt((error * error).mean())),
        **{f"delta{power}": int(np.count_nonzero(ratio < DELTA**power)) / ratio.size for power in (1, 2, 3)},
    }


def is_too_far(predicted: np.ndarray, true: np.ndarray) -> np.ndarray:
    """Where the prediction exceeds the ground truth by the factor DELTA or more."""
    return predicted >= DELTA * true


def detect_depth_jumps(reference: np.ndarray, last_reference: np.ndarray) -> np.ndarray:
    """Where ground-truth depth changed by the factor DELTA between two frames. Temporal filters ghost there."""
    nearer = np.minimum(reference, last_reference)
    return (nearer > 0) & (np.maximum(reference, last_reference) > DELTA * nearer)


def scale_drift(scales: np.ndarray) -> float:
    """How far the scale (predicted over true depth) of a video's last tenth is from that of its first."""
    tenth = max(len(scales) // 10, 1)
    return float(abs(scales[-tenth:].mean() / scales[:tenth].mean() - 1))


def compute_flow_size(width: int, height: int) -> Size:
    """The size at which consistency is measured."""
    scale = (FLOW_PIXELS / (width * height)) ** 0.5
    return max(round(width * scale), _MIN_FLOW_SIDE), max(round(height * scale), _MIN_FLOW_SIDE)


@dataclass(frozen=True)
class Correspondence:
    """How a frame's pixels relate to the last frame's."""

    source: np.ndarray
    """HxWx2: the x and y where each pixel was."""
    tracked: np.ndarray
    """HxW: the pixel was in view, and the flow agrees both ways."""
    color_error: np.ndarray
    """HxWx3: the squared difference from the warped last frame, for colours from 0 to 1."""

    @classmethod
    def from_images(cls, last_rgb: np.ndarray, rgb: np.ndarray) -> "Correspondence":
        """By DIS optical flow, at `compute_flow_size`."""
        size = compute_flow_size(rgb.shape[1], rgb.shape[0])
        last_rgb, rgb = resize_image(last_rgb, size), resize_image(rgb, size)
        _, source, tracked = compute_consistent_flow(last_rgb, rgb)
        color_error = cv2.absdiff(rgb, warp(last_rgb, source)) * np.float32(1 / 255)
        return cls(source, tracked, np.square(color_error))


def compute_consistency(
    last_depth: np.ndarray, depth: np.ndarray, pixels: Correspondence, limits: Limits
) -> dict[str, float]:
    """aTC, rTC and OPW of two consecutive predictions. Empty where no pixel is tracked."""
    shape = pixels.tracked.shape
    depth, warped = limits.clamp(depth, shape), warp(limits.clamp(last_depth, shape), pixels.source)
    nearer, farther = np.minimum(depth, warped), np.maximum(depth, warped)
    # Clamped pixels are constant, and would bias the metrics.
    valid = pixels.tracked & limits.inside(shape)
    valid &= (nearer > 1.01 * limits.min_depth) & (farther < 0.99 * limits.max_depth)
    if not valid.any():
        return {}
    change = farther - nearer
    add_channels = np.ones((1, 3), np.float32)
    weight = cv2.exp(cv2.transform(pixels.color_error, -OPW_SHARPNESS * add_channels))
    nvds_weight = cv2.transform(cv2.exp(-OPW_SHARPNESS * pixels.color_error), add_channels)
    return {
        "atc": float((change / depth)[valid].mean()),
        "rtc": float((farther < RTC_RATIO * nearer)[valid].mean()),
        "opw": float((weight * change)[valid].mean()),
        "opw_nvds": 10
        * float((nvds_weight * np.abs(_normalize_disparity(1 / depth) - _normalize_disparity(1 / warped))).mean()),
    }


def compute_video_atc(images: Iterable[np.ndarray], depths: Iterable[np.ndarray], limits: Limits) -> float:
    """The mean aTC of a video's RGB frames and their predictions; NaN where no pixel is tracked."""
    scores = [
        compute_consistency(last_depth, depth, Correspondence.from_images(last_rgb, rgb), limits)
        for (last_rgb, last_depth), (rgb, depth) in pairwise(zip(images, depths, strict=True))
    ]
    return float(np.mean([score["atc"] for score in scores if score] or np.nan))


def _normalize_disparity(disparity: np.ndarray) -> np.ndarray:
    centred = disparity - np.partition(disparity, disparity.size // 2, axis=None)[disparity.size // 2]
    return centred / max(float(np.abs(centred).mean()), 1e-6)
