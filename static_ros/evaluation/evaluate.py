"""Run inputs through each variant of the estimator, and keep the scores."""

import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from functools import cache, partial
from itertools import islice
from typing import Any

from static_ros.camera import Mount
from static_ros.data.scene import Frame, FrameStream
from static_ros.errors import InputError
from static_ros.estimator import MAX_GAP_S, DepthEstimator
from static_ros.evaluation import variants
from static_ros.evaluation.accumulator import MetricAccumulator, summarize_metrics
from static_ros.evaluation.costmap_replay import CostmapReplay
from static_ros.evaluation.excluded_frames import ExcludedFrameCounter
from static_ros.evaluation.grading import make_verdict, select_grade
from static_ros.evaluation.metric_definitions import ACCURACY, COLUMNS
from static_ros.evaluation.predictor import Estimate, Predictor
from static_ros.evaluation.protocols import Protocol
from static_ros.evaluation.report_samples import CostmapSample, CostmapSamples, TemporalSlice, WorstFrames
from static_ros.evaluation.scoring import EstimatedFrame, Score, make_pooled_metric, score_frame
from static_ros.evaluation.sectors import is_reference_also_input, split_beams
from static_ros.evaluation.variants import AS_GIVEN, CAMERA_ALONE, SENSORS, TEMPORAL_OFF, VARIANTS
from static_ros.files import escape_spreadsheet_cell
from static_ros.metrics import Limits

FORMAT_VERSION = 3
BATCH_FRAMES = 3  # each holds the maps of every variant, and two batches are in memory at once
TABLE_HEADER = ("input", "frame", "stamp", *COLUMNS, *(f"{name}_off" for name in COLUMNS), "blind")
_MAX_FRAME_INTERVALS = 2.5  # frames further apart than one dropped frame are not compared for consistency


@dataclass(frozen=True)
class InputScores:
    stream: FrameStream
    limits: Limits
    accumulators: dict[str, MetricAccumulator]
    """By variant."""
    excluded_frames: ExcludedFrameCounter
    sensors: set[str]
    """The sensors that have occurred in the input so far."""


