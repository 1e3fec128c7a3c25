"""Matching a bag's reference to its images, in time and in space."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import robot_messages as robot
from bag_writing import (
    BUILD,
    CAMERA,
    COLOR_FRAME,
    DEPTH,
    IMAGE,
    INFO,
    START_NS,
    frame_messages,
    make_panning_frames,
    transform,
    write_bag,
    write_messages,
)
from fake_estimator import static_ros, use_fake_estimator

from static_ros.camera import Camera, Lens, Mount
from static_ros.data.recording import BagOptions, bag_frames
from static_ros.data.registration import register_depth, register_points
from static_ros.errors import InputError
from static_ros.geometry.point_cloud import points_to_depth
from static_ros.io.bags import make_header
from static_ros.sensors.recorded import SensorOptions

MS = 1_000_000
BODY_TO_OPTICAL = (-0.5, 0.5, -0.5, 0.5)


def make_color_messages(count):
    return list(frame_messages(replace(frame, depth=None) for frame in make_panning_frames(count)))


def make_depth_message(metres, stamp_ns, frame=COLOR_FRAME):
    return BUILD.image(np.broadcast_to(np.float32(metres), (120, 160)), "32FC1", make_header(stamp_ns, frame))


def render_board_depth(camera, x_offset=0.0):
    """What a camera `x_offset` metres to the right sees of a 0.4 m board at 1 m, before a wall at 4 m."""
    rays = camera.rays()
    return np.where((np.abs(rays[..., 0] + x_offset) < 0.2) & (np.abs(rays[..., 1]) < 0.2), 1, 4).astype(np.float32)


def compute_outlier_fraction(depth, x_offset=0.0):
    expected = render_board_depth(CAMERA.resized(*depth.shape[::-1]), x_offset)
    return (np.abs(depth - expected) > 0.01)[depth > 0].mean()


@pytest.mark.parametrize("delay_ms", [-900, 0, 900])
def test_references_match_by_stamp_however_late_they_were_recorded(tmp_path, delay_ms):
    stamps = [START_NS + (100 * index + 5) * MS for index in range(10)]
    references = [(DEPTH, make_depth_message(index + 1, ns), ns + delay_ms * MS) for index, ns in enumerate(stamps)]
    frames = bag_frames(write_messages(tmp_path / "bag", make_color_messages(30) + references))
    actual = [None if frame.depth is None else frame.depth[0, 0] for frame in frames]
    assert actual == [value for index in range(10) for value in (index + 1, None, None)]


def test_a_reference_on_another_clock_is_not_used(tmp_path, caplog):
    path = write_messages(tmp_path / "bag", [*make_color_messages(2), (DEPTH, make_depth_message(1, 5), START_NS)])
    assert [frame.depth for frame in bag_frames(path)] == [None, None]
    assert "max offset is 0.02 s" in caplog.text


def make_unregistered_messages(*extra):
    sensor, header = Camera.from_hfov(212, 120, 87), make_header(START_NS, "depth_frame")
    return [
        *make_color_messages(1),
        ("/camera/depth/image_rect_raw", BUILD.image(render_board_depth(sensor, 0.1), "32FC1", header), START_NS),
        ("/camera/depth/camera_info", BUILD.camera_info(sensor, header), START_NS),
        *((topic, message, START_NS) for topic, message in extra),
    ]


@pytest.mark.parametrize("topic", ["/tf_static", "/tf"])
def test_depth_camera_is_registered_to_colour_camera(tmp_path, topic):
    messages = make_unregistered_messages(
        (topic, transform("link", COLOR_FRAME, (0, 0.04, 0), BODY_TO_OPTICAL)),
        (topic, transform("link", "depth_frame", (0, -0.06, 0), BODY_TO_OPTICAL)),
    )
    (frame,) = bag_frames(write_messages(tmp_path / "bag", messages))
    assert (frame.depth > 0).mean() > 0.9
    assert compute_outlier_fraction(frame.depth) < 0.015
    assert compute_outlier_fraction(frame.depth, x_offset=0.1) > 0.04


def test_an_unregistered_reference_is_refused(tmp_path):
    moving = [("/tf", transform(COLOR_FRAME, "depth_frame", (x, 0, 0))) for x in (0.1, 0.2)]
    for name, messages, expected_message in (
        ("alone", make_unregistered_messages(), "no static transform from 'depth_frame'"),
        ("moving", make_unregistered_messages(*moving), "no static transform"),
        ("no_info", make_unregistered_messages()[:-1], "not registered.*no CameraInfo"),
        ("no_frame", [*make_color_messages(1), (DEPTH, make_depth_message(1, START_NS, ""), START_NS)], "no frame_id"),
    ):
        path = write_messages(tmp_path / name, messages)
        with pytest.raises(InputError, match=f"{expected_message}.*reference_topic to none"):
            list(bag_frames(path))
        assert next(bag_frames(path, BagOptions(reference_topic="none"))).depth is None


def test_the_right_camera_of_a_pair_that_shares_one_frame(tmp_path):
    image, info = make_color_messages(1)
    info[1].p[3] = -0.1 * CAMERA.fx
    messages = [
        image,
        info,
        ("/camera/depth/image", make_depth_message(render_board_depth(CAMERA), START_NS), START_NS),
        ("/camera/depth/camera_info", BUILD.camera_info(CAMERA, image[1].header), START_NS),
    ]
    (frame,) = bag_frames(write_messages(tmp_path / "bag", messages))
    assert compute_outlier_fraction(frame.depth, x_offset=0.1) < 0.01


def test_lidar_point_projects_to_expected_pixel(tmp_path):
    # The lidar is 1 m behind and 0.5 m above the camera. This point is at (-1, 0.5, 4) in the optical frame.
    cloud = BUILD.cloud(np.float32([[5, 1, -1], [-5, 0, 0]]), np.zeros((2, 3)), make_header(START_NS, "lidar"))
    messages = [
        *make_color_messages(1),
        ("/points", cloud, START_NS),
        ("/tf_static", transform("base", "lidar", (-1, 0, 0.5)), START_NS),
        ("/tf_static", transform("base", COLOR_FRAME, rotation=BODY_TO_OPTICAL), START_NS),
    ]
    (frame,) = bag_frames(write_messages(tmp_path / "bag", messages))
    pixel = round(CAMERA.cy + CAMERA.fy / 8), round(CAMERA.cx - CAMERA.fx / 4)
    assert np.argwhere(frame.depth).tolist() == [list(pixel)]
    assert frame.depth[pixel] == pytest.approx(4)


def test_occluded_points_are_removed():
    points = (CAMERA.rays() * render_board_depth(CAMERA, 0.2)[..., None])[::4, ::4].reshape(-1, 3)
    shift = np.eye(4)
    shift[0, 3] = 0.2
    assert compute_outlier_fraction(points_to_depth(points, CAMERA, shift)) > 0.03
    visible = register_points(points, CAMERA, shift)
    assert compute_outlier_fraction(visible) < 0.015  # one column remains, past the board's last point
    assert (visible > 0).sum() > 0.8 * len(points)


@pytest.mark.parametrize("seed", range(5))
def test_a_plane_stays_that_plane_under_any_small_motion(seed):
    rng = np.random.default_rng(seed)
    motion = np.eye(4)
    motion[:3, :3], motion[:3, 3] = cv2.Rodrigues(rng.normal(0, 0.05, 3))[0], rng.normal(0, 0.1, 3)
    normal, sensor = np.array([*rng.normal(0, 0.2, 2), 1]), Camera.from_hfov(320, 200, 80)
    depth = register_depth((3 / (sensor.rays() @ normal)).astype(np.float32), sensor, CAMERA, motion)
    moved = motion[:3, :3] @ normal
    expected = (3 + moved @ motion[:3, 3]) / (CAMERA.rays() @ moved)
    assert (depth > 0).mean() > 0.8
    assert np.abs(depth / expected - 1)[depth > 0].max() < 0.01


def test_depth_aligned_to_a_distorted_image_is_rectified_with_it(tmp_path):
    camera = replace(CAMERA, lens=Lens(CAMERA.intrinsics, "plumb_bob", (-0.3, 0, 0, 0, 0)))
    raw = replace(make_panning_frames(1)[0], camera=camera)
    (frame,) = bag_frames(write_bag(tmp_path / "bag", [raw]))
    assert frame.camera == camera
    assert np.abs(frame.depth - camera.rectify(raw.depth)).max() < 0.02 < 0.1 < np.abs(frame.depth - raw.depth).max()
    renamed = [(topic.replace("image_raw", "image_rect"), *rest) for topic, *rest in frame_messages([raw])]
    assert next(bag_frames(write_messages(tmp_path / "rect", renamed))).camera == CAMERA


def test_the_calibration_may_change_in_mid_stream(tmp_path):
    zoomed = Camera.from_hfov(80, 60, 40)
    frames = make_panning_frames(2) + make_panning_frames(4, zoomed)[2:]
    assert [frame.camera for frame in bag_frames(write_bag(tmp_path / "bag", frames))] == [CAMERA] * 2 + [zoomed] * 2


@pytest.mark.parametrize("kept", [[0], [69], [0, 69]])
def test_infrequent_camera_info_loses_no_frame_or_reference(tmp_path, kept):
    messages = enumerate(frame_messages(make_panning_frames(70)))
    path = write_messages(tmp_path / "bag", [entry for i, entry in messages if entry[0] != INFO or i // 3 in kept])
    assert [(frame.camera, frame.depth is not None) for frame in bag_frames(path)] == [(CAMERA, True)] * 70


def test_zero_calibration_error_has_hint(tmp_path):
    messages = make_color_messages(1)
    info = next(message for topic, message, _ in messages if topic == INFO)
    info.k[:], info.p[:] = 0, 0
    path = write_messages(tmp_path / "bag", messages)
    with pytest.raises(InputError, match=r"not calibrated.*hfov"):
        list(bag_frames(path))
    assert next(bag_frames(path, BagOptions(hfov=90))).camera.fx == pytest.approx(80)


def test_a_malformed_image_is_skipped_with_a_warning(tmp_path, caplog):
    messages = make_color_messages(3)
    messages[2][1].data = messages[2][1].data[:100]
    assert [frame.name for frame in bag_frames(write_messages(tmp_path / "bag", messages))] == ["00000000", "00000002"]
    assert "truncated" in caplog.text


@pytest.fixture(scope="module")
def robot_bag(tmp_path_factory):
    """It drives at 1 m/s towards a wall. Its scans and poses reach the recorder 50 ms after the images."""
    messages = [("/tf_static", robot.tf(0, *robot.FIXED_LINKS), 0.2)]
    for index, frame in enumerate(make_panning_frames(6)):
        time = index / 10
        header, base = robot.header(time, robot.OPTICAL), robot.rigid((time, 0, 0))
        messages += [
            (IMAGE, BUILD.image(frame.rgb, "rgb8", header), time),
            (INFO, BUILD.camera_info(CAMERA, header), time),
            ("/tf", robot.tf(time, ("odom", "base_footprint", base)), time + 0.05),
            ("/scan", robot.make_room_scan(time, lambda _, base=base: base @ robot.LASER), time + 0.05),
        ]
    record = [(topic, message, round((robot.START + time) * 1e9)) for topic, message, time in messages]
    return write_messages(tmp_path_factory.mktemp("robot") / "bag", sorted(record, key=lambda entry: entry[2]))


def test_a_robots_sensors_are_found_and_awaited(robot_bag):
    frames = list(bag_frames(robot_bag))
    assert [frame.pose[0, 3] for frame in frames] == pytest.approx(0.2 + np.arange(6) / 10, abs=1e-5)
    for frame in frames:
        assert (frame.mount.height, frame.mount.pitch, frame.mount.roll) == pytest.approx((0.6, 8, 0))
        in_room = frame.points @ frame.pose[:3, :3].T + frame.pose[:3, 3]
        assert np.abs(in_room[:, :2] / robot.WALLS).max(axis=1) == pytest.approx(1, abs=0.01)
        wall = (CAMERA.rays() * frame.depth[..., None])[frame.depth > 0] @ frame.pose[0, :3] + frame.pose[0, 3]
        assert len(wall) > 20 and wall == pytest.approx(4, abs=0.02)


def test_sensors_can_be_disabled_and_mount_options_override_tf(robot_bag):
    off = BagOptions(sensors=SensorOptions("", "", scan_topic="none"))
    frame = next(bag_frames(robot_bag, off))
    assert (frame.mount, frame.pose, frame.points) == (None, None, None)
    assert frame.depth.any()
    assert next(bag_frames(robot_bag, replace(off, camera_roll=180))).mount == Mount(roll=180)
    mount = next(bag_frames(robot_bag, BagOptions(camera_height=0.5))).mount
    assert (mount.height, mount.pitch) == pytest.approx((0.5, 8))


def test_run_gives_the_estimator_the_sensors(robot_bag, tmp_path, monkeypatch):
    calls = use_fake_estimator(monkeypatch)
    assert static_ros("run", robot_bag, "--out", tmp_path / "all", "--max-frames", 1) == 0
    flags = "--floor-frame", "", "--odom-frame", "", "--scan-topic", "none", "--camera-roll", 90
    assert static_ros("run", robot_bag, "--out", tmp_path / "none", "--max-frames", 1, *flags) == 0
    actual, off = calls
    assert actual.mount.has_height_and_pitch and actual.pose.shape == (4, 4) and len(actual.points)
    assert (off.mount, off.pose, off.points) == (Mount(roll=90), None, None)
