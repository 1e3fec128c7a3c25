from types import SimpleNamespace

import numpy as np
import pytest
from rosbags.typesys import Stores, get_typestore

from static_ros.camera import Camera
from static_ros.io.clouds import read_points
from static_ros.io.encodings import decode_color, decode_depth
from static_ros.io.messages import OBSTACLE_TYPES, OUTPUT_TYPES, MessageBuilder, OutputOptions, get_stamp_seconds
from static_ros.obstacles import Scan
from static_ros.sensors.optical import OPTICAL_TO_BODY

STORE = get_typestore(Stores.ROS2_HUMBLE)
HEADER = STORE.types["std_msgs/msg/Header"](STORE.types["builtin_interfaces/msg/Time"](7, 250_000_000), "eye")
CAMERA = Camera.from_hfov(8, 6, 60)
MAPS = {
    "camera": CAMERA,
    "depth": np.full((6, 8), 2.5, np.float32),
    "normals": np.full((6, 8, 3), (0, -1, 0), np.float32),
    "uncertainty": np.full((6, 8), 0.1, np.float32),
    "min_depth": 0.15,
    "mask": np.eye(6, 8, dtype=bool),
    "color": np.full((6, 8, 3), (10, 20, 30), np.uint8),
}


def round_trip_message(topic, maps=tuple(MAPS), **options):
    """The message after a trip through CDR, built from the named maps alone."""
    result = SimpleNamespace(**{name: MAPS[name] for name in maps})
    message = MessageBuilder(STORE.types.__getitem__).output(topic, result, HEADER, OutputOptions(**options))
    return STORE.deserialize_cdr(STORE.serialize_cdr(message, OUTPUT_TYPES[topic]), OUTPUT_TYPES[topic])


@pytest.mark.parametrize("topic", OUTPUT_TYPES)
def test_every_output_has_the_images_header(topic):
    header = round_trip_message(topic).header
    assert (get_stamp_seconds(header), header.frame_id) == (7.25, "eye")


def test_each_output_holds_its_map_and_reads_no_other():
    for encoding in ("32FC1", "16UC1"):
        assert (decode_depth(round_trip_message("depth/image", ["depth"], depth_encoding=encoding)) == 2.5).all()
    assert Camera.from_camera_info(round_trip_message("depth/camera_info", ["camera"])) == CAMERA
    assert (decode_color(round_trip_message("depth/color", ["color"])) == MAPS["color"]).all()
    assert (decode_color(round_trip_message("depth/mask", ["mask"]))[..., 0] == 255 * MAPS["mask"]).all()
    assert (round_trip_message("depth/normals", ["normals"]).data.view("<f4").reshape(6, 8, 3) == MAPS["normals"]).all()
    assert (decode_color(round_trip_message("depth/normals_image", ["normals"])) == (128, 255, 128)).all()


def test_an_independent_reader_reads_the_cloud():
    points = pytest.importorskip("pointcloud2").read_points(round_trip_message("depth/points", cloud_stride=1))
    np.testing.assert_allclose(np.c_[points["x"], points["y"], points["z"]], 2.5 * CAMERA.rays().reshape(-1, 3), 1e-6)
    assert set(points["rgb"].view(np.uint32)) == {0x0A141E}
    assert round_trip_message("depth/points", cloud_max_range=1).width == 0


@pytest.mark.parametrize("is_valid", [True, False])
def test_a_blind_frame_withholds_clouds_unless_its_obstacles_are_valid(is_valid):
    points, scan = np.float32([[0, 0, 1]]), Scan(np.float32([1, np.inf]), -0.1, 0.2, 0, 5, OPTICAL_TO_BODY.T)
    inputs = SimpleNamespace(is_valid=is_valid, obstacles=points, clearing=points[:0], scan=scan)
    topics, result = [*OBSTACLE_TYPES, "depth/points", "depth/image", "/tf"], SimpleNamespace(**MAPS, blind="black")
    builder = MessageBuilder(STORE.types.__getitem__)
    messages = dict(builder.make_frame_messages(topics, result, inputs, HEADER, OutputOptions(), OPTICAL_TO_BODY))
    assert list(messages) == ["depth/obstacles", "depth/clearing", "/tf", "depth/scan"] * is_valid + ["depth/image"]
    if is_valid:
        assert read_points(messages["depth/obstacles"]).tolist() == [[1, 0, 0]]
        assert messages["/tf"].transforms[0].transform.rotation.w == pytest.approx(1)
        assert messages["depth/scan"].angle_max == pytest.approx(0.1)


def test_a_cloud_is_turned_into_a_frame_that_is_not_optical():
    builder, result = MessageBuilder(STORE.types.__getitem__), SimpleNamespace(**MAPS)
    cloud = builder.output("depth/points", result, HEADER, OutputOptions(), OPTICAL_TO_BODY)
    assert read_points(cloud)[:, 0].tolist() == [2.5] * 12
