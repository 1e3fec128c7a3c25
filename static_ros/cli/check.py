"""`static-ros check`: build, validate and time each backend, and print a report. Needs no ROS and no recording."""

import argparse
from pathlib import Path

from static_ros.cli.options import parse_positive_int
from static_ros.estimator import check_size, print_progress
from static_ros.evaluation.bench.backend_check import check_backends, tabulate_reports, tabulate_versions
from static_ros.model.checkpoint import DEFAULT_MODEL
from static_ros.runtime.graph import format_size
from static_ros.runtime.selection import BACKENDS, PRECISIONS, find_backend_factories
from static_ros.runtime.sources import open_model

EXIT_NO_BACKEND_PASSED = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", default=DEFAULT_MODEL, help="small, base, a checkpoint or an exported directory (default: small)")
    add("--backend", choices=BACKENDS, default="auto", help="default: every one that is installed")
    add("--precision", choices=PRECISIONS, default="auto", help="default: every one that `auto` would try")
    add("--all-variants", action="store_true", help="build TensorRT's fallback variants even if they are not needed")
    add(
        "--image-size",
        type=parse_positive_int,
        nargs=2,
        default=(640, 480),
        metavar=("WIDTH", "HEIGHT"),
        help="the camera's resolution, which selects the graph (default: 640 480)",
    )
    add("--size", type=float, default=1.0, metavar="SCALE", help="scales the network's input")
    add("--encoder-folder", type=Path, metavar="DIR", help="a local copy of the encoder, instead of the download")
    add(
        "--threads",
        type=parse_positive_int,
        default=0,
        metavar="N",
        help="CPU threads for OpenVINO (default: its choice)",
    )


def run(args: argparse.Namespace) -> int:
    check_size(args.size)
    print(tabulate_versions().format_markdown(), end="\n\n", flush=True)
    source = open_model(args.model, args.encoder_folder)
    width, height = args.image_size
    size = source.config.input_size(width, height, args.size)
    factories = find_backend_factories(args.backend, args.precision, source, args.threads)
    reports = list(check_backends(factories, source, size, args.all_variants, print_progress))
    print(tabulate_reports(f"{args.model} at {format_size(size)}", reports).format_markdown(), end="\n\n")
    selected = next((report.factory.name for report in reports if not report.error), None)
    print(f"The estimator will run on {selected}." if selected else "No backend passed.")
    return 0 if selected else EXIT_NO_BACKEND_PASSED
