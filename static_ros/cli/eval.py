"""`static-ros eval`: measure accuracy, temporal consistency and speed on bags or a data set."""

import argparse
import csv
import json
import math
import operator
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import fields, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from static_ros.cli import options
from static_ros.cli.progress import Progress
from static_ros.data.inputs import InputOptions, open_input
from static_ros.data.readers.options import KITTI_DEPTHS, SINTEL_PASSES, DatasetOptions
from static_ros.data.scene import FrameStream
from static_ros.evaluation.evaluate import TABLE_HEADER, Evaluation
from static_ros.evaluation.grading import format_excluded_frames
from static_ros.evaluation.metric_definitions import (
    COSTMAP_METRICS,
    HEADLINES,
    METRICS_BY_NAME,
    WITHOUT_REFERENCE,
    format_metric,
)
from static_ros.evaluation.protocols import ALIGNMENTS, CROPS, PROTOCOLS, Protocol
from static_ros.evaluation.report import render_report
from static_ros.files import report_disk_full_errors, write_atomically
from static_ros.io.images import compute_min_decode_side
from static_ros.io.result_directory import ResultDirectory

METRICS, REPORT, TABLE = "metrics.json", "report.html", "scores.csv"
EXIT_THRESHOLD_MISSED = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", type=Path, metavar="INPUT", help="a bag, a data set, or what `run` takes")
    options.add_output_arguments(parser)
    options.add_fps_argument(parser)

    add = parser.add_argument_group("scoring (a flag overrides the protocol)").add_argument
    add("--protocol", choices=PROTOCOLS, default="default", help="the paper's settings for a data set")
    add(
        "--max-depth",
        type=options.parse_positive_float,
        metavar="M",
        help="leave out the reference past this, and clamp to it",
    )
    add("--crop", choices=CROPS, help="the scored region (default: the data set's own)")
    add("--flip", action=argparse.BooleanOptionalAction, help="average each frame with its mirror image")
    add("--align", choices=ALIGNMENTS, help="fit each frame to its reference first (default: none)")
    add("--frame-step", type=options.parse_positive_int, metavar="N", help="use one frame in N")
    add(
        "--near",
        type=options.parse_positive_float,
        metavar="M",
        help=f"what counts as near (default: {Protocol.near:g})",
    )
    add(
        "--no-sensor-comparison",
        dest="compare_sensors",
        action="store_false",
        help="skip the passes that show what each of the robot's sensors adds",
    )

    add = parser.add_argument_group(f"thresholds (exit code {EXIT_THRESHOLD_MISSED} if one is missed)").add_argument
    add(
        "--at-most", type=_parse_threshold, action="append", default=[], metavar="METRIC=X", help="such as abs_rel=0.15"
    )
    add("--at-least", type=_parse_threshold, action="append", default=[], metavar="METRIC=X", help="such as delta1=0.8")

    add = parser.add_argument_group("data sets").add_argument
    add("--split", type=Path, metavar="FILE", help="a list of frames (KITTI, NYUv2) or of sequences")
    add("--kitti-depth", choices=KITTI_DEPTHS, default="auto", help="default: annotated if present, else lidar")
    add("--kitti-annotated", type=Path, metavar="DIR", help="where the annotated maps are, if not beside the raw data")
    add("--lead-in", type=int, default=1, metavar="N", help="frames fed before each of a KITTI split (default: 1)")
    add("--sintel-pass", choices=SINTEL_PASSES, default="clean", help="default: %(default)s")

    options.add_bag_arguments(parser)
    options.add_estimator_arguments(parser)


def run(args: argparse.Namespace) -> int:
    configured = {field.name: getattr(args, field.name, None) for field in fields(Protocol)}
    protocol = replace(
        PROTOCOLS[args.protocol], **{name: value for name, value in configured.items() if value is not None}
    )
    dataset = DatasetOptions(**{field.name: getattr(args, field.name) for field in fields(DatasetOptions)})
    input_options = InputOptions(
        options.make_bag_options(args), dataset, args.fps, compute_min_decode_side(args.output_size)
    )
    directory = ResultDirectory(args.out, "eval", (METRICS, REPORT, TABLE), args.overwrite)
    with ExitStack() as stack:
        inputs = [stream for path in args.inputs for stream in stack.enter_context(open_input(path, input_options))]
        evaluation = Evaluation(
            partial(options.make_estimator, args), options.get_temporal_mode(args), protocol, args.compare_sensors
        )
        summary = _evaluate(evaluation, inputs, directory)
    return _check_thresholds(summary, args)


