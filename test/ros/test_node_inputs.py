import array
import signal
from dataclasses import replace

import cv2
import numpy as np
import pytest
from harness import BEST_EFFORT, CAMERA, LATCHED, RELIABLE, FakeCamera, make_header, make_wall_image, read_pixels
from sensor_msgs.msg import CameraInfo, CompressedImage
from video_encoding import encode_video

from static_ros.camera import Camera, Lens
from static_ros.node.messages import BUILDER

DISTORTED = replace(CAMERA, lens=Lens(CAMERA.intrinsics, "plumb_bob", (0.4, 0.0, 0.0, 0.0, 0.0)))


def test_cameras_that_start_later_and_restart_with_another_qos(harness):
    node = harness.start_node()
    stats = harness.subscribe("depth/stats")
    harness.wait_for_status()
    for restart, qos in enumerate((BEST_EFFORT, RELIABLE, BEST_EFFORT)):
        camera = FakeCamera(harness, qos, qos)
        camera.time += 100 * restart
        expected = f"/image, {qos.reliability.name.lower()}"
        harness.wait_until(
            lambda expected=expected: [x for x in node.log.splitlines() if "Reading Image" in x][-1].endswith(expected)
        )
        camera.send_until_received(stats)
        harness.node.destroy_publisher(camera.images)
        harness.node.destroy_publisher(camera.infos)


def test_a_reliable_camera_loses_no_large_frame(harness):
    camera = FakeCamera(harness)
    for _ in range(20):  # Sent before the node exists, so not lost.
        camera.send()
    harness.start_node()
    stats = harness.subscribe("depth/stats")
    before = camera.connect(stats).process_frame(stats).received
    camera.camera = Camera.from_hfov(1920, 1080, 70)
    for _ in range(4):
        camera.send()
    last = camera.process_frame(stats)
    assert (last.received - before, last.lost) == (5, 0)


def test_frames_lost_from_a_best_effort_camera_point_to_the_profile(harness):
    node = harness.start_node()
    camera = FakeCamera(harness, BEST_EFFORT)
    camera.send_until_received(harness.subscribe("depth/stats"))
    node.popen.send_signal(signal.SIGSTOP)
    for _ in range(5):
        camera.send(make_wall_image(size=(1600, 1200)))
    node.popen.send_signal(signal.SIGCONT)
    harness.wait_for_status(lambda _, values: int(values["lost"]) > 0, camera.send)
    harness.wait_until(lambda: "config/fastdds.xml" in node.log)


@pytest.mark.parametrize("topic", ["image/compressed", "jpeg"])
def test_compressed_images_are_recognised_by_their_type(harness, topic):
    harness.start_node(remappings=[("image", topic)])
    harness.wait_for_status()
    camera = FakeCamera(harness, message_type=CompressedImage, topic=topic)
    data = array.array("B", cv2.imencode(".png", make_wall_image(3.0)[..., ::-1])[1].tobytes())

    def frame():
        return CompressedImage(header=camera.message().header, format="rgb8; png compressed bgr8", data=data)

    (depth,) = camera.send_until_received(harness.subscribe("depth/image"), frame=frame)
    np.testing.assert_allclose(read_pixels(depth), 3.0, rtol=1e-5)


def test_h264_frames_are_decoded_although_the_pipeline_drops_frames(harness):
    node = harness.start_node()
    camera, colors = FakeCamera(harness, message_type=CompressedImage), harness.subscribe("depth/color")
    images = [np.roll(make_wall_image()[..., [1, 1, 1]], 4 * index, axis=1) for index in range(12)]
    packets = [array.array("B", bytes(packet)) for packet in encode_video(images)]

    def make_message(index=0):
        return CompressedImage(header=camera.message().header, format="h264", data=packets[index])

    camera.send_until_received(colors, frame=make_message)
    node.popen.send_signal(signal.SIGSTOP)
    headers = [camera.send(make_message(index)) for index in range(12)]
    node.popen.send_signal(signal.SIGCONT)
    harness.wait_until(lambda: colors[-1].header == headers[-1])
    assert np.abs(read_pixels(colors[-1]).astype(int) - images[-1]).mean() < 3


