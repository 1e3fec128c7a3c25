"""Score one frame's estimates against its reference and against the frame before."""

from dataclasses import dataclass, field

import cv2
import numpy as np

from static_ros import metrics
from static_ros.data.scene import Frame
from static_ros.evaluation import uncertainty
from static_ros.evaluation.metric_definitions import POOLED_BY
from static_ros.evaluation.obstacle_metrics import GroundTruthObstacles
from static_ros.evaluation.predictor import Estimate
from static_ros.evaluation.protocols import Protocol, align
from static_ros.evaluation.variants import AS_GIVEN, TEMPORAL_OFF
from static_ros.metrics import Correspondence, Limits

DISTANCE_EDGES = (0, 0.5, 1, 1.5, 2, 3, 4, 6, 10, 20, 40, 80)
"""Where each band of distance starts, in metres. The last has no end."""
SAMPLED_PIXELS = 20_000
"""About how many of a frame's pixels give its scale, its obstacles, and its error by distance and uncertainty."""


@dataclass(frozen=True)
class EstimatedFrame:
    frame: Frame
    image: np.ndarray
    """The rectified image at `metrics.compute_flow_size`."""
    estimates: dict[str, Estimate]
    """By the name of each variant that was run."""

    @classmethod
    def from_estimates(cls, frame: Frame, estimates: dict[str, Estimate]) -> "EstimatedFrame":
        return cls(frame, frame.camera.rectify(frame.rgb, metrics.compute_flow_size(*frame.camera.size)), estimates)


@dataclass
class Score:
    metric_values: dict[str, float]
    by_distance: np.ndarray = field(default_factory=lambda: np.zeros((3, len(DISTANCE_EDGES))))
    """For each band: the pixels, their summed relative error, and how many of them read too far."""
    by_uncertainty: np.ndarray = field(default_factory=uncertainty.make_empty_histogram)


def score_frame(
    now: EstimatedFrame, last: EstimatedFrame | None, limits: Limits, protocol: Protocol
) -> dict[str, Score]:
    """A score for each estimate. `last` is the frame just before, if there is one. A blind frame has no metrics."""
    if now.estimates[AS_GIVEN].result.blind:
        return {name: Score({}) for name in now.estimates}
    scores = {name: Score({"latency_ms": estimate.latency_ms}) for name, estimate in now.estimates.items()}
    if last is not None:
        pixels = Correspondence.from_images(last.image, now.image)
        for name in now.estimates.keys() & {AS_GIVEN, TEMPORAL_OFF}:
            scores[name].metric_values |= metrics.compute_consistency(
                last.estimates[name].depth, now.estimates[name].depth, pixels, limits
            )
    if now.frame.depth is not None and (scored := limits.scored(now.frame.depth)).any():
        reference = _GroundTruth(now.frame, scored, last.frame.depth if last else None, limits, protocol)
        for name, estimate in now.estimates.items():
            reference.add_metrics(estimate, scores[name])
    return scores


class _GroundTruth:
    """One frame's ground truth, preprocessed once for all its estimates."""

    def __init__(
        self, frame: Frame, scored: np.ndarray, last: np.ndarray | None, limits: Limits, protocol: Protocol
    ) -> None:
        assert frame.depth is not None
        self._scored, self._limits, self._protocol = scored, limits, protocol
        self._true = frame.depth[scored]
        stride = max(self._true.size // SAMPLED_PIXELS, 1) | 1  # odd, to avoid aliasing with the columns
        self._sample = slice(None, None, stride)
        self._sampled_pixels = np.flatnonzero(scored)[self._sample]
        self._obstacles = GroundTruthObstacles(frame, self._sampled_pixels, protocol.near)
        self._jumped = np.zeros(self._true.shape, bool)
        if last is not None and last.shape == scored.shape:
            self._jumped = metrics.detect_depth_jumps(self._true, (last * limits.scored(last))[scored])

    def add_metrics(self, estimate: Estimate, score: Score) -> None:
        true, sample, result = self._true, self._sample, estimate.result
        # -Inf is scored as min_depth, as in the point cloud.
        predicted = self._limits.clamp(np.maximum(estimate.depth, result.min_depth), self._scored.shape)[self._scored]
        score.metric_values["scale"] = float(np.median(predicted[sample] / true[sample]))
        predicted = align(predicted, true, self._protocol.align, self._limits)
        score.metric_values |= metrics.compute_errors(predicted, true)

        score.metric_values |= make_pooled_metric("changed", np.abs(predicted[self._jumped] / true[self._jumped] - 1))
        predicted, true = predicted[sample], true[sample]
        for name, failures in self._obstacles.compare(predicted, estimate.obstacle_frame).items():
            score.metric_values |= make_pooled_metric(name, failures, sample.step if name == "near_too_far" else 1)
        score.by_distance = _bin_by_distance(predicted, true)
        sigma = cv2.resize(result.uncertainty, self._scored.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        score.by_uncertainty = uncertainty.compute_histogram(predicted, true, sigma.take(self._sampled_pixels))


def make_pooled_metric(name: str, values: np.ndarray, stride: int = 1) -> dict[str, float]:
    """The mean of `values` and their count, which is the frame's weight when frames are pooled."""
    return {name: float(values.mean()), POOLED_BY[name]: values.size * stride} if values.size else {}


def _bin_by_distance(predicted: np.ndarray, true: np.ndarray) -> np.ndarray:
    bands = np.searchsorted(DISTANCE_EDGES, true, "right") - 1
    weights = None, np.abs(predicted - true) / true, metrics.is_too_far(predicted, true)
    return np.array([np.bincount(bands, weight, len(DISTANCE_EDGES)) for weight in weights])
