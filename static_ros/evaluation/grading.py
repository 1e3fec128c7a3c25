"""Grades an evaluation's metrics, and explains the grade in a few sentences."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from static_ros.evaluation.variants import CAMERA_ALONE


class Grade(NamedTuple):
    name: str
    text: str


GOOD = Grade("good", "Good on this recording.")
USABLE = Grade("usable", "Usable, with a wide margin around obstacles.")
BAD = Grade("bad", "Not good enough to steer by.")
NO_GRADE = "none"
OBSTACLE_METRICS = ("obstacles_missed", "obstacles_phantom")
MAX_VALUES = {
    GOOD: {"abs_rel": 0.12, "obstacles_missed": 0.05, "obstacles_phantom": 0.1},
    USABLE: {"abs_rel": 0.25, "obstacles_missed": 0.2, "obstacles_phantom": 0.3},
}
MAX_EXCLUDED_FRACTION = 0.2
MIN_SCORED_FRAMES, MIN_REFERENCE_POINTS, MIN_DIRECTIONS = 10, 200, 100
_MIN_REPORTED_SCALE_BIAS = 0.05
SENSOR_NAMES = {
    CAMERA_ALONE: "camera alone",
    "mount": "the mount",
    "ranges": "the range sensor",
    "odometry": "odometry",
}


def make_verdict(summary: dict[str, Any]) -> list[str]:
    """The first sentence is the verdict, and the others give its reasons."""
    details = [*_describe_accuracy(summary), *_describe_sensors(summary)] if summary["abs_rel"] is not None else []
    return [select_grade(summary).text, *details, *_describe_excluded_frames(summary)]


def select_grade(summary: dict[str, Any]) -> Grade:
    counts = summary["sample_counts"]
    if summary["abs_rel"] is None:
        return Grade(NO_GRADE, "No frame was scored, so accuracy is unknown: consistent depth can still be wrong.")
    if summary["protocol"]["align"] != "none":
        return Grade(NO_GRADE, "No verdict: each frame was aligned to its reference, which a robot cannot do.")
    if summary["left_out"] > MAX_EXCLUDED_FRACTION:
        return Grade(NO_GRADE, "No verdict: too many frames were left out.")
    if summary["scored_frames"] < MIN_SCORED_FRAMES or counts["reference_points"] < MIN_REFERENCE_POINTS:
        required = f"{MIN_SCORED_FRAMES} scored frames and {MIN_REFERENCE_POINTS} reference points"
        return Grade(NO_GRADE, f"No verdict: too few samples. It needs {required}.")
    grade = _find_best_grade(summary, ("abs_rel", *OBSTACLE_METRICS))
    if grade != _find_best_grade(summary, ("abs_rel", *(n for n in OBSTACLE_METRICS if counts[n] >= MIN_DIRECTIONS))):
        return Grade(NO_GRADE, f"No verdict: the obstacle errors rest on under {MIN_DIRECTIONS} directions.")
    return grade


def format_excluded_frames(summary: dict[str, Any]) -> str:
    return ", ".join(f"{count} {reason}" for reason, count in summary["left_out_frames"].items() if count)


def _find_best_grade(summary: dict[str, Any], metric_names: Iterable[str]) -> Grade:
    values = {name: summary[name] or 0 for name in metric_names}
    for grade, max_values in MAX_VALUES.items():
        if all(value <= max_values[name] for name, value in values.items()):
            return grade
    return BAD


def _describe_accuracy(summary: dict[str, Any]) -> Iterator[str]:
    def format_fraction(name: str, unit: str) -> str:
        return f"{summary[name]:.1%} of {summary['sample_counts'][name]:,} {unit}"

    bias = summary["scale"] - 1
    bias_text = f", and typically read {abs(bias):.0%} too {'far' if bias > 0 else 'near'}"
    samples = f"{summary['sample_counts']['reference_points']:,} reference points in {summary['scored_frames']} frames"
    yield (
        f"Over {samples}, distances are off by {summary['abs_rel']:.1%} on average"
        f"{bias_text * (abs(bias) > _MIN_REPORTED_SCALE_BIAS)}."
    )
    near = f"within {summary['protocol']['near']:g} m"
    if summary["obstacles_missed"] is None:
        yield f"No obstacle came {near}, so this says nothing about avoiding one."
    else:
        missed = format_fraction("obstacles_missed", "directions")
        yield f"Obstacles {near} were missed, or read 25% or more too far, in {missed}."
    if summary["obstacles_phantom"] is not None:
        phantom = format_fraction("obstacles_phantom", "directions")
        yield f"Those reported {near} were absent, or much farther, in {phantom}."
    if summary["cells_missed"] is not None:
        missed = format_fraction("cells_missed", "obstacle cells")
        yield f"The costmap lacks {missed}, and {summary['cells_missed_by_lidar']:.1%} without the camera."
    if summary["cells_false"] is not None:
        yield f"On free floor lie {format_fraction('cells_false', 'lethal cells')} from the camera."


def _describe_sensors(summary: dict[str, Any]) -> Iterator[str]:
    compared = {name: metric_values["abs_rel"] for name, metric_values in summary["by_sensor"].items()}
    if alone := compared.pop(CAMERA_ALONE, None):
        errors = ", ".join(f"{error:.1%} with {SENSOR_NAMES[name]}" for name, error in compared.items())
        yield f"The error is {alone:.1%} with the camera alone, {errors}."
    if not summary["sensors"] and select_grade(summary) in (USABLE, BAD):
        yield "No other sensor was used. The mount, a laser scan or odometry would constrain the scale."
    if summary["mount_problem"]:
        yield f"The mount was rejected: {summary['mount_problem'].rstrip('.')}."


def _describe_excluded_frames(summary: dict[str, Any]) -> Iterator[str]:
    if summary["left_out"]:
        yield f"The metrics leave out {summary['left_out']:.1%} of the frames: {format_excluded_frames(summary)}."
