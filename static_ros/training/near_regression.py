"""Checks that fine-tuning has not moved near surfaces farther away, the error that causes collisions."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from static_ros.errors import StaticRosError
from static_ros.model.config import ModelConfig
from static_ros.model.network import StaticNetwork
from static_ros.training.datasets.augmentation import crop_close_up, resize_view
from static_ros.training.datasets.samples import make_sample, stack
from static_ros.training.datasets.sources import MixedDataset
from static_ros.training.synthesis import insertion
from static_ros.training.synthesis.view import RgbdView
from static_ros.training.tasks.frame_validation import generate_held_out_frames, get_measured_mask, predict

NEAR_LOG_DEPTH, TOO_FAR_LOG_RATIO = math.log(1.0), math.log(1.25)
# A group of views with fewer near pixels than this fraction of one image gives no reliable rate.
MIN_NEAR_FRACTION = 0.02
FALLBACK_FRAME_COUNT = 16
FRAMES, CROPS, OBSTACLES = "frames", "close-range crops", "inserted obstacles"


@torch.no_grad()
def measure_near_too_far(initial: StaticNetwork, tuned: StaticNetwork, dataset: MixedDataset) -> dict[str, list[float]]:
    """Per group of views, the fraction of pixels within 1 m that read at least 25% too far: [initial, tuned].

    Model-made labels can themselves be too far, so there the reference is the nearer of the label and `initial`.
    """
    totals: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(3))
    for group, view in _generate_views(dataset, initial.config):
        batch = stack([make_sample(view, initial.config.encoder.cell)])
        before, after = (predict(network, batch).log_depth for network in (initial, tuned))
        reference = before if group == CROPS else batch.log_depth
        if group == FRAMES and dataset.is_model_labelled:
            reference = torch.minimum(reference, before)
        near = (reference < NEAR_LOG_DEPTH) & ((get_measured_mask(batch) > 0) | (group == CROPS))
        masks = near, *(near & (log_depth - reference > TOO_FAR_LOG_RATIO) for log_depth in (before, after))
        totals[group] += [mask.float().mean().item() for mask in masks]
    return {group: (sums[1:] / sums[0]).tolist() for group, sums in totals.items() if sums[0] >= MIN_NEAR_FRACTION}


def check_near_regression(
    initial: StaticNetwork, tuned: StaticNetwork, dataset: MixedDataset, max_increase: float
) -> None:
    failures = [
        f"{group}: {before:.0%} before, {after:.0%} after"
        for group, (before, after) in measure_near_too_far(initial, tuned, dataset).items()
        if after - before > max_increase
    ]
    if failures:
        raise StaticRosError(
            "The tuned weights were rejected and not saved, because more pixels within 1 m read at least 25% too far "
            f"({'; '.join(failures)}). Record more near obstacles, or raise losses.near_anchor and use a new --out."
        )


def _generate_views(dataset: MixedDataset, config: ModelConfig) -> Iterator[tuple[str, RgbdView]]:
    """From the held-out frames, or from training frames if the recipe holds none out."""
    rng = np.random.default_rng(0)
    frames = [source_view for _, source_view in generate_held_out_frames(dataset)]
    for source in (dataset.sample_source(rng) for _ in range(0 if frames else FALLBACK_FRAME_COUNT)):
        frames.append(source.get_view(int(rng.choice(source.training))))
    for frame in frames:
        size = config.input_size(*frame.camera.size)
        view = resize_view(frame, size)
        yield FRAMES, view
        yield CROPS, crop_close_up(frame, size, rng)
        unlabelled = replace(view, confidence=np.zeros_like(view.confidence))
        yield OBSTACLES, insertion.insert(unlabelled, insertion.sample_near_obstacle(view, dataset.assets, rng), rng)
