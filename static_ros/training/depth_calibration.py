"""Fits `depth_calibration`. A network memorises its training scenes' scale, so only held-out scenes show its bias."""

from collections import defaultdict

import numpy as np
import torch
from torch import Tensor

from static_ros.errors import InputError
from static_ros.model.depth_calibration import apply_depth_calibration
from static_ros.model.network import StaticNetwork
from static_ros.training.datasets.augmentation import crop_view
from static_ros.training.datasets.samples import make_sample, stack
from static_ros.training.datasets.sources import MixedDataset
from static_ros.training.tasks.frame_validation import generate_held_out_frames, get_measured_mask, predict
from static_ros.training.tasks.losses import absolute_loss

CANDIDATE_LOG_SCALES = [step / 200 for step in range(-40, 41)]
PIXELS_PER_VIEW = 2000


def calibrate_depth(network: StaticNetwork, dataset: MixedDataset) -> None:
    network.config = network.config.model_copy(update={"depth_calibration": 0.0})
    samples = _sample_held_out_pixels(network, dataset)
    if not samples:
        raise InputError("calibrate_depth needs a source with held-out frames of measured depth")
    network.config = network.config.model_copy(update={"depth_calibration": fit_log_scale(samples)})


def fit_log_scale(samples: list[tuple[Tensor, Tensor]]) -> float:
    """`samples` holds each source's predicted and true log depth, [views, 1, 1, pixels]. Sources count equally."""

    def compute_loss(log_scale: float) -> float:
        return sum(
            absolute_loss(apply_depth_calibration(predicted, log_scale) - true, torch.ones_like(true)).item()
            for predicted, true in samples
        )

    # On a tie, as when every surface is near, the smallest correction is selected.
    return min(sorted(CANDIDATE_LOG_SCALES, key=abs), key=compute_loss)


@torch.no_grad()
def _sample_held_out_pixels(network: StaticNetwork, dataset: MixedDataset) -> list[tuple[Tensor, Tensor]]:
    """Each frame is used in its own aspect ratio and cropped to 16:9, because the bias depends on the field of view."""
    config, rng, by_source = network.config, np.random.default_rng(0), defaultdict(list)
    for each, source_view in generate_held_out_frames(dataset):
        if each.source.teachers:
            continue
        source_view = source_view.crop_border(each.source.augmentation.border)
        for shape in (source_view.camera.size, (16, 9)):
            view = crop_view(source_view, config.input_size(*shape), rng, zoom=1, roll=0)
            batch = stack([make_sample(view, config.encoder.cell)])
            if (measured := get_measured_mask(batch) > 0).any():
                pixels = torch.stack([predict(network, batch).log_depth[measured], batch.log_depth[measured]])
                by_source[each].append(pixels[:, None, None, rng.integers(pixels.shape[1], size=PIXELS_PER_VIEW)])
    return [(pixels[0], pixels[1]) for pixels in (torch.stack(views, 1) for views in by_source.values())]
