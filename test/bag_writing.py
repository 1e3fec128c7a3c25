"""Write frames as bags, laid out as camera drivers do."""

from contextlib import closing

import cv2
import numpy as np

from static_ros.camera import Camera
from static_ros.data.scene import Frame
from static_ros.io.bags import BagWriter, make_header, make_message_builder
from static_ros.io.encodings import encode_depth

BUILD = make_message_builder()
START_NS = 1_700_000_000_123_456_789
COLOR_FRAME = "camera_color_optical_frame"
IMAGE, INFO = "/camera/color/image_raw", "/camera/color/camera_info"
DEPTH = "/camera/aligned_depth_to_color/image_raw"
CAMERA = Camera.from_hfov(160, 120, 60)


def make_panning_frames(count, camera=CAMERA):
    """A textured slope from 4 m (top) to 1 m (bottom) that slides a pixel a frame, at 30 Hz."""
    noise = np.random.default_rng(0).integers(0, 256, (camera.height // 4, (camera.width + count) // 4, 3), np.uint8)
    texture = cv2.resize(noise, (camera.width + count, camera.height))
    depth = np.linspace(4, 1, camera.height, dtype=np.float32)[:, None].repeat(camera.width, axis=1)
    return [Frame(f"{i:06d}", texture[:, i : i + camera.width].copy(), camera, i / 30, depth) for i in range(count)]


def compressed(data, format_name, header):
    return BUILD.message_class("sensor_msgs/msg/CompressedImage")(header, format_name, np.frombuffer(data, np.uint8))


def transform(parent, child, translation=(0, 0, 0), rotation=(0, 0, 0, 1)):
    """A TFMessage that holds the child's pose in the parent."""

    def geometry(name, *fields):
        return BUILD.message_class(f"geometry_msgs/msg/{name}")(*fields)

    pose = geometry("Transform", geometry("Vector3", *translation), geometry("Quaternion", *rotation))
    stamped = geometry("TransformStamped", make_header(START_NS, parent), child, pose)
    return BUILD.message_class("tf2_msgs/msg/TFMessage")([stamped])


def frame_messages(frames, jpeg=False):
    """Each frame's (topic, message, log time) from a RealSense with aligned depth."""
    for frame in frames:
        stamp_ns = START_NS + round(frame.stamp * 1e9)
        header = make_header(stamp_ns, COLOR_FRAME)
        if jpeg:
            data = cv2.imencode(".jpg", frame.rgb[..., ::-1])[1].tobytes()
            yield f"{IMAGE}/compressed", compressed(data, "rgb8; jpeg compressed bgr8", header), stamp_ns
        else:
            yield IMAGE, BUILD.image(frame.rgb, "rgb8", header), stamp_ns
        yield INFO, BUILD.camera_info(frame.camera, header), stamp_ns
        if frame.depth is not None:
            yield DEPTH, BUILD.image(encode_depth(frame.depth, "16UC1"), "16UC1", header), stamp_ns


def write_messages(path, messages):
    with closing(BagWriter(path)) as writer:
        for topic, message, log_ns in messages:
            writer.write(topic, message, log_ns)
    return path


def write_bag(path, frames, jpeg=False):
    """A Scene, or any other frames, as an MCAP bag directory."""
    return write_messages(path, frame_messages(frames, jpeg))
