"""The translation of one object that approaches by itself, fitted to the near outliers of the camera's motion."""

from typing import NamedTuple

import numpy as np

from static_ros.tracking.config import ObjectMotionConfig
from static_ros.tracking.pose import TRANSLATION_ONLY, Correspondences

# The model is a translation only, and the object's shape is approximate.
MIN_THRESHOLD_PX = 0.7


class ObjectMotion(NamedTuple):
    transform: np.ndarray
    """From the keyframe's optical frame to the current one, for points on the object."""
    inverse_depths: np.ndarray
    """Of its inlier features, in the keyframe."""

    def compute_approach(self, scene_transform: np.ndarray) -> float:
        """The fraction of its depth by which the object has approached more than the scene."""
        return float((scene_transform[2, 3] - self.transform[2, 3]) * self.inverse_depths.mean())


def estimate_object_motion(
    candidates: Correspondences,
    scene_transform: np.ndarray,
    predicted_transform: np.ndarray,
    threshold_px: float,
    samples: np.ndarray,
    config: ObjectMotionConfig,
) -> ObjectMotion | None:
    """`samples` are RANSAC's pairs of indices. None unless enough candidates agree."""
    object_threshold_px = max(threshold_px, MIN_THRESHOLD_PX)
    transform = candidates.estimate_pose(predicted_transform, object_threshold_px, samples, TRANSLATION_ONLY)
    limits = np.minimum(1.5 * object_threshold_px, 0.5 * candidates.compute_reprojection_errors(scene_transform))
    inverse_depths = candidates.points[candidates.compute_reprojection_errors(transform) < limits, 3]
    return ObjectMotion(transform, inverse_depths) if len(inverse_depths) >= config.min_inlier_count else None
