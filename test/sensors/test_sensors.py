from contextlib import closing
from threading import Thread
from types import SimpleNamespace

import numpy as np
import pytest
from bag_writing import BUILD, IMAGE, write_messages
from robot_messages import (
    CAMERA_LINK,
    FIXED_LINKS,
    LASER,
    OPTICAL,
    START,
    WALLS,
    header,
    make_room_scan,
    odometry,
    rigid,
    scan,
    tf,
)
from scipy.spatial.transform import Rotation, Slerp

from static_ros.camera import Mount
from static_ros.errors import InputError
from static_ros.geometry.point_cloud import transform_points
from static_ros.io.bags import Bag
from static_ros.sensors import transforms
from static_ros.sensors.buffer import SensorBuffer
from static_ros.sensors.optical import OPTICAL_TO_BODY
from static_ros.sensors.range_scan import MAX_POINT_COUNT, decode_laser_scan, decode_point_cloud
from static_ros.sensors.recorded import BagSensors, SensorOptions
from static_ros.sensors.status import State
from static_ros.sensors.topic_selection import find_scan_topics
from static_ros.sensors.transforms import TransformBuffer, TransformError

IDENTITY_QUATERNION = (0, 0, 0, 1)
TWO_METRES = np.full(180, 2.0)


def get_driving_pose(time):
    return rigid((0.8 * time, 0, 0), yaw=60 * time)


def make_buffer(*links, **frames):
    sensors = SensorBuffer(**frames)
    sensors.add_tf(tf(0, *(links or FIXED_LINKS)), static=True)
    return sensors


def compute_max_wall_distance(points, camera_in_room):
    return np.abs(np.abs(transform_points(camera_in_room, points)[:, :2]) - WALLS).min(axis=1).max()


@pytest.mark.parametrize("seed", range(5))
def test_a_moving_link_is_interpolated_whatever_the_order_and_the_quaternions_sign(seed):
    rng = np.random.default_rng(seed)
    rotations, translations, stamps = (
        Rotation.from_quat(rng.normal(size=(3, 4))),
        rng.normal(size=(3, 3)),
        [0.0, 0.1, 0.3],
    )
    tree = TransformBuffer()
    for index in rng.permutation(3):
        tree.add_transform(
            "/a", "b", (*translations[index], *rotations[index].as_quat() * rng.choice([-1, 1])), stamps[index]
        )
    matrix = tree.lookup_transform("a", "b", 0.15)
    np.testing.assert_allclose(matrix[:3, :3], Slerp(stamps, rotations)(0.15).as_matrix(), atol=1e-9)
    np.testing.assert_allclose(matrix[:3, 3], 0.75 * translations[1] + 0.25 * translations[2])
    np.testing.assert_allclose(tree.lookup_transform("b", "a", 0.15) @ matrix, np.eye(4), atol=1e-9)


def test_extrapolation_is_bounded_and_gaps_are_not_interpolated():
    tree = TransformBuffer()
    for stamp in (1.0, 1.05, 3.0, 3.05):
        tree.add_transform("a", "b", (stamp, 0, 0, *IDENTITY_QUATERNION), stamp)
    assert tree.lookup_transform("a", "b", 3.12)[0, 3] == pytest.approx(3.12)
    for stamp, expected_message in [(0.5, "begins 0.50 s after"), (2.0, "gap of 1.95 s"), (3.55, "ends 0.50 s before")]:
        with pytest.raises(TransformError, match=expected_message):
            tree.lookup_transform("a", "b", stamp)


def test_a_fixed_link_repeated_once_a_second_holds_in_between():
    tree = TransformBuffer()
    for stamp in (1.0, 2.0):
        tree.add_transform("a", "b", (7, 0, 0, *IDENTITY_QUATERNION), stamp)
    assert tree.lookup_transform("a", "b", 2.99)[0, 3] == 7
    with pytest.raises(TransformError):
        tree.lookup_transform("a", "b", 5)


def test_the_buffer_is_bounded_and_keeps_its_static_links(monkeypatch):
    monkeypatch.setattr(transforms, "MAX_LINK_COUNT", 5)
    tree = TransformBuffer()
    tree.add_transform("base", "camera", (1, 0, 0, *IDENTITY_QUATERNION))
    for index in range(30):
        tree.add_transform("camera", f"marker_{index}", (0, 0, 0, *IDENTITY_QUATERNION), index)
        tree.add_transform("odom", "base", (index, 0, 0, *IDENTITY_QUATERNION), index)
    assert len(tree) == 5
    assert tree.lookup_transform("odom", "camera", 20)[0, 3] == 21
    with pytest.raises(TransformError, match="begins"):
        tree.lookup_transform("odom", "camera", 15)


