"""Storage formats, and finding topics."""

import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from bag_writing import (
    BUILD,
    CAMERA,
    START_NS,
    compressed,
    frame_messages,
    make_panning_frames,
    transform,
    write_messages,
)
from mcap.writer import CompressionType
from mcap.writer import Writer as McapWriter
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

from static_ros.data.recording import bag_frames
from static_ros.errors import InputError
from static_ros.io import bag_topics
from static_ros.io.bags import Bag, is_bag, make_header
from static_ros.sensors.recorded import find_static_transform

TYPES = get_typestore(Stores.ROS2_JAZZY)
# Noise, so that a fraction of a compressed file contains that fraction of the frames.
NOISE = np.random.default_rng(0).integers(0, 256, (12, 120, 160, 3), np.uint8)
FRAMES = [replace(frame, rgb=rgb) for frame, rgb in zip(make_panning_frames(12), NOISE, strict=True)]


def assert_same(frames, expected=FRAMES):
    assert len(frames) == len(expected)
    for frame, original in zip(frames, expected, strict=True):
        assert np.array_equal(frame.rgb, original.rgb)
        assert np.abs(frame.depth - original.depth).max() < 0.001
        assert frame.camera == original.camera
        assert frame.stamp_ns == START_NS + round(original.stamp * 1e9)


def write_ros2(path, frames, plugin, compression="NONE"):
    writer = rosbag2.Writer(path, version=8, storage_plugin=rosbag2.StoragePlugin[plugin])
    writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
    with writer:
        connections = {}
        for topic, message, log_ns in frame_messages(frames):
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, message.__msgtype__, typestore=TYPES)
            writer.write(connections[topic], log_ns, TYPES.serialize_cdr(message, message.__msgtype__))
    return path


def write_mcap(path, frames, **options):
    """With the mcap library, and with no definitions."""
    with path.open("wb") as file:
        writer, channels = McapWriter(file, **options), {}
        writer.start("ros2")
        for topic, message, log_ns in frame_messages(frames):
            if topic not in channels:
                schema = writer.register_schema(message.__msgtype__, "ros2msg", b"")
                channels[topic] = writer.register_channel(topic, "cdr", schema)
            data = bytes(TYPES.serialize_cdr(message, message.__msgtype__))
            writer.add_message(channels[topic], log_ns, data, log_ns)
        writer.finish()
    return path


@pytest.mark.parametrize("plugin", ["MCAP", "SQLITE3"])
@pytest.mark.parametrize("compression", ["NONE", "FILE", "MESSAGE"])
def test_ros2_bag_directories(tmp_path, plugin, compression):
    path = write_ros2(tmp_path / "bag", FRAMES, plugin, compression)
    assert is_bag(path)
    assert_same(list(bag_frames(path)))


def test_a_bare_humble_file_without_definitions(tmp_path):
    path = write_ros2(tmp_path / "bag", FRAMES, "SQLITE3") / "bag.db3"
    with closing(sqlite3.connect(path)) as database:
        database.executescript("DROP TABLE message_definitions; UPDATE schema SET schema_version = 3;")
    assert_same(list(bag_frames(path)))


def test_ros1_with_transforms(tmp_path):
    with rosbag1.Writer(tmp_path / "old.bag") as writer:
        connections = {}
        for topic, message, log_ns in [("tf_static", transform("/a", "/b", (1, 2, 3)), 1), *frame_messages(FRAMES)]:
            kind = message.__msgtype__
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, kind, typestore=TYPES)
            writer.write(connections[topic], log_ns, TYPES.cdr_to_ros1(TYPES.serialize_cdr(message, kind), kind))
    assert_same(list(bag_frames(tmp_path / "old.bag")))
    with closing(Bag(tmp_path / "old.bag")) as bag:
        assert find_static_transform(bag, "b", "a")[:3, 3].tolist() == [1, 2, 3]


def test_parts_without_metadata_are_read_in_natural_order(tmp_path, caplog):
    for index in range(11):
        write_mcap(tmp_path / f"run_{index}.mcap", FRAMES[index : index + 1 + (index == 10)], use_chunking=False)
    last = tmp_path / "run_10.mcap"
    last.write_bytes(last.read_bytes()[:110_000])
    assert_same(list(bag_frames(tmp_path)), FRAMES[:11])
    assert "run_10.mcap is truncated" in caplog.text


