import re
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from harness import FakeCamera, make_wall_image, read_pixels
from scripted_node import HOLD, NAN, THROW

from static_ros.camera import Camera
from static_ros.node.outputs import TOPIC_TYPES
from static_ros.node.transport import get_profile_path

STALLING_SUBSCRIBER = """
import signal, sys, rclpy
from sensor_msgs.msg import Image
rclpy.init()
node = rclpy.create_node("stalling")
received = []
node.create_subscription(Image, sys.argv[1], received.append, 1)
while not received:
    rclpy.spin_once(node)
print("stalled", flush=True)
signal.raise_signal(signal.SIGSTOP)
"""


def test_invalid_frames_are_logged_counted_and_skipped(harness):
    node = harness.start_node()
    depths, stats = harness.subscribe("depth/image"), harness.subscribe("depth/stats")
    camera = FakeCamera(harness)
    camera.send_until_received(depths, stats)
    rejected = camera.connect(depths).process_frame(stats).rejected

    def make_malformed_message(**fields):
        message = camera.message()
        for name, value in fields.items():
            setattr(message, name, value)
        return message

    invalid_frames = {
        "truncated": lambda: make_malformed_message(data=camera.message().data[:-1]),
        "step is 100 bytes": lambda: make_malformed_message(step=100),
        "encoding 'hsv8'": lambda: make_malformed_message(encoding="hsv8"),
        "limit of 1 to 8192": lambda: make_malformed_message(width=100_000, height=100_000),
        "calibration is for 160x120": lambda: camera.message(make_wall_image(size=(100, 120))),
        "RuntimeError: the GPU fell off the bus": lambda: camera.message(make_wall_image(command=THROW)),
        "returned NaN": lambda: camera.message(make_wall_image(command=NAN)),
    }
    for expected_message, make in invalid_frames.items():
        header = camera.send(make())
        harness.wait_until(lambda expected_message=expected_message: expected_message in node.log)
        reset_count = node.log.count("state cleared")
        np.testing.assert_allclose(read_pixels(camera.process_frame(depths)), 2.5, rtol=1e-5)
        assert header not in [depth.header for depth in depths]
    assert node.log.count("state cleared") == reset_count + 1  # The NaN did not reach the next frame.
    assert camera.process_frame(stats).rejected == rejected + len(invalid_frames)
    _, values = harness.wait_for_status(lambda status, _: status.level == status.OK, camera.send)
    assert "NaN" in values["last_fault"]
    assert "Traceback" not in node.log


def test_duplicate_stamps_and_time_running_backwards(harness):
    node = harness.start_node()
    depths = harness.subscribe("depth/image")
    camera = FakeCamera(harness).connect(depths)
    frame = camera.message()
    camera.process_frame(depths, frame)
    camera.send(frame)
    harness.wait_until(lambda: "Is the camera frozen?" in node.log)

    reset_count = node.log.count("state cleared")
    another = camera.message(make_wall_image(1.0))
    another.header = frame.header
    assert read_pixels(camera.process_frame(depths, another)).max() == pytest.approx(1.0)
    camera.time -= 50
    camera.process_frame(depths)
    camera.process_frame(depths)
    assert len(depths) == 4
    assert "share the stamp" in node.log and "ran backwards by 49.9" in node.log
    assert node.log.count("state cleared") == reset_count + 2


def test_image_timeout_names_topic_and_publishes_nothing(harness):
    node = harness.start_node(remappings=[("image", "front/image_raw")], env={"INPUT_TIMEOUT_S": "1"})
    depths = harness.subscribe("depth/image")
    camera = FakeCamera(harness, topic="front/image_raw").connect(depths)
    harness.node.destroy_publisher(camera.images)
    status, values = harness.wait_for_status(lambda status, _: "nothing publishes it" in status.message)
    assert (status.level, values["output_hz"]) == (status.WARN, "0.0")
    assert f"No image on {harness.namespace}/front/image_raw" in node.log
    assert not depths
    harness.wait_for_status(
        lambda status, _: status.level == status.OK, FakeCamera(harness, topic="front/image_raw").send
    )


def test_latest_frame_replaces_queued_frames_while_executor_responds(harness):
    node = harness.start_node()
    stats = harness.subscribe("depth/stats")
    camera = FakeCamera(harness).connect(stats)
    before = camera.process_frame(stats)
    harness.gate.touch()
    held = camera.send(make_wall_image(command=HOLD))
    harness.wait_until(lambda: "holding a frame" in node.log)
    newest = [camera.send() for _ in range(4)][-1]
    harness.wait_for_status(lambda _, values: int(values["dropped"]) == before.dropped + 3)
    assert harness.set_parameters(temporal="pair").successful
    harness.gate.unlink()
    harness.wait_until(lambda: stats[-1].header == newest)
    assert [message.header for message in stats] == [before.header, held, newest]


