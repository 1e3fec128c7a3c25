import cv2
import numpy as np
import pytest
from boxes import CAMERA, WALL, box, depth_of, in_world, world_from_optical
from fake_estimator import make_fake_result

from static_ros.camera import Camera, Mount
from static_ros.errors import InputError
from static_ros.obstacles import ObstacleDetector, RobotLimits

MOUNT = Mount(0.6, 8)
POST = box(0.5, 2, 0.3, 1.0)


def detect_obstacles(depth, mount=MOUNT, uncertainty=0.05, camera=CAMERA, **limits):
    uncertainty = np.broadcast_to(uncertainty, depth.shape).astype(np.float32)
    result = make_fake_result(depth, camera, uncertainty=uncertainty, mount=mount)
    return ObstacleDetector(RobotLimits(**limits)).update(result)


def get_range_towards(scan, right, ahead):
    return scan.ranges[round((np.arctan2(-right, ahead) - scan.angle_min) / scan.angle_increment)]


@pytest.mark.parametrize("mount_input", ["the mount", "a wrong pitch", "nothing"])
@pytest.mark.parametrize("seed", range(8))
def test_a_low_box_is_kept_and_a_wavy_floor_is_not(seed, mount_input):
    rng = np.random.default_rng(seed)
    mount = Mount(rng.uniform(0.2, 1.2), rng.uniform(5, 25), rng.choice([0, 4, 90, 180]))
    ahead = 2.2 * mount.height + 0.5
    depth, _ = depth_of([box(0, ahead, 0.2, 0.1)], mount)
    waves = cv2.resize(rng.uniform(-0.03, 0.03, (4, 5)).astype(np.float32), CAMERA.size, interpolation=cv2.INTER_CUBIC)
    scale = rng.uniform(0.92, 1.15)
    configured_mount = {
        "the mount": mount,
        "a wrong pitch": Mount(mount.height, mount.pitch + 3, mount.roll),
        "nothing": Mount(roll=mount.roll),
    }[mount_input]
    obstacles = in_world(
        detect_obstacles(depth * (1 + waves) * np.float32(scale), configured_mount).obstacles / scale, mount
    )
    assert len(obstacles) >= 3
    assert np.abs(obstacles[:, ::2] - (0, ahead + 0.1)).max() < 0.25


def test_a_wall_that_fills_the_view_is_all_obstacle_with_or_without_a_mount():
    depth, _ = depth_of([box(0, 0.5, 9, 3)], MOUNT)
    for mount in (MOUNT, None):
        frame = detect_obstacles(depth, mount)
        assert frame.obstacle_mask.all()
        assert get_range_towards(frame.scan, 0, 1) == pytest.approx(0.5, abs=0.04)


def test_a_table_top_is_not_taken_for_the_floor_under_a_known_mount():
    mount = Mount(1.2, 40)
    depth, owner = depth_of([box(0, 0.1, 6, 0.7)], mount)
    assert detect_obstacles(depth, mount).obstacle_mask[owner == 0].mean() > 0.95


def test_the_scan_gives_level_ranges_over_the_robots_height():
    shelf, lamp = box(-0.8, 2.5, 0.5, 0.1, base=0.9), box(0, 3, 0.4, 0.3, base=1.3)
    scan = detect_obstacles(depth_of([POST, shelf, lamp], MOUNT)[0], robot_height=1.2).scan
    assert get_range_towards(scan, 0.5, 2) == pytest.approx(np.hypot(0.5, 2), abs=0.03)
    assert get_range_towards(scan, -0.8, 2.5) == pytest.approx(np.hypot(0.8, 2.5), abs=0.04)
    assert get_range_towards(scan, 0, 3) == np.inf
    assert scan.range_max == 5
    assert scan.pose[:3, 2] == pytest.approx(-MOUNT.down, abs=0.01)
    assert scan.pose[:3, 1] == pytest.approx([-1, 0, 0], abs=0.01)
    assert np.linalg.det(scan.pose) == pytest.approx(1)


def test_a_camera_that_looks_down_limits_range_max_to_its_view():
    mount = Mount(1.0, 55)
    scan = detect_obstacles(depth_of([], mount)[0], mount).scan
    assert 1.5 < scan.range_max < 2.3
    assert get_range_towards(scan, 0.4, 1) == np.inf


