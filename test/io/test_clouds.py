from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from static_ros.camera import Camera
from static_ros.errors import InputError
from static_ros.geometry.point_cloud import depth_to_points, points_to_depth
from static_ros.io.clouds import FLOAT32, FLOAT64, read_points

CAMERA = Camera.from_hfov(640, 480, 70)
GREY = np.full((480, 640, 3), 128, np.uint8)


def make_constant_depth(metres):
    return np.full((480, 640), metres, np.float32)


@pytest.mark.parametrize("seed", range(6))
def test_points_lie_on_their_plane_and_carry_their_pixels_colour(seed):
    rng = np.random.default_rng(seed)
    normal, stride = np.array([*rng.uniform(-0.5, 0.5, 2), 1]), 1 + seed
    rgb = rng.integers(0, 256, GREY.shape, np.uint8)
    points, colors = depth_to_points((2.5 / (CAMERA.rays() @ normal)).astype(np.float32), CAMERA, rgb, stride)
    assert len(points) == (480 // stride) * (640 // stride)
    np.testing.assert_allclose(points @ normal, 2.5, rtol=1e-5)
    columns, rows = np.rint(points[:, :2] / points[:, 2:] * CAMERA.fx + (CAMERA.cx, CAMERA.cy)).astype(int).T
    np.testing.assert_array_equal(colors, rgb[rows, columns])


@pytest.mark.parametrize("stride", [1, 2, 4])
@pytest.mark.parametrize("sigma", [1, 2, 4])
@pytest.mark.parametrize("edge", [np.s_[:, :301], np.s_[203:]])
def test_a_blurred_step_leaves_no_points_in_between(edge, sigma, stride):
    depth = make_constant_depth(4)
    depth[edge] = 1
    for blurred in (cv2.GaussianBlur(depth, None, sigma), 1 / cv2.GaussianBlur(1 / depth, None, sigma)):
        z = depth_to_points(blurred, CAMERA, GREY, stride)[0][:, 2]
        assert not ((z > 1.15) & (z < 3.7)).any()
        assert len(z) > 0.9 * depth.size / stride**2


@pytest.mark.parametrize("stride", [1, 2, 4])
def test_a_grazing_floor_and_a_thin_pole_survive(stride):
    down = CAMERA.rays()[..., 1]
    depth = np.where(down > 0, 0.2 / down, np.inf).astype(np.float32)  # A camera 0.2 m high.
    floor, _ = depth_to_points(depth, CAMERA, GREY, stride, max_range=10)
    assert len(floor) >= 0.99 * (depth <= 10).sum() / stride**2
    depth = make_constant_depth(4)
    depth[:, 333] = 1
    points, _ = depth_to_points(depth, CAMERA, GREY, stride)
    assert (points[:, 2] == 1).sum() == 480 // stride


def test_sky_invalid_and_out_of_range_pixels_give_no_points():
    depth = np.repeat(np.float32([np.inf, np.nan, -np.inf, 0, 0.05, 30, 2, 2]), 60)[:, None].repeat(640, 1)
    points, _ = depth_to_points(depth, CAMERA, GREY, 1, 0.1, 20)
    assert set(points[:, 2]) == {2}


def test_the_z_buffer_keeps_the_nearest_point_ahead_in_each_pixel():
    ray = CAMERA.rays()[100, 200]
    depth = points_to_depth(np.array([3 * ray, 2 * ray, -ray, np.nan * ray, (9, 0, 1)]), CAMERA)
    assert depth[100, 200] == 2 and np.count_nonzero(depth) == 1


def make_cloud_message(points, dtype="<f4", padding=0):
    """Two rows of points, with another field before x and the axes out of order."""
    records = np.zeros(len(points), [("ring", "u2"), ("z", dtype), ("x", dtype), ("y", dtype)])
    records["x"], records["y"], records["z"] = points.T
    rows = np.pad(records.view(np.uint8).reshape(2, -1), ((0, 0), (0, padding)))
    datatype = FLOAT32 if dtype.endswith("4") else FLOAT64
    return SimpleNamespace(
        fields=[SimpleNamespace(name=name, offset=records.dtype.fields[name][1], datatype=datatype) for name in "xyz"],
        width=len(points) // 2,
        height=2,
        is_bigendian=dtype.startswith(">"),
        point_step=records.itemsize,
        row_step=rows.shape[1],
        data=rows.tobytes(),
    )


@pytest.mark.parametrize("dtype", ["<f4", ">f4", "<f8"])
def test_reading_any_layout(dtype):
    points = np.random.default_rng(0).normal(size=(10, 3)).astype(np.float32)
    points[0, 1] = np.nan
    np.testing.assert_array_equal(read_points(make_cloud_message(points, dtype, padding=5)), points[1:])


def test_truncated_cloud_is_rejected():
    message = make_cloud_message(np.ones((10, 3)))
    message.data = message.data[:-1]
    with pytest.raises(InputError, match="truncated"):
        read_points(message)