@pytest.mark.parametrize("field, value", [("w", 0.0), ("w", 1.1), ("x", np.nan), ("z", np.inf)])
def test_invalid_quaternion_is_ignored_and_reported_until_replaced(field, value):
    sensors, bad = make_buffer(), tf(0, ("base_footprint", "camera_link", rigid((0, 0, 5))))
    setattr(bad.transforms[0].transform.rotation, field, value)
    sensors.add_tf(bad, static=True)
    sample = sensors.take_sample(OPTICAL, START)
    assert sample.mount.height == pytest.approx(0.6)
    assert sample.status["tf"].state is State.ERROR and "camera_link" in sample.status["tf"].text
    sensors.add_tf(tf(0, *FIXED_LINKS), static=True)
    assert sensors.take_sample(OPTICAL, START).status["tf"].state is State.OK


def test_tf_loop_is_an_error():
    sensors = make_buffer(*FIXED_LINKS, (OPTICAL, "base_footprint", np.eye(4)))
    sensors.add_scan(scan(0, TWO_METRES))
    sample = sensors.take_sample(OPTICAL, START)
    assert sample.mount is None and sample.pose is None and sample.points is None
    assert all("loop" in sample.status[name].text for name in ("mount", "odometry", "scan"))


def test_absent_sensors_are_not_errors():
    sample = SensorBuffer().take_sample("camera", START)
    assert sample.mount is None and sample.pose is None and sample.points is None
    assert {status.state for status in sample.status.values()} == {State.ABSENT}
    assert make_buffer(floor_frame="").take_sample(OPTICAL, START).mount is None


def test_mount_follows_pan_tilt_head_and_keeps_only_roll_after_timeout():
    sensors = make_buffer(("head", OPTICAL, OPTICAL_TO_BODY))
    for time, pitch in [(0, -10), (0.2, 30)]:
        sensors.add_tf(tf(time, ("base_footprint", "head", rigid((0, 0, 1.2), 180, pitch, 50))), static=False)
    mount = sensors.take_sample(OPTICAL, START + 0.1).mount
    assert (mount.height, mount.pitch, abs(mount.roll)) == pytest.approx((1.2, 10, 180), abs=1e-3)
    later = sensors.take_sample(OPTICAL, START + 2)
    assert later.mount == Mount(roll=mount.roll) and later.status["mount"].state is State.ERROR


def test_base_link_gives_the_roll_but_no_height():
    mount = (
        make_buffer(("base_link", OPTICAL, rigid((0, 0, 0.3), 90) @ OPTICAL_TO_BODY)).take_sample(OPTICAL, START).mount
    )
    assert mount.height is None and mount.roll == pytest.approx(90)


@pytest.mark.parametrize("is_body", [False, True])
@pytest.mark.parametrize("roll, pitch, yaw", [(0, 0, 0), (0, 45, 0), (0, -25, 90), (180, 10, 0), (0, 15, 180)])
def test_an_image_may_name_its_optical_frame_or_its_link(roll, pitch, yaw, is_body):
    link = rigid((0, 0, 0.5), roll, pitch, yaw)
    sample = make_buffer(("base_footprint", "camera", link if is_body else link @ OPTICAL_TO_BODY)).take_sample(
        "camera", START
    )
    assert (sample.mount.pitch, abs(sample.mount.roll)) == pytest.approx((pitch, roll), abs=1e-6)
    assert (sample.optical_to_frame is not None) == is_body


@pytest.mark.parametrize("by_tf", [False, True])
def test_scan_within_270_degrees_is_deskewed_as_specified(by_tf):
    sensors = make_buffer()
    for time in np.arange(0, 0.4, 0.02):
        if by_tf:
            sensors.add_tf(tf(time, ("odom", "base_footprint", get_driving_pose(time))), static=False)
        sensors.add_odometry(odometry(time, np.eye(4) if by_tf else get_driving_pose(time)))
    message = make_room_scan(0.1, lambda time: get_driving_pose(time) @ LASER, duration=0.1)
    message.ranges = message.ranges[:135]
    sensors.add_scan(message)
    sample, camera = sensors.take_sample(OPTICAL, START + 0.31), get_driving_pose(0.31) @ CAMERA_LINK @ OPTICAL_TO_BODY
    np.testing.assert_allclose(sample.pose, camera, atol=1e-5)
    assert len(sample.points) == 135 and 70 < (sample.points[:, 2] > 0).sum() < 110
    assert compute_max_wall_distance(sample.points, camera) < 0.01


def test_each_scan_goes_once_to_the_nearest_image_and_again_when_the_bag_loops():
    sensors = make_buffer()
    for _ in range(2):
        for time in (0.04, 0.16, 0.89):
            sensors.add_scan(scan(time, TWO_METRES))
        taken = [index for index in range(30) if sensors.take_sample(OPTICAL, START + index / 30).points is not None]
        assert taken[1:] == [5, 27] and taken[0] <= 1


