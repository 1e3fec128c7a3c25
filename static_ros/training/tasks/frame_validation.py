"""Accuracy on held-out frames: unmodified, reprojected to other mounts, rendered, and per failure mode."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import chain, islice

import cv2
import numpy as np
import torch
from torch import Tensor

from static_ros.camera import Mount
from static_ros.model.config import ModelConfig
from static_ros.model.network import Prediction, StaticNetwork
from static_ros.training.datasets.augmentation import reproject_to_mount, resize_view
from static_ros.training.datasets.failure_modes import AUGMENTATIONS
from static_ros.training.datasets.rendered import FIRST_VALIDATION_SCENE
from static_ros.training.datasets.samples import Sample, make_sample, stack
from static_ros.training.datasets.sources import MixedDataset, SourceDataset
from static_ros.training.recipe import FailureMode
from static_ros.training.synthesis.view import MAX_CONFIDENCE, RgbdView
from static_ros.training.tasks.losses import weighted_mean
from static_ros.training.tasks.task import ValidationResult

FRAMES_PER_SOURCE, RENDERED_VIEWS, PREVIEW_COUNT, PREVIEW_SIZE = 32, 24, 12, (224, 168)
VIEWS_PER_FAILURE_MODE = 24
# A pixel counts for a failure mode if the augmentation changed one of its channels by more than this.
MIN_COLOUR_CHANGE = 8


def generate_held_out_frames(dataset: MixedDataset) -> Iterator[tuple[SourceDataset, RgbdView]]:
    for each in dataset.sources:
        for index in each.validation[:: -(-len(each.validation) // FRAMES_PER_SOURCE) or 1]:
            yield each, each.get_view(index)


def generate_validation_views(
    dataset: MixedDataset, config: ModelConfig, rendered: bool
) -> Iterator[tuple[str, RgbdView, Mount | None]]:
    rng = np.random.default_rng(0)
    for number in range(RENDERED_VIEWS * rendered):
        view = dataset.rendered.view(FIRST_VALIDATION_SCENE + number // 4, number % 4)
        view = resize_view(view, config.input_size(*view.camera.size))
        yield "rendered", view, None
        yield "rendered_given", view, view.pose.mount
    for number, (each, source_view) in enumerate(generate_held_out_frames(dataset)):
        yield each.name, resize_view(source_view, config.input_size(*source_view.camera.size)), None
        if source_view.has_floor and each.source.augmentation.other_mount and number % 2:
            source_view = source_view.crop_border(each.source.augmentation.border)
            view = reproject_to_mount(source_view, config.input_sizes[0], rng, dataset.assets.textures)
            yield "other_mounts", view, None
            yield "other_mounts_given", view, view.pose.mount


def generate_failure_mode_views(
    dataset: MixedDataset, config: ModelConfig, mode: FailureMode
) -> Iterator[tuple[str, RgbdView, None]]:
    """Held-out indoor frames with the augmentation for `mode`. Only the pixels that it changed keep their label."""
    rng = np.random.default_rng(0)
    candidates = [(each, index) for each in dataset.sources if not each.source.outdoor for index in each.validation]
    for position in rng.permutation(len(candidates))[: 4 * VIEWS_PER_FAILURE_MODE]:
        each, index = candidates[position]
        source_view = each.get_view(index).crop_border(each.source.augmentation.border)
        original = resize_view(source_view, config.input_size(*source_view.camera.size))
        view = AUGMENTATIONS[mode](original, np.random.default_rng(position), dataset.assets)
        changed = cv2.absdiff(view.rgb, original.rgb).max(2) > MIN_COLOUR_CHANGE
        if changed.mean() > 0.01:
            yield mode, replace(view, confidence=view.confidence * changed), None


def predict(network: StaticNetwork, batch: Sample) -> Prediction:
    image = network.normalise(batch.image.to(network.mean.device))
    prediction = network.decode(network.encode(image, batch.controls.to(image.device)), image)
    return Prediction._make(values if values is None else values.float().cpu() for values in prediction)


def get_measured_mask(batch: Sample) -> Tensor:
    return (batch.weight >= (MAX_CONFIDENCE // 2) / MAX_CONFIDENCE - 1e-3).float()


@torch.no_grad()
def validate_frames(
    network: StaticNetwork, dataset: MixedDataset, rendered: bool = False, failure_modes: Collection[FailureMode] = ()
) -> ValidationResult:
    failure_mode_views = (
        islice(generate_failure_mode_views(dataset, network.config, mode), VIEWS_PER_FAILURE_MODE)
        for mode in failure_modes
    )
    metrics, previews = defaultdict(list), []
    for name, view, mount in chain(generate_validation_views(dataset, network.config, rendered), *failure_mode_views):
        batch = stack([make_sample(view, network.config.encoder.cell, mount)])
        measured = get_measured_mask(batch)
        if not measured.any():
            continue
        prediction = predict(network, batch)
        error = prediction.log_depth - batch.log_depth
        angle = torch.rad2deg(torch.acos((prediction.normals * batch.normals).sum(1, keepdim=True).clamp(-1, 1)))
        metrics[f"{name}/abs_rel"].append(weighted_mean(error.expm1().abs(), measured).item())
        metrics[f"{name}/delta1"].append(weighted_mean((error.abs() < np.log(1.25)).float(), measured).item())
        metrics[f"{name}/normal_degrees"].append(weighted_mean(angle, batch.normal_weight).item())
        if (near := measured * (batch.log_depth < 0)).mean() > 0.02:
            metrics[f"{name}/near_too_far"].append(weighted_mean((error > np.log(1.25)).float(), near).item())
        previews.append(_make_preview(batch, prediction))
    shown = previews[:: -(-len(previews) // PREVIEW_COUNT) or 1]
    return ValidationResult(
        {name: float(np.mean(each)) for name, each in metrics.items()}, np.hstack(shown) if shown else None
    )


def _make_preview(batch: Sample, prediction: Prediction) -> np.ndarray:
    """Image, label, depth and normals, stacked vertically."""

    def coloured(log_depth: Tensor) -> np.ndarray:
        levels = (230 - 45 * log_depth[0, 0]).clamp(0, 255).byte().numpy()
        return cv2.applyColorMap(levels, cv2.COLORMAP_TURBO)[..., ::-1]

    normals = (127.5 * (1 - prediction.normals[0].permute(1, 2, 0))).byte().numpy()
    rows = [batch.image[0].numpy(), coloured(batch.log_depth), coloured(prediction.log_depth), normals]
    return np.vstack([cv2.resize(row, PREVIEW_SIZE) for row in rows])
