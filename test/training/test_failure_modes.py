import numpy as np
import pytest

from static_ros.camera import Camera
from static_ros.training.datasets.failure_modes import AUGMENTATIONS
from static_ros.training.synthesis.view import Pose, compute_floor_depth

FLOOR_MODES = ["floor_regions", "floor_lines", "reflection"]
APPEARANCE_MODES = [*FLOOR_MODES, "poster", "screen", "shadow", "sun_patch", "flicker_bands"]


@pytest.fixture(scope="module")
def view(room_view):
    return room_view(Pose.above_floor(1.1, 10), Camera.from_hfov(112, 84, 65))


def augment_with_seeds(mode, view, assets):
    return [AUGMENTATIONS[mode](view, np.random.default_rng(seed), assets) for seed in range(6)]


@pytest.mark.parametrize("mode", APPEARANCE_MODES)
def test_appearance_mode_changes_colour_and_not_depth(view, assets, mode):
    original, floor = view.rgb.copy(), view.compute_floor_mask()
    results = augment_with_seeds(mode, view, assets)
    changed = np.any([np.abs(result.rgb.astype(int) - original).max(2) > 8 for result in results], 0)
    assert changed.mean() > 0.02
    assert all(np.array_equal(result.depth, view.depth) for result in results)
    assert np.array_equal(view.rgb, original)
    if mode in FLOOR_MODES:
        assert not changed[~floor].any()
    if mode in ("poster", "screen"):
        assert changed[floor].mean() < 0.1 * changed[~floor].mean()


@pytest.mark.parametrize("mode", ["plain_wall", "overhang", "table_edge", "close_person"])
def test_obstacle_mode_adds_near_surfaces(view, assets, mode):
    depths = np.array([result.depth for result in augment_with_seeds(mode, view, assets)])
    assert (depths <= view.depth).all()
    assert 0.1 < depths.min() < 1.5 < view.depth.min()


def test_low_obstacles_stand_on_the_floor(view, assets):
    for result in augment_with_seeds("low_obstacles", view, assets):
        heights = -result.compute_world_points()[result.depth < 0.999 * view.depth, 1]
        assert heights.min() > -0.01 and 0.06 < heights.max() < 0.36


def test_low_camera_has_consistent_floor(view, assets):
    for result in augment_with_seeds("low_camera", view, assets):
        assert result.pose.height <= 0.5
        assert np.median(result.depth[-1] / compute_floor_depth(result.camera, result.pose)[-1]) == pytest.approx(
            1, 0.05
        )