@pytest.mark.parametrize(
    "offset, expected_message", [(-0.2, "0.20 s older"), (-100, "100.00 s older"), (50, "50.00 s newer")]
)
def test_late_scan_or_scan_on_another_clock_is_an_error(offset, expected_message):
    sensors = make_buffer()
    sensors.add_scan(scan(offset, TWO_METRES))
    sample = sensors.take_sample(OPTICAL, START)
    assert sample.points is None
    assert sample.status["scan"].state is State.ERROR and expected_message in sample.status["scan"].text


def test_scan_times_out_after_one_second():
    sensors = make_buffer()
    sensors.add_scan(scan(0, TWO_METRES))
    states = [sensors.take_sample(OPTICAL, START + time).status["scan"].state for time in (0, 0.5, 1.5)]
    assert states == [State.OK, State.OK, State.ERROR]


def test_only_valid_ranges_become_points():
    range_scan = decode_laser_scan(scan(0, [np.nan, np.inf, -np.inf, 0, 0.05, 12, 3, 0.1], duration=0.08))
    np.testing.assert_allclose(range_scan.points, [(0, 3, 0), (-0.0707, 0.0707, 0)], atol=1e-4)
    assert np.subtract(range_scan.time_range, START) == pytest.approx((0.06, 0.07), abs=1e-6)
    assert decode_laser_scan(scan(0, [np.nan] * 4)).points.shape == (0, 3)


@pytest.mark.parametrize("field, value", [("angle_increment", 0.0), ("angle_min", np.nan), ("range_max", 0.0)])
def test_malformed_scan_is_an_error(field, value):
    sensors, message = make_buffer(), scan(0, TWO_METRES)
    setattr(message, field, value)
    sensors.add_scan(message)
    status = sensors.take_sample(OPTICAL, START).status["scan"]
    assert status.state is State.ERROR and field in status.text


@pytest.mark.parametrize(
    "name, dtype, datatype, unit, origin",
    [
        ("time", "f4", 7, 1, 0),
        ("t", "u4", 6, 1e9, 0),
        ("timestamp", "f8", 8, 1e9, START),
        ("timestamp", "f8", 8, 1, START),
    ],
    ids=["velodyne", "ouster", "livox", "hesai"],
)
def test_large_cloud_is_subsampled_over_all_rings_and_keeps_point_times(name, dtype, datatype, unit, origin):
    records = np.zeros((1024, 64), [("x", "f4"), ("y", "f4"), ("z", "f4"), (name, dtype)])
    records["x"], records["z"] = np.mgrid[1:1025, :64]
    records[name] = (origin + records["x"].astype(float) / 1024 * 0.1) * unit
    fields = [
        SimpleNamespace(name=each, offset=4 * index, datatype=datatype if each == name else 7)
        for index, each in enumerate(records.dtype.names)
    ]
    layout = {
        "height": 1024,
        "width": 64,
        "point_step": records.itemsize,
        "row_step": 64 * records.itemsize,
        "is_bigendian": False,
    }
    cloud = SimpleNamespace(header=header(0, "lidar"), fields=fields, data=records.tobytes(), **layout)
    range_scan = decode_point_cloud(cloud)
    assert len(range_scan.points) <= MAX_POINT_COUNT and len(set(range_scan.points[:, 2])) == 64
    np.testing.assert_allclose(range_scan.time_offsets, range_scan.points[:, 0] / 1024 * 0.1, atol=1e-5)
    cloud.height = cloud.width = 2**31
    with pytest.raises(InputError):
        decode_point_cloud(cloud)


def test_feeding_and_reading_from_two_threads_repeats_no_scan():
    sensors, messages = make_buffer(), [scan(0, TWO_METRES + index / 100) for index in range(200)]
    feeder = Thread(target=lambda: [sensors.add_scan(message) for message in messages])
    feeder.start()
    readings = [sensors.take_sample(OPTICAL, START) for _ in range(200)]
    feeder.join()
    readings.append(sensors.take_sample(OPTICAL, START))
    taken = [sample.points[:, 2].max() for sample in readings if sample.points is not None]
    assert taken and taken == sorted(set(taken))


