"""Keyframe selection. The network runs when tracking is lost, when the keyframe is old, or when the photometric
residual, the out-of-view fraction or the depth change of the warped keyframe exceeds its threshold."""

import cv2
import numpy as np

from static_ros.tracking.config import KeyframeConfig
from static_ros.tracking.tracking_image import KERNEL_3X3
from static_ros.tracking.warping import KeyframeWarp


def is_keyframe_expired(age_s: float, interval_s: float, object_approach: float, config: KeyframeConfig) -> bool:
    """Whether it would be too old at the next frame. An untextured object approaches without leaving a residual."""
    return age_s + interval_s > config.max_age_s or object_approach > config.max_object_approach


def needs_keyframe(warp: KeyframeWarp, config: KeyframeConfig) -> bool:
    return (
        warp.tracking.is_lost
        or get_fraction(warp.field.approach > config.max_approach) > config.max_entering_fraction
        or get_fraction(warp.out_of_view_mask) > config.max_out_of_view_fraction
        or _has_component(warp.residual_mask * warp.out_of_view_mask, config.max_entering_fraction)
        or _has_component(warp.in_view_residual_mask, config.max_changed_fraction)
    )


def is_scene_cut(warp: KeyframeWarp, config: KeyframeConfig) -> bool:
    """A few features of unrelated images fit some motion by chance, so that alone is no sign of continuity."""
    tracking = warp.tracking
    is_tracked = get_fraction(tracking.errors_px < tracking.threshold_px) > config.min_tracked_fraction
    return (tracking.is_lost or not is_tracked) and get_fraction(warp.residual_mask) > config.max_untracked_change


def get_fraction(mask: np.ndarray) -> float:
    return np.count_nonzero(mask) / max(mask.size, 1)


def _has_component(mask: np.ndarray, min_fraction: float) -> bool:
    if get_fraction(mask) <= min_fraction / 2:
        return False
    statistics = cv2.connectedComponentsWithStats(cv2.morphologyEx(mask, cv2.MORPH_CLOSE, KERNEL_3X3))[2]
    return bool(statistics[1:, cv2.CC_STAT_AREA].max() > min_fraction * mask.size)
