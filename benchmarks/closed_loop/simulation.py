"""One crossing of one room by a differential-drive robot with a 2D lidar, odometry and a camera."""

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from benchmarks.closed_loop.navigation import Navigator
from benchmarks.closed_loop.rooms import GOAL, ROBOT_HEIGHT_M, ROBOT_RADIUS_M, SEED_PREFIX, START, Room
from static_ros.camera import Camera, Mount
from static_ros.estimator import DepthEstimator
from static_ros.evaluation.costmap import Costmap
from static_ros.geometry.point_cloud import transform_points
from static_ros.geometry.se3 import invert_transform, make_transform
from static_ros.obstacles import ObstacleDetector, RobotLimits
from static_ros.sensors.optical import OPTICAL_TO_BODY
from static_ros.training.synthesis.sensor import CameraSensorModel

PERIOD_S, TIMEOUT_S, GOAL_TOLERANCE_M = 1 / 3, 30.0, 0.25
CAMERA = Camera.from_hfov(280, 210, 70)
CAMERA_HEIGHTS_M, CAMERA_OFFSET_M = (0.35, 0.95), 0.1
LIDAR_HEIGHT_M, LIDAR_NOISE_M, BEAM_COUNT = 0.2, 0.015, 360
ODOMETRY_SCALE, ODOMETRY_NOISE = 1.02, 0.03
GROUND_TRUTH_CAMERA, GROUND_TRUTH_SIGMA = CAMERA.resized(160, 120), 0.02  # the detector's own grid size
COSTMAP_SIZE_M = 7.0
LIMITS = RobotLimits(robot_height=ROBOT_HEIGHT_M + 0.1)


class CameraSample(NamedTuple):
    """All that a depth source may use, but for `room` and `optical_to_map`, which only render."""

    room: Room
    optical_to_map: np.ndarray
    stamp: float
    mount: Mount
    pose: np.ndarray
    points: np.ndarray


DepthSource = Callable[[CameraSample], Any]
"""Returns a DepthResult, or an object with the fields that ObstacleDetector reads."""


class RunResult(NamedTuple):
    outcome: str
    """"goal", "collision" or "timeout"."""
    duration_s: float
    recovery_count: int


def render_ground_truth(sample: CameraSample) -> SimpleNamespace:
    depth = sample.room.cast_rays(sample.optical_to_map, GROUND_TRUTH_CAMERA.rays())
    return SimpleNamespace(
        depth=depth,
        uncertainty=np.full_like(depth, GROUND_TRUTH_SIGMA),
        camera=GROUND_TRUTH_CAMERA,
        color=np.zeros((*depth.shape, 3), np.uint8),  # exact depth needs no parallax test
        min_depth=0.15,
        blind=None,
        stamp=sample.stamp,
        mount=sample.mount,
        pose=sample.pose,
        range_points=sample.points,
        visual_motion=None,
    )


def make_estimated_source(estimator: DepthEstimator, seed: int) -> DepthSource:
    rng, sensor = np.random.default_rng(seed), CameraSensorModel(noise=2.0)
    estimator.reset()

    def estimate_depth(sample: CameraSample) -> Any:
        rgb = sensor.capture(sample.room.render_image(CAMERA, sample.optical_to_map), rng)
        estimator.mount = sample.mount
        return estimator.process(rgb, CAMERA, sample.stamp, pose=sample.pose, points=sample.points)

    return estimate_depth


def simulate_run(room: Room, seed: int, depth_source: DepthSource | None) -> RunResult:
    """Drive from START until GOAL, the first collision or TIMEOUT_S. With no `depth_source`, the lidar is alone."""
    rng = np.random.default_rng([SEED_PREFIX, seed, 1])
    height = rng.uniform(*CAMERA_HEIGHTS_M)
    mount = Mount(height, 5 + 15 * height)
    optical_to_base = make_transform(np.radians([0, mount.pitch, 0]), (CAMERA_OFFSET_M, 0, height)) @ OPTICAL_TO_BODY
    lidar_to_base = make_transform(np.zeros(3), (0, 0, LIDAR_HEIGHT_M))
    angles = np.linspace(-math.pi, math.pi, BEAM_COUNT, endpoint=False)
    beams = np.c_[np.cos(angles), np.sin(angles), np.zeros(BEAM_COUNT)]
    base_to_map = base_to_odom = make_transform(np.array([0, 0, rng.uniform(-0.2, 0.2)]), (*START, 0))
    costmap, detector = Costmap(COSTMAP_SIZE_M), ObstacleDetector(LIMITS)
    navigator = Navigator(costmap, GOAL, ROBOT_RADIUS_M, PERIOD_S)

    for stamp in np.arange(0, TIMEOUT_S, PERIOD_S).tolist():
        position, yaw = base_to_odom[:2, 3], math.atan2(base_to_odom[1, 0], base_to_odom[0, 0])
        if room.is_collision(base_to_map[:2, 3]):
            return RunResult("collision", stamp, navigator.recovery_count)
        if np.linalg.norm(position - GOAL) < GOAL_TOLERANCE_M:
            return RunResult("goal", stamp, navigator.recovery_count)
        ranges = room.cast_rays(base_to_map @ lidar_to_base, beams) + rng.normal(0, LIDAR_NOISE_M, BEAM_COUNT)
        has_return = np.isfinite(ranges)
        returns = transform_points(lidar_to_base, beams[has_return] * ranges[has_return, None])
        costmap.add_scan(position, transform_points(base_to_odom, returns)[:, :2])
        if depth_source:
            pose, points = base_to_odom @ optical_to_base, transform_points(invert_transform(optical_to_base), returns)
            sample = CameraSample(room, base_to_map @ optical_to_base, stamp, mount, pose, points)
            if (frame := detector.update(depth_source(sample))).is_valid:
                costmap.add_obstacles(pose, frame.obstacles, frame.clearing)
        for layer in costmap.layers:
            layer.clear_footprint(position, ROBOT_RADIUS_M)
        is_current = depth_source is None or frame.is_valid  # the controller stops on a stale layer
        motion = PERIOD_S * np.array(navigator.compute_command(position, yaw)) * is_current
        base_to_map = base_to_map @ _make_arc(*motion)
        base_to_odom = base_to_odom @ _make_arc(*motion * rng.normal((ODOMETRY_SCALE, 1), ODOMETRY_NOISE))
        room.move_person(PERIOD_S, base_to_map[:2, 3])
    return RunResult("timeout", TIMEOUT_S, navigator.recovery_count)


def _make_arc(distance: float, angle: float) -> np.ndarray:
    return make_transform(np.array([0, 0, angle]), (distance * math.cos(angle / 2), distance * math.sin(angle / 2), 0))
