"""Calibrates the predicted uncertainty against the errors on held-out scenes."""

import numpy as np
import torch

from static_ros.model.layers import resize_like
from static_ros.model.network import StaticNetwork
from static_ros.training.datasets.augmentation import resize_view
from static_ros.training.datasets.samples import make_sample, stack
from static_ros.training.datasets.sources import MixedDataset
from static_ros.training.tasks.frame_validation import generate_held_out_frames, get_measured_mask, predict

# The fraction of a normal distribution within two standard deviations.
COVERAGE = 0.954
PIXELS_PER_FRAME = 500


@torch.no_grad()
def calibrate_uncertainty(network: StaticNetwork, dataset: MixedDataset) -> None:
    if network.uncertainty is None:
        return
    ratios, rng = [], np.random.default_rng(0)
    for source_view in (
        source_view for each, source_view in generate_held_out_frames(dataset) if not each.source.teachers
    ):
        view = resize_view(source_view, network.config.input_size(*source_view.camera.size))
        batch = stack([make_sample(view, network.config.encoder.cell)])
        prediction, measured = predict(network, batch), get_measured_mask(batch) > 0
        assert prediction.log_uncertainty is not None
        error = (prediction.log_depth - batch.log_depth).abs()
        if measured.any():
            ratio = error / resize_like(prediction.log_uncertainty, error).exp()
            ratios.append(rng.choice(ratio[measured].numpy(), PIXELS_PER_FRAME))
    if ratios:
        network.uncertainty.log_calibration += float(np.log(np.quantile(ratios, COVERAGE) / 2))
