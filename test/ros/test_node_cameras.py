"""Several cameras in one process."""

import numpy as np
import pytest
import rclpy
from harness import FakeCamera, make_wall_image, read_pixels
from rclpy.qos import qos_profile_sensor_data
from scripted_node import HOLD
from sensor_msgs.msg import LaserScan
from std_srvs.srv import Trigger

from static_ros.io.images import write_png
from static_ros.node.launch_config import plan_processes
from static_ros.node.messages import BUILDER
from static_ros.node.outputs import TOPIC_TYPES


def test_cameras_share_the_model_and_have_their_own_state_topics_and_diagnostics(harness, tmp_path):
    mask = np.full((120, 160), 255, np.uint8)
    mask[90:] = 0
    write_png(tmp_path / "mask.png", mask)
    arguments = {"cameras": "front, rear", "image": "image_raw", "image_mask": f",{tmp_path / 'mask.png'}"}
    (process,) = plan_processes({**arguments, "hfov": "90,60", "key_frames": "false", "model": str(harness.weights)})
    node = harness.start(**{**process, "executable": "scripted"})
    front, rear = (FakeCamera(harness, info_qos=None, topic=f"{name}/image_raw") for name in ("front", "rear"))
    front_depths, rear_depths = (
        harness.subscribe(f"{name}/depth/image", TOPIC_TYPES["depth/image"]) for name in ("front", "rear")
    )
    front.connect(front_depths)
    (rear_depth,) = rear.send_until_received(rear_depths, frame=lambda: make_wall_image(1.0))
    np.testing.assert_allclose(read_pixels(front.process_frame(front_depths)), 2.5, rtol=1e-3)
    np.testing.assert_allclose(read_pixels(rear_depth)[:85], 1.0, rtol=1e-3)
    assert np.isnan(read_pixels(rear_depth)[95:]).all()
    assert node.log.count("opening the backend") == 1
    for name, focal_length in (("front", 80.0), ("rear", 138.6)):
        assert f"fx {focal_length}" in harness.wait_for_status(node_name=f"{name}/depth_node")[1]["calibration"]

    harness.gate.touch()
    front.send(make_wall_image(command=HOLD))
    harness.wait_until(lambda: "holding a frame" in node.log)
    for _ in range(3):
        rear.process_frame(rear_depths, make_wall_image(1.0))
    assert harness.call_service("rear/depth_node/reset", Trigger).success
    reset_count = node.log.count("state cleared")
    assert read_pixels(rear.process_frame(rear_depths, make_wall_image(4.0)))[40, 80] == pytest.approx(4.0, rel=1e-3)
    assert node.log.count("state cleared") == reset_count + 1


def test_namespaced_camera_discovers_front_and_rear_scanners_but_no_foreign_or_derived_scan(harness, request):
    harness.start("scripted", [{"model": str(harness.weights)}], harness.tf_remappings, arguments=["--camera", "front"])
    for topic in ("scan", "rear_laser/scan", "other_robot/scan"):
        harness.node.create_publisher(LaserScan, topic, qos_profile_sensor_data)
    harness.node.create_publisher(BUILDER.message_class("geometry_msgs/msg/Pose"), "other_robot/odom", 1)
    converter = rclpy.create_node("converter", namespace=harness.namespace)
    request.addfinalizer(converter.destroy_node)
    for node in (converter, harness.node):
        node.create_subscription(TOPIC_TYPES["depth/image"], "front/depth/image", lambda _: None, 1)
    converter.create_publisher(LaserScan, "scan_from_depth", 1)
    camera = FakeCamera(harness, topic="front/image", info_topic="front/camera_info")
    expected = f"{harness.namespace}/rear_laser/scan, {harness.namespace}/scan: nothing received"
    harness.wait_for_status(lambda _, values: values.get("scan") == expected, camera.send, "front/depth_node")
