"""Deskewing under each driver's convention, and the self filter."""

import numpy as np
import pytest
from robot_messages import CAMERA_LINK, FIXED_LINKS, LASER, OPTICAL, START, WALLS, rigid, scan, tf

from static_ros.geometry.point_cloud import transform_points
from static_ros.sensors.buffer import SensorBuffer
from static_ros.sensors.optical import OPTICAL_TO_BODY

SWEEP_S, BEAM_COUNT = 0.1, 360
# (is_reversed, is_stamped_at_end, angle_min)
DRIVERS = {
    "specified": (False, False, -np.pi),
    "rplidar": (True, False, -np.pi),
    "ldlidar": (True, True, 0.0),
    "ldlidar_clockwise": (False, True, 0.0),
    "end_stamp_with_symmetric_angles": (True, True, -np.pi),
}


def compute_ranges(origin, directions):
    rays = np.c_[np.cos(directions), np.sin(directions)] + 1e-12
    return ((np.sign(rays) * WALLS - origin) / rays).min(axis=1)


def run_rotation(get_yaw, driver, scan_count, has_time_increment=True):
    """Rotate a centered scanner. Return the mean distance from each scan's points to the walls."""
    is_reversed, is_stamped_at_end, angle_min = DRIVERS[driver]
    sensors, rng, errors = SensorBuffer(), np.random.default_rng(0), []
    sensors.add_tf(tf(0, *FIXED_LINKS[:2], ("base_footprint", "laser", np.eye(4))), static=True)
    for time in np.arange(-0.2, scan_count * SWEEP_S + 0.2, 0.025):
        sensors.add_tf(tf(time, ("odom", "base_footprint", rigid(yaw=np.degrees(get_yaw(time))))), static=False)
    for start in np.arange(scan_count) * SWEEP_S:
        times = start + np.linspace(0, SWEEP_S, BEAM_COUNT)[:: -1 if is_reversed else 1]
        bearings = angle_min + np.arange(BEAM_COUNT) * 2 * np.pi / BEAM_COUNT
        ranges = compute_ranges(np.zeros(2), bearings + get_yaw(times)) + rng.normal(0, 0.01, BEAM_COUNT)
        message = scan(start + SWEEP_S * is_stamped_at_end, ranges, SWEEP_S * has_time_increment)
        message.angle_min = angle_min
        sensors.add_scan(message)
        sample = sensors.take_sample(OPTICAL, START + start + SWEEP_S + 0.01)
        if sample.points is not None:
            errors.append(
                np.abs(np.abs(transform_points(sample.pose, sample.points)[:, :2]) - WALLS).min(axis=1).mean()
            )
    return np.array(errors)


@pytest.mark.parametrize("driver", DRIVERS)
def test_scan_timing_is_inferred_when_a_turn_starts(driver):
    def get_yaw(time):  # 2 rad/s^2 from 0.3 s, up to 1 rad/s
        return np.clip(time - 0.3, 0, 0.5) ** 2 + np.maximum(time - 0.8, 0)

    assert run_rotation(get_yaw, driver, 14, has_time_increment=False)[-1] > 0.06
    assert run_rotation(get_yaw, driver, 14)[-3:].max() < 0.012  # range noise alone gives 0.007


@pytest.mark.parametrize("driver", ["specified", "rplidar", "ldlidar"])
def test_unobservable_scan_timing_is_no_worse_than_no_deskewing(driver):
    baseline = run_rotation(lambda time: time, driver, 5, has_time_increment=False)
    assert run_rotation(lambda time: time, driver, 5).mean() <= baseline.mean() * 1.001


def count_near_returns(get_base_pose, has_mast):
    sensors, rng = SensorBuffer(), np.random.default_rng(0)
    sensors.add_tf(tf(0, *FIXED_LINKS), static=True)
    for time in np.arange(0, 3, 0.1):
        laser_pose = get_base_pose(time) @ LASER
        directions = np.linspace(-np.pi, np.pi, BEAM_COUNT, endpoint=False) + np.radians(30)
        ranges = compute_ranges(laser_pose[:2, 3], directions) + rng.normal(0, 0.01, BEAM_COUNT)
        if has_mast:
            ranges[100:110] = rng.normal(0.5, 0.01, 10)
        sensors.add_tf(tf(time, ("odom", "base_footprint", get_base_pose(time))), static=False)
        sensors.add_scan(scan(time, ranges))
        points = sensors.take_sample(OPTICAL, START + time).points
    in_laser = transform_points(np.linalg.inv(LASER) @ CAMERA_LINK @ OPTICAL_TO_BODY, points)
    return (np.linalg.norm(in_laser, axis=1) < 0.9).sum(), (ranges < 0.9).sum()


@pytest.mark.parametrize("speed, expected_count", [(0.6, 0), (0.0, 10)])
def test_returns_that_move_with_the_robot_are_removed(speed, expected_count):
    assert count_near_returns(lambda time: rigid((speed * time, 0, 0)), has_mast=True)[0] == expected_count


@pytest.mark.parametrize("wall_distance_m", [0.2, 0.35, 0.55])
def test_followed_wall_is_kept_while_mast_is_removed(wall_distance_m):
    y = WALLS[1] - wall_distance_m - LASER[1, 3]
    actual_count, measured_count = count_near_returns(lambda time: rigid((0.6 * time, y, 0)), has_mast=True)
    assert actual_count == measured_count - 10 > 80
