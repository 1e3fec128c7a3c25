"""One frame in; depth, normals, uncertainty and mask out. The node, `run`, `eval` and `bench` all go through here."""

from static_ros.estimator.depth_estimator import (
    DEFAULT_OUTPUT_SIZE,
    SIZE_RANGE,
    TEMPORAL_MODES,
    DepthEstimator,
    check_size,
    print_progress,
)
from static_ros.estimator.pipeline import MAX_GAP_S
from static_ros.estimator.result import DepthResult

__all__ = [
    "DEFAULT_OUTPUT_SIZE",
    "MAX_GAP_S",
    "SIZE_RANGE",
    "TEMPORAL_MODES",
    "DepthEstimator",
    "DepthResult",
    "check_size",
    "print_progress",
]
