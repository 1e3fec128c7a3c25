"""TF, scans and lidar clouds over DDS. The robot faces a wall, whose depth the scripted network overestimates."""

from functools import partial

import numpy as np
import pytest
import robot_messages as robot
from harness import LATCHED, RELIABLE, FakeCamera, make_header, make_wall_image, read_pixels
from rclpy.qos import qos_profile_sensor_data
from rosbags.typesys import Stores, get_typestore
from sensor_msgs.msg import LaserScan, PointCloud2

from static_ros.geometry.point_cloud import transform_points
from static_ros.io.clouds import read_points
from static_ros.node.messages import BUILDER, TFMessage
from static_ros.sensors.optical import OPTICAL_TO_BODY
from static_ros.sensors.transforms import TransformBuffer, to_pose

pytestmark = pytest.mark.skipif(not TFMessage, reason="needs tf2_msgs")

TRUE_DEPTH, PREDICTED_DEPTH = 2.0, 2.5
BASE = robot.rigid((robot.WALLS[0] - TRUE_DEPTH, 0, 0))
CAMERA_LINK, LASER = robot.rigid((0, 0, 1.2)), robot.rigid((-0.1, 0.05, 0.9), yaw=30)
STORE = get_typestore(Stores.ROS2_JAZZY)


class FakeRobot(FakeCamera):
    """Sends its sensors' messages before each image."""

    def __init__(self, harness, frame_id=robot.OPTICAL, camera_link=CAMERA_LINK):
        super().__init__(harness)
        self.time, self.frame_id, self.scan_delay = robot.START, frame_id, 0.0
        self.static_tf = harness.node.create_publisher(TFMessage, "tf_static", LATCHED)
        self.dynamic_tf = harness.node.create_publisher(TFMessage, "tf", RELIABLE)
        self.scans = harness.node.create_publisher(LaserScan, "scan", qos_profile_sensor_data)
        self.camera_link = camera_link
        links = ("camera_link", robot.OPTICAL, OPTICAL_TO_BODY), ("base_footprint", "laser", LASER)
        publish(self.static_tf, robot.tf(0, *links))

    def message(self, rgb=None):
        image = super().message(make_wall_image(PREDICTED_DEPTH) if rgb is None else rgb)
        time = self.time - robot.START
        links = ("odom", "base_footprint", BASE), ("base_footprint", "camera_link", self.camera_link)
        publish(self.dynamic_tf, robot.tf(time, *links))
        if self.scan_delay is not None:
            publish(self.scans, robot.make_room_scan(time - self.scan_delay, lambda _: BASE @ LASER))
        return image


def publish(publisher, message):
    publisher.publish(bytes(STORE.serialize_cdr(message, message.__msgtype__)))


def build_tree(messages):
    tree = TransformBuffer()
    for link in (link for message in messages for link in message.transforms):
        tree.add_transform(
            link.header.frame_id,
            link.child_frame_id,
            to_pose(link.transform.translation, link.transform.rotation),
            None,
        )
    return tree


def is_depth_correct(depths):
    return depths and np.median(read_pixels(depths[-1])[60:90]) == pytest.approx(TRUE_DEPTH, rel=0.04)


def test_scan_corrects_depth_and_late_or_missing_scan_delays_nothing(harness):
    camera = FakeRobot(harness)  # Its fixed transforms are sent before the node exists.
    node = harness.start_node()
    depths, stats = harness.subscribe("depth/image"), harness.subscribe("depth/stats")
    harness.wait_until(lambda: is_depth_correct(depths) and stats, camera.send, 0.03)
    last = camera.process_frame(stats)
    assert "range" in last.scale_source
    assert last.scale_correction == pytest.approx(TRUE_DEPTH / PREDICTED_DEPTH, rel=0.1)
    _, values = harness.wait_for_status(lambda status, _: status.level == status.OK, camera.send)
    assert values["mount"].startswith("height 1.20 m") and "from TF" in values["mount"]
    assert f"{harness.namespace}/scan" in values["scan"] and "from TF" in values["odometry"]
    assert "range" in values["scale_source"] and "mount: height 1.20 m" in node.log

    camera.connect(stats)
    for camera.scan_delay in (None, 5.0):
        for _ in range(4):
            camera.time += 0.5
            camera.process_frame(stats)
        status, _ = harness.wait_for_status(lambda status, _: "No scan" in status.message, camera.send)
        assert status.level == status.WARN


