"""Scans, lidars and the ground plane as measurements."""

import numpy as np
import pytest
from drives import CAMERA, HEIGHT_M, PITCH_DEG, ROOM, make_obstacle, make_pose, render_view, simulate_scan
from scripted_network import compute_error

from static_ros.camera import Camera, Mount

FURNITURE = [make_obstacle(2, 0.7, 1.2, x=-0.7), make_obstacle(2.8, 0.8, 1.0, x=0.9)]
REAR_WALL = make_obstacle(-1.3, 9, 3)
MOUNT = Mount(HEIGHT_M, PITCH_DEG)


def scan_scene(panels, **options):
    return simulate_scan([*ROOM, *panels], make_pose(), **options)


def scale_by(factor):
    return lambda depth, _: factor * depth


@pytest.mark.parametrize("scale", [0.65, 1.0, 1.4, 2.0])
def test_a_scan_gives_the_scale_at_once(harness, scale):
    result, truth, _ = harness.process_frame(FURNITURE, predict=scale_by(scale), points=scan_scene(FURNITURE))
    assert np.median(compute_error(result, truth)) < 0.03 and result.scale_source == "range"
    assert result.scale_correction == pytest.approx(1 / scale, rel=0.1) and not result.sensor_errors


def test_returns_correct_their_own_surface_and_repeating_them_adds_no_certainty(harness):
    sigmas = []
    for _ in range(20):
        result, truth, mask = harness.process_frame(
            FURNITURE, predict=lambda depth, mask: depth * (1 + 0.2 * mask), points=scan_scene(FURNITURE)
        )
        sigmas.append(np.median(result.uncertainty[mask]))
    assert (
        np.median(compute_error(result, truth)[mask]) < 0.08 and np.median(compute_error(result, truth)[~mask]) < 0.03
    )
    assert sigmas[0] < 0.09 and sigmas[-1] == pytest.approx(sigmas[0], rel=0.03)


@pytest.mark.parametrize("mode", ["carried", "pair", "off"])
def test_a_slow_scan_does_not_make_depth_pulse(harness, mode):
    harness.estimator.temporal = mode
    for index in range(9):
        points = None if index % 3 else scan_scene(FURNITURE)
        result, truth, _ = harness.process_frame(FURNITURE, predict=scale_by(1.3), points=points)
        assert np.median(compute_error(result, truth)) < 0.03


def test_a_larger_room_does_not_move_an_unmeasured_near_object_as_far(harness):
    panels = [make_obstacle(0.6, 0.2, 0.2, bottom=0.5)]
    result, truth, mask = harness.process_frame(
        panels, predict=lambda depth, mask: np.where(mask, depth, 0.7 * depth), points=scan_scene(panels)
    )
    assert np.median((result.depth / truth)[mask]) < 1.15 and np.median(compute_error(result, truth)[~mask]) < 0.05


@pytest.mark.parametrize("width", [0.6, 3.0])
def test_a_scan_that_passes_under_a_board_does_not_move_it_away(harness, width):
    harness.estimator.mount, panels = MOUNT, [make_obstacle(1.0, width, 0.3, bottom=0.25), make_obstacle(1.45, 9, 2)]
    for _ in range(10):
        result, truth, mask = harness.process_frame(panels, points=scan_scene(panels))
    assert np.median((result.depth / truth)[mask]) < 1.03


def test_a_scan_moves_a_standing_surface_that_reads_too_near_away(harness):
    harness.estimator.mount, panels = MOUNT, [make_obstacle(2.0, 2.5, 1.5)]
    result, truth, mask = harness.process_frame(
        panels, predict=lambda depth, mask: np.where(mask, 0.67 * depth, depth), points=scan_scene(panels)
    )
    assert np.median((result.depth / truth)[mask]) == pytest.approx(1, abs=0.1)


def test_beams_through_glass_move_nothing_away(harness):
    result, truth, mask = harness.process_frame(FURNITURE, points=scan_scene(FURNITURE[1:]))
    assert np.median((result.depth / truth)[mask]) < 1.03


