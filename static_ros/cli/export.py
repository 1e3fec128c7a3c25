"""`static-ros export`: a model directory for a robot with no network and no torch."""

import argparse
from pathlib import Path

from static_ros.estimator import check_size, print_progress
from static_ros.model.checkpoint import DEFAULT_MODEL, resolve_model_path
from static_ros.runtime.model_directory import write_model_directory


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new or empty directory")
    parser.add_argument("--model", default=DEFAULT_MODEL, help="small, base or a checkpoint (default: %(default)s)")
    parser.add_argument(
        "--size",
        type=float,
        nargs="+",
        default=[1.0],
        help="the size settings that the directory will serve (default: 1)",
    )
    parser.add_argument("--encoder-folder", type=Path, metavar="DIR", help="a local copy of the encoder")


def run(args: argparse.Namespace) -> int:
    for size in args.size:
        check_size(size)
    write_model_directory(resolve_model_path(args.model), args.encoder_folder, args.out, args.size, print_progress)
    print(f"Wrote {args.out}. Copy the whole directory to the robot, and name it there as the model.")
    return 0
