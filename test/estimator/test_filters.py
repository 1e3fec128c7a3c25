"""The depth filter and the scale filter, from the camera alone."""

import cv2
import numpy as np
import pytest
from drives import CAMERA, make_obstacle, make_pose
from scripted_network import compute_error


def lose_obstacle(distance):
    """A network that takes the obstacle for the far wall once its ground contact has left the view, at 0.8 m."""
    return lambda depth, mask: np.where(mask & (distance < 0.8), 4, depth)


def approach_wall(harness, contrast=20):
    """From 1.1 m to 0.3 m, with odometry. Returns a function that processes one more frame there."""
    harness.rate_hz, wall = 10, [make_obstacle(1.1, 5, 3, contrast=contrast)]

    def process_frame(z=0.8, yaw=0.0):
        pose = make_pose(z, 0, yaw)
        return harness.process_frame(wall, pose, lose_obstacle(1.1 - z), pose=pose)

    for z in np.linspace(0, 0.8, 15):
        process_frame(z)
    return process_frame


def test_the_networks_noise_makes_no_jump_at_a_keyframe(harness):
    def add_noise(depth, _):
        return depth * np.exp(0.04 * cv2.resize(harness.rng.standard_normal((4, 5)), CAMERA.size))

    harness.rate_hz, raw, filtered = 10, [], []
    for index in range(16):
        result, truth, _ = harness.process_frame(at=make_pose(yaw=0.004 * index), predict=add_noise)
        raw.append(harness.predicted / truth)
        filtered.append(result.depth / truth)
    raw_jump, jump = (np.median(np.abs(np.diff(ratios[6:], axis=0)), axis=(1, 2)).max() for ratios in (raw, filtered))
    assert jump < 0.4 * raw_jump


@pytest.mark.parametrize(
    ("width", "height", "contrast", "rate_hz", "camera_moves"),
    [(0.5, 0.6, 20, 30, True), (0.5, 0.6, 3, 10, False), (5, 3, 3, 5, True), (0.13, 2, 3, 10, False)],
)
def test_an_obstacle_keeps_approaching_after_its_ground_contact_has_left_the_view(
    harness, width, height, contrast, rate_hz, camera_moves
):
    harness.rate_hz, distances = rate_hz, np.arange(1.1, 0.35, -0.6 / rate_hz).tolist()
    for distance in distances + distances[-1:] * 3:
        obstacle = make_obstacle(1.1 if camera_moves else distance, width, height, contrast=contrast)
        pose = make_pose((1.1 - distance) * camera_moves)
        result, truth, mask = harness.process_frame([obstacle], pose, lose_obstacle(distance))
        assert np.mean(compute_error(result, truth)[mask] < 0.2) > 0.75
        assert np.count_nonzero(compute_error(result, truth)[~mask] > 0.2) < 0.04 * truth.size
    result, truth, _ = harness.process_frame([], pose)
    assert np.mean(compute_error(result, truth) < 0.1) > 0.9


@pytest.mark.parametrize("intervals_s", [[1.5, 0.1], [1e-12, 0.1], [-0.05, 0.2], [10.0] * 12])
def test_a_near_wall_survives_a_gap_a_repeated_or_late_stamp_and_parking(harness, intervals_s):
    process_frame = approach_wall(harness)
    for interval_s in intervals_s:
        harness.stamp += interval_s - 1 / harness.rate_hz
        result, truth, _ = process_frame()
        assert np.quantile(compute_error(result, truth), 0.95) < 0.1


def test_reset_discards_a_tracked_obstacle(harness):
    process_frame = approach_wall(harness)
    harness.estimator.reset()
    assert np.median(process_frame()[0].depth) == pytest.approx(4)


def test_an_untextured_wall_is_an_obstacle_while_the_robot_approaches_and_turns(harness):
    process_frame = approach_wall(harness, contrast=0)
    for yaw in (0, 0.1, 0.2):
        result, truth, _ = process_frame(yaw=yaw)
        assert result.blind is None and np.quantile(compute_error(result, truth), 0.9) < 0.15


def test_a_small_region_that_the_network_once_put_near_is_not_kept(harness):
    def add_error(depth, _):
        depth = depth.copy()
        depth[60:76, 130:146] = 0.7 if harness.stamp < 0.35 else depth[60:76, 130:146]
        return depth

    harness.rate_hz, harness.estimator.key_frames = 10, False
    for index in range(8):
        result, truth, _ = harness.process_frame(
            [make_obstacle(2, 9, 9, contrast=3)], make_pose(0.04 * index), add_error
        )
    assert compute_error(result, truth).max() < 0.2


def test_noise_does_not_move_a_tracked_obstacle_nearer(harness):
    harness.rate_hz, harness.estimator.key_frames = 10, False
    for z in [0.05 * index for index in range(8)] + [0.35] * 25:
        result, truth, _ = harness.process_frame(
            [make_obstacle(1, 5, 3)], make_pose(z), lambda depth, _: depth * harness.rng.lognormal(0, 0.04)
        )
    assert np.median(result.depth / truth) == pytest.approx(1, abs=0.04)


def test_a_fixed_cameras_background_keeps_its_scale_when_a_person_enters(harness):
    harness.rate_hz = 1
    for _ in range(5):
        harness.process_frame()
    harness.rate_hz = 10
    for index in range(25):
        person = make_obstacle(1.5, 0.45, 1.7, x=min(-1.1 + 0.1 * index, -0.3))
        result, truth, mask = harness.process_frame([person], predict=lambda d, mask: np.where(mask, d, 1.24 * d))
        assert np.median(compute_error(result, truth)[~mask]) < 0.01
    assert np.median((result.depth / truth)[mask]) < 1.01
    assert (result.scale_source, result.scale_correction) == ("video", pytest.approx(1 / 1.24, rel=0.01))


@pytest.mark.parametrize("scale", [0.7, 1.4])
def test_a_poor_first_frame_does_not_last_on_a_fixed_camera(harness, scale):
    harness.process_frame(predict=lambda depth, _: scale * depth)
    for _ in range(10):
        result, truth, _ = harness.process_frame()
    assert np.median(compute_error(result, truth)) < 0.01


def test_a_stream_is_more_accurate_than_frames_whose_scale_oscillates(harness):
    harness.rate_hz, scales = 10, np.exp(0.1 * np.sin(2.0 * np.arange(20)))
    errors = [
        np.median(
            compute_error(*harness.process_frame([], make_pose(0.02 * i, 0, 0.005 * i), lambda d, _, s=s: s * d)[:2])
        )
        for i, s in enumerate(scales)
    ]
    assert np.mean(errors) < 0.6 * np.abs(scales - 1).mean()


def test_neither_depth_nor_scale_outlives_a_scene_cut(harness):
    harness.rate_hz = 5
    assert harness.drive_path([(0.1 * index, 0, 0) for index in range(10)], scale=1.3)[-1] < 1.1
    for index in range(6):
        rng = harness.rng
        wall = make_obstacle(0.5 + index % 3, 9, 9, contrast=rng.uniform(3, 40), color=rng.uniform(40, 220, 3))
        result, truth, _ = harness.process_frame([wall], make_pose(*rng.uniform(-0.3, 0.3, 3)))
        assert np.quantile(compute_error(result, truth), 0.9) < 0.05
