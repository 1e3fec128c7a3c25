"""Measures the mask, the normals, and other mounts and lenses, on views and clips made from RGB-D stills.

python benchmarks/weights.py SCENE_DIRECTORY [--images N] [estimator flags]
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np

from static_ros.camera import Camera, Mount
from static_ros.cli.options import add_estimator_arguments, make_estimator
from static_ros.data.datasets import open_scenes
from static_ros.estimator import DepthEstimator, DepthResult
from static_ros.geometry.normals import compute_surface_normals
from static_ros.metrics import Limits, accuracy
from static_ros.training.datasets import augmentation, trajectories
from static_ros.training.labels.dense import label_frame
from static_ros.training.synthesis.props import AssetSampler
from static_ros.training.synthesis.sensor import LUMA, CameraSensorModel
from static_ros.training.synthesis.textures import Textures
from static_ros.training.synthesis.view import MAX_CONFIDENCE, RgbdView

SIZE, GRID, BORDER, CLIP_LENGTH = (320, 240), (40, 30), 0.025, 6
Metrics = Iterator[tuple[str, float]]


def process_single_frame(estimator: DepthEstimator, view: RgbdView, mount: Mount | None = None) -> DepthResult:
    estimator.reset()
    estimator.mount = mount
    return estimator.process(view.rgb, view.camera, 0.0)


def abs_rel(estimator: DepthEstimator, view: RgbdView, mount: Mount | None = None) -> float:
    """NaN if the estimator rejects the image, as it can with large disocclusions."""
    reference, result = (
        view.depth * (view.confidence >= MAX_CONFIDENCE // 2),
        process_single_frame(estimator, view, mount),
    )
    return np.nan if result.blind else accuracy(result.depth, reference, Limits(10)).get("abs_rel", np.nan)


def measure_views(
    estimator: DepthEstimator, source_view: RgbdView, rng: np.random.Generator, textures: Textures
) -> Metrics:
    view = augmentation.resize_view(source_view, SIZE)
    yield "AbsRel, as taken", abs_rel(estimator, view)
    yield (
        "AbsRel, mono",
        abs_rel(estimator, replace(view, rgb=CameraSensorModel(np.tile(LUMA, (3, 1))).capture(view.rgb, rng))),
    )
    yield "AbsRel, rolled by 15°", abs_rel(estimator, augmentation.crop_view(source_view, SIZE, rng, 1.1, 15))
    for degrees in (45, 90, 110):
        zoom = Camera.from_hfov(*SIZE, degrees).fx / view.camera.fx
        yield f"AbsRel, {degrees}° lens", abs_rel(estimator, augmentation.crop_view(source_view, SIZE, rng, zoom, 0))
    if not source_view.has_floor:
        yield "AbsRel, no floor in view", abs_rel(estimator, view)
        yield "AbsRel, no floor in view, 1.4 m mount", abs_rel(estimator, view, Mount(1.4, view.pose.pitch))
        return
    for _ in range(3):
        view = augmentation.reproject_to_mount(source_view, SIZE, rng, textures)
        band = "0.2 to 0.5" if view.pose.height < 0.5 else "0.5 to 1.2" if view.pose.height < 1.2 else "1.2 to 2.5"
        yield f"AbsRel, {band} m high", abs_rel(estimator, view)
        yield f"AbsRel, {band} m high, with mount", abs_rel(estimator, view, view.pose.mount)


def measure_normals(estimator: DepthEstimator, source_view: RgbdView) -> Metrics:
    def coarse(values: np.ndarray) -> np.ndarray:
        return cv2.resize(values, GRID, interpolation=cv2.INTER_AREA)

    result = process_single_frame(estimator, source_view)
    truth, own = (
        compute_surface_normals(coarse(1 / np.fmin(d, 100)), source_view.camera)
        for d in (source_view.depth, result.depth)
    )
    for name, normals in (("predicted", coarse(result.normals)), ("differentiated", own)):
        cosine = (normals * truth).sum(2) / np.linalg.norm(normals, axis=2)
        yield f"Degrees of error, {name} normals", float(np.degrees(np.arccos(cosine.clip(-1, 1))).mean())


def measure_mask(
    estimator: DepthEstimator, source_view: RgbdView, rng: np.random.Generator, textures: Textures
) -> Metrics:
    clip_frames = trajectories.synthesise_clip(
        *trajectories.make_image_background(source_view, SIZE, rng), CLIP_LENGTH, 1 / 30, rng, AssetSampler(textures)
    )
    process_single_frame(estimator, clip_frames[0].view)
    masks = np.array(
        [estimator.process(s.view.rgb, s.view.camera, n / 30).mask for n, s in enumerate(clip_frames[1:], 1)]
    )
    changed = np.array([clip_frame.changed for clip_frame in clip_frames[1:]])
    if changed.mean() > 0.002:
        yield "Mask IoU with moving objects", (masks & changed).sum() / (masks | changed).sum()
    else:
        yield "Mask share, only the camera moves", masks.mean()

    images = [
        CameraSensorModel(noise=4).capture(clip_frames[0].view.rgb, rng, 1 + 0.1 * (n > 3)) for n in range(CLIP_LENGTH)
    ]
    for mode, fps in (("off", 30), ("carried", 30), ("carried", 5)):
        estimator.temporal = mode
        results = [estimator.process(image, clip_frames[0].view.camera, n / fps) for n, image in enumerate(images)]
        steps = [np.abs(np.fmin(a.depth, 10) / np.fmin(b.depth, 10) - 1).mean() for a, b in pairwise(results)]
        yield f"Still noisy scene: aTC, {mode}, {fps} Hz", float(np.mean(steps))
    yield "Still noisy scene: mask share", float(np.mean([result.mask for result in results[1:]]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scene", type=Path)
    parser.add_argument("--images", type=int, default=60)
    add_estimator_arguments(parser)
    args = parser.parse_args()
    scene, estimator, rng = open_scenes(args.scene)[0], make_estimator(args), np.random.default_rng(0)
    indices = np.linspace(0, len(scene) - 1, args.images).astype(int)
    source_views = [label_frame(scene[index], scene.max_depth).crop_border(BORDER) for index in indices]
    textures, metrics = Textures([source_view.rgb for source_view in source_views], rng), defaultdict(list)
    for source_view in source_views:
        views, masks = (
            measure_views(estimator, source_view, rng, textures),
            measure_mask(estimator, source_view, rng, textures),
        )
        for name, value in (*views, *measure_normals(estimator, source_view), *masks):
            metrics[name].append(value)
    for name, values in sorted(metrics.items()):
        print(f"{name:44}{np.nanmean(values):8.4f}  (n = {len(values)}, {np.isnan(values).sum()} without a figure)")


if __name__ == "__main__":
    main()
