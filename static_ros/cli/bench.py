"""`static-ros bench`: speed and memory on this machine, as Markdown tables."""

import argparse
from itertools import islice
from pathlib import Path

from static_ros.cli import options
from static_ros.data.inputs import InputOptions
from static_ros.evaluation.bench.clips import WALK_FRAME_COUNT, generate_walk, read_clip
from static_ros.evaluation.bench.suites import SUITES, Plan

# The mount comes with each frame.
ESTIMATOR_OPTIONS = (
    "model",
    "backend",
    "precision",
    "temporal",
    "key_frames",
    "size",
    "output_size",
    "prior_model",
    "image_mask",
    "encoder_folder",
    "threads",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("recordings", nargs="*", type=Path, help="videos, bags or scene directories to play (default: a rendered walk)")
    add("--only", nargs="+", choices=SUITES, default=list(SUITES), help="the suites to run (default: all)")
    add(
        "--frames",
        type=options.parse_positive_int,
        default=60,
        metavar="N",
        help="timed frames a row (default: %(default)s)",
    )
    options.add_fps_argument(parser)
    options.add_bag_arguments(parser, reference=False)
    options.add_estimator_arguments(parser)


def run(args: argparse.Namespace) -> int:
    inputs = InputOptions(options.make_bag_options(args), fps=args.fps)
    frame_count = 2 * args.frames  # Each round begins with a frame that is not timed.
    clips = {str(path): read_clip(path, inputs, frame_count) for path in args.recordings}
    clips = clips or {
        "a rendered walk": list(islice(generate_walk(mount=inputs.bag.mount()), min(frame_count, WALK_FRAME_COUNT)))
    }
    settings = {name: value for name in ESTIMATOR_OPTIONS if (value := getattr(args, name)) is not None}
    for suite in args.only:
        print(SUITES[suite](Plan(settings, args.frames, clips)).format_markdown(), end="\n\n", flush=True)
    return 0
