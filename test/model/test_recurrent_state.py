import pytest
import torch

from static_ros.model.config import TemporalConfig
from static_ros.model.flow import warp, warp_with_error_correction
from static_ros.model.motion import Motion
from static_ros.model.presets import DEFAULT
from static_ros.model.recurrent_state import (
    MAX_AGE,
    RecurrentState,
    compute_max_history_weight,
    compute_process_noise,
    update_effective_frame_count,
)

ONE = torch.ones(1, 1, 12, 12)


def sideways(cells, log_depth_change=0.0):
    flow = torch.cat([cells * ONE, 0 * ONE], 1)
    return Motion(flow, log_depth_change * ONE, 0 * flow, 0 * ONE, 0 * ONE, ONE)


def test_memory_follows_the_picture_comes_nearer_and_is_empty_where_the_view_is_new():
    ramp = torch.arange(12.0) * ONE
    moved = RecurrentState(ramp.expand(1, 8, 12, 12), ramp, 0 * ONE, 5 * ONE, ONE).moved(sideways(2, -0.1))
    assert moved.context[0, :2, 0, 4].tolist() == pytest.approx([5.9, 6], abs=1e-4)
    assert moved.age[0, 0, 0, 8:].tolist() == pytest.approx([5, 5, 0, 0], abs=1e-4)


def test_memory_goes_stale_with_time_only_while_the_picture_moves():
    config, interval = TemporalConfig(memory_s=0.2), torch.tensor(0.1)
    assert compute_process_noise(0 * ONE, sideways(0), interval, config).max() == 0
    assert compute_process_noise(0 * ONE, sideways(3), interval, config).mean() == pytest.approx(0.25, rel=0.01)


def test_an_obstacle_a_quarter_nearer_than_remembered_keeps_almost_no_memory():
    lost = compute_process_noise(-0.25 * ONE, sideways(0), torch.tensor(0.03), DEFAULT.temporal)
    assert compute_max_history_weight(MAX_AGE / (1 + MAX_AGE * lost)).max() < 0.02


def test_age_counts_the_frames_of_a_running_mean_up_to_its_limit():
    age, ages = torch.tensor(1.0), []
    for _ in range(20):
        age = update_effective_frame_count(age, compute_max_history_weight(age))
        ages.append(age.item())
    assert ages[:3] == pytest.approx([2, 3, 4], abs=0.01)
    assert ages[-1] == MAX_AGE


def test_a_sharp_warp_keeps_detail_that_repeated_plain_warps_lose():
    wave = torch.sin(torch.arange(60.0)).expand(1, 1, 4, 60)
    flow = torch.cat([torch.full_like(wave, 0.5), torch.zeros_like(wave)], 1)
    plain = sharp = wave
    for _ in range(6):
        plain, sharp = warp(plain, flow), warp_with_error_correction(sharp, flow)
    errors = [(each[..., 20:40] - wave[..., 23:43]).abs().max() for each in (sharp, plain)]
    assert errors[0] < 0.15 < 0.5 < errors[1]
