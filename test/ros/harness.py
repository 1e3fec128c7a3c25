"""Starts the installed executables as processes, and communicates with them over DDS. It never sleeps."""

import itertools
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import patch

import cv2
import numpy as np
import rclpy
import yaml
from ament_index_python.packages import get_package_prefix
from builtin_interfaces.msg import Time
from diagnostic_msgs.msg import DiagnosticArray
from rcl_interfaces.srv import SetParametersAtomically
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import Parameter
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import CameraInfo, Image
from std_msgs.msg import Header

from static_ros.camera import Camera
from static_ros.node.messages import BUILDER
from static_ros.node.outputs import TOPIC_TYPES
from static_ros.node.transport import get_profile_variable

TIMEOUT_S = float(os.environ.get("ROS_TEST_TIMEOUT_S", 120))
PREFIX = Path(get_package_prefix("static_ros"))
CAMERA = Camera.pinhole(160, 120, 130, 130, 79.5, 59.5)
FRAME_ID = "eye_optical"
RELIABLE = QoSProfile(depth=50)
BEST_EFFORT = QoSProfile(depth=5, reliability=ReliabilityPolicy.BEST_EFFORT)
LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
_counter = itertools.count()


def make_wall_image(metres=2.5, command=0, size=CAMERA.size):
    """An image for scripted_node. Its green has a pattern, because a uniform image is invalid."""
    image = np.full((size[1], size[0], 3), (round(metres * 40), 0, 0), np.uint8)
    pattern = np.random.default_rng(0).integers(10, 256, (15, 20), np.uint8)
    pattern[0, 0] = command
    image[..., 1] = cv2.resize(pattern, size, interpolation=cv2.INTER_NEAREST)
    return image


def make_header(seconds, frame_id=FRAME_ID):
    sec, nanosec = divmod(round(seconds * 1e9), 10**9)
    return Header(stamp=Time(sec=sec, nanosec=nanosec), frame_id=frame_id)


def read_pixels(image):
    dtype = {"32FC1": "<f4", "32FC3": "<f4", "16UC1": "<u2"}.get(image.encoding, "u1")
    return np.frombuffer(image.data, dtype).reshape(image.height, image.width, -1).squeeze()


class Process:
    def __init__(self, command, log_path, env):
        self._log_path = log_path
        with log_path.open("wb") as log:
            self.popen = subprocess.Popen(command, stdout=log, stderr=log, env=env, cwd=log_path.parent)

    @property
    def log(self):
        return self._log_path.read_text(errors="replace")

    def wait_for_exit(self):
        return self.popen.wait(TIMEOUT_S)

    def stop(self, number=signal.SIGINT):
        self.popen.send_signal(signal.SIGCONT)
        self.popen.send_signal(number)
        try:
            return self.wait_for_exit()
        finally:
            self.popen.kill()


