"""The metrics that an evaluation gives, by their keys in metrics.json."""

from typing import Any, NamedTuple


class MetricDefinition(NamedTuple):
    label: str
    description: str
    format: str = ".3f"


METRICS_BY_NAME = {
    "abs_rel": MetricDefinition("AbsRel", "mean error as a fraction of the true distance"),
    "delta1": MetricDefinition("δ1", "fraction of pixels within a factor of 1.25; higher is better"),
    "near_too_far": MetricDefinition(
        "Near, but read too far", "fraction of near obstacles' pixels that read 25% too far", ".1%"
    ),
    "obstacles_missed": MetricDefinition(
        "Obstacles missed",
        "fraction of directions with a near obstacle where none is reported within 25% beyond it",
        ".1%",
    ),
    "obstacles_phantom": MetricDefinition(
        "Phantom obstacles",
        "fraction of directions with a near one reported where none stands within 25% beyond",
        ".1%",
    ),
    "cells_false": MetricDefinition("False cells", "fraction of the camera's lethal cells on free floor", ".1%"),
    "cells_missed": MetricDefinition("Missed cells", "fraction of obstacle cells that the costmap lacks", ".1%"),
    "cells_missed_by_lidar": MetricDefinition("Missed cells, lidar alone", "the same without the camera", ".1%"),
    "atc": MetricDefinition("aTC", "flicker: mean relative change from frame to frame, along optical flow", ".4f"),
    "latency_ms": MetricDefinition("Latency, ms", "median, from an RGB frame to its depth", ".1f"),
    "latency_p95_ms": MetricDefinition("Slow frames, ms", "the 95th percentile of that latency", ".1f"),
    "left_out": MetricDefinition(
        "Frames left out", "fraction of frames that were malformed, blind or not scored", ".1%"
    ),
    "uncertainty_coverage": MetricDefinition(
        "Within two sigma", "fraction of pixels whose error is within twice their uncertainty; 95% is right", ".1%"
    ),
    "doubtful_error_ratio": MetricDefinition(
        "Error ratio of uncertain pixels",
        "AbsRel of the most uncertain fifth of the pixels over that of the rest",
        ".2f",
    ),
    "rmse": MetricDefinition("RMSE, m", "root of the mean squared error"),
    "sq_rel": MetricDefinition("SqRel, m", "mean squared error over the true distance"),
    "delta2": MetricDefinition("δ2", "fraction within a factor of 1.25²"),
    "delta3": MetricDefinition("δ3", "fraction within a factor of 1.25³"),
    "scale": MetricDefinition("Scale", "median of predicted over true depth; 1 is right"),
    "scale_drift": MetricDefinition("Scale drift", "change of scale from a video's first tenth to its last", ".1%"),
    "scale_spread": MetricDefinition(
        "Scale spread", "standard deviation of the scale over a video, relative to its mean", ".1%"
    ),
    "changed": MetricDefinition("Ghosting", "AbsRel where true depth jumped since the last frame"),
    "rtc": MetricDefinition("rTC", "fraction of pixels that change by a factor under 1.21; higher is better", ".4f"),
    "opw": MetricDefinition("OPW, m", "change from frame to frame, weighted by how well the colours match", ".4f"),
    "opw_nvds": MetricDefinition("OPW as in NVDS", "the same for normalised disparity, which hides flicker of scale"),
}
ACCURACY = ("abs_rel", "delta1", "near_too_far", "obstacles_missed", "obstacles_phantom")
HEADLINES = (*ACCURACY, "atc", "latency_ms")
COSTMAP_METRICS = ("cells_false", "cells_missed", "cells_missed_by_lidar")
WITHOUT_REFERENCE = {"atc", "rtc", "opw", "opw_nvds", "latency_ms", "latency_p95_ms"}
AVERAGED = ("abs_rel", "sq_rel", "rmse", "delta1", "delta2", "delta3", "atc", "rtc", "opw", "opw_nvds")
"""Metrics in which each frame has equal weight."""
POOLED_BY = {
    **{name: f"{name}_pixels" for name in ("near_too_far", "changed")},
    **{name: f"{name}_count" for name in COSTMAP_METRICS},
    **{name: f"{name}_directions" for name in ("obstacles_missed", "obstacles_phantom")},
}
"""Metrics in which each sample has equal weight, and the name of each one's sample count."""
COLUMNS = (*AVERAGED, "scale", "latency_ms", *POOLED_BY, *POOLED_BY.values())
"""The values stored for each frame."""


def format_metric(metric_values: dict[str, Any], name: str) -> str:
    return "-" if metric_values[name] is None else format(metric_values[name], METRICS_BY_NAME[name].format)