def test_a_lidars_cloud_corrects_the_depth_and_the_scan_can_be_turned_off(harness):
    harness.start_node(scan="none", lidar="velodyne_points")
    camera, depths = FakeRobot(harness), harness.subscribe("depth/image")
    clouds = harness.node.create_publisher(PointCloud2, "velodyne_points", RELIABLE)
    x, y = np.meshgrid(np.linspace(-1, 1, 40), np.linspace(-0.5, 0.7, 16))
    points = np.c_[x.ravel(), y.ravel(), np.full(x.size, TRUE_DEPTH)]
    in_laser = transform_points(np.linalg.inv(LASER) @ CAMERA_LINK @ OPTICAL_TO_BODY, points)

    def send():
        image = camera.message()
        clouds.publish(BUILDER.cloud(in_laser, None, make_header(camera.time, "laser")))
        camera.send(image)

    harness.wait_until(lambda: is_depth_correct(depths), send, 0.03)
    assert not harness.node.count_subscribers("scan")
    assert harness.wait_for_status()[1]["scan"] == "turned off"


def test_mount_follows_tf_and_parameters_override_it(harness):
    harness.start_node(scan="", env={"INPUT_TIMEOUT_S": "1"})
    camera = FakeRobot(harness)
    harness.subscribe("depth/image")

    def wait_for_mount(text):
        harness.wait_for_status(lambda _, values: text in values.get("mount", ""), camera.send)

    camera.camera_link = robot.rigid((0, 0, 1.1), roll=170, pitch=12)
    wait_for_mount("height 1.10 m, pitch 12.0 deg, roll 170.0 deg")
    without_tf = partial(FakeCamera.message, camera)
    camera.time += 5
    harness.wait_for_status(
        lambda _, values: "pitch unknown, roll 170.0" in values["mount"], lambda: camera.send(without_tf())
    )
    camera.camera_link = robot.rigid((0, 0, 1.1), roll=2, pitch=-5)
    assert harness.set_parameters(camera_height=0.9).successful
    wait_for_mount("height 0.90 m, pitch -5.0 deg, roll 2.0 deg (height from the parameters; from TF")
    assert harness.set_parameters(floor_frame="").successful
    wait_for_mount("height 0.90 m, pitch unknown")
    assert harness.set_parameters(odom_frame="odon").successful
    harness.wait_for_status(
        lambda status, _: "No odometry" in status.message and "'odon'" in status.message, camera.send
    )


@pytest.mark.parametrize("frame_id", [robot.OPTICAL, "camera_link"])
def test_obstacles_and_the_scan_lie_on_the_wall_by_tf(harness, frame_id):
    """camera_link has x forward, which simulators and webcam drivers often name in their images."""
    harness.start_node(scan="", robot_height=1.0)
    links = harness.subscribe("tf", TFMessage)
    static_tf = harness.subscribe("tf_static", TFMessage, LATCHED)
    camera = FakeRobot(harness, frame_id)
    message_lists = [harness.subscribe(topic) for topic in ("depth/obstacles", "depth/scan")]
    harness.wait_for_status(lambda _, values: "from TF" in values.get("mount", ""), camera.send)
    obstacles, scan = camera.send_until_received(*message_lists)
    harness.wait_until(
        lambda: static_tf and build_tree(links + static_tf).are_connected("base_footprint", scan.header.frame_id),
        camera.send,
    )
    tree = build_tree(links + static_tf)

    points = transform_points(
        tree.lookup_transform("base_footprint", obstacles.header.frame_id, 0), read_points(obstacles)
    )
    np.testing.assert_allclose(points[:, 0], PREDICTED_DEPTH, rtol=0.03)
    assert points[:, 2].min() < 0.3 and 0.9 < points[:, 2].max() <= 1.01

    angles = np.linspace(scan.angle_min, scan.angle_max, len(scan.ranges))
    assert np.diff(angles) == pytest.approx(scan.angle_increment, rel=1e-3)
    ends = (np.c_[np.cos(angles), np.sin(angles), 0 * angles] * np.c_[scan.ranges])[np.isfinite(scan.ranges)]
    assert len(ends) > len(angles) / 2
    ends = transform_points(tree.lookup_transform("base_footprint", scan.header.frame_id, 0), ends)
    np.testing.assert_allclose(ends[:, [0, 2]], np.tile((PREDICTED_DEPTH, 1.2), (len(ends), 1)), rtol=0.03)
