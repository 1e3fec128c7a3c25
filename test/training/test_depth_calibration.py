import math

import numpy as np
import pytest
import torch

from static_ros.camera import Mount
from static_ros.errors import InputError
from static_ros.model.depth_calibration import apply_depth_calibration
from static_ros.training.datasets.augmentation import resize_view
from static_ros.training.datasets.samples import make_sample, stack
from static_ros.training.datasets.sources import MixedDataset
from static_ros.training.depth_calibration import calibrate_depth, fit_log_scale
from static_ros.training.recipe import read_recipe
from static_ros.training.run_directory import RunDirectory
from static_ros.training.synthesis.view import Pose
from static_ros.training.tasks.frame_validation import predict


def make_log_depth(nearest, farthest):
    return torch.linspace(math.log(nearest), math.log(farthest), 200).reshape(1, 1, 1, -1)


def make_constant_network(random_network, log_depth_offset):
    """Its depth does not depend on the image."""
    network = random_network().requires_grad_(False)
    for layer in (network.context.geometry, network.head.outputs):
        layer.weight.zero_()
        layer.bias.zero_()
    network.context.geometry.bias[0] = 2 * log_depth_offset
    return network


@pytest.mark.parametrize("log_scale", [-0.2, 0.05, 0.2])
def test_calibration_keeps_near_depth_and_the_order_of_surfaces(log_scale):
    log_depth = make_log_depth(0.15, 100)
    calibrated = apply_depth_calibration(log_depth, log_scale)
    assert not (calibrated - log_depth)[log_depth <= math.log(1.25)].any()
    assert (calibrated - log_depth)[log_depth >= math.log(2)].numpy() == pytest.approx(log_scale, abs=1e-5)
    assert (calibrated.diff() > 0).all()


@pytest.mark.parametrize("bias", [-0.08, 0.0, 0.05])
def test_fit_recovers_a_scale_bias(bias):
    true = make_log_depth(3, 10)
    assert fit_log_scale([(true + bias, true)]) == pytest.approx(-bias)


def test_fit_is_zero_when_every_surface_is_near():
    true = make_log_depth(0.3, 1)
    assert fit_log_scale([(true - 0.1, true)]) == 0


@pytest.mark.parametrize(("mount", "expected_shift"), [(None, 0.1), (Mount(1.4, 12), 0.0)])
def test_network_applies_the_calibration_only_without_a_mount(random_network, room_view, mount, expected_shift):
    network, view = make_constant_network(random_network, 2), room_view(Pose.above_floor(1.4, 12))
    view = resize_view(view, network.config.input_size(*view.camera.size))
    batch = stack([make_sample(view, network.config.encoder.cell, mount)])
    before = predict(network, batch).log_depth
    network.config = network.config.model_copy(update={"depth_calibration": 0.1})
    assert np.allclose(predict(network, batch).log_depth - before, expected_shift, atol=1e-4)


def test_calibration_lowers_depth_that_is_too_far_and_is_idempotent(
    random_network, write_recipe, scene_directory, tmp_path
):
    network = make_constant_network(random_network, 3.5)
    dataset = MixedDataset(read_recipe(write_recipe({})), scene_directory, RunDirectory(tmp_path))
    for _ in range(2):
        calibrate_depth(network, dataset)
        assert network.config.depth_calibration == -0.2


def test_calibration_needs_held_out_frames(random_network, write_recipe, scene_directory, tmp_path):
    recipe = read_recipe(write_recipe({}, sources=[{"held_out": 0}]))
    with pytest.raises(InputError, match="held-out frames"):
        calibrate_depth(random_network(), MixedDataset(recipe, scene_directory, RunDirectory(tmp_path)))