def _evaluate(evaluation: Evaluation, inputs: list[FrameStream], directory: ResultDirectory) -> dict[str, Any]:
    streams = [evaluation.protocol.select_frames(stream) for stream in inputs]
    first = next(streams[0])
    evaluation.prepare(inputs[0], first)
    streams[0] = chain([first], streams[0])
    total = sum(math.ceil(stream.count / evaluation.protocol.frame_step) for stream in inputs)
    out, complete = directory.prepare_directory(), False
    try:
        with (
            Progress(total) as progress,
            report_disk_full_errors(out / TABLE),
            (out / TABLE).open("w", 1, "utf-8", "replace", newline="") as table,
        ):
            write_row = csv.writer(table).writerow
            write_row(TABLE_HEADER)
            for stream, frames in zip(inputs, streams, strict=True):
                if not progress.interrupted:
                    evaluation.add(stream, progress.track(frames), write_row)
        complete = True
    finally:
        if evaluation.inputs:
            summary = evaluation.make_summary(complete)
            _print_headlines(summary)  # first, so that a full disk does not lose them
            write_atomically(out / METRICS, json.dumps(summary, indent=2, allow_nan=False) + "\n")
            write_atomically(out / REPORT, render_report(evaluation, summary))
            print(f"Wrote {out / REPORT} and {out / METRICS}")
    return summary


def _print_headlines(summary: dict[str, Any]) -> None:
    modes = {summary["temporal"]: summary, "off": summary["temporal_off"]}
    print("\n".join(summary["verdict"]))
    print(f"{summary['frames']} frames, {summary['scored_frames']} with a reference, on {summary['backend']}")
    print(f"{'temporal':22}" + "".join(f"{mode:>10}" for mode in modes))
    for name in (*HEADLINES, *COSTMAP_METRICS, "uncertainty_coverage", "doubtful_error_ratio"):
        print(f"{name:22}" + "".join(f"{format_metric(metric_values, name):>10}" for metric_values in modes.values()))


def _parse_threshold(text: str) -> tuple[str, float]:
    name, _, value = text.partition("=")
    if name not in METRICS_BY_NAME or not value:
        raise argparse.ArgumentTypeError(f"expected METRIC=NUMBER, with one of {', '.join(METRICS_BY_NAME)}")
    return name, float(value)


def _check_thresholds(summary: dict[str, Any], args: argparse.Namespace) -> int:
    failures = list(_list_threshold_failures(summary, args))
    for failure in failures:
        print(f"static-ros eval: {failure}", file=sys.stderr)
    return EXIT_THRESHOLD_MISSED if failures else 0


def _list_threshold_failures(summary: dict[str, Any], args: argparse.Namespace) -> Iterator[str]:
    for text, compare, thresholds in (("at most", operator.le, args.at_most), ("at least", operator.ge, args.at_least)):
        for name, limit in thresholds:
            if summary[name] is None or not compare(summary[name], limit):
                actual = "unknown" if summary[name] is None else f"{summary[name]:.4g}"
                yield f"{name} is {actual}, but must be {text} {limit:g}"
    named = {name for name, _ in args.at_most + args.at_least}
    reasons = {reason for reason, count in summary["left_out_frames"].items() if count}
    if named <= WITHOUT_REFERENCE:
        reasons.discard("unscored")
    if named and reasons and "left_out" not in dict(args.at_most):
        yield (
            f"the thresholds say nothing of {format_metric(summary, 'left_out')} of the frames "
            f"({format_excluded_frames(summary)}). To allow such frames, give --at-most left_out=FRACTION."
        )
