"""The launch file's process plan, run as real processes, and the live node against the offline path."""

import os
import re
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import robot_messages as robot
from bag_writing import BUILD, IMAGE, INFO, frame_messages, make_panning_frames, write_bag, write_messages
from harness import CAMERA, PREFIX, FakeCamera, make_wall_image, read_pixels
from rcl_interfaces.srv import GetParameters
from rclpy.serialization import deserialize_message
from rclpy.time import Time
from rosbags.highlevel import AnyReader
from sensor_msgs.msg import CameraInfo, Image

from static_ros.camera import Camera
from static_ros.cli.main import main
from static_ros.errors import InputError
from static_ros.node import transport
from static_ros.node.descriptions import PARAMETERS
from static_ros.node.launch_config import PLAYER_PARAMETERS, plan_processes, select_arguments
from static_ros.node.messages import TFMessage
from static_ros.node.player import LOOP_PAUSE_S
from static_ros.node.settings import NodeSettings, PlayerSettings
from static_ros.sensors.optical import OPTICAL_TO_BODY


def start_processes(harness, **arguments):
    actions = plan_processes({"namespace": harness.namespace, "model": str(harness.weights), **arguments})
    actions[0]["executable"] = "scripted"
    return [harness.start(**action) for action in actions]


@pytest.fixture(scope="module")
def bag(tmp_path_factory):
    path = tmp_path_factory.mktemp("bags") / "pan"
    write_bag(path, make_panning_frames(6))
    return path


@pytest.mark.parametrize(
    ("arguments", "info"),
    [
        ({}, "camera_info"),
        ({"image": "/front/color/image_raw"}, "/front/color/camera_info"),
        ({"image": "/front/image_raw/compressed"}, "/front/camera_info"),
        ({"image": "/front/image_raw/ffmpeg"}, "/front/camera_info"),
        ({"image": "/image_raw"}, "/camera_info"),
        ({"image": "/front/image_raw", "camera_info": "/other"}, "/other"),
    ],
)
def test_camera_info_is_the_image_topics_sibling(arguments, info):
    (node,) = plan_processes(arguments)
    assert dict(node["remappings"]) == {"image": arguments.get("image", "image"), "camera_info": info}


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({"demo": "true", "bag": "drive"}, "not both"),
        ({"cameras": "front", "bag": "drive"}, "not both"),
        ({"cameras": "a,b,c,d,e"}, "at most 4"),
        ({"cameras": "front,front"}, "more than once"),
        ({"cameras": "front left"}, "not a relative ROS namespace"),
        ({"cameras": "a,b,c", "image": "x,y"}, "image has 2 values"),
        ({"rviz": "please"}, "true or false"),
        ({"params_file": "missing.yaml"}, "does not exist"),
    ],
)
def test_bad_arguments_are_refused(arguments, expected_message):
    with pytest.raises(InputError, match=expected_message):
        plan_processes(arguments)


def test_every_module_and_weights_file_is_installed():
    source, (installed,) = Path(__file__).parents[2] / "static_ros", PREFIX.glob("**/*-packages/static_ros")
    files = [path.relative_to(source) for suffix in ("py", "safetensors") for path in source.rglob(f"*.{suffix}")]
    assert Path("model/weights/small.safetensors") in files
    assert [path for path in files if not (installed / path).is_file()] == []


def test_every_parameter_is_an_argument():
    assert PARAMETERS.keys() == NodeSettings.model_fields.keys()
    assert set(PLAYER_PARAMETERS) == PlayerSettings.model_fields.keys()


def test_misspelled_argument_stops_only_a_top_level_launch():
    configurations, warnings = {"camera_heigth": "0.6", "hfov": "70", "ros_namespace": "/a"}, []
    assert select_arguments(configurations, False, warnings.append) == {"hfov": "70"}
    assert len(warnings) == 1 and "Did you mean camera_height" in warnings[0]
    with pytest.raises(InputError, match="Did you mean camera_height"):
        select_arguments(configurations, True, warnings.append)


@pytest.mark.parametrize(
    ("distribution", "prefix"), [("humble", "FASTRTPS"), ("jazzy", "FASTRTPS"), ("kilted", "FASTDDS")]
)
def test_profile_is_set_in_the_distributions_variable(monkeypatch, distribution, prefix):
    monkeypatch.setattr(os, "environ", {"AMENT_PREFIX_PATH": str(PREFIX), "ROS_DISTRO": distribution})
    monkeypatch.setattr(transport, "_MIN_FREE_BYTES", 0)
    transport.use_large_image_profile()
    assert [name for name in os.environ if name.endswith("_FILE")] == [f"{prefix}_DEFAULT_PROFILES_FILE"]


