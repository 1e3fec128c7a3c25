"""Depth labels for fine-tuning on a bag: measured depth, or the estimator's output with sensor correction."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from static_ros.data.scene import Frame, FrameStream
from static_ros.estimator import DepthEstimator, DepthResult
from static_ros.estimator.image_validation import detect_invalid_image
from static_ros.geometry.point_cloud import points_to_depth
from static_ros.metrics import detect_depth_jumps

METRIC_SCALE_SOURCES = {"range", "odometry"}
"""Scale sources that are independent of the network. `video` only stabilises its scale."""

log = logging.getLogger(__name__)


def has_measured_depth(stream: FrameStream) -> bool:
    return "reference" in stream.topics and not stream.reference_is_scan


def generate_labelled_frames(
    stream: FrameStream, weights: Path | None, encoder_folder: Path | None
) -> Iterator[Frame | None]:
    """Each frame with its label as `depth`, or None if it has no usable label."""
    if has_measured_depth(stream):
        return map(_keep_if_measured, stream.frames)
    log.info(
        "%s has no depth image or cloud. Its frames are labelled by the model, corrected by the scan or odometry, and "
        "the held-out figures compare with those labels.",
        stream.name,
    )
    return _generate_corrected_frames(stream, DepthEstimator(weights, encoder_folder=encoder_folder))


def _keep_if_measured(frame: Frame) -> Frame | None:
    has_label = frame.depth is not None and frame.depth.any()
    return frame if has_label and not detect_invalid_image(frame.rgb) else None


def _generate_corrected_frames(stream: FrameStream, estimator: DepthEstimator) -> Iterator[Frame | None]:
    for frame in stream.frames:
        result = frame.through(estimator)
        if result.blind or METRIC_SCALE_SOURCES.isdisjoint(result.scale_source.split("+")):
            yield None
        else:
            mount = frame.mount and replace(frame.mount, height=None) if result.mount_problem else frame.mount
            yield replace(frame, depth=_label(result, frame.points), mount=mount)


def _label(result: DepthResult, points: np.ndarray | None) -> np.ndarray:
    depth = np.nan_to_num(result.depth, nan=0, posinf=0, neginf=0)
    if points is None:
        return depth
    measured = points_to_depth(points, result.camera)
    # A return that disagrees with the depth passed through glass, or is occluded from the camera.
    return np.where((measured > 0) & (depth > 0) & ~detect_depth_jumps(measured, depth), measured, depth)