def test_leading_slash_is_removed_from_frame_id(harness):
    harness.start_node()
    camera = FakeCamera(harness)
    camera.frame_id = "/eye"
    outputs = camera.send_until_received(*map(harness.subscribe, ("depth/obstacles", "depth/scan")))
    assert [message.header.frame_id for message in outputs] == ["eye", "eye_scan"]


def test_latched_camera_info_serves_until_the_image_is_cropped(harness):
    latch = harness.node.create_publisher(CameraInfo, "camera_info", LATCHED)
    latch.publish(BUILDER.camera_info(CAMERA, make_header(0)))
    node = harness.start_node()
    camera, infos = FakeCamera(harness, info_qos=None), harness.subscribe("depth/camera_info")
    assert Camera.from_camera_info(camera.send_until_received(infos)[0]) == CAMERA

    camera.connect(infos).camera = Camera.pinhole(80, 60, 130, 130, 39.5, 29.5)
    harness.wait_until(lambda: "waiting for" in node.log, camera.send)
    latch.publish(BUILDER.camera_info(camera.camera, make_header(0)))
    camera.send_until_received(infos)
    assert {Camera.from_camera_info(info) for info in infos} == {camera.camera}


def test_size_and_calibration_change_in_mid_stream(harness):
    harness.start_node()
    infos = harness.subscribe("depth/camera_info")
    camera = FakeCamera(harness).connect(infos)
    for changed in (replace(CAMERA, fx=200.0, fy=200.0), Camera.from_hfov(120, 160, 50), CAMERA):
        camera.camera = changed
        camera.send_until_received(infos)
        assert Camera.from_camera_info(camera.process_frame(infos)) == changed


def test_missing_calibration_gives_hint_and_no_depth(harness, tmp_path):
    node = harness.start_node()
    infos = harness.subscribe("depth/camera_info")
    camera = FakeCamera(harness, info_qos=None)
    status, _ = harness.wait_for_status(lambda status, _: status.level == status.ERROR, camera.send)
    assert f"no CameraInfo has arrived on {harness.namespace}/camera_info" in status.message
    zeros = harness.node.create_publisher(CameraInfo, "camera_info", LATCHED)
    zeros.publish(CameraInfo(width=160, height=120))
    status, _ = harness.wait_for_status(lambda status, _: "not calibrated" in status.message, camera.send)
    assert "camera_file" in status.message and "hfov" in node.log
    assert not infos

    assert harness.set_parameters(hfov=90).successful
    assert camera.send_until_received(infos)[0].k[0] == pytest.approx(80)
    CAMERA.to_yaml(tmp_path / "camera.yaml")
    assert harness.set_parameters(hfov=0, camera_file=str(tmp_path / "camera.yaml")).successful
    assert camera.send_until_received(infos)[0].k[0] == 130
    harness.wait_for_status(lambda status, _: status.level == status.OK, camera.send)


def test_a_rectified_topic_is_not_rectified_twice(harness):
    harness.start_node(remappings=[("image", "image_rect_color")])
    camera, colors = FakeCamera(harness, topic="image_rect_color"), harness.subscribe("depth/color")
    camera.camera = DISTORTED
    image = make_wall_image()
    image[..., 2] = np.random.default_rng(0).integers(0, 256, (120, 160))
    np.testing.assert_array_equal(read_pixels(camera.send_until_received(colors, frame=lambda: image)[0]), image)
    assert harness.set_parameters(rectify="always").successful
    np.testing.assert_array_equal(read_pixels(camera.process_frame(colors, image)), DISTORTED.rectify(image))


def test_standard_qos_overrides(harness):
    overrides = {
        f"qos_overrides.{harness.namespace}/image.subscription.reliability": "best_effort",
        f"qos_overrides.{harness.namespace}/depth/image.publisher.reliability": "best_effort",
    }
    harness.start_node(**overrides)
    FakeCamera(harness).send_until_received(harness.subscribe("depth/image", qos=BEST_EFFORT))
    (reader,) = harness.node.get_subscriptions_info_by_topic("image")
    (writer,) = harness.node.get_publishers_info_by_topic("depth/image")
    assert reader.qos_profile.reliability == writer.qos_profile.reliability == BEST_EFFORT.reliability
    assert "only at start" in harness.set_parameters(**dict.fromkeys(overrides, "reliable")).reason
