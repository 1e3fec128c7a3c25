"""Flags that several commands share."""

import argparse
import math
from dataclasses import fields
from pathlib import Path
from typing import Any

from static_ros.camera import RECTIFY_MODES
from static_ros.cli import flag
from static_ros.data.recording import BagOptions
from static_ros.estimator import DEFAULT_OUTPUT_SIZE, TEMPORAL_MODES, DepthEstimator
from static_ros.io.bag_topics import NO_REFERENCE
from static_ros.model.checkpoint import DEFAULT_MODEL, SHIPPED_MODELS
from static_ros.runtime.selection import BACKENDS, PRECISIONS
from static_ros.sensors.recorded import SensorOptions

_MOUNT_FLAGS = {
    "camera_height": ("M", "the camera's height above the floor"),
    "camera_pitch": ("DEG", "positive looking down (default: found from the floor in the image)"),
    "camera_roll": ("DEG", "positive clockwise as seen from behind; 180 is upside down"),
}


def parse_positive_float(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"must be above 0, not {text}")
    return float(text)


def parse_positive_int(text: str) -> int:
    parse_positive_float(text)
    return int(text)


def add_estimator_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("estimator").add_argument
    shipped = ", ".join(SHIPPED_MODELS)
    add("--model", metavar="MODEL", help=f"{shipped}, a checkpoint or an exported directory (default: {DEFAULT_MODEL})")
    add("--prior-model", metavar="MODEL", help="a second depth model to fuse: a hub id, a directory or an ONNX file")
    add("--image-mask", type=Path, metavar="FILE", help="an image that is black where pixels are to be ignored")
    add("--backend", choices=BACKENDS, default="auto", help="default: the best one present")
    add("--precision", choices=PRECISIONS, default="auto", help="default: the fastest that passes its check")
    add("--temporal", choices=TEMPORAL_MODES, help=f"how earlier frames are used (default: {TEMPORAL_MODES[0]})")
    add("--no-key-frames", dest="key_frames", action="store_false", help="run the network on every frame")
    add("--size", type=float, default=1.0, metavar="SCALE", help="scales the network's input; smaller is faster")
    add(
        "--output-size",
        type=int,
        default=DEFAULT_OUTPUT_SIZE,
        metavar="PIXELS",
        help="the longest side of the depth; 0 keeps the image's (default: %(default)s)",
    )
    add("--encoder-folder", type=Path, metavar="DIR", help="a local copy of the encoder, instead of the download")
    add("--threads", type=int, default=0, metavar="N", help="CPU threads for OpenVINO (default: its own choice)")
    add_mount_arguments(parser)


def add_mount_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("mount (each wins over a bag's TF)")
    for name, (unit, meaning) in _MOUNT_FLAGS.items():
        group.add_argument(flag(name), type=float, metavar=unit, help=meaning)


def get_temporal_mode(args: argparse.Namespace) -> str:
    return args.temporal or TEMPORAL_MODES[0]


def make_estimator(args: argparse.Namespace, temporal: str | None = None) -> DepthEstimator:
    """`temporal` replaces the flag's mode."""
    return DepthEstimator(
        args.model,
        args.backend,
        temporal or get_temporal_mode(args),
        BagOptions(**{name: getattr(args, name) for name in _MOUNT_FLAGS}).mount(),
        key_frames=args.key_frames,
        precision=args.precision,
        size=args.size,
        output_size=args.output_size,
        encoder_folder=args.encoder_folder,
        threads=args.threads,
        prior_model=args.prior_model,
        image_mask=args.image_mask,
    )


def add_bag_arguments(parser: argparse.ArgumentParser, *, reference: bool = True) -> None:
    """The flags that `bag_options` reads, but for the mount's."""
    calibration = parser.add_argument_group("calibration (a bag may hold its own)")
    either = calibration.add_mutually_exclusive_group()
    either.add_argument("--camera", type=Path, metavar="FILE", help="a ROS calibration file")
    either.add_argument("--hfov", type=float, metavar="DEG", help="the field of view across the image")
    add = calibration.add_argument
    add("--rectify", choices=RECTIFY_MODES, default="auto", help="undo distortion; auto spares topics like image_rect")
    add("--trust-calibration", action="store_true", help="use it even though it seems not to belong to the image")

    add = parser.add_argument_group(
        "the robot's sensors in a bag (found unless given; none turns one off)"
    ).add_argument
    add("--floor-frame", default=SensorOptions.floor_frame, metavar="FRAME", help="gives the mount (%(default)s)")
    add("--odom-frame", default=SensorOptions.odom_frame, metavar="FRAME", help="gives the motion (%(default)s)")
    add("--odom-topic", metavar="TOPIC", help="an Odometry, used where TF lacks that frame")
    add("--scan-topic", metavar="TOPIC", help="a LaserScan")
    add("--lidar-topic", metavar="TOPIC", help="a lidar's PointCloud2")
    add("--frame-id", metavar="FRAME", help="the camera's frame, in place of the one that its images name")

    add = parser.add_argument_group("bags (topics are found by name unless given)").add_argument
    add("--image-topic", metavar="TOPIC", help="an Image or CompressedImage")
    add("--camera-info-topic", metavar="TOPIC", help="its CameraInfo")
    if not reference:
        parser.set_defaults(reference_topic=NO_REFERENCE, max_offset=BagOptions.max_offset)
        return
    add("--reference-topic", metavar="TOPIC", help=f"a depth image, a PointCloud2, a LaserScan, or {NO_REFERENCE}")
    add(
        "--max-offset",
        type=parse_positive_float,
        default=BagOptions.max_offset,
        metavar="S",
        help="the most seconds between an image and its reference (default: %(default)s)",
    )


def make_bag_options(args: argparse.Namespace) -> BagOptions:
    """Each flag has the name of its field. A command that lacks a flag leaves that field at its default."""

    def get_flag_values(options: type) -> dict[str, Any]:
        return {field.name: getattr(args, field.name) for field in fields(options) if field.name in args}

    return BagOptions(**get_flag_values(BagOptions), sensors=SensorOptions(**get_flag_values(SensorOptions)))


def add_output_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the directory for the results")
    parser.add_argument("--overwrite", action="store_true", help="replace this command's earlier results there")


def add_fps_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--fps",
        type=parse_positive_float,
        metavar="N",
        help="the rate of a directory's images, which are otherwise taken alone; replaces a video's own timing",
    )
