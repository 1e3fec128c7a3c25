"""Accumulates per-frame scores into metrics, at about a hundred bytes a frame."""

import math
from array import array
from collections.abc import Sequence
from typing import Any

import numpy as np

from static_ros.evaluation import uncertainty
from static_ros.evaluation.metric_definitions import AVERAGED, COLUMNS, METRICS_BY_NAME, POOLED_BY
from static_ros.evaluation.scoring import DISTANCE_EDGES, Score
from static_ros.metrics import scale_drift


class MetricAccumulator:
    """One input in one variant."""

    def __init__(self, is_video: bool) -> None:
        self.is_video = is_video
        self.by_distance = Score({}).by_distance
        self.by_uncertainty = uncertainty.make_empty_histogram()
        self._columns = {name: array("f") for name in COLUMNS}

    def __len__(self) -> int:
        return len(self._columns["latency_ms"])

    def add(self, score: Score) -> None:
        for name, column in self._columns.items():
            column.append(score.metric_values.get(name, math.nan))
        self.by_distance += score.by_distance
        self.by_uncertainty += score.by_uncertainty

    def get_column(self, name: str) -> np.ndarray:
        """A value for each frame; NaN where it has none."""
        return np.array(self._columns[name], float)


def summarize_metrics(accumulators: Sequence[MetricAccumulator]) -> dict[str, Any]:
    """Each of METRICS_BY_NAME, or None where no frame gave it, with the frame counts and the errors in bands."""

    def get_values(name: str, selection: Sequence[MetricAccumulator] = accumulators) -> np.ndarray:
        joined = np.concatenate([accumulator.get_column(name) for accumulator in selection])
        return joined[~np.isnan(joined)]

    metric_values: dict[str, Any] = dict.fromkeys(METRICS_BY_NAME)
    for name in (*AVERAGED, *POOLED_BY):
        if get_values(name).size:
            weights = get_values(POOLED_BY[name]) if name in POOLED_BY else None
            metric_values[name] = float(np.average(get_values(name), weights=weights))
    if get_values("latency_ms").size:
        metric_values["latency_ms"], metric_values["latency_p95_ms"] = np.percentile(
            get_values("latency_ms"), (50, 95)
        ).tolist()
    if get_values("scale").size:
        metric_values["scale"] = float(np.median(get_values("scale")))
    if videos := [
        scales
        for accumulator in accumulators
        if accumulator.is_video and len(scales := get_values("scale", [accumulator])) > 1
    ]:
        metric_values["scale_drift"] = float(np.mean([scale_drift(scales) for scales in videos]))
        metric_values["scale_spread"] = float(np.mean([scales.std() / scales.mean() for scales in videos]))
    metric_values |= uncertainty.compute_metrics(
        np.sum([accumulator.by_uncertainty for accumulator in accumulators], 0)
    )
    bands = zip(
        DISTANCE_EDGES, (*DISTANCE_EDGES[1:], None), *np.sum([t.by_distance for t in accumulators], 0), strict=True
    )
    return metric_values | {
        "frames": sum(map(len, accumulators)),
        "scored_frames": get_values("abs_rel").size,
        "sample_counts": {
            "reference_points": int(sum(accumulator.by_distance[0].sum() for accumulator in accumulators)),
            **{name: get_values(name).size for name in AVERAGED},
            **{name: int(get_values(count).sum()) for name, count in POOLED_BY.items()},
        },
        "by_distance": [
            {"from": start, "to": end, "pixels": int(pixels), "abs_rel": error / pixels, "too_far": too_far / pixels}
            for start, end, pixels, error, too_far in bands
            if pixels
        ],
    }
