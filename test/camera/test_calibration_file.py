import cv2
import numpy as np
import pytest

from static_ros.camera import Camera, Lens
from static_ros.errors import InputError

INTRINSICS = (500.0, 505.0, 322.0, 236.0)
CAMERA = Camera(640, 480, *INTRINSICS, Lens(INTRINSICS, "plumb_bob", (-0.25, 0.08, 1e-05, 0.0, 0.0)))
ROS = """\
image_width: 640
image_height: 480
camera_name: 0814
camera_matrix:
  rows: 3
  cols: 3
  data: [500, 0, 322, 0, 505., 236.0, 0, 0, 1]
distortion_model: plumb_bob
distortion_coefficients:
  rows: 1
  cols: 5
  data: [-0.25, 0.08, 1e-05, 0, 0]
"""
ECHO = """\
header: {stamp: {sec: 1, nanosec: 0}, frame_id: eye}
height: 480
width: 640
distortion_model: plumb_bob
d: [-0.25, 0.08, 1.0e-05, 0.0, 0.0]
k: [500.0, 0.0, 322.0, 0.0, 505.0, 236.0, 0.0, 0.0, 1.0]
roi: {x_offset: 0, y_offset: 0, height: 0, width: 0, do_rectify: false}
---
"""
BOMB = "a0: &a0 [1, 1]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 30))


def load_camera(tmp_path, content):
    (tmp_path / "camera.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return Camera.from_yaml(tmp_path / "camera.yaml")


@pytest.mark.parametrize(
    "content",
    [
        ROS,
        ROS.replace("\n", "\r\n").encode("utf-8-sig"),
        ROS.encode("utf-16"),
        ROS.replace("640", "640.0"),
        f"%YAML:1.0\n{ROS}".encode("utf-8-sig"),
        ECHO,
        ROS.replace("505., 236.0", "505, 236,0").replace("-0.25, 0.08", "-0,25, 0,08"),
        ECHO.replace(".0e", "e").replace(".", ","),
        ROS.replace("500, 0, 322, 0, 505., 236.0, 0, 0, 1", "500,0,322, 0,505,236, 0,0,1"),
        ROS.replace("500, 0, 322, 0, 505., 236.0, 0, 0, 1", "500, 0, 0, 0, 505, 0, 322, 236, 1"),
        ROS + ROS,
        ROS.replace("plumb_bob", "radtan"),
        ROS.replace("plumb_bob", "Brown Conrady"),
        ROS.replace("distortion_coefficients", "dist_coeffs"),
        ROS + BOMB,
        ROS.replace(" ", "\N{NO-BREAK SPACE}"),
    ],
    ids=[
        "ros",
        "windows",
        "utf-16",
        "float size",
        "opencv header",
        "topic echo",
        "decimal commas",
        "decimal commas in an echo",
        "spaced by rows",
        "transposed",
        "pasted twice",
        "kalibr",
        "realsense",
        "opencv names",
        "unused aliases",
        "no-break spaces",
    ],
)
def test_file_format_variants_give_the_same_camera(tmp_path, content):
    assert load_camera(tmp_path, content) == CAMERA


def test_a_file_that_opencv_wrote(tmp_path):
    storage = cv2.FileStorage(str(tmp_path / "opencv.yaml"), cv2.FILE_STORAGE_WRITE)
    storage.write("image_width", 640)
    storage.write("image_height", 480)
    storage.write("camera_matrix", np.array([[500.0, 0, 322], [0, 505, 236], [0, 0, 1]]))
    storage.write("distortion_coefficients", np.array([CAMERA.lens.coefficients]))
    storage.release()
    assert Camera.from_yaml(tmp_path / "opencv.yaml") == CAMERA


def test_a_file_without_distortion_is_a_pinhole(tmp_path):
    assert load_camera(tmp_path, ROS.partition("distortion_model")[0]) == CAMERA.rectified()


def test_camera_model_key_selects_the_lens_model(tmp_path):
    content = ECHO.replace("distortion_model: plumb_bob", "camera_model: fisheye").replace("0.0, 0.0]", "0.0]")
    assert load_camera(tmp_path, content).lens.model == "equidistant"


@pytest.mark.parametrize("name", ["~calib/cam.yaml", "/dev/zero", "a\0b", "a" * 5000], ids=lambda name: repr(name[:9]))
def test_invalid_path_raises_input_error(name):
    with pytest.raises(InputError, match=r"no such file|cannot be read"):
        Camera.from_yaml(name)


def test_round_trip(tmp_path):
    CAMERA.to_yaml(tmp_path / "camera.yaml")
    assert Camera.from_yaml(tmp_path / "camera.yaml") == CAMERA


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("", "no camera_matrix"),
        (ROS[:-10], "not valid YAML"),
        (ROS.replace("image_width: 640\n", ""), "state its image_width"),
        (ROS.replace("500, ", ""), "8 numbers"),
        (ROS.replace("500", "fx"), "other than a number"),
        (ROS.replace("500", "0"), "not calibrated"),
        (ROS.replace("distortion_coefficients", "distortion_coeficients"), "Is distortion_coeficients meant"),
        (ROS.replace("distortion_model: plumb_bob\n", "").replace("cols: 5", "cols: 4")[:-5] + "]", "two lens models"),
        (ROS.replace("-0.25, 0.08", "-0,25,0,08"), "7 numbers"),
        (ECHO.replace("-0.25, 0.08, 1.0e-05, 0.0, 0.0", "-0,25,0,08,0,0,0"), "decimal commas"),
        (ROS + "image_width: 1280\n", "image_width is repeated, as 640 and as 1280"),
        (ROS + ROS.replace("500", "600"), "camera_matrix is repeated"),
        ("k: " + "[" * 2000 + "]" * 2000, "nested too deeply"),
        (BOMB + "k: *a29", "more than 16 numbers"),
        (BOMB + ROS.replace("plumb_bob", "*a29"), "single value"),
        ("k: &k {data: *k}", "list of numbers"),
        (ROS + "#" * 300_000, "limit of 256 KB"),
    ],
    ids=lambda value: value[-20:],
)
def test_invalid_file_error_names_path_and_reason(tmp_path, content, expected_message):
    with pytest.raises(InputError, match=rf"(?s)camera\.yaml.*{expected_message}"):
        load_camera(tmp_path, content)
