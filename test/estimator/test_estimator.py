from dataclasses import replace

import cv2
import numpy as np
import pytest

from static_ros.camera import Camera, Lens, Mount
from static_ros.errors import InputError
from static_ros.estimator import DepthEstimator, network
from static_ros.model.controls import CARRY, CX, FX, HEIGHT, INTERVAL
from static_ros.runtime.backend import BackendError, Outputs
from static_ros.runtime.reference import render_corridor

CAMERA = Camera.from_hfov(224, 168, 60)
FRAMES = [render_corridor(CAMERA, 1.2, 0.05 * index) for index in range(4)]


class ScriptedBackend:
    """Returns `inverse_depth`, and records its inputs."""

    def __init__(self):
        self.inverse_depth = np.full((84, 112), 0.4, np.float32)
        self.state_level, self.frames_in_state, self.uncertainty = 1.0, 0, None

    def start_step(self, image, controls, motion=None):
        self.image, self.controls = image, controls
        self.frames_in_state += 1

    def finish_step(self):
        normals = np.random.default_rng(0).normal((0, 0, -1), 0.3, (12, 16, 3)).astype(np.float32)
        mask = np.zeros((12, 16), np.float32)
        return Outputs(self.inverse_depth, normals, mask, np.float32([self.state_level]), self.uncertainty)

    def reset(self):
        self.frames_in_state = 0


@pytest.fixture
def backend(monkeypatch):
    backend = ScriptedBackend()
    monkeypatch.setattr(network, "open_backend", lambda *_: (backend, "scripted", []))
    return backend


@pytest.fixture
def estimator(tiny_weights):
    return DepthEstimator(tiny_weights, "torch", key_frames=False)


def make_image(camera):
    return cv2.resize(FRAMES[0], camera.size)


def process_clip(estimator, frames):
    return [estimator.process(frame, CAMERA, index / 30).depth for index, frame in enumerate(frames)]


def test_a_looped_clip_gives_the_same_second_pass(estimator):
    np.testing.assert_array_equal(process_clip(estimator, FRAMES), process_clip(estimator, FRAMES))


