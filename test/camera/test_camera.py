from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from static_ros.camera import Camera, Mount, UncalibratedError, is_rectified_topic, resize_image
from static_ros.errors import InputError

K = [500.0, 0, 322.0, 0, 505.0, 236.0, 0, 0, 1]
LENSES = {
    "plumb_bob": [-0.25, 0.08, 0.002, -0.001, 0.0],
    "rational_polynomial": [0.4, -0.1, 0.001, 0.002, 0.01, 0.7, -0.05, 0.02],
    "equidistant": [0.05, -0.02, 0.004, -0.001],
}


def make_camera_info(roi=(0, 0, 0, 0), **fields):
    region = SimpleNamespace(**dict(zip(("x_offset", "y_offset", "width", "height"), roi, strict=True)))
    blank = {"distortion_model": "", "d": [], "r": [0] * 9, "p": [0] * 12, "binning_x": 0, "binning_y": 0}
    return SimpleNamespace(**{"width": 640, "height": 480, "k": K, "roi": region, **blank, **fields})


def draw_marker(size, x, y, sigma=4.0):
    columns, rows = np.meshgrid(np.arange(size[0]), np.arange(size[1]))
    return np.exp(-((columns - x) ** 2 + (rows - y) ** 2) / (2 * sigma**2)).astype(np.float32)


def compute_centroid(image):
    moments = cv2.moments(image)
    return moments["m10"] / moments["m00"], moments["m01"] / moments["m00"]


def project(camera, x, y):
    return camera.fx * x + camera.cx, camera.fy * y + camera.cy


def distort(model, d, x, y):
    """The lens models, from their equations."""
    r2 = x * x + y * y
    if model == "equidistant":
        theta = np.arctan(np.sqrt(r2))
        scale = theta * np.polyval([*d[::-1], 1], theta**2) / np.sqrt(r2)
        return x * scale, y * scale
    k1, k2, p1, p2, k3, k4, k5, k6 = [*d, 0, 0, 0][:8]
    scale = np.polyval([k3, k2, k1, 1], r2) / np.polyval([k6, k5, k4, 1], r2)
    return x * scale + 2 * p1 * x * y + p2 * (r2 + 2 * x * x), y * scale + p1 * (r2 + 2 * y * y) + 2 * p2 * x * y


@pytest.mark.parametrize("model", [None, *LENSES])
@pytest.mark.parametrize("seed", range(5))
def test_a_marker_lies_where_the_output_camera_projects_it(model, seed):
    rng = np.random.default_rng(seed)
    x, y = rng.uniform(-0.45, 0.45), rng.uniform(-0.33, 0.33)
    view = [450.0, 0, 315.0, 0, 0, 460.0, 245.0, 0, 0, 0, 1, 0] if seed % 2 else [0] * 12
    camera = Camera.from_camera_info(make_camera_info(distortion_model=model or "", d=LENSES.get(model, []), p=view))
    distorted = distort(model, LENSES[model], x, y) if model else (x, y)
    raw = draw_marker(camera.size, K[0] * distorted[0] + K[2], K[4] * distorted[1] + K[5])
    size = int(rng.integers(120, 800)), int(rng.integers(90, 600))
    assert compute_centroid(camera.rectify(raw, size)) == pytest.approx(project(camera.resized(*size), x, y), abs=0.25)


@pytest.mark.parametrize("seed", range(5))
def test_roi_and_binning_follow_the_pixels(seed):
    rng = np.random.default_rng(seed)
    left, top, bin_x, bin_y = *rng.integers(0, 100, 2), *rng.choice([1, 2, 4], 2)
    full = draw_marker((640, 480), K[0] * 0.1 + K[2], K[4] * -0.1 + K[5])
    delivered = full[top : top + 320, left : left + 480].reshape(320 // bin_y, bin_y, -1, bin_x).mean(axis=(1, 3))
    camera = Camera.from_camera_info(make_camera_info((left, top, 480, 320), binning_x=bin_x, binning_y=bin_y))
    assert camera.size == delivered.shape[::-1]
    assert compute_centroid(delivered) == pytest.approx(project(camera, 0.1, -0.1), abs=0.02)


@pytest.mark.parametrize("model", LENSES)
def test_camera_info_round_trip(model):
    camera = Camera.from_camera_info(make_camera_info(distortion_model=model, d=LENSES[model]))
    assert Camera.from_camera_info(make_camera_info(**camera.camera_info_fields())) == camera
    assert Camera.from_camera_info(make_camera_info(**camera.rectified().camera_info_fields())).lens is None


def test_pixels_outside_the_raw_image_are_invalid():
    camera = Camera.from_camera_info(make_camera_info(distortion_model="plumb_bob", d=[0.4, 0, 0, 0, 0]))
    assert camera.valid_pixels()[[0, 240], [0, 320]].tolist() == [False, True]
    assert camera.rectified().valid_pixels() is None


def test_field_of_view_and_rays():
    rays = Camera.from_hfov(200, 100, 90).rays()
    np.testing.assert_allclose(rays[[0, -1], [0, -1]], [[-0.995, -0.495, 1], [0.995, 0.495, 1]], rtol=1e-6)


def test_a_calibration_scales_to_images_of_its_shape_only():
    camera = Camera.from_hfov(640, 480, 60)
    assert camera.for_image(320, 240).intrinsics == pytest.approx(Camera.from_hfov(320, 240, 60).intrinsics)
    with pytest.raises(InputError, match="640x360"):
        camera.for_image(640, 360)


def test_downscaling_does_not_alias():
    stripes = np.tile(np.uint8([0, 255]), (1080, 960))
    assert np.ptp(resize_image(stripes, (280, 224))) <= 2


@pytest.mark.parametrize(
    ("make", "expected_message"),
    [
        (lambda: Camera.from_camera_info(make_camera_info(k=[np.nan] * 9)), "not finite"),
        (lambda: Camera.from_camera_info(make_camera_info(k=[-500, *K[1:]])), "camera matrix"),
        (lambda: Camera.from_camera_info(make_camera_info(distortion_model="omni", d=[0.1])), "omni"),
        (lambda: Camera.from_camera_info(make_camera_info(distortion_model="equidistant", d=[0.1] * 5)), "too many"),
        (lambda: Camera.from_camera_info(make_camera_info(r=[2] * 9)), "not a rotation"),
        (lambda: Camera.from_camera_info(make_camera_info(width=0)), "0x480"),
        (lambda: Camera.from_hfov(640, 480, 1.2), "degrees"),
        (lambda: replace(Camera.from_hfov(640, 480, 60), fx=0), "positive"),
        (lambda: Mount(60), "metres"),
    ],
)
def test_invalid_calibration_error_names_reason(make, expected_message):
    with pytest.raises(InputError, match=expected_message):
        make()


def test_zero_k_means_uncalibrated():
    with pytest.raises(UncalibratedError):
        Camera.from_camera_info(make_camera_info(k=[0] * 9))


def test_rectified_topics():
    assert all(map(is_rectified_topic, ["/a/image_rect", "/a/image_rect_color/compressed", "/zed/rgb/rect/image"]))
    assert not any(map(is_rectified_topic, ["/a/image_raw", "/direct/image", "/a/image_unrectified"]))