def test_arguments_override_the_parameter_file(harness):
    file = PREFIX / "share/static_ros/config/depth.yaml"
    mount = {"camera_height": "0.6", "camera_pitch": "8", "floor_frame": "none"}
    (node,) = start_processes(
        harness, image="front/image_raw", params_file=str(file), temporal="off", output_size="80", **mount
    )
    camera = FakeCamera(harness, topic="front/image_raw", info_topic="front/camera_info")
    stats, depth = camera.send_until_received(harness.subscribe("depth/stats"), harness.subscribe("depth/image"))
    assert (stats.temporal, depth.width) == ("off", 80)
    _, values = harness.wait_for_status()
    assert values["mount"].startswith("height 0.60 m, pitch 8.0 deg") and "floor_frame is off" in values["mount"]
    assert "front/camera_info" in values["calibration"]
    assert f"mount: {values['mount']}" in node.log and f"calibration: {values['calibration']}" in node.log


def test_the_demo_plays_and_rviz_opens_in_its_frame(harness, monkeypatch):
    rviz = harness.directory / "bin" / "rviz2"
    rviz.parent.mkdir()
    rviz.write_text('#!/bin/sh\necho "rviz2 $*"\n')
    rviz.chmod(0o755)
    monkeypatch.setenv("PATH", str(rviz.parent), prepend=":")
    *_, viewer = start_processes(harness, demo="true", rviz="true")
    clouds = harness.subscribe("depth/points")
    harness.wait_until(lambda: len(clouds) > 1 and "rviz2 -d" in viewer.log)
    view = PREFIX / "share/static_ros/resource/depth.rviz"
    assert f"rviz2 -d {view} -f {clouds[0].header.frame_id} --ros-args -r __ns:={harness.namespace}" in viewer.log
    assert f"-r /tf:={harness.namespace}/player/tf " in viewer.log


def test_looping_bag_has_increasing_stamps_and_resets_the_node(harness, bag):
    node, _ = start_processes(harness, bag=str(bag))
    colors, recorded = harness.subscribe("depth/color"), read_messages(bag, IMAGE, Image)
    harness.wait_until(lambda: len(colors) > len(recorded) and "Resetting" in node.log)
    first_ns, *_, last_ns = recorded_stamps = [Time.from_msg(image.header.stamp).nanoseconds for image in recorded]
    stamps = [Time.from_msg(color.header.stamp).nanoseconds for color in colors]
    assert stamps == sorted(set(stamps))
    period_ns = last_ns - first_ns + round(LOOP_PAUSE_S * 1e9)
    for color, stamp in zip(colors, stamps, strict=True):
        image = recorded[recorded_stamps.index(first_ns + (stamp - first_ns) % period_ns)]
        np.testing.assert_array_equal(read_pixels(color), read_pixels(image))


@pytest.mark.skipif(not TFMessage, reason="needs tf2_msgs")
def test_player_topics_are_isolated_from_live_robot(harness, tmp_path):
    link = robot.rigid((0.2, 0, 0.6), roll=175, pitch=8) @ OPTICAL_TO_BODY
    fixed = robot.tf(0, ("base_footprint", robot.OPTICAL, link), ("base_footprint", "laser", robot.LASER))
    messages = [("/tf_static", fixed, 0)]
    for time in np.arange(10) / 10:
        header = robot.header(time, robot.OPTICAL)
        messages += [
            ("/tf", robot.tf(time, ("odom", "base_footprint", np.eye(4))), time),
            ("/scan", robot.make_room_scan(time, lambda _: robot.LASER), time),
            (INFO, BUILD.camera_info(CAMERA, header), time),
            (IMAGE, BUILD.image(make_wall_image(), "rgb8", header), time),
        ]
    write_messages(tmp_path / "drive", [(*each, round((robot.START + time) * 1e9)) for *each, time in messages])
    start_processes(harness, bag=str(tmp_path / "drive"))
    harness.subscribe("depth/stats")
    # DDS connects each topic separately, so the first frames may arrive without TF or the cloud.
    harness.wait_for_status(
        lambda _, values: (
            "points ahead" in values.get("lidar", "")
            and values["mount"].startswith("height 0.60 m, pitch 8.0 deg, roll 175.0 deg")
            and "from TF" in values["odometry"]
        )
    )
    assert not harness.node.count_publishers("/tf")