@pytest.mark.parametrize("compression", list(CompressionType))
@pytest.mark.parametrize("chunk_size", [100_000, 10_000_000])
def test_truncated_mcap_yields_complete_frames(tmp_path, caplog, compression, chunk_size):
    path = write_mcap(tmp_path / "a.mcap", FRAMES, compression=compression, chunk_size=chunk_size)
    data = path.read_bytes()
    path.write_bytes(data[: len(data) * 3 // 4])
    frames = [frame for frame in bag_frames(path) if frame.depth is not None]
    assert 6 <= len(frames) <= 9
    assert_same(frames, FRAMES[: len(frames)])
    assert "truncated" in caplog.text


def test_mcap_truncated_at_any_offset_gives_frames_or_input_error(tmp_path):
    path = write_ros2(tmp_path / "bag", FRAMES[:3], "MCAP")
    data, counts = (path / "bag.mcap").read_bytes(), []
    for length in sorted([0, 4, 8, 20, 70, 90, *np.random.default_rng(0).integers(len(data), size=15), len(data) - 1]):
        (path / "bag.mcap").write_bytes(data[:length])
        try:
            counts.append(len(list(bag_frames(path))))
        except InputError as error:
            assert str(path) in str(error)
            counts.append(0)
    assert counts == sorted(counts)
    assert set(counts) == {0, 1, 2, 3}


@pytest.mark.parametrize("name", ["a.mcap", "a.db3", "a.bag"])
def test_invalid_bag_error_names_path(tmp_path, name):
    (tmp_path / name).write_bytes(b"not a bag" * 100)
    with pytest.raises(InputError, match=f"cannot read the bag .*{name}"):
        Bag(tmp_path / name)


def write_driver_bag(path, prefix, layout):
    """Each line of `layout` is a topic, its encoding or kind, and its frame."""
    messages = []
    for topic, kind, frame in map(str.split, layout.strip().splitlines()):
        header = make_header(START_NS, frame)
        if kind == "info":
            message = BUILD.camera_info(CAMERA, header)
        elif kind == "cloud":
            message = BUILD.cloud(np.ones((1, 3)), np.ones((1, 3)), header)
        elif "compressed" in topic:
            message = compressed(b"", kind, header)
        else:
            message = BUILD.image(np.zeros((2, 2), np.uint8), kind, header)
        messages.append((f"{prefix}/{topic}", message, START_NS))
    return closing(Bag(write_messages(path, messages)))


# The first three lines of each are the image, the CameraInfo and the reference to find.
DRIVERS = {
    "/camera/camera": """
        color/image_raw rgb8 color
        color/camera_info info color
        aligned_depth_to_color/image_raw 16UC1 color
        color/image_raw/compressed jpeg color
        aligned_depth_to_color/camera_info info color
        depth/image_rect_raw 16UC1 depth
        depth/camera_info info depth
        depth/color/points cloud depth
        infra1/image_rect_raw mono8 infra1
        infra1/camera_info info infra1""",
    "/zed/zed_node": """
        rgb/image_rect_color bgra8 left
        rgb/camera_info info left
        depth/depth_registered 32FC1 left
        rgb_raw/image_raw_color bgra8 left
        rgb_raw/camera_info info left
        rgb_gray/image_rect_gray mono8 left
        left/image_rect_color bgra8 left
        left/camera_info info left
        right/image_rect_color bgra8 right
        stereo/image_rect_color bgra8 center
        confidence/confidence_map 32FC1 left
        point_cloud/cloud_registered cloud left_body""",
    "/zed5/zed_node": """
        rgb/color/rect/image/compressed jpeg left
        rgb/color/rect/camera_info info left
        depth/depth_registered/compressedDepth 32FC1;compressedDepth left""",
    "/oak": """
        rgb/image_rect bgr8 rgb
        rgb/camera_info info rgb
        stereo/image_raw 16UC1 rgb
        rgb/image_raw bgr8 rgb
        rgb/preview/image_raw bgr8 rgb
        rgb/preview/camera_info info rgb
        left/image_raw mono8 left
        stereo/camera_info info rgb
        points cloud rgb""",
    "/orbbec": """
        color/image_raw rgb8 color
        color/camera_info info color
        depth/image_raw 16UC1 depth
        depth/camera_info info depth
        ir/image_raw 16UC1 depth
        left_ir/image_raw mono16 depth
        depth_registered/points cloud color""",
    "/device_0": """
        sensor_1/Color_0/image/data rgb8 0
        sensor_1/Color_0/info/camera_info info none
        sensor_0/Depth_0/image/data mono16 0
        sensor_0/Depth_0/info/camera_info info none
        sensor_0/Infrared_1/image/data 8UC1 0
        sensor_0/Infrared_1/info/camera_info info none""",
    "/lidar_and_own_output": """
        camera/image_raw rgb8 camera
        camera/camera_info info camera
        velodyne_points cloud velodyne
        depth/image 32FC1 camera
        depth/color rgb8 camera
        depth/points cloud camera
        depth/mask mono8 camera""",
}


@pytest.mark.parametrize("prefix", DRIVERS)
def test_drivers_topics_are_found(tmp_path, prefix):
    with write_driver_bag(tmp_path / "bag", prefix, DRIVERS[prefix]) as bag:
        image = bag_topics.find_color(bag, None)
        actual = image, bag_topics.find_camera_info(bag, image, None), bag_topics.find_reference(bag, image, None)
    assert actual == tuple(f"{prefix}/{line.split()[0]}" for line in DRIVERS[prefix].strip().splitlines()[:3])


def test_ambiguity_lists_the_candidates_and_the_option(tmp_path):
    layout = """
        front/color/image_raw rgb8 front
        rear/image_raw mono8 rear
        rear/camera_info info rear
        top/points cloud top
        low/points cloud low"""
    with write_driver_bag(tmp_path / "bag", "", layout) as bag:
        with pytest.raises(InputError, match=r"(?s)/front/color/image_raw.*/rear/image_raw.*image_topic"):
            bag_topics.find_color(bag, None)
        with pytest.raises(InputError, match=r"(?s)no /typo.*/front/color/image_raw"):
            bag_topics.find_color(bag, "/typo")
        image = bag_topics.find_color(bag, "front/color/image_raw")
        with pytest.raises(InputError, match=r"(?s)/rear/camera_info.*camera_info_topic"):
            bag_topics.find_camera_info(bag, image, None)
        with pytest.raises(InputError, match=r"(?s)/low/points.*/top/points.*reference_topic"):
            bag_topics.find_reference(bag, image, None)
        assert bag_topics.find_reference(bag, image, "none") is None