@pytest.fixture
def robot_bag(tmp_path):
    """The recorder's clock is far from the stamps', and /tf_static comes last."""
    lidar = BUILD.cloud(np.float32([[3, 0, 0]]), np.zeros((1, 3), np.uint8), header(0, "laser"))
    messages = [
        (IMAGE, BUILD.image(np.zeros((4, 4, 3), np.uint8), "rgb8", header(0, OPTICAL)), 1),
        *((topic, scan(0, TWO_METRES), 2) for topic in ("/depth/scan", "/rear_scan", "/scan")),
        ("/velodyne_points", lidar, 3),
        ("/camera/points", BUILD.cloud(np.ones((1, 3)), np.zeros((1, 3), np.uint8), header(0, OPTICAL)), 3),
        ("/odom", odometry(0, rigid((5, 0, 0))), 4),
        ("/odom", odometry(0.4, rigid((5, 0, 0))), 4 * 10**8),
        ("/odom", odometry(0.8, rigid((5, 0, 0))), 8 * 10**8),
        ("/other_robot/tf_static", tf(0, ("base_footprint", "camera_link", rigid((0, 0, 2)))), 10**9),
        ("/tf_static", tf(0, *FIXED_LINKS), 10**9),
    ]
    with closing(Bag(write_messages(tmp_path / "bag", messages))) as bag:
        yield bag


def test_a_bags_sensors_are_found_and_awaited(robot_bag):
    sensors = BagSensors(robot_bag, IMAGE, SensorOptions())
    assert sensors.topics == {"scan": "/scan", "lidar": "/velodyne_points", "odometry": "/odom"}
    pending_flags = []
    for record in robot_bag.messages(sensors.dynamic_topics):
        pending_flags.append(sensors.has_pending_messages(START))
        sensors.add_message(record)
    assert pending_flags == [True, True, True, True, False]
    sample = sensors.take_sample(OPTICAL, START)
    assert sample.mount.height == pytest.approx(0.6) and sample.pose[0, 3] == pytest.approx(5.2)
    assert {status.state for status in sample.status.values()} == {State.OK}


def test_a_bags_sensors_can_be_turned_off_while_the_scan_stays_the_reference(robot_bag):
    sensors = BagSensors(robot_bag, IMAGE, SensorOptions("", "", "none", ""), reference="/scan")
    for record in robot_bag.messages(sensors.dynamic_topics):
        sensors.add_message(record)
    sample = sensors.take_sample(OPTICAL, START)
    assert sample.mount is None and sample.pose is None and sample.points is None
    assert len(sensors.take_reference_points(OPTICAL, START)) > 70
    with pytest.raises(InputError, match="/rear_scan, /scan"):
        BagSensors(robot_bag, IMAGE, SensorOptions(scan_topic="/laser"))


@pytest.mark.parametrize("prefix", ["robot1/", "/robot1/", "robot1_"])
def test_prefixed_frames_are_resolved_for_the_cameras_robot(prefix):
    def make_links(prefix, x):
        odom_links = [("odom", "base_footprint", rigid((x, 0, 0))), *FIXED_LINKS]
        prefixed = [(prefix + parent, prefix + child, matrix) for parent, child, matrix in odom_links]
        return [("map", f"{prefix}odom", rigid((10 * x, 0, 0))), *prefixed]

    other_prefix = prefix.replace("1", "0")
    sample = make_buffer(*make_links(other_prefix, 7), *make_links(prefix, 2)).take_sample(prefix + OPTICAL, START)
    assert (sample.mount.height, sample.pose[0, 3]) == pytest.approx((0.6, 2.2))
    assert f"{prefix.lstrip('/')}odom" in sample.status["odometry"].text


def test_front_and_rear_scanners_both_contribute_and_a_timeout_names_its_scanner():
    sensors = make_buffer(*FIXED_LINKS, ("base_footprint", "rear_laser", rigid((-0.4, 0, 0.2), yaw=180)))
    rear_scan = scan(0, TWO_METRES[:50])
    rear_scan.header.frame_id = "rear_laser"
    sensors.add_scan(scan(0, TWO_METRES))
    sensors.add_scan(rear_scan)
    assert len(sensors.take_sample(OPTICAL, START).points) == 230
    sensors.add_scan(scan(2, TWO_METRES))
    sample = sensors.take_sample(OPTICAL, START + 2)
    assert len(sample.points) == 180
    assert sample.status["scan"].state is State.ERROR and "rear_laser" in sample.status["scan"].text


def test_scan_of_dropped_image_is_assigned_to_next_image():
    sensors = make_buffer()
    sensors.add_scan(scan(0, TWO_METRES))
    assert sensors.take_sample(OPTICAL, START).points is not None
    sensors.restore_scans()
    assert sensors.take_sample(OPTICAL, START + 0.03).points is not None
    assert sensors.take_sample(OPTICAL, START + 0.06).points is None


def test_scan_topics_of_other_robots_and_own_output_are_excluded():
    scan_topics = ["/b/scan", "/a/rear/laser", "/a/front/depth/scan", "/a/scan", "/a/scan_filtered"]
    actual = find_scan_topics(scan_topics, ["/a/tf", "/b/odom", "/tf"], ["/a/front/depth_node"])
    assert actual == ["/a/scan_filtered", "/a/scan", "/a/rear/laser"]
