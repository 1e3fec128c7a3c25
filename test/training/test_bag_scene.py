from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from bag_writing import CAMERA, make_panning_frames, write_bag, write_messages
from fake_estimator import make_fake_result
from robot_messages import START, drive, render_room_depth

from static_ros.camera import Camera, Mount
from static_ros.data.readers.scene_directory import read_scene
from static_ros.data.recording import BagOptions
from static_ros.errors import InputError
from static_ros.sensors.recorded import SensorOptions
from static_ros.training import bag_labels, bag_scene


@pytest.fixture
def extract(tmp_path):
    def extract_scene(bag, **options):
        bag_scene.extract_bag(bag, BagOptions(**options), tmp_path / "frames")
        return read_scene(tmp_path / "frames")

    return extract_scene


@pytest.fixture
def estimator(monkeypatch):
    """A fake estimator that reads twice too far before the first scan, and 5% too far after it."""
    sources = []

    def process(rgb, camera, stamp, pose, points):
        sources.extend(["range+video"] * (points is not None))
        depth = render_room_depth(stamp - START) * np.float32(1.05 if sources else 2)
        return make_fake_result(depth, camera, scale_source=sources[-1] if sources else "video")

    monkeypatch.setattr(bag_labels, "DepthEstimator", lambda *_, **__: SimpleNamespace(process=process))


@pytest.mark.parametrize("count", [14, 16, 31])
def test_long_bag_is_subsampled_to_max_frame_count(tmp_path, monkeypatch, extract, count):
    monkeypatch.setattr(bag_scene, "MAX_FRAME_COUNT", 15)
    scene = extract(write_bag(tmp_path / "bag", make_panning_frames(count)))
    assert len(scene) == min(count, 15) and int(scene[-1].name) >= count - 3
    assert scene.mount is None


def test_invalid_images_are_skipped(tmp_path, extract):
    frames = make_panning_frames(7)
    frames[2] = replace(frames[2], rgb=0 * frames[2].rgb)
    assert [int(frame.name) for frame in extract(write_bag(tmp_path / "bag", frames))] == [0, 1, 3, 4, 5, 6]


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_rolled_cameras_frames_are_stored_upright_with_its_mount(tmp_path, extract, turns):
    upright = make_panning_frames(5)
    camera = Camera.pinhole(120, 160, CAMERA.fy, CAMERA.fx, CAMERA.cy, CAMERA.cx) if turns % 2 else CAMERA
    rolled = [
        replace(frame, rgb=np.rot90(frame.rgb, turns).copy(), depth=np.rot90(frame.depth, turns).copy(), camera=camera)
        for frame in upright
    ]
    scene = extract(write_bag(tmp_path / "bag", rolled), camera_height=0.3, camera_pitch=10, camera_roll=90 * turns)
    assert scene.mount == Mount(0.3, 10) and scene[0].camera.intrinsics == pytest.approx(CAMERA.intrinsics)
    np.testing.assert_array_equal(scene[0].rgb, upright[0].rgb)
    np.testing.assert_allclose(scene[0].depth, upright[0].depth, atol=0.002)


def test_missing_pitch_is_estimated_from_floor(tmp_path, extract):
    frames = [replace(frame, depth=render_room_depth(0)) for frame in make_panning_frames(5)]
    mount = extract(write_bag(tmp_path / "bag", frames), camera_height=0.6).mount
    assert (mount.height, mount.pitch) == pytest.approx((0.6, 8), abs=0.3)


def test_scan_only_labels_combine_corrected_depth_and_returns(tmp_path, extract, estimator):
    scene = extract(write_messages(tmp_path / "bag", drive(9, scans=(3, 6))))
    assert [int(frame.name) for frame in scene] == [3, 4, 5, 6, 7, 8]
    assert (scene.mount.height, scene.mount.pitch) == pytest.approx((0.6, 8))
    ratio = scene[0].depth / render_room_depth(0.1)
    assert np.median(ratio) == pytest.approx(1.05, abs=0.001) and (np.abs(ratio - 1) < 0.01).sum() > 40


def test_bag_without_range_or_odometry_is_rejected_without_output(tmp_path, extract, estimator):
    with pytest.raises(InputError, match="0 frames to learn from"):
        extract(write_messages(tmp_path / "bag", drive(6)), sensors=SensorOptions(scan_topic="none"))
    assert [path.name for path in tmp_path.iterdir()] == ["bag"]
