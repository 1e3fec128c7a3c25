"""Calibrations with common driver errors, and images that change in mid-stream."""

import numpy as np
import pytest
from test_camera import make_camera_info

from static_ros.camera import CalibrationResolver, Camera, CameraOptions
from static_ros.errors import InputError

SIZE = (640, 480)
TRUE = Camera.pinhole(*SIZE, 500, 505, 322, 236)
DISTORTED = {"distortion_model": "plumb_bob", "d": [-0.2, 0.1, 0, 0, 0]}


def make_k(fx, fy, cx, cy):
    return [fx, 0, cx, 0, fy, cy, 0, 0, 1]


def make_p(*intrinsics):
    return np.c_[np.reshape(make_k(*intrinsics), (3, 3)), np.zeros(3)].ravel()


def resolve_camera(message, size=SIZE, topic="/image_raw", **options):
    return CalibrationResolver(CameraOptions(**options), topic).resolve_camera(size, message)


DOUBLE, TWICE = {"width": 1280, "height": 960}, {"binning_x": 2, "binning_y": 2}
UNBINNED, UNCROPPED = make_k(1000, 1010, 644.5, 472.5), make_k(500, 505, 642, 476)
REPAIRED = {
    "K is binned": make_camera_info(**DOUBLE, **TWICE),
    "K and the size are binned": make_camera_info(**TWICE),
    "the size is binned": make_camera_info(k=UNBINNED, **TWICE),
    "the ROI is binned": make_camera_info((0, 0, *SIZE), k=UNBINNED, **DOUBLE, **TWICE),
    "K is cropped": make_camera_info((320, 240, *SIZE), **DOUBLE),
    "K is cropped in one direction": make_camera_info((0, 120, *SIZE), height=720),
    "K and the size are cropped": make_camera_info((320, 240, *SIZE)),
    "the size is cropped": make_camera_info((320, 240, *SIZE), k=UNCROPPED),
    "K is cropped and binned": make_camera_info((640, 480, 1280, 960), width=2560, height=1920, **TWICE),
    "P is stale": make_camera_info(p=make_p(277, 277, 160, 120)),
}
INCOMPLETE = {
    "no size": make_camera_info(width=0, height=0),
    "P alone": make_camera_info(k=[0] * 9, p=make_p(*TRUE.intrinsics)),
    "K is the identity": make_camera_info(k=make_k(1, 1, 0, 0), p=make_p(*TRUE.intrinsics)),
    "P is the identity": make_camera_info(p=make_p(1, 1, 0, 0)),
}


@pytest.mark.parametrize("case", [*REPAIRED, *INCOMPLETE])
def test_unambiguous_calibration_errors_are_repaired(case, caplog):
    assert resolve_camera((REPAIRED | INCOMPLETE)[case]) == TRUE
    assert bool(caplog.text) == (case in REPAIRED)


@pytest.mark.parametrize("seed", range(20))
def test_a_correct_roi_and_binning_are_never_repaired(seed, caplog):
    rng = np.random.default_rng(seed)
    centre, (left, top), binning = (1280, 960) * rng.uniform(0.43, 0.57, 2), rng.integers(0, 480, 2), 1 + seed % 2
    message = make_camera_info(
        (left, top, *SIZE), k=make_k(900, 900, *centre), binning_x=binning, binning_y=binning, **DOUBLE
    )
    size = 640 // binning, 480 // binning
    assert resolve_camera(message, size) == resolve_camera(message, size, trust_calibration=True)
    assert not caplog.text


@pytest.mark.parametrize(
    ("message", "expected_message"),
    [
        (make_camera_info(k=make_k(277, 277, 160, 120)), "principal point"),
        (make_camera_info(k=make_k(500, 500, 0, 0)), "principal point"),
        (make_camera_info(k=make_k(500, 500, 640, 240)), "principal point"),
        (make_camera_info(k=make_k(500, 500, 424, 240), width=0, height=0), "principal point"),
        (make_camera_info(k=make_k(320, 240, 320, 240)), "placeholder"),
        (make_camera_info(k=make_k(3.6, 3.6, 320, 240)), "not in pixels"),
        (make_camera_info(k=make_k(5000, 500, 320, 240)), "too far apart"),
        (make_camera_info((160, 120, 320, 240)), "320x240 pixels"),
        (make_camera_info((100, 0, 600, 480), width=660), "ROI reaches outside"),
    ],
)
def test_inconsistent_calibration_is_rejected_unless_trusted(message, expected_message):
    with pytest.raises(InputError, match=f"{expected_message}.*trust_calibration"):
        resolve_camera(message)
    if "outside" not in expected_message:
        assert resolve_camera(message, trust_calibration=True).size == SIZE


@pytest.mark.parametrize("intrinsics", [(320, 320, 320, 240), (1400, 1400, 20, 230), (400, 700, 300, 260)])
def test_unusual_but_real_cameras_pass(intrinsics):
    """A simulator's 90 degrees, a rectified stereo pair, and a stretched image."""
    assert resolve_camera(make_camera_info(k=make_k(*intrinsics))).intrinsics == intrinsics


def test_p_alone_cannot_undo_distortion():
    message = make_camera_info(k=[0] * 9, p=make_p(*TRUE.intrinsics), **DISTORTED)
    assert resolve_camera(message, topic="/image_rect") == TRUE
    with pytest.raises(InputError, match="not calibrated"):
        resolve_camera(message)


@pytest.mark.parametrize(
    ("topic", "mode", "is_distorting"),
    [("/image", "auto", True), ("/image_rect", "auto", False), ("/image", "never", False), ("/rect", "always", True)],
)
def test_rectify(topic, mode, is_distorting):
    assert (resolve_camera(make_camera_info(**DISTORTED), topic=topic, rectify=mode).lens is not None) == is_distorting


def test_scaled_calibration_is_logged_once(caplog):
    resolver = CalibrationResolver(CameraOptions())
    assert [resolver.resolve_camera((320, 240), make_camera_info()).fx for _ in range(2)] == [250, 250]
    assert caplog.text.count("640x480 is scaled to the image's 320x240") == 1
    assert "fx 250.0" in resolver.description and "scaled" in resolver.description


@pytest.mark.parametrize("source", ["info", "file", "hfov"])
def test_a_new_size_in_mid_stream_may_be_a_crop(source, tmp_path):
    TRUE.to_yaml(tmp_path / "camera.yaml")
    options = {"info": {}, "file": {"camera": tmp_path / "camera.yaml"}, "hfov": {"hfov": 60}}[source]

    def compute_focal_ratio(resolver):
        return (
            resolver.resolve_camera(SIZE, make_camera_info()).fx
            / resolver.resolve_camera((320, 240), make_camera_info()).fx
        )

    stream = CalibrationResolver(CameraOptions(**options))
    with pytest.raises(InputError, match="may be a crop"):
        compute_focal_ratio(stream)
    assert stream.resolve_camera(SIZE, make_camera_info()).size == SIZE
    assert compute_focal_ratio(CalibrationResolver(CameraOptions(**options), stills=True)) == pytest.approx(2)
    assert compute_focal_ratio(CalibrationResolver(CameraOptions(**options, trust_calibration=True))) == pytest.approx(
        2
    )
