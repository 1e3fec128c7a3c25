"""Motion stereo with correct odometry, and the gates on wrong odometry."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from drives import CAMERA, ROOM, make_obstacle, make_pose, simulate_scan

from static_ros.camera import Mount
from static_ros.estimator.roll_compensation import RollCompensation
from static_ros.fusion.config import OdometryConfig
from static_ros.fusion.measurements.two_view import adjust_two_views
from static_ros.geometry.se3 import make_transform

FORWARD = [(0.1 * index, 0, 0) for index in range(12)]


@pytest.fixture(autouse=True)
def set_rate(harness):
    harness.rate_hz = 5


@pytest.mark.parametrize("scale", [0.75, 1.0, 1.3])
def test_odometry_sets_the_scale_which_lasts_while_the_robot_turns_and_stands(harness, scale):
    ratios = harness.drive_path(FORWARD + [(1.1, 0, min(0.03 * index, 0.3)) for index in range(20)], scale=scale)
    assert ratios[10:] == pytest.approx(1, abs=0.07)
    assert harness.result.scale_source == "odometry" and np.median(harness.result.uncertainty) < 0.09
    assert not harness.result.sensor_errors


def drive_with_rolls(harness, rolls_deg, step_m, scale):
    """Yields each result and its true depth. The compensated view's intrinsics change with each roll."""
    for index, roll_deg in enumerate(rolls_deg):
        harness.estimator.mount, view = Mount(roll=roll_deg), RollCompensation(CAMERA, roll_deg, CAMERA.size)
        pose = make_pose(step_m * index) @ make_transform(np.radians([0, 0, roll_deg]), (0, 0, 0))
        yield harness.process_frame(
            at=pose, predict=lambda depth, _, view=view: scale * view.transform_image(depth, CAMERA), pose=pose
        )[:2]


def test_a_change_of_roll_does_not_change_the_scale_from_odometry(harness):
    frames = list(drive_with_rolls(harness, [0] * 8 + [4] * 5 + [0] * 5, step_m=0.06, scale=1.3))
    assert [np.median(result.depth / truth) for result, truth in frames[7:]] == pytest.approx([1] * 11, abs=0.05)
    assert not any(result.sensor_errors for result, _ in frames)


def test_the_warp_follows_a_change_of_roll(harness):
    harness.rate_hz, harness.estimator.key_frames = 30, False
    list(drive_with_rolls(harness, [0, 4], step_m=0, scale=1))
    # The network's flow is in cells. The view widens about its centre, so each source lies farther out.
    flow = harness.calls[-1][2][:2]
    view = RollCompensation(CAMERA, 4, CAMERA.size).camera
    expected_growth = CAMERA.fx / view.fx - 1
    assert np.diff(flow[0], axis=1).mean() == pytest.approx(expected_growth, rel=0.1)


def test_numpy_stamps_work_like_floats(harness):
    harness.rate_hz = np.float32(5)
    assert harness.drive_path(FORWARD, scale=1.3)[-1] == pytest.approx(1, abs=0.07)
    assert type(harness.result.stamp) is float


def test_parallax_corrects_one_object_that_the_network_misplaces(harness):
    for index in range(10):
        pose = make_pose(0.03 * index, 0.05 * index)
        box = make_obstacle(1.6, 0.9, 1.0, x=0.3)
        result, truth, mask = harness.process_frame([box], pose, lambda d, mask: d * (1 + 0.3 * mask), pose=pose)
    assert np.median((result.depth / truth)[mask]) == pytest.approx(1, abs=0.08)


@pytest.mark.parametrize("corrupt", [lambda z: (1.1 + 1.8 * (z - 1.1), 0, 0), lambda z: (z + 0.5, 0.3, 0.2)])
def test_a_slipping_wheel_or_a_jump_in_pose_leaves_the_scale_alone(harness, corrupt):
    later = [(1.2 + 0.1 * index, 0, 0) for index in range(7)]
    ratios = harness.drive_path(FORWARD + later, FORWARD + [corrupt(z) for z, *_ in later], scale=1.3)
    assert ratios[10:] == pytest.approx(1, abs=0.09)


def test_wheel_slip_at_the_start_sets_no_scale(harness):
    ratios = harness.drive_path([(0, 0, 0)] * 6 + FORWARD, [(0.1 * index, 0, 0) for index in range(-6, 12)])
    assert ratios == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("has_scan", [False, True])
