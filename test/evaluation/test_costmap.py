"""The model of Nav2's voxel layer, and the shipped configuration on that model."""

from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
import yaml
from boxes import box
from moving_camera import SMALL_CAMERA, make_result

from static_ros.camera import Mount
from static_ros.data.scene import Frame
from static_ros.evaluation import top_view
from static_ros.evaluation.costmap import DEPTH_LAYER, RESOLUTION_M, Costmap, LayerSettings, VoxelLayer
from static_ros.evaluation.costmap_replay import CostmapReplay
from static_ros.obstacles import ObstacleDetector

WALL, NO_POINTS = box(0, 4.5, 40, 3, 0.1), np.zeros((0, 3))


@pytest.mark.parametrize("name", ["local_costmap", "global_costmap"])
def test_the_model_has_the_settings_of_the_shipped_layers(name):
    parameters = yaml.safe_load((Path(__file__).parents[2] / "config/nav2_costmap.yaml").read_text())
    layer = parameters[name][name]["ros__parameters"]["depth_layer"]
    values = layer | layer["depth_clears"] | layer["depth_marks"]
    assert LayerSettings(*(values[field.name] for field in fields(LayerSettings))) == DEPTH_LAYER


@pytest.mark.parametrize("seed", range(10))
def test_a_ray_clears_a_connected_line_that_ends_two_cells_early(seed):
    rng, layer = np.random.default_rng(seed), VoxelLayer(DEPTH_LAYER, 120)
    origin, end = rng.uniform((-1, -1, 0), (1, 1, 1.5), (2, 3))
    layer.voxels[:] = True
    layer.update(origin, NO_POINTS, end[None])
    voxel_size = np.array([RESOLUTION_M, RESOLUTION_M, DEPTH_LAYER.z_resolution])
    end -= 2 * RESOLUTION_M * (end - origin) / np.linalg.norm(end - origin)
    first, last = np.floor((np.array([origin, end]) - (-3, -3, DEPTH_LAYER.origin_z)) / voxel_size)
    line = np.linspace(first, last, int(np.abs(last - first).max()) + 1)
    cleared = np.argwhere(~layer.voxels)
    assert len(cleared) == len(line)
    assert np.abs(cleared[:, None] - line).max(axis=2).min(axis=0).max() <= 0.5 + 1e-9


def test_the_rolling_window_keeps_cells_at_their_positions_until_they_leave_it():
    layer = VoxelLayer(DEPTH_LAYER, 60)
    layer.update(np.array([0, 0, 0.5]), np.array([[1.01, -0.49, 0.3]]), NO_POINTS)
    layer.recenter(np.array([0.8, -1.1]))
    assert layer.get_lethal_positions() == pytest.approx(np.array([[1.025, -0.475]]))
    for position in ([9.0, 0], [0.0, 0]):
        layer.recenter(np.array(position))
    assert not layer.lethal.any()


def update_costmap(costmap, detector, result):
    frame = detector.update(result)
    costmap.add_obstacles(result.pose, frame.obstacles, frame.clearing)
    return costmap.depth.get_lethal_positions()


@pytest.mark.parametrize(("camera_height", "distance", "height"), [(0.25, 2.0, 1.8), (0.6, 1.0, 1.8), (0.3, 1.2, 0.1)])
def test_a_person_or_a_box_marks_and_is_cleared_after_leaving(camera_height, distance, height):
    state, mount = (Costmap(10), ObstacleDetector()), Mount(camera_height, 0)
    assert not len(update_costmap(*state, make_result([WALL], mount, 0, 0)))
    cells = update_costmap(*state, make_result([WALL, box(0, distance + 0.02, 0.5, height, 0.02)], mount, 0, 1))
    assert len(cells) >= 9 and cells[:, 0] == pytest.approx(distance + 0.02, abs=0.06)
    assert np.array_equal(update_costmap(*state, make_result([WALL], mount, 0, 2, sigma=0.6)), cells)
    assert not len(update_costmap(*state, make_result([WALL], mount, 0, 3)))


def test_a_low_box_stays_lethal_during_an_approach_and_after_a_recovery():
    costmap, detector = Costmap(6), ObstacleDetector()
    for step, distance in enumerate(np.linspace(0, 1.4, 10)):
        if step == 9:
            costmap.depth.reset()
        cells = update_costmap(
            costmap, detector, make_result([box(0, 1.7, 0.3, 0.08)], Mount(1.0, 20), distance, step / 5)
        )
        assert len(cells) >= 5 and cells[:, 0].min() == pytest.approx(1.7, abs=0.06)


@pytest.mark.parametrize("error", ["none", "false", "missed"])
def test_the_replay_scores_cells_with_a_moving_camera(error):
    real, other, mount = box(0.5, 1.9, 0.3, 0.5), box(-0.5, 1.9, 0.3, 0.5), Mount(0.6, 10)
    predicted = {"none": [real], "false": [real, other], "missed": []}[error]
    replay, detector = CostmapReplay(has_dense_reference=True), ObstacleDetector()
    for step in range(5):
        result = make_result([WALL, *predicted], mount, step / 10, step / 10)
        depth = make_result([WALL, real], mount, step / 10, 0).depth
        snapshot = replay.add(
            Frame("", result.color, SMALL_CAMERA, result.stamp, depth, mount=mount), detector.update(result)
        )
        assert (snapshot is None) == bool(step % 2)
    fractions = {
        name: failures.sum() / max(failures.size, 1) for name, failures in snapshot.scores.get_failures().items()
    }
    expected = {
        "cells_false": 0.5 * (error == "false"),
        "cells_missed": int(error == "missed"),
        "cells_missed_by_lidar": 1,
    }
    assert fractions == pytest.approx(expected, abs=0.1)
    if error == "none":  # 1.5 m ahead of the camera and 0.5 m to its right, at 100 pixels a metre
        rows, columns = np.nonzero((top_view.draw_all_cells(snapshot, (400, 350)) == top_view.CAMERA).all(axis=2))
        assert (rows.max(), columns.min(), columns.max()) == pytest.approx((150, 235, 265), abs=8)
