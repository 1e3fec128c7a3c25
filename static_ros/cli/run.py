"""`static-ros run`: write depth for an image, a directory of images, a video or a bag."""

import argparse
import logging
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import asdict
from itertools import chain, islice
from pathlib import Path

from static_ros.camera import Mount
from static_ros.cli import options
from static_ros.cli.progress import Progress
from static_ros.data.inputs import InputOptions, open_input
from static_ros.data.scene import Frame, FrameStream
from static_ros.errors import InputError
from static_ros.estimator import DepthResult
from static_ros.files import write_atomically
from static_ros.fusion.scale_filter import NO_SOURCE
from static_ros.io import results
from static_ros.io.bags import NANOSECONDS
from static_ros.io.images import compute_min_decode_side
from static_ros.io.result_bag import ResultBag, make_foxglove_layout
from static_ros.io.result_directory import ResultDirectory
from static_ros.obstacles import ObstacleDetector, RobotLimits
from static_ros.sensors.recorded import SensorOptions

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", type=Path, help="an image, a directory of images, a scene directory, a video or a bag")
    options.add_output_arguments(parser)
    options.add_fps_argument(parser)
    parser.add_argument(
        "--max-frames", type=options.parse_positive_int, metavar="N", help="stop after this many frames"
    )
    extras = parser.add_argument_group("outputs besides depth/NAME.npy")
    for flag, name, description in (
        ("--uncertainty", "uncertainty/", "uncertainty/NAME.npy, one standard deviation of log depth"),
        ("--normals", "normals/", "normals/NAME.npy"),
        ("--masks", "masks/", "masks/NAME.png"),
        ("--png", "depth_png/", "depth_png/NAME.png, in 16-bit millimetres"),
        ("--ply", "clouds/", "clouds/NAME.ply"),
        ("--bag", results.BAG, "bag/, an MCAP bag with the node's topics and TF, and a Foxglove layout"),
    ):
        extras.add_argument(flag, dest="extras", action="append_const", const=name, help=f"write {description}")
    extras.add_argument("--no-preview", dest="preview", action="store_false", help="write no preview")
    extras.add_argument(
        "--robot-height",
        type=options.parse_positive_float,
        default=RobotLimits.robot_height,
        metavar="M",
        help="the bag's obstacles reach up to this height (default: %(default)s)",
    )
    options.add_bag_arguments(parser, reference=False)
    options.add_estimator_arguments(parser)


def run(args: argparse.Namespace) -> int:
    input_options = InputOptions(
        options.make_bag_options(args), fps=args.fps, min_decode_side=compute_min_decode_side(args.output_size)
    )
    with open_input(args.input, input_options) as inputs:
        if len(inputs) > 1:
            raise InputError(f"{args.input} holds {len(inputs)} scenes. Name one of them.")
        summary, skipped = _process_stream(inputs[0], args), inputs[0].skipped
    print(f"Wrote the depth of {summary.frames} frame{'s' * (summary.frames != 1)} to {args.out}")
    for line in summary.format_lines():
        print(f"  {line}")
    if len(skipped) > summary.frames:
        raise skipped[-1].add_context(f"most frames ({len(skipped)}) were skipped")
    if skipped:
        print(f"  skipped: {len(skipped)}, the last because {skipped[-1].message}")
    return 0


class _Summary:
    """Event counts that are printed at the end of a run."""

    def __init__(self) -> None:
        self.frames = 0
        self._events: Counter[str] = Counter()
        self._mount: Mount | None = None

    def add(self, result: DepthResult) -> None:
        self.frames += 1
        if result.blind:
            self._events[f"no depth, because {result.blind}"] += 1
        elif not result.key_frame:
            self._events["propagated from a keyframe"] += 1
        if result.scale_source != NO_SOURCE:
            self._events[f"scale from {result.scale_source}"] += 1
        self._events.update(f"{source} rejected or corrected" for source in result.sensor_errors)
        self._mount = result.mount

    def format_lines(self) -> list[str]:
        lines = [f"{event}: {count}" for event, count in self._events.items()]
        if self._mount:
            known = (f"{name} {value:.2f}" for name, value in asdict(self._mount).items() if value is not None)
            lines.append(f"mount at the end: {', '.join(known)}")
        return lines


def _process_stream(stream: FrameStream, args: argparse.Namespace) -> _Summary:
    names = ["depth/", results.INDEX, results.CAMERAS, *(args.extras or ())]
    if args.preview:
        several = results.PREVIEW_VIDEO if stream.fps else results.PREVIEWS
        names.append(results.PREVIEW_IMAGE if stream.count == 1 else several)
    if results.BAG in names:
        names.append(results.FOXGLOVE_LAYOUT)
    detector = ObstacleDetector(RobotLimits(args.robot_height))
    inputs = [args.input, args.camera, args.image_mask, Path(args.model) if args.model else None]
    directory = ResultDirectory(args.out, "run", names, args.overwrite, inputs)
    if results.BAG in names:  # a bag is written into a directory of its own
        for entry in (args.out / results.BAG).glob("*"):
            directory.reject_unlisted(results.BAG + entry.name)
    if stream.fps is None and stream.count > 1 and args.temporal != "off":
        if args.temporal:
            raise InputError(f"--temporal {args.temporal} needs the time between frames: give --fps N.")
        log.info("taking each image alone; if they are the frames of a video, give --fps")
    frames = islice(stream.frames, args.max_frames)
    first = next(frames)
    estimator = options.make_estimator(args, None if stream.fps else "off")
    estimator.mount = first.mount
    estimator.prepare(first.camera)
    summary, bag = _Summary(), None
    with ExitStack() as stack:
        progress = stack.enter_context(Progress(min(stream.count, args.max_frames or stream.count)))
        writer = stack.enter_context(closing(results.ResultWriter(directory, names, stream.fps)))
        if results.BAG in names:
            bag = stack.enter_context(closing(_open_bag(directory, first.frame_id, args.odom_frame)))

        def write_result(frame: Frame, result: DepthResult) -> None:
            stamp_ns = round(frame.stamp * NANOSECONDS) if frame.stamp_ns is None else frame.stamp_ns
            writer.add(frame.name, stamp_ns, result)
            if bag:
                stats = {"backend": estimator.backend_name, "temporal": estimator.temporal}
                bag.add(stamp_ns, frame.frame_id, frame.optical_to_frame, result, detector.update(result), **stats)

        # Each frame is written while the next is estimated.
        executor, previous_write = stack.enter_context(ThreadPoolExecutor(1)), None
        try:
            for frame in progress.track(chain([first], frames)):
                result = frame.through(estimator)
                if previous_write:
                    previous_write.result()
                previous_write = executor.submit(write_result, frame, result)
                summary.add(result)
        finally:
            if previous_write:
                previous_write.result()
    return summary


def _open_bag(directory: ResultDirectory, frame_id: str, odom_frame: str) -> ResultBag:
    write_atomically(directory.path / results.FOXGLOVE_LAYOUT, make_foxglove_layout(frame_id))
    for name in results.BAG_FILES:
        directory.register_file(name)
    # With odometry from a topic, the flag may be empty or "none".
    return ResultBag(
        directory.path / results.BAG, SensorOptions.odom_frame if odom_frame in ("", "none") else odom_frame
    )