@pytest.mark.parametrize("factor", [0.5, 2])
def test_odometry_at_half_or_double_scale_is_rejected_and_named(harness, factor, has_scan, caplog):
    sensors = {"points": lambda pose: simulate_scan(ROOM, pose)} if has_scan else {}
    ratios = harness.drive_path(FORWARD, [(factor * z, 0, 0) for z, *_ in FORWARD], **sensors)
    assert ratios == pytest.approx(1, abs=0.03)
    assert list(harness.result.sensor_errors) == ["odometry"] and harness.result.pose is None
    assert caplog.text.count("odometry is not used") == 1


def test_odometry_that_turns_the_other_way_is_rejected_and_named(harness):
    path = [(0.05 * index, 0, 0.04 * index) for index in range(10)]
    assert harness.drive_path(path, [(z, x, -yaw) for z, x, yaw in path]) == pytest.approx(1, abs=0.03)
    assert "rotation disagrees" in harness.result.sensor_errors["odometry"]


def test_the_focal_length_of_a_cropped_sensor_mode_is_corrected_and_named(harness):
    harness.camera = replace(CAMERA, fx=CAMERA.fx / 1.8, fy=CAMERA.fy / 1.8)
    for index in range(10):
        pose, scale = (
            make_pose(0.01 * index, 0, 0.06 * index),
            (harness.result.camera.fx / CAMERA.fx) if index else 0.55,
        )
        result, *_ = harness.process_frame([], pose, lambda depth, _, scale=scale: scale * depth, pose=pose)
    assert result.camera.fx == pytest.approx(CAMERA.fx, rel=0.2) and "calibration" in result.sensor_errors


def test_odometry_that_reports_half_the_rotation_does_not_change_the_focal_length(harness):
    path = [(0.01 * index, 0, 0.06 * index) for index in range(10)]
    harness.drive_path(path, [(z / 2, 0, yaw / 2) for z, _, yaw in path])
    assert harness.result.camera.fx == CAMERA.fx and "calibration" not in harness.result.sensor_errors


def test_the_scale_expires_with_distance_once_odometry_is_silent_but_not_while_parked(harness):
    harness.drive_path(FORWARD, scale=1.3)
    assert harness.drive_path(FORWARD[-1:] * 20, [None] * 20, scale=1.3)[-1] == pytest.approx(1, abs=0.07)
    path = [(1.1 + 0.7 * np.sin(index / 3), 0, 0.2 * np.sin(index / 2)) for index in range(30)]
    assert harness.drive_path(path, [None] * 30, scale=1.3)[-1] == pytest.approx(1.3, abs=0.03)
    assert "odometry" not in harness.result.scale_source


def test_the_scale_expires_while_tracking_is_lost(harness):
    harness.drive_path(FORWARD, scale=1.3)

    def remove_texture(rgb):
        noise = cv2.resize(harness.rng.normal(0, 3, (8, 10)), CAMERA.size, interpolation=cv2.INTER_CUBIC)
        return (rgb.mean((0, 1)) + noise[..., None]).astype(np.uint8)

    for index in range(10):
        pose = make_pose(1.1 + index)
        result, truth, _ = harness.process_frame([], make_pose(1.1), edit=remove_texture, pose=pose)
    assert result.blind is None and np.median(result.depth / truth) == pytest.approx(1, abs=0.03)


def test_a_frozen_camera_is_blind_only_while_odometry_reports_motion(harness):
    frozen = harness.process_frame(pose=make_pose())[0].color
    reasons = [harness.process_frame(edit=lambda _: frozen, pose=make_pose(z))[0].blind for z in (0, 0, 0.2, 0.4)]
    assert reasons[:2] == [None, None] and all("frozen" in reason for reason in reasons[2:])
    assert harness.process_frame(at=make_pose(0.5), pose=make_pose(0.5))[0].blind is None


@pytest.mark.parametrize("scale", [0.75, 1.3])
def test_an_isolated_estimate_can_only_move_the_scene_nearer(harness, monkeypatch, scale):
    estimates = []

    def adjust_once(*arguments):
        estimate = None if estimates else adjust_two_views(*arguments)
        if estimate is not None and estimate.log_baseline_sigma < OdometryConfig().max_scale_sigma:
            estimates.append(estimate)
        return estimate

    monkeypatch.setattr("static_ros.fusion.measurements.motion_stereo.adjust_two_views", adjust_once)
    ratio = harness.drive_path(FORWARD[:5], scale=scale)[-1]
    assert len(estimates) == 1
    assert ratio == pytest.approx(scale, abs=0.02) if scale < 1 else ratio < scale - 0.1