@pytest.mark.parametrize("width", [0.5, 9])
def test_a_poster_of_a_room_is_where_the_scan_hits_it(harness, width):
    room_depth, poster = render_view(ROOM, make_pose(), harness.rng)[1], [make_obstacle(0.6, width, 2), REAR_WALL]
    harness.estimator.mount = MOUNT
    for _ in range(10):
        result, truth, mask = harness.process_frame(
            poster, predict=lambda *_: room_depth, points=scan_scene(poster, height_m=0.4)
        )
        assert np.mean((result.depth < 1.25 * truth)[mask]) > 0.8


def test_a_nearer_return_makes_a_keyframe_and_is_gone_with_the_next_scan(harness):
    harness.rate_hz, points = 20, scan_scene([])
    harness.process_frame(points=points)
    result, *_ = harness.process_frame(points=np.r_[points, [[0, 0, 1]]])
    assert result.key_frame and result.depth[112, 140] == pytest.approx(1, rel=0.1)
    assert np.mean(result.depth[:112] < 1.5) < 0.01
    for _ in range(6):
        result, *_ = harness.process_frame(points=points)
    assert result.depth[112, 140] > 4


@pytest.mark.parametrize("rotation_deg", [180, 90])
def test_a_rotated_scan_is_rejected_and_named(harness, rotation_deg):
    harness.estimator.mount, points = MOUNT, scan_scene([*FURNITURE, REAR_WALL], rotation_deg=rotation_deg)
    expected = [harness.process_frame(FURNITURE)[0].depth for _ in range(3)]
    harness.estimator.reset()
    harness.rng = np.random.default_rng(0)
    for depth in expected:
        result, *_ = harness.process_frame(FURNITURE, points=points)
        assert np.array_equal(result.depth, depth) and not len(result.range_points)
    assert "rotated by" in result.sensor_errors["range"]


@pytest.mark.parametrize("rotation_deg", [-2, 2])
def test_a_slightly_misaligned_scan_still_helps(harness, rotation_deg):
    points = scan_scene([*FURNITURE, REAR_WALL], rotation_deg=rotation_deg)
    result, truth, _ = harness.process_frame(FURNITURE, predict=scale_by(1.3), points=points)
    assert compute_error(result, truth).mean() < 0.07 and not result.sensor_errors


def test_a_dense_cloud_with_invalid_points_and_the_robots_body_gives_the_scale(harness):
    truth = render_view([*ROOM, *FURNITURE], make_pose(), harness.rng)[1]
    points = np.r_[(CAMERA.rays() * truth[..., None]).reshape(-1, 3), np.full((99, 3), np.nan), [[0, 0.1, 0.25]] * 999]
    result, *_ = harness.process_frame(FURNITURE, predict=scale_by(1.3), points=harness.rng.permutation(points))
    assert np.median(compute_error(result, truth)) < 0.02


def test_range_points_are_rotated_with_a_rolled_camera(harness):
    rgb, truth, _ = render_view([*ROOM, make_obstacle(1.5, 0.8, 1, x=0.4)], make_pose(), harness.rng)
    harness.predicted, harness.estimator.mount = 1.3 * truth, Mount(roll=90)
    camera = Camera.pinhole(224, 280, CAMERA.fx, CAMERA.fy, CAMERA.cy, CAMERA.cx)
    points = (camera.rays() * np.rot90(truth)[..., None])[::4, 120]
    result = harness.estimator.process(np.rot90(rgb), camera, 0.0, points=points)
    assert result.scale_source == "range" and np.median(compute_error(result, np.rot90(truth))) < 0.03
    np.testing.assert_allclose(result.range_points, points, atol=1e-5)


def test_the_floor_moves_to_the_mounts_height_and_a_low_box_keeps_its_own(harness):
    harness.estimator.mount = MOUNT
    result, truth, mask = harness.process_frame([make_obstacle(1.5, 0.4, 0.1)], predict=scale_by(1.15))
    assert result.scale_source == "floor"
    assert np.median(compute_error(result, truth)[170:]) < 0.02 and compute_error(result, truth)[mask].max() < 0.03


def test_a_wall_is_no_measurement_of_the_floor(harness):
    harness.estimator.mount = MOUNT
    assert harness.process_frame([make_obstacle(0.7, 9, 3)], predict=scale_by(1.2))[0].scale_correction == 1