def test_the_frame_that_waited_for_the_compilation_is_not_published(harness):
    harness.gate.touch()
    node = harness.start_node(env={"HOLD_COMPILATION": "1"}, hfov=60)
    depths, camera = harness.subscribe("depth/image"), FakeCamera(harness)
    harness.wait_until(lambda: harness.node.count_publishers("depth/image"))
    harness.wait_for_status()
    harness.wait_until(lambda: "holding the compilation" in node.log, camera.send)
    harness.wait_for_status(lambda status, _: status.message == "Compiling the script")
    _, before = harness.wait_for_status()
    camera.send(make_wall_image(1.0))
    harness.wait_for_status(lambda _, values: values["received"] != before["received"])
    for _ in range(4):  # The compilation must last longer than MAX_PREPARE_DURATION_S.
        harness.wait_for_status()
    harness.gate.unlink()
    assert read_pixels(harness.wait_until(lambda: depths)[0]).max() == pytest.approx(1.0)


def test_a_failed_compilation_is_not_repeated_for_every_frame(harness):
    node = harness.start_node(env={"FAIL_COMPILATION": "1"})
    harness.subscribe("depth/image")
    status, _ = harness.wait_for_status(lambda _, values: int(values["rejected"]) >= 5, FakeCamera(harness).send)
    assert status.level == status.ERROR and "does not compile" in status.message
    assert node.log.count("compilation failed") == 1


def test_covered_lens_gives_nan_and_no_clouds_or_scan(harness):
    harness.start_node()
    message_lists = {topic: harness.subscribe(topic) for topic in TOPIC_TYPES}
    camera = FakeCamera(harness)
    camera.send_until_received(*message_lists.values())
    camera.connect(message_lists["depth/stats"])
    blind_stamps = []
    for level in (0, 255):
        message = camera.message(np.full((120, 160, 3), level, np.uint8))
        blind_stamps.append(message.header.stamp)
        assert np.isnan(read_pixels(camera.process_frame(message_lists["depth/image"], message))).all()
        stats = harness.wait_until(
            lambda: [each for each in message_lists["depth/stats"] if each.header.stamp == blind_stamps[-1]]
        )[0]
        assert stats.blind
        status, _ = harness.wait_for_status(
            lambda status, _, expected_message=stats.blind: expected_message in status.message
        )
        assert status.level == status.ERROR

    # Each topic keeps its order, so whatever was sent for those frames has arrived by now.
    assert np.isfinite(
        read_pixels(camera.send_until_received(message_lists["depth/image"], *message_lists.values())[0])
    ).all()
    for topic in ("depth/points", "depth/obstacles", "depth/clearing", "depth/scan"):
        assert not [message for message in message_lists[topic] if message.header.stamp in blind_stamps]
    harness.wait_for_status(lambda status, _: status.level == status.OK, camera.send)


def test_stalled_subscriber_does_not_block_other_subscribers(harness):
    harness.start_node()
    stalled = harness.run([sys.executable, "-c", STALLING_SUBSCRIBER, f"{harness.namespace}/depth/normals"])
    normals = harness.subscribe("depth/normals")
    camera = FakeCamera(harness)
    harness.wait_until(lambda: "stalled" in stalled.log, camera.send)
    camera.camera = Camera.from_hfov(640, 480, 60)
    camera.connect(normals)
    for _ in range(20):  # Twice what the shared memory holds.
        assert camera.process_frame(normals).width == 640


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_in_mid_inference_ends_the_node_cleanly(harness, number):
    # The node also maps its peers' segments. The profile's segment size identifies its own.
    node = harness.start_node(env={"FASTRTPS_DEFAULT_PROFILES_FILE": str(get_profile_path())})
    camera = FakeCamera(harness).connect(harness.subscribe("depth/image"))
    harness.gate.touch()
    camera.send(make_wall_image(command=HOLD))
    harness.wait_until(lambda: "holding a frame" in node.log)
    maps = Path(f"/proc/{node.popen.pid}/maps").read_text()
    segments = set(re.findall(r"/dev/shm/fastrtps_[0-9a-f]{16}$", maps, re.MULTILINE))
    own = [path for path in map(Path, segments) if path.exists() and path.stat().st_size > 2**24]
    assert len(own) == 1
    assert node.stop(number) == 0
    assert not own[0].exists()
    assert "Traceback" not in node.log


def test_a_signal_during_a_real_compilation_ends_the_node_cleanly(harness):
    node = harness.start_node(
        "depth_node", env={"STATIC_ROS_CACHE": str(harness.directory / "cache")}, backend="openvino"
    )
    harness.wait_until(lambda: "Exporting" in node.log, FakeCamera(harness).send)
    assert node.stop() == 0
    assert "Traceback" not in node.log and "Running on" not in node.log
