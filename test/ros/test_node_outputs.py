from importlib.util import find_spec

import numpy as np
import pytest
import yaml
from harness import BEST_EFFORT, CAMERA, FRAME_ID, PREFIX, FakeCamera, make_wall_image, read_pixels
from scripted_node import UNCERTAINTY
from sensor_msgs.msg import Image

from static_ros.camera import Camera
from static_ros.io.clouds import read_points
from static_ros.node.outputs import TOPIC_TYPES

SHARE = PREFIX / "share" / "static_ros"


def test_every_output_of_a_wall_under_the_sky(harness):
    harness.start_node()
    image = make_wall_image(2.5)
    image[:30, :, 0] = 255
    image[60:, 80:, 2] = 255
    messages = FakeCamera(harness).send_until_received(*map(harness.subscribe, TOPIC_TYPES), frame=lambda: image)
    outputs = dict(zip(TOPIC_TYPES, messages, strict=True))

    assert {outputs[topic].header.frame_id for topic in outputs.keys() - {"depth/scan"}} == {FRAME_ID}
    depth = read_pixels(outputs["depth/image"])
    assert outputs["depth/image"].encoding == "32FC1"
    assert np.isposinf(depth[:25]).all()
    np.testing.assert_allclose(depth[35:], 2.5, rtol=1e-5)
    assert Camera.from_camera_info(outputs["depth/camera_info"]) == CAMERA
    np.testing.assert_array_equal(read_pixels(outputs["depth/color"]), image)
    assert (read_pixels(outputs["depth/normals"]) == (0, 0, -1)).all()
    assert (read_pixels(outputs["depth/normals_image"]) == (128, 128, 255)).all()
    assert read_pixels(outputs["depth/mask"])[[90, 90], [120, 40]].tolist() == [255, 0]
    np.testing.assert_allclose(read_pixels(outputs["depth/uncertainty"])[35:], UNCERTAINTY, rtol=1e-5)
    preview = read_pixels(outputs["depth/preview"])
    assert not preview[:25].any() and preview[35:].any(axis=2).all()
    points = read_points(outputs["depth/points"])
    assert len(points) > 3000
    assert np.median(points[:, 2]) == pytest.approx(2.5)
    stats = outputs["depth/stats"]
    assert (stats.backend, stats.temporal) == ("scripted", "carried")
    assert (stats.key_frame, stats.blind, stats.scale_correction) == (True, "", pytest.approx(1))
    assert stats.latency_ms >= stats.inference_ms > 0
    assert stats.received >= stats.published >= 1


def test_depth_below_minimum_is_negative_infinity_and_stays_in_clouds(harness):
    harness.start_node(frame_id="other_optical", camera_height=1.0)
    image = make_wall_image()
    image[40:80, 60:100, 0] = 2
    message_lists = map(harness.subscribe, ("depth/image", "depth/points", "depth/obstacles"))
    depth, *clouds = FakeCamera(harness).send_until_received(*message_lists, frame=lambda: image)
    assert np.isneginf(read_pixels(depth)[45:75, 65:95]).all()
    for cloud in clouds:
        assert cloud.header.frame_id == "other_optical"
        assert read_points(cloud)[:, 2].min() == pytest.approx(0.15, abs=0.01)


def test_static_image_needs_few_keyframes_unless_disabled(harness):
    harness.start_node(key_frames=True)
    stats = harness.subscribe("depth/stats")
    camera = FakeCamera(harness).connect(stats)
    assert sum(camera.process_frame(stats).key_frame for _ in range(12)) <= 6
    assert harness.set_parameters(key_frames=False).successful
    assert all(camera.process_frame(stats).key_frame for _ in range(6))
    assert 6 < stats[-1].key_frames < stats[-1].published


