"""The losses that protect near depth."""

import math

import numpy as np
import pytest
import torch

from static_ros.camera import Camera
from static_ros.model.network import Prediction
from static_ros.training.datasets.samples import make_sample, stack
from static_ros.training.recipe import LossWeights
from static_ros.training.synthesis.view import MAX_CONFIDENCE, RgbdView
from static_ros.training.tasks.losses import frame_losses, near_anchor_loss

SHAPE = 28, 28


@pytest.mark.parametrize(
    ("overrides", "depth", "log_error", "expected_cost"),
    [
        ({}, 0.9, 0.1, 1.5),
        ({}, 0.9, -0.1, 1),
        ({}, 1.1, 0.1, 1.15),
        ({"near_too_far_cost": 2.5}, 0.9, 0.1, 2.5),
        ({"near_too_far_cost": 2.5}, 0.9, -0.1, 1),
        ({"near_too_far_cost": 2.5}, 1.1, 0.1, 1.15),
    ],
)
def test_near_too_far_cost_applies_only_to_overestimates_within_one_metre(overrides, depth, log_error, expected_cost):
    view = RgbdView(
        np.zeros((*SHAPE, 3), np.uint8),
        np.full(SHAPE, depth, np.float32),
        np.full(SHAPE, MAX_CONFIDENCE, np.uint8),
        Camera.pinhole(*SHAPE, 30, 30, 13.5, 13.5),
    )
    sample = stack([make_sample(view, 7)])
    maps = {"log_depth": sample.log_depth + log_error, "normals": sample.normals, "sky_logit": sample.sky}
    prediction = Prediction(**dict.fromkeys(Prediction._fields) | maps)
    losses = frame_losses(prediction, sample.cell_log_depth, sample, LossWeights(absolute=1, **overrides))
    assert losses["absolute"].item() == pytest.approx(0.1 * expected_cost, rel=1e-4)


@pytest.mark.parametrize(
    ("initial_depth", "log_change", "expected"), [(0.5, 0.1, 0.1), (1.25, 0.1, 0.1), (0.5, -0.1, 0), (2, 0.1, 0)]
)
def test_the_anchor_penalises_only_depth_increases_within_its_range(initial_depth, log_change, expected):
    initial = torch.full((2, 1, *SHAPE), math.log(0.5))
    initial[1] = math.log(initial_depth)
    tuned = initial.clone()
    tuned[1] += log_change
    # The first image is anchored at full weight and unchanged, so it halves the mean.
    assert near_anchor_loss(tuned, initial).item() == pytest.approx(expected / 2, abs=1e-5)
