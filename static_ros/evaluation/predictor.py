"""The node's estimator, timed, with the paper's flip averaging where a protocol asks for it."""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from static_ros.data.scene import Frame
from static_ros.estimator import DepthEstimator, DepthResult
from static_ros.evaluation.protocols import Protocol, average_flipped_depth, mirror_frame
from static_ros.metrics import Limits
from static_ros.obstacles import ObstacleDetector, ObstacleFrame, RobotLimits


class Estimate(NamedTuple):
    result: DepthResult
    depth: np.ndarray
    """What is scored: the result's, or its average with the mirrored pass."""
    latency_ms: float
    """From the RGB frame to its depth map, for one pass."""
    obstacle_frame: ObstacleFrame


class Predictor:
    def __init__(self, make_estimator: Callable[[], DepthEstimator], protocol: Protocol) -> None:
        started = time.perf_counter()
        self.estimator = make_estimator()
        self._mirror_estimator = make_estimator() if protocol.flip else None  # it needs its own state
        self._detector = ObstacleDetector(RobotLimits(max_range=max(RobotLimits.max_range, 2 * protocol.near)))
        self._estimators = list(filter(None, (self.estimator, self._mirror_estimator)))
        self.start_s, self.estimate_s = time.perf_counter() - started, 0.0

    def prepare(self, frame: Frame) -> None:
        started = time.perf_counter()
        for estimator in self._estimators:
            estimator.mount = frame.mount  # a camera on its side needs a network of another shape
            estimator.prepare(frame.camera)
        self.start_s += time.perf_counter() - started

    def reset(self) -> None:
        for estimator in self._estimators:
            estimator.reset()
        self._detector.reset()

    def predict(self, frame: Frame, limits: Limits) -> Estimate:
        self.prepare(frame)
        started = time.perf_counter()
        result = frame.through(self.estimator)
        depth, latency_s = result.depth, time.perf_counter() - started
        if self._mirror_estimator:
            passes = result, mirror_frame(frame).through(self._mirror_estimator)
            depth = average_flipped_depth(
                *(limits.clamp(np.maximum(each.depth, each.min_depth), depth.shape) for each in passes)
            )
        self.estimate_s += time.perf_counter() - started
        return Estimate(result, depth, 1000 * latency_s, self._detector.update(result))