@pytest.mark.parametrize("pixels", ["masked", "uncertain"])
def test_no_ray_clears_through_masked_or_uncertain_pixels(pixels):
    depth, owner = depth_of([POST, WALL], MOUNT)
    if pixels == "masked":
        frame = detect_obstacles(np.where(owner == 0, np.float32(np.nan), depth))
    else:
        frame = detect_obstacles(depth, uncertainty=np.where(owner == 0, 0.5, 0.05))
        assert get_range_towards(frame.scan, 0.5, 2) < 1.5
    assert get_range_towards(frame.scan, -1, 4) == pytest.approx(np.hypot(1, 4), abs=0.05)
    ends = frame.clearing
    columns, rows = np.rint(ends[:, :2] / ends[:, 2:] * CAMERA.fx + (CAMERA.cx, CAMERA.cy)).astype(int).T
    assert len(ends) > 2000
    assert (owner[rows, columns] != 0).all()
    depth_ratios, on_wall = ends[:, 2] / depth[rows, columns], in_world(ends, MOUNT)[:, 1] < -0.1
    assert depth_ratios[on_wall].max() < 0.96
    assert 0.96 < np.median(depth_ratios[owner[rows, columns] < 0]) <= depth_ratios.max() < 1.01


def test_an_uncertain_floor_gives_no_free_beam():
    assert np.isnan(detect_obstacles(depth_of([], MOUNT)[0], uncertainty=0.6).scan.ranges).all()


def test_the_sky_clears_and_so_does_a_model_without_uncertainty():
    ends = in_world(detect_obstacles(depth_of([], MOUNT)[0], uncertainty=np.nan).clearing, MOUNT)
    assert ends[:, 1].min() < -1.75
    assert ends[:, 1].max() < 0
    assert np.hypot(*ends[:, ::2].T).max() < 5.01


def test_pixels_nearer_than_min_depth_mark_at_min_depth_and_clear_nothing():
    frame = detect_obstacles(np.full(CAMERA.size[::-1], -np.inf, np.float32))
    assert len(frame.obstacles)
    assert frame.obstacles[:, 2] == pytest.approx(0.15)
    assert get_range_towards(frame.scan, 0, 1) == pytest.approx(0.15, abs=0.02)
    assert not len(frame.clearing)


def test_a_pole_one_pixel_wide_is_kept():
    camera = Camera.from_hfov(640, 480, 65)
    for column in range(300, 304):
        depth, _ = depth_of([], MOUNT, camera)
        depth[100:300, column] = 1.0
        assert np.nanmin(detect_obstacles(depth, camera=camera).scan.ranges) < 1.05


@pytest.mark.parametrize("size", [(280, 224), (1, 1), (700, 2)])
@pytest.mark.parametrize("mount", [MOUNT, None, Mount(1, 90)])
def test_a_blind_frame_gives_nothing(size, mount):
    depth = np.full(size[::-1], np.nan, np.float32)
    frame = detect_obstacles(depth, mount, np.nan, Camera.from_hfov(*size, 60))
    assert frame.obstacles.shape == frame.clearing.shape == (0, 3)
    assert np.isnan(frame.scan.ranges).all()


@pytest.mark.parametrize("limit", [{"robot_height": 0.01}, {"min_height": -1}, {"max_range": np.nan}])
def test_impossible_limits_are_rejected(limit):
    with pytest.raises(InputError):
        RobotLimits(**limit)


def test_an_obstacle_keeps_its_beams_behind_an_uncertain_floor():
    depth, owner = depth_of([POST], MOUNT)
    confident, uncertain = (detect_obstacles(depth, uncertainty=np.where(owner, sigma, 0.05)) for sigma in (0.05, 0.6))
    on_post = confident.scan.ranges < 2.5
    assert on_post.sum() > 15
    assert (uncertain.scan.ranges[on_post] < 2.5).all()


def test_a_masked_chassis_and_padding_leave_the_scan_known():
    depth = depth_of([POST], MOUNT)[0]
    expected = detect_obstacles(depth).scan.ranges
    depth[170:], depth[:30] = np.nan, np.nan
    frame = detect_obstacles(depth)
    assert frame.scan.ranges[5:-5] == pytest.approx(expected[5:-5], abs=0.05)
    assert in_world(frame.obstacles, MOUNT)[:, 2].min() > 1.9


@pytest.mark.parametrize("mount", [MOUNT, None])
@pytest.mark.parametrize("scanner_height", [0.1, 0.15])
def test_low_range_returns_mark_where_the_depth_shows_floor(scanner_height, mount):
    def make_returns(height):
        offsets = np.c_[np.linspace(-0.2, 0.2, 20), np.full(20, MOUNT.height - height), np.ones(20)]
        return offsets @ world_from_optical(MOUNT)

    depth = depth_of([WALL], MOUNT)[0]
    for height, expected_range in ((scanner_height, 1), (0.02, 4)):  # a 3D lidar also returns from the floor
        frame = ObstacleDetector().update(
            make_fake_result(depth, CAMERA, mount=mount, range_points=make_returns(height))
        )
        assert np.nanmin(frame.scan.ranges) == pytest.approx(expected_range, abs=0.1)
        assert in_world(frame.obstacles, MOUNT)[:, 2].min() == pytest.approx(expected_range, abs=0.1)
