"""Training clips: recorded ones with estimated flow, and synthesised ones with exact flow."""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from static_ros.camera import Size
from static_ros.tracking.optical_flow import compute_consistent_flow, warp
from static_ros.training.datasets import trajectories
from static_ros.training.datasets.augmentation import crop_view
from static_ros.training.datasets.sources import SourceDataset
from static_ros.training.synthesis.clips import ClipFrame
from static_ros.training.synthesis.props import AssetSampler
from static_ros.training.synthesis.sensor import CameraSensorModel
from static_ros.training.synthesis.textures import Rng
from static_ros.training.synthesis.view import RgbdView


class Clip(NamedTuple):
    clip_frames: list[ClipFrame]
    interval: float
    changes_known: bool


def load_recorded_clip(dataset: SourceDataset, indices: range, size: Size, rng: Rng) -> Clip | None:
    """None unless `indices` are evenly spaced frames of one video."""
    intervals = [dataset.get_interval(*pair) or 0 for pair in pairwise(indices)]
    if not 0 < max(intervals) < min(1.5 * min(intervals), 1):
        return None
    seed, zoom, flip, sensor = (
        rng.integers(2**31),
        rng.uniform(1, 1.3),
        rng.random() < 0.5,
        CameraSensorModel.random(rng, 0.6),
    )
    views = []
    for index in indices[::-1] if rng.random() < 0.3 else indices:
        source_view = dataset.get_view(index).crop_border(dataset.source.augmentation.border)
        view = crop_view(source_view, size, np.random.default_rng(seed), zoom, 0)
        view = replace(view, rgb=sensor.capture(view.rgb, rng))
        views.append(view.flip_horizontally() if flip else view)
    clip_frames = [ClipFrame.first(views[0]), *(_estimate_clip_frame(*pair) for pair in pairwise(views))]
    return Clip(clip_frames, float(np.mean(intervals)), dataset.source.still)


def make_synthetic_clip(
    dataset: SourceDataset, index: int | None, size: Size, length: int, rng: Rng, assets: AssetSampler
) -> Clip:
    """Animates the frame at `index`, or a rendered scene if `index` is None."""
    source = dataset.source
    if index is None:
        background, pose = trajectories.make_rendered_background(size, source.outdoor, rng, assets)
    else:
        source_view = dataset.get_view(index).crop_border(source.augmentation.border)
        background, pose = trajectories.make_image_background(source_view, size, rng)
    interval = trajectories.sample_interval(rng, source.outdoor)
    return Clip(trajectories.synthesise_clip(background, pose, length, interval, rng, assets), interval, True)


def _estimate_clip_frame(last: RgbdView, view: RgbdView) -> ClipFrame:
    flow, source, tracked = compute_consistent_flow(last.rgb, view.rgb)
    depth = warp(last.depth, source, cv2.INTER_NEAREST)
    change = np.log(view.depth / depth)
    # Median filtering removes the depth sensor's own temporal noise.
    change = cv2.resize(cv2.medianBlur(cv2.medianBlur(change[::6, ::6], 5), 5), view.camera.size)
    return ClipFrame(view, flow, change, tracked, np.zeros_like(tracked))