def test_the_players_errors_name_launch_arguments(harness, tmp_path):
    images = [each for each in frame_messages(make_panning_frames(2)) if each[0] == IMAGE]
    _, player = start_processes(harness, bag=str(write_messages(tmp_path / "uncalibrated", images)))
    assert player.wait_for_exit() == 1
    assert "camera_file" in player.log and "--hfov" not in player.log and "Traceback" not in player.log


def test_the_live_node_equals_the_offline_path_on_every_pass(harness, bag, tmp_path):
    options = ["--model", str(harness.weights), "--backend", "openvino", "--precision", "fp32"]
    harness.start_node("depth_node", backend="openvino", precision="fp32")
    depths, camera = harness.subscribe("depth/image"), FakeCamera(harness)
    for temporal in ("carried", "pair", "off"):
        out = tmp_path / temporal
        assert main(["run", str(bag), "--out", str(out), "--no-preview", "--temporal", temporal, *options]) == 0
        offline = [np.load(path) for path in sorted(out.glob("depth/*.npy"))]
        assert harness.set_parameters(temporal=temporal).successful
        camera.camera = Camera.from_camera_info(read_messages(bag, INFO, CameraInfo)[0])
        camera.time = 2e9  # The bag's stamps are then a backward jump, which clears the state.
        camera.connect(depths)
        for _ in range(2):
            live = [read_pixels(camera.process_frame(depths, image)) for image in read_messages(bag, IMAGE, Image)]
            np.testing.assert_array_equal(live, offline)
        assert np.isfinite(offline).any()
    assert not np.array_equal(offline[-1], np.load(sorted(tmp_path.glob("carried/depth/*.npy"))[-1]))


@pytest.mark.skipif(not shutil.which("ros2"), reason="needs the ros2 command")
def test_under_ros2_launch(harness, bag):
    arguments = [f"namespace:={harness.namespace}", f"model:={harness.weights}", f"bag:={bag}", "precision:=fp32"]
    process = harness.run(["ros2", "launch", "-n", "static_ros", "depth.launch.py", *arguments, "temporal:=off"])
    stats = harness.subscribe("depth/stats")
    assert harness.wait_until(lambda: stats)[0].temporal == "off"
    assert process.stop() == 0
    assert process.log.count("process has finished cleanly") == 2


@pytest.mark.skipif(not shutil.which("ros2"), reason="needs the ros2 command")
def test_node_exit_does_not_stop_a_launch_that_includes_it_under_a_timer(harness):
    parent = harness.directory / "robot.launch.xml"
    parent.write_text(f"""<launch>
      <arg name="model" default="standard"/>
      <executable cmd="sleep 600" name="motors"/>
      <timer period="0.1">
        <group forwarding="false">
          <include file="$(find-pkg-share static_ros)/launch/depth.launch.py">
            <arg name="namespace" value="{harness.namespace}"/>
            <arg name="output_size" value="80"/>
          </include>
        </group>
      </timer>
    </launch>""")
    process = harness.run(["ros2", "launch", "-n", parent])
    assert harness.wait_for_status(lambda _, values: "model" in values)[1]["model"] == "small"
    parameters = harness.call_service("get_parameters", GetParameters, names=["output_size"])
    assert parameters.values[0].integer_value == 80
    os.kill(int(re.search(r"depth_node-\d+\]: process started with pid \[(\d+)", process.log)[1]), signal.SIGKILL)
    harness.wait_until(lambda: "process has died" in process.log)
    assert process.stop() == 0
    assert process.log.index("user interrupted") < process.log.index("process[motors")


@pytest.mark.skipif(not shutil.which("ros2"), reason="needs the ros2 command")
def test_top_level_launch_ends_when_the_player_fails(harness):
    arguments = [f"namespace:={harness.namespace}", f"model:={harness.weights}", "bag:=missing.mcap"]
    process = harness.run(["ros2", "launch", "-n", "static_ros", "depth.launch.py", *arguments])
    process.wait_for_exit()
    assert "missing.mcap" in process.log and "process[depth_node" in process.log


def read_messages(bag, topic, kind):
    with AnyReader([bag]) as reader:
        connections = [connection for connection in reader.connections if connection.topic == topic]
        return [deserialize_message(bytes(data), kind) for _, _, data in reader.messages(connections)]