class Evaluation:
    """The results are consistent after every frame, so a run that ends early can still be reported."""

    def __init__(
        self, make_estimator: Callable[[], DepthEstimator], temporal: str, protocol: Protocol, compare_sensors: bool
    ) -> None:
        self.temporal, self.protocol = temporal, protocol
        self.inputs: list[InputScores] = []
        self.worst = WorstFrames()
        self.costmap_samples = CostmapSamples()
        self.temporal_slice: TemporalSlice | None = None
        self._make_estimator, self._compare_sensors = cache(make_estimator), compare_sensors
        self._predictors: dict[tuple[str, frozenset[str]], Predictor] = {}
        self._mount: Mount | None = None
        self._mount_problem: str | None = None
        self._seconds = 0.0

    def prepare(self, stream: FrameStream, frame: Frame) -> None:
        """Compile or load the network for the shape of `frame`."""
        started = time.perf_counter()
        self._get_predictor(AS_GIVEN, stream).prepare(frame)
        self._seconds += time.perf_counter() - started

    def add(self, stream: FrameStream, frames: Iterable[Frame], write_row: Callable[[list[str]], Any]) -> None:
        """Score `frames`, which are the protocol's frames of `stream`, and write a row under TABLE_HEADER for each."""
        started, is_video = time.perf_counter(), stream.fps is not None
        accumulators, excluded_frames = (
            {name: MetricAccumulator(is_video) for name in VARIANTS},
            ExcludedFrameCounter(stream, self.protocol.frame_step),
        )
        scores = InputScores(stream, self.protocol.get_limits(stream), accumulators, excluded_frames, set())
        self.inputs.append(scores)
        temporal_slice = None
        replay = CostmapReplay(not stream.reference_is_scan and not is_reference_also_input(stream))
        try:
            for estimated, by_variant in self._score_frames(scores, frames):
                frame, result = estimated.frame, estimated.estimates[AS_GIVEN].result
                self._replay_costmap(replay, stream, estimated, by_variant[AS_GIVEN])
                for name, score in by_variant.items():
                    accumulators[name].add(score)
                excluded_frames.add(frame, bool(result.blind), "abs_rel" in by_variant[AS_GIVEN].metric_values)
                self._mount, self._mount_problem = result.mount, result.mount_problem or self._mount_problem
                names = map(escape_spreadsheet_cell, (stream.name, frame.name))
                write_row([*names, f"{frame.stamp:.6f}", *_format_cells(by_variant), result.blind or ""])
                seconds = frame.stamp - excluded_frames.stamps[0] if is_video else None
                self.worst.add_candidate(stream.name, seconds, estimated, by_variant[AS_GIVEN], scores.limits)
                if is_video:
                    temporal_slice = temporal_slice or TemporalSlice(stream.name, estimated.image)
                    temporal_slice.add(estimated)
                    if len(temporal_slice.colors) > (len(self.temporal_slice.colors) if self.temporal_slice else 1):
                        self.temporal_slice = temporal_slice
        finally:
            self._seconds += time.perf_counter() - started

    def make_summary(self, complete: bool) -> dict[str, Any]:
        """The content of metrics.json."""
        predictors = self._predictors.values()
        stream = max((scores.stream for scores in self.inputs), key=lambda stream: stream.fps or 0)
        used = self._get_predictor(AS_GIVEN, stream).estimator
        summary = {
            "format_version": FORMAT_VERSION,
            "complete": complete,
            **self._compute_metrics(self.inputs),
            "temporal": used.temporal,
            "backend": used.backend_name,
            "mount": self._mount and asdict(self._mount),
            "mount_problem": self._mount_problem,
            "protocol": asdict(self.protocol),
            "seconds": {
                "evaluation": self._seconds - sum(predictor.start_s for predictor in predictors),
                "estimator": sum(predictor.estimate_s for predictor in predictors),
            },
            "inputs": [
                {"name": scores.stream.name, "topics": dict(scores.stream.topics), **asdict(scores.limits)}
                | {"beams_held_out": is_reference_also_input(scores.stream), **self._compute_metrics([scores])}
                for scores in self.inputs
            ],
        }
        return summary | {"grade": select_grade(summary).name, "verdict": make_verdict(summary)}

    def _replay_costmap(self, replay: CostmapReplay, stream: FrameStream, now: EstimatedFrame, score: Score) -> None:
        estimate = now.estimates[AS_GIVEN]
        if not estimate.result.blind and (snapshot := replay.add(now.frame, estimate.obstacle_frame)):
            self.costmap_samples.add_candidate(CostmapSample(stream.name, now.frame.name, now.image, snapshot))
            for name, failures in (snapshot.scores.get_failures() if snapshot.scores else {}).items():
                score.metric_values |= make_pooled_metric(name, failures)

    def _compute_metrics(self, inputs: list[InputScores]) -> dict[str, Any]:
        metric_values = {name: summarize_metrics([scores.accumulators[name] for scores in inputs]) for name in VARIANTS}
        needs_reference = any(
            "reference" in scores.stream.topics or scores.accumulators[AS_GIVEN].by_distance.any()
            for scores in self.inputs
        )
        left_out: Counter[str] = Counter()
        for scores in inputs:
            left_out.update(scores.excluded_frames.get_counts(needs_reference))
        fraction = {"left_out": left_out.total() / max(metric_values[AS_GIVEN]["frames"] + left_out["malformed"], 1)}
        sensors = [sensor for sensor in SENSORS if any(sensor in scores.sensors for scores in inputs)]
        is_compared = sensors and self._compare_sensors and metric_values[AS_GIVEN]["scored_frames"]
        return {
            **metric_values[AS_GIVEN] | fraction,
            "left_out_frames": dict(left_out),
            "sensors": sensors,
            "by_sensor": {
                name: {key: metric_values[name][key] for key in (*ACCURACY, "scale")}
                for name in ([CAMERA_ALONE, *sensors] if is_compared else [])
            },
            "temporal_off": metric_values[TEMPORAL_OFF] | fraction,
        }

    def _get_predictor(self, name: str, stream: FrameStream) -> Predictor:
        variant = VARIANTS[name]
        mode = self.temporal if variant.temporal and stream.fps else "off"
        if (mode, variant.sensors) not in self._predictors:
            self._predictors[mode, variant.sensors] = Predictor(partial(self._clone_estimator, mode), self.protocol)
        return self._predictors[mode, variant.sensors]

    def _clone_estimator(self, mode: str) -> DepthEstimator:
        """All passes share one loaded model."""
        estimator = self._make_estimator().clone()
        estimator.temporal = mode
        return estimator

    def _score_frames(
        self, scores: InputScores, frames: Iterable[Frame]
    ) -> Iterator[tuple[EstimatedFrame, dict[str, Score]]]:
        """Inference runs exclusively, for an unbiased latency. Between batches, a thread pool computes the scores."""
        stream = scores.stream
        max_interval_s = (
            min(_MAX_FRAME_INTERVALS * self.protocol.frame_step / stream.fps, MAX_GAP_S) if stream.fps else 0
        )

        def score(last: EstimatedFrame | None, now: EstimatedFrame) -> dict[str, Score]:
            is_consecutive = (
                last is not None
                and 0 < now.frame.stamp - last.frame.stamp <= max_interval_s
                and now.frame.camera.size == last.frame.camera.size
            )
            return score_frame(now, last if is_consecutive else None, scores.limits, self.protocol)

        for predictor in self._predictors.values():
            predictor.reset()
        frames = map(split_beams, frames) if is_reference_also_input(stream) else iter(frames)
        last: EstimatedFrame | None = None
        batch, error = _read_batch(frames)
        with ThreadPoolExecutor(min(os.cpu_count() or 1, BATCH_FRAMES)) as pool:
            while batch:
                variant_sources = self._select_variant_sources(scores, batch)
                estimates = self._estimate_batch(scores, batch, list(dict.fromkeys(variant_sources.values())))
                estimated = list(pool.map(EstimatedFrame.from_estimates, batch, estimates))
                scored = pool.map(score, [last, *estimated], estimated)
                batch, error = ([], error) if error else _read_batch(frames)
                for last, by_variant in zip(estimated, scored, strict=True):
                    yield last, {name: by_variant[source] for name, source in variant_sources.items()}
        if error:
            raise error

    def _select_variant_sources(self, scores: InputScores, batch: list[Frame]) -> dict[str, str]:
        stream = scores.stream
        scores.sensors.update(*map(variants.list_sensors, batch))
        # A bag names its reference. In a data set, only some frames may have ground truth.
        has_reference = "reference" in stream.topics or scores.accumulators[AS_GIVEN].by_distance.any()
        is_compared = self._compare_sensors and (has_reference or any(frame.depth is not None for frame in batch))
        return variants.deduplicate_variants(
            scores.sensors if is_compared else set(), bool(stream.fps) and self.temporal != "off"
        )

    def _estimate_batch(self, scores: InputScores, batch: list[Frame], names: list[str]) -> list[dict[str, Estimate]]:
        """For each frame, by variant. One variant runs through the whole batch, so that its caches stay warm."""
        columns = []
        for name in names:
            predictor, sensors = self._get_predictor(name, scores.stream), VARIANTS[name].sensors
            columns.append(
                [predictor.predict(variants.select_sensors(frame, sensors), scores.limits) for frame in batch]
            )
        return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def _read_batch(frames: Iterator[Frame]) -> tuple[list[Frame], InputError | None]:
    """The next batch, and the error that truncated it. The frames before an invalid one are still scored."""
    batch: list[Frame] = []
    try:
        batch.extend(islice(frames, BATCH_FRAMES))
    except InputError as error:
        return batch, error
    return batch, None


def _format_cells(by_variant: dict[str, Score]) -> Iterator[str]:
    for metric_values in (by_variant[AS_GIVEN].metric_values, by_variant[TEMPORAL_OFF].metric_values):
        yield from (f"{metric_values[name]:.6g}" if name in metric_values else "" for name in COLUMNS)
