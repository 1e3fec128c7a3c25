"""Combines the teachers' predictions for an image into one depth label with a confidence and a floor plane."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from static_ros.data.scene import FrameFiles
from static_ros.io.images import read_rgb
from static_ros.training.datasets.view_cache import read_view, write_view
from static_ros.training.labels.dense import SKY_CONFIDENCE
from static_ros.training.labels.floor import find_pose
from static_ros.training.labels.teachers import CachedTeacher
from static_ros.training.recipe import Source, Teacher
from static_ros.training.synthesis.fill import fill_smoothly
from static_ros.training.synthesis.view import MAX_CONFIDENCE, SKY_DEPTH, RgbdView, compute_floor_depth

# Median depths, in metres, of a view of a room. Metric hub models have no usable scale nearer or farther.
ROOM_DEPTH_RANGE = (1.5, 6.0)
# Indoor heads saturate near 10 m, so the weight of a metric hub model fades out over this range.
INDOOR_FADE_RANGE = (6.0, 10.0)
MAX_LABEL_DEPTH = 120.0
# In log depth: the teacher disagreement that halves the confidence, and the residual that is snapped to the floor.
DISAGREEMENT_SCALE, FLOOR_SNAP_SCALE = 0.1, 0.05


class PseudoLabeller:
    def __init__(self, source: Source, teachers: Sequence[CachedTeacher], cache_directory: Path) -> None:
        self._source, self._teachers = source, teachers
        identity = [teacher.directory.name for teacher in teachers], source.teachers, source.camera_heights
        self._directory = cache_directory / hashlib.sha256(repr(identity).encode()).hexdigest()[:16]
        self._directory.mkdir(parents=True, exist_ok=True)

    def get_view(self, frame: FrameFiles) -> RgbdView:
        path = self._directory / f"{frame.image.stem}.npz"
        if not path.exists():
            predictions = [teacher.read_prediction(frame) for teacher in self._teachers]
            metric_flags = [teacher.is_metric for teacher in self._teachers]
            relative_focal = frame.camera.fx / max(frame.camera.size)
            depth, confidence = combine_predictions(predictions, metric_flags, self._source.teachers, relative_focal)
            view = RgbdView(read_rgb(frame.image), depth, confidence, frame.camera)
            write_view(path, flatten_floor(view, self._source.camera_heights))
        return read_view(path)


def combine_predictions(
    predictions: Sequence[np.ndarray], metric_flags: Sequence[bool], teachers: Sequence[Teacher], relative_focal: float
) -> tuple[np.ndarray, np.ndarray]:
    """Depth and confidence from inverse depths: their weighted geometric mean, each aligned to the first.

    `relative_focal` is the image's focal length over its longer side.
    """
    sky = predictions[0] < 1 / MAX_LABEL_DEPTH
    reference = fill_smoothly(np.maximum(predictions[0], np.float32(1 / MAX_LABEL_DEPTH)), ~sky)
    log_reference, median_depth = -np.log(reference), 1 / float(np.median(reference[::4, ::4]))
    total, total_weight, disagreement, log_scale = 0 * reference, teachers[0].weight + 0 * reference, 0 * reference, 0.0
    for prediction, is_metric, teacher in zip(predictions[1:], metric_flags[1:], teachers[1:], strict=True):
        aligned = prediction if is_metric else _fit_affine(prediction, reference)
        residual = -np.log(np.maximum(aligned, np.float32(1 / MAX_LABEL_DEPTH))) - log_reference
        log_ratio = float(np.median(residual[::4, ::4]))
        fade = np.ones_like(reference)
        if teacher.indoor_hfov is not None:
            start, end = INDOOR_FADE_RANGE
            fade = np.clip((end - np.maximum(1 / reference, median_depth)) / (end - start), 0, 1)
            if is_metric and ROOM_DEPTH_RANGE[0] < median_depth < ROOM_DEPTH_RANGE[1]:
                focal_ratio = relative_focal * 2 * math.tan(math.radians(teacher.indoor_hfov) / 2)
                log_scale += teacher.scale_weight * (log_ratio + math.log(focal_ratio))
        total += teacher.weight * fade * (residual - log_ratio)
        total_weight += teacher.weight * fade
        disagreement = np.maximum(disagreement, fade * np.abs(residual - log_ratio))
    depth = np.minimum(np.exp(log_reference + total / total_weight + log_scale), MAX_LABEL_DEPTH)
    confidence = (MAX_CONFIDENCE * (0.2 + 0.8 / (1 + (disagreement / DISAGREEMENT_SCALE) ** 2))).astype(np.uint8)
    # Indoors, predicted sky is a window or a bright wall, which must not be learnt as infinitely far.
    if median_depth > ROOM_DEPTH_RANGE[1]:
        depth[sky], confidence[sky] = SKY_DEPTH, SKY_CONFIDENCE
    else:
        confidence[sky] = 0
    return depth, confidence


def flatten_floor(view: RgbdView, camera_heights: tuple[float, float]) -> RgbdView:
    """Finds the floor, and pulls nearby depths onto its plane so that the student does not copy a teacher's ripples."""
    pose, has_floor = find_pose(view, camera_heights)
    depth = view.depth
    if has_floor:
        residual = np.log(compute_floor_depth(view.camera, pose) / depth)
        depth = depth * np.exp(residual / (1 + (residual / FLOOR_SNAP_SCALE) ** 4))
    return replace(view, depth=depth, pose=pose, has_floor=has_floor)


def _fit_affine(values: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """`values` scaled and shifted onto `reference`, minimising the relative error."""
    weights = 1 / reference[::4, ::4].ravel()
    system = np.c_[values[::4, ::4].ravel() * weights, weights]
    scale, shift = np.linalg.lstsq(system, np.ones_like(weights), rcond=None)[0].tolist()
    return np.maximum(scale * values + shift, 0.5 * reference.min())