@pytest.mark.parametrize(("mode", "history_length"), [("off", 0), ("pair", 1), ("carried", 3)])
def test_each_mode_depends_on_its_number_of_earlier_frames(estimator, mode, history_length):
    estimator.temporal = mode
    plain, altered = process_clip(estimator, FRAMES), process_clip(estimator, [FRAMES[0] // 2, *FRAMES[1:]])
    assert [not np.array_equal(*pair) for pair in zip(plain, altered, strict=True)] == [
        i <= history_length for i in range(4)
    ]


@pytest.mark.parametrize(("stamp", "continues"), [(10.2, True), (10.0, False), (9.9, False), (11.5, False)])
def test_a_repeated_stamp_backward_jump_or_long_gap_clears_the_recurrent_state(estimator, backend, stamp, continues):
    estimator.process(FRAMES[0], CAMERA, 10.0)
    estimator.process(FRAMES[1], CAMERA, stamp)
    assert backend.frames_in_state == 1 + continues
    assert backend.controls[INTERVAL] == pytest.approx(0.2 * continues)


def test_a_change_of_camera_or_mode_clears_the_state(estimator, backend):
    other = replace(CAMERA, fx=300.0)
    estimator.process(FRAMES[0], CAMERA, 0.0)
    estimator.process(FRAMES[0], other, 0.1)
    assert backend.frames_in_state == 1
    estimator.temporal = "pair"
    estimator.process(FRAMES[0], other, 0.2)
    assert (backend.frames_in_state, backend.controls[CARRY]) == (1, 0)


def test_a_mount_that_is_set_for_every_frame_keeps_the_stream(estimator, backend):
    for index in range(5):
        estimator.mount = Mount(1.2 + 0.001 * index, 0.2 * index, 0.5 * index)
        result = estimator.process(FRAMES[0], CAMERA, index / 30)
    assert (backend.frames_in_state, backend.controls[HEIGHT]) == (5, pytest.approx(1.204))
    assert (result.mount.height, result.mount.roll, result.mount_problem) == (1.204, 2, None)


def test_a_blind_frame_gives_nan_and_leaves_the_stream_as_it_was(estimator):
    unbroken = process_clip(estimator, FRAMES[:2])
    estimator.process(FRAMES[0], CAMERA, 0.0)
    blind = estimator.process(0 * FRAMES[0], CAMERA, 1 / 60)
    assert "black" in blind.blind and not blind.key_frame and not blind.mask.any()
    assert all(np.isnan(values).all() for values in (blind.depth, blind.normals, blind.uncertainty))
    np.testing.assert_array_equal(estimator.process(FRAMES[1], CAMERA, 1 / 30).depth, unbroken[1])


def test_a_nan_drops_the_frame_and_never_enters_the_next_state(estimator, backend):
    estimator.process(FRAMES[0], CAMERA, 0.0)
    backend.state_level = np.nan
    with pytest.raises(BackendError, match="NaN"):
        estimator.process(FRAMES[1], CAMERA, 0.1)
    backend.state_level = 1.0
    estimator.process(FRAMES[2], CAMERA, 0.2)
    assert backend.frames_in_state == 1


@pytest.mark.parametrize("size", [(56, 42), (640, 480), (1283, 961), (4000, 3000)])
def test_the_network_receives_the_focal_length_after_resizing(estimator, backend, size):
    camera = Camera.from_hfov(*size, 90)
    estimator.process(make_image(camera), camera, 0.0)
    assert backend.image.shape == (84, 112, 3)
    assert backend.controls[[FX, CX]] == pytest.approx([56, 55.5])


@pytest.mark.parametrize(
    ("size", "output"), [((320, 240), (320, 240)), ((2563, 1441), (640, 360)), ((9, 999), (6, 640))]
)
def test_maps_match_their_camera(estimator, backend, size, output):
    camera = Camera.from_hfov(*size, 60)
    result = estimator.process(make_image(camera), camera, 0.0)
    assert result.camera == camera.resized(*output)
    assert result.depth.shape == result.mask.shape == result.normals.shape[:2] == result.color.shape[:2] == output[::-1]
    np.testing.assert_allclose(result.depth, 2.5, rtol=1e-6)
    np.testing.assert_allclose(np.linalg.norm(result.normals, axis=2), 1, rtol=1e-5)


def test_a_marker_in_a_large_frame_back_projects_within_half_a_pixel(estimator, backend):
    camera = Camera.pinhole(2563, 1441, 1500, 1510, 1200, 700)
    frame = make_image(camera) * np.uint8([0, 1, 1])
    frame[290:311, 2190:2211] = 255
    result = estimator.process(frame, camera, 0.0)
    ray = np.average(result.camera.rays().reshape(-1, 3), axis=0, weights=result.color[..., 0].ravel())
    assert ray[:2] == pytest.approx([1000 / 1500, -400 / 1510], abs=0.5 / result.camera.fx)


def test_sky_and_far_objects_read_beyond_range(estimator, backend):
    backend.inverse_depth[:20], backend.inverse_depth[20:40] = 0, 1 / 150
    depth = estimator.process(FRAMES[0], CAMERA, 0.0).depth
    assert np.isposinf(depth[:78]).all() and np.isfinite(depth[80:]).all()


def test_what_the_lens_never_saw_is_nan(estimator, backend):
    camera = replace(CAMERA, lens=Lens(CAMERA.intrinsics, "plumb_bob", (0.4, 0.0, 0.0, 0.0, 0.0)))
    result = estimator.process(FRAMES[0], camera, 0.0)
    assert np.isnan(result.depth[0, 0]) and np.isnan(result.normals[0, 0]).all()
    assert result.depth[84, 112] == pytest.approx(2.5) and result.camera.lens is None


def test_a_reused_capture_buffer_does_not_change_a_result(estimator, backend):
    buffer = FRAMES[0].copy()
    result = estimator.process(buffer, CAMERA, 0.0)
    buffer.fill(0)
    np.testing.assert_array_equal(result.color, FRAMES[0])


def test_reversed_and_read_only_frames_work_like_plain_ones(estimator):
    view = FRAMES[0][..., ::-1].copy()[..., ::-1]
    view.flags.writeable = False
    np.testing.assert_array_equal(process_clip(estimator, [view]), process_clip(estimator, FRAMES[:1]))


def test_the_camera_may_turn_to_portrait_in_mid_stream(estimator):
    landscape, portrait = process_clip(estimator, FRAMES[:1]), Camera.from_hfov(168, 224, 50)
    assert estimator.process(make_image(portrait), portrait, 0.1).depth.shape == (224, 168)
    np.testing.assert_array_equal(estimator.process(FRAMES[0], CAMERA, 0.2).depth, landscape[0])


@pytest.mark.parametrize(
    ("frame", "stamp", "message"),
    [
        (FRAMES[0] / 255, 0.0, "not float64"),
        (FRAMES[0][..., 0], 0.0, "HxWx3"),
        (None, 0.0, "not NoneType"),
        (FRAMES[0][:100], 0.0, "224x100, but the calibration is for 224x168"),
        (FRAMES[0], np.nan, "stamp"),
    ],
)
def test_a_bad_frame_is_refused(estimator, frame, stamp, message):
    with pytest.raises(InputError, match=message):
        estimator.process(frame, CAMERA, stamp)


@pytest.mark.parametrize(
    "option",
    [{"backend": "tpu"}, {"precision": "int4"}, {"temporal": "on"}, {"size": 9}, {"output_size": -1}, {"threads": -1}],
)
def test_a_bad_option_is_named(tiny_weights, option):
    with pytest.raises(InputError, match=f"{next(iter(option))} must be"):
        DepthEstimator(tiny_weights, **option)


def test_missing_weights_are_never_replaced_by_random_ones(tmp_path):
    with pytest.raises(InputError, match="Cannot read the weights"):
        DepthEstimator(tmp_path / "missing.safetensors")


def test_objects_inside_the_minimum_range_read_minus_infinity(estimator, backend):
    backend.inverse_depth[:20] = 1 / 0.1
    result = estimator.process(FRAMES[0], CAMERA, 0.0)
    assert np.isneginf(result.depth[:38]).all() and (result.depth[42:] > result.min_depth).all()


def test_uncertainty_is_the_networks_and_nan_from_a_model_without_it(estimator, backend):
    assert np.isnan(estimator.process(FRAMES[0], CAMERA, 0.0).uncertainty).all()
    backend.uncertainty = np.full((12, 16), 0.2, np.float32)
    np.testing.assert_allclose(estimator.process(FRAMES[0], CAMERA, 0.0).uncertainty, np.full((168, 224), 0.2), 1e-6)


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_camera_on_its_side_or_head_gives_the_upright_maps_turned(estimator, turns):
    upright = estimator.process(FRAMES[0], CAMERA, 0.0)
    turned = np.rot90(FRAMES[0], turns)
    camera = Camera.pinhole(*turned.shape[1::-1], CAMERA.fx, CAMERA.fy, *(np.array(turned.shape[1::-1]) - 1) / 2)
    estimator.mount = Mount(roll=90 * turns)
    result = estimator.process(turned, camera, 0.0)
    np.testing.assert_allclose(result.depth, np.rot90(upright.depth, turns), rtol=1e-3)
    down = Mount(pitch=0, roll=90 * turns).down
    np.testing.assert_allclose(result.normals @ down, np.rot90(upright.normals[..., 1], turns), atol=1e-3)
    assert result.mount.roll == 90 * turns


@pytest.mark.parametrize("roll", [-30, 4, 100])
def test_any_roll_levels_the_horizon_and_keeps_the_maps_aligned(estimator, backend, monkeypatch, roll):
    def predict_from_brightness():
        backend.inverse_depth = 0.2 + backend.image[..., 0] / np.float32(255)
        return ScriptedBackend.finish_step(backend)

    monkeypatch.setattr(backend, "finish_step", predict_from_brightness)
    dip = CAMERA.rays() @ Mount(pitch=0, roll=roll).down
    frame = FRAMES[0].copy()
    frame[..., 0] = 128 + 150 * dip
    estimator.mount = Mount(roll=roll)
    np.testing.assert_allclose(1 / estimator.process(frame, CAMERA, 0.0).depth, 0.2 + frame[..., 0] / 255, atol=0.01)
    height, width = backend.image.shape[:2]
    assert np.ptp(backend.image[height // 2, width // 4 : -width // 4, 0]) <= 2


def test_a_failed_compilation_is_not_repeated_for_every_frame(estimator, monkeypatch):
    attempts = []

    def fail(*_):
        attempts.append(1)
        raise BackendError("no room")

    monkeypatch.setattr(network, "open_backend", fail)
    for retry_after, expected in ((300, 1), (300, 1), (0, 2)):
        monkeypatch.setattr(network, "RETRY_INTERVAL_S", retry_after)
        with pytest.raises(BackendError, match="no room"):
            estimator.process(FRAMES[0], CAMERA, 0.0)
        assert len(attempts) == expected


@pytest.mark.parametrize(
    ("sensor", "message"),
    [({"pose": np.eye(3)}, "4x4"), ({"pose": 2 * np.eye(4)}, "rotation"), ({"points": np.ones((3, 5))}, "Nx3")],
)
def test_a_malformed_pose_or_cloud_is_refused(estimator, sensor, message):
    with pytest.raises(InputError, match=message):
        estimator.process(FRAMES[0], CAMERA, 0.0, **sensor)


def test_a_clone_shares_the_model_but_not_the_state(estimator, monkeypatch):
    expected = process_clip(estimator, FRAMES)
    monkeypatch.setattr(network, "open_backend", None)
    clone = estimator.clone()
    estimator.reset()
    for index, frame in enumerate(FRAMES):
        estimator.process(frame[::-1], CAMERA, index / 30)
        np.testing.assert_array_equal(clone.process(frame, CAMERA, index / 30).depth, expected[index])