class Harness:
    """One namespace, with the test's own node in it."""

    def __init__(self, directory, weights):
        self.directory, self.weights = directory, weights
        self.namespace = f"/test_{next(_counter)}"
        self.gate = directory / f"{self.namespace[1:]}_gate"
        self.tf_remappings = [("/tf", "tf"), ("/tf_static", "tf_static")]  # Each test has a tree of its own.
        self.processes = []
        self._clients = {}
        with patch.dict(os.environ, {get_profile_variable(): str(Path(__file__).with_name("fast_discovery.xml"))}):
            self.node = rclpy.create_node("tester", namespace=self.namespace)
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(self.node)
        self._reports = self.subscribe("/diagnostics", DiagnosticArray)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for process in self.processes:
            process.stop()
            print(process.log)
        self._executor.shutdown()
        self.node.destroy_node()

    def run(self, command, env=None):
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        env = {**os.environ, "PATH": path, "GATE": str(self.gate), "ROS_LOG_DIR": str(self.directory), **(env or {})}
        self.processes.append(Process(list(map(str, command)), self.directory / f"{next(_counter)}.txt", env))
        return self.processes[-1]

    def start(self, executable, parameters=(), remappings=(), namespace=None, env=None, arguments=()):
        """Takes what launch_ros's Node does. The executable `scripted` is depth_node over scripted_node's backend."""
        scripted = [sys.executable, Path(__file__).with_name("scripted_node.py")]
        command = scripted if executable == "scripted" else [PREFIX / "lib" / "static_ros" / executable]
        command += [*arguments, "--ros-args", "-r", f"__ns:={namespace or self.namespace}"]
        for entry in parameters:
            path = entry
            if isinstance(entry, dict):
                path = self.directory / f"{next(_counter)}.yaml"
                path.write_text(yaml.safe_dump({"/**": {"ros__parameters": entry}}))
            command += ["--params-file", path] if entry else []
        for old, new in remappings:
            command += ["-r", f"{old}:={new}"]
        return self.run(command, env)

    def start_node(self, executable="scripted", remappings=(), env=None, files=(), **parameters):
        """The scripted backend gets every frame, unless the test asks for keyframes."""
        parameters = {"model": str(self.weights), "key_frames": executable != "scripted", **parameters}
        return self.start(executable, [parameters, *files], [*remappings, *self.tf_remappings], env=env)

    def wait_until(self, condition, repeat=None, period=0.1):
        """Spin until the condition holds, and return its value. `repeat` runs each `period` meanwhile."""
        deadline, next_repeat_time = time.monotonic() + TIMEOUT_S, 0
        while not (value := condition()):
            assert time.monotonic() < deadline, "timed out"
            assert not self.processes or any(p.popen.poll() is None for p in self.processes), "every process has ended"
            if repeat and time.monotonic() >= next_repeat_time:
                repeat()
                next_repeat_time = time.monotonic() + period
            self._executor.spin_once(0.02)
        return value

    def subscribe(self, topic, message_type=None, qos=RELIABLE):
        messages = []
        self.node.create_subscription(message_type or TOPIC_TYPES[topic], topic, messages.append, qos)
        return messages

    def call_service(self, service, message_type, **fields):
        service = service if "/" in service else f"depth_node/{service}"
        if service not in self._clients:
            client = self._clients[service] = self.node.create_client(message_type, service)
            self.wait_until(client.service_is_ready)
            # A server drops responses until it has discovered the client, so repeat an empty request until one arrives.
            empty_request, futures = message_type.Request(), []
            if hasattr(empty_request, "transition"):
                empty_request.transition.label = "none"
            self.wait_until(
                lambda: any(future.done() for future in futures),
                lambda: futures.append(client.call_async(empty_request)),
                1,
            )
        future = self._clients[service].call_async(message_type.Request(**fields))
        self.wait_until(future.done)
        return future.result()

    def set_parameters(self, **values):
        parameters = [Parameter(name, value=value).to_parameter_msg() for name, value in values.items()]
        return self.call_service("set_parameters_atomically", SetParametersAtomically, parameters=parameters).result

    def wait_for_status(self, condition=lambda status, values: True, repeat=None, node_name="depth_node"):
        """The next diagnostic status that meets the condition, and its values."""
        self._reports.clear()

        def find_status():
            for status in (status for report in self._reports for status in report.status):
                values = {pair.key: pair.value for pair in status.values}
                if status.name == f"{self.namespace[1:]}/{node_name}: depth" and condition(status, values):
                    return status, values
            return None

        return self.wait_until(find_status, repeat)


class FakeCamera:
    """Publishes on demand, with stamps a thirtieth of a second apart."""

    def __init__(
        self, harness, qos=RELIABLE, info_qos=RELIABLE, message_type=Image, topic="image", info_topic="camera_info"
    ):
        self.harness, self.camera, self.time, self.frame_id = harness, CAMERA, 100.0, FRAME_ID
        self.images = harness.node.create_publisher(message_type, topic, qos)
        self.infos = harness.node.create_publisher(CameraInfo, info_topic, info_qos) if info_qos else None

    def message(self, rgb=None):
        self.time += 1 / 30
        rgb = make_wall_image(size=self.camera.size) if rgb is None else rgb
        return BUILDER.image(rgb, "rgb8", make_header(self.time, self.frame_id))

    def send(self, image=None):
        """Takes pixels or a message, and returns the header."""
        message = image if hasattr(image, "header") else self.message(image)
        if self.infos:
            self.infos.publish(BUILDER.camera_info(self.camera, message.header))
        self.images.publish(message)
        return message.header

    def send_until_received(self, *message_lists, frame=lambda: None, period=0.1):
        """Send frames until one of them has reached every list, and return its messages."""
        sent = []

        def find_outputs():
            for header in reversed(sent):
                messages = [
                    next((m for m in messages_received if m.header.stamp == header.stamp), None)
                    for messages_received in message_lists
                ]
                if all(messages):
                    return messages
            return None

        return self.harness.wait_until(find_outputs, lambda: sent.append(self.send(frame())), period)

    def process_frame(self, messages_received, image=None):
        """Send one frame over a working link, and return its output."""
        previous_count = len(messages_received)
        header = self.send(image)
        return self.harness.wait_until(
            lambda: next((m for m in messages_received[previous_count:] if m.header.stamp == header.stamp), None)
        )

    def connect(self, messages_received):
        """Stream until the link works, and until no earlier frame is on its way."""
        self.send_until_received(messages_received)
        self.process_frame(messages_received)
        messages_received.clear()
        return self