def test_best_effort_subscribers_get_every_output_of_a_4k_camera(harness):
    harness.start_node()
    camera = FakeCamera(harness)
    message_lists = [harness.subscribe(topic, qos=BEST_EFFORT) for topic in TOPIC_TYPES]
    camera.send_until_received(*message_lists)
    camera.camera = Camera.from_hfov(3840, 2160, 90)
    outputs = dict(zip(TOPIC_TYPES, camera.send_until_received(*message_lists, period=3), strict=True))
    assert read_pixels(outputs["depth/normals"]).shape == (360, 640, 3)
    assert Camera.from_camera_info(outputs["depth/camera_info"]).intrinsics == pytest.approx((320, 320, 319.5, 179.5))


def test_without_subscribers_it_compiles_but_does_not_infer(harness):
    node = harness.start_node()
    camera = FakeCamera(harness)
    _, values = harness.wait_for_status(lambda status, _: status.message.startswith("Idle"), camera.send)
    assert (values["backend"], values["published"]) == ("scripted", "0")
    assert "state cleared" not in node.log
    camera.send_until_received(harness.subscribe("depth/stats"))


def test_rviz_view_and_nav2_example_read_topics_that_the_node_publishes(harness):
    harness.start_node()
    harness.wait_until(lambda: harness.node.count_publishers("depth/stats"))
    harness.wait_for_status()
    published = {
        topic.removeprefix(f"{harness.namespace}/"): kinds[0].rpartition("/")[2]
        for topic, kinds in harness.node.get_publisher_names_and_types_by_node("depth_node", harness.namespace)
    }
    displays = yaml.safe_load((SHARE / "resource" / "depth.rviz").read_text())["Visualization Manager"]["Displays"]
    assert len(displays) == 8
    for display in displays:
        assert display["Class"] == f"rviz_default_plugins/{published[display['Topic']['Value']]}"
    costmap = yaml.safe_load((SHARE / "config" / "nav2_costmap.yaml").read_text())
    layer = costmap["local_costmap"]["local_costmap"]["ros__parameters"]["depth_layer"]
    for source in layer["observation_sources"].split():
        assert layer[source]["data_type"] == published[layer[source]["topic"].lstrip("/")]


@pytest.mark.skipif(
    not (find_spec("cv_bridge") and find_spec("sensor_msgs_py")), reason="needs cv_bridge and sensor_msgs_py"
)
def test_cv_bridge_sensor_msgs_py_and_the_example_read_the_outputs(harness):
    from cv_bridge import CvBridge
    from sensor_msgs_py.point_cloud2 import read_points as ros_read_points
    from sensor_msgs_py.point_cloud2 import read_points_numpy

    harness.start_node()
    example = harness.start("nearest_obstacle.py")
    camera, message_lists = FakeCamera(harness), [harness.subscribe(topic) for topic in TOPIC_TYPES]
    for encoding in ("32FC1", "16UC1"):
        assert harness.set_parameters(depth_encoding=encoding).successful
        outputs = dict(zip(TOPIC_TYPES, camera.send_until_received(*message_lists), strict=True))
        for topic in (topic for topic, message_type in TOPIC_TYPES.items() if message_type is Image):
            np.testing.assert_array_equal(CvBridge().imgmsg_to_cv2(outputs[topic]), read_pixels(outputs[topic]))
    assert CvBridge().imgmsg_to_cv2(outputs["depth/color"], "bgr8")[0, 0].tolist() == [0, 0, 100]
    cloud = ros_read_points(outputs["depth/points"])
    np.testing.assert_allclose(cloud["z"], 2.5, rtol=1e-5)
    assert set(cloud["rgb"].view(np.uint32) >> 16) == {100}
    for topic in ("depth/obstacles", "depth/clearing"):
        np.testing.assert_array_equal(read_points_numpy(outputs[topic]), read_points(outputs[topic]))
    harness.wait_until(
        lambda: "Straight ahead: 2.50 m" in example.log and "Nearest point: 2.50 m" in example.log, camera.send
    )
