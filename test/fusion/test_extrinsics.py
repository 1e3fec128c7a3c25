from functools import cache

import cv2
import numpy as np
import pytest
from boxes import CAMERA, WALL, box, depth_of

from static_ros.camera import Mount
from static_ros.fusion.config import ExtrinsicsConfig
from static_ros.fusion.extrinsics import ExtrinsicsEstimator

MOUNT = Mount(0.6, 9)
POSTS = [WALL, *(box(x, 3, 0.15, 2.5, 0.02) for x in (-1.7, -1.3, -0.8, 0.5, 1.1, 1.6))]
BLANK = np.zeros((224, 280, 3), np.uint8)
NO_FLOOR = np.ones((224, 280), np.float32)


@cache
def render_posts(pitch=MOUNT.pitch):
    _, indices = depth_of(POSTS, Mount(0.6, pitch), CAMERA.resized(560, 448))
    grey = np.uint8([60, 200, 120])[indices.clip(-1, 1) + 1]
    return cv2.resize(np.dstack([grey] * 3), CAMERA.size, interpolation=cv2.INTER_AREA)


@cache
def predict_without_mount(pitch_error=2.0):
    """As a network might: too large, and tilted."""
    return 1 / (1.3 * depth_of(POSTS, Mount(0.6, MOUNT.pitch + pitch_error))[0])


def estimate_mount(given, image=None, inverse_depth=None, motion=None, frame_count=6, estimator=None, start_s=0):
    """Returns the mount, the error, and the indices of the frames that needed an extra inference."""
    estimator, extra_indices = estimator or ExtrinsicsEstimator(ExtrinsicsConfig()), []
    for index in range(frame_count):
        estimator.set_given_mount(given)
        if estimator.needs_ground_check:
            extra_indices.append(index)
            prediction = predict_without_mount() if inverse_depth is None else inverse_depth
            estimator.add_prediction_without_mount(prediction, CAMERA)
        mount = estimator.estimate_mount(
            render_posts() if image is None else image, CAMERA, start_s + index / 5, motion
        )
    return mount, estimator.error, extra_indices


@pytest.mark.parametrize("pitch", [9, 6, 12, None])
def test_the_pitch_is_found_with_one_extra_inference(pitch):
    mount, error, extra_indices = estimate_mount(Mount(0.6, pitch))
    assert (mount.height, mount.pitch) == (0.6, pytest.approx(9, abs=0.2 if pitch == 9 else 0.6))
    assert (error, extra_indices) == (None, [0])


def test_the_lines_of_a_road_show_the_pitch():
    road = BLANK.copy()
    horizon = round(CAMERA.cx * 16), round((CAMERA.cy - CAMERA.fy * np.tan(np.radians(9))) * 16)
    for x in (-250, -120, 150, 300):
        corners = np.array([horizon, (2240 + 16 * x, 3584), (2800 + 16 * x, 3584)])
        cv2.fillConvexPoly(road, corners, (200,) * 3, cv2.LINE_AA, 4)
    assert estimate_mount(Mount(0.6), road, NO_FLOOR)[0].pitch == pytest.approx(9, abs=0.7)


@pytest.mark.parametrize("kind", ["rotation", "translation"])
def test_motion_shows_the_pitch_without_vertical_lines(kind):
    motion = np.eye(4)
    if kind == "rotation":
        motion[:3, :3] = cv2.Rodrigues(0.1 * MOUNT.down)[0]
    else:
        motion[:3, 3] = -0.3 * np.cross([1, 0, 0], MOUNT.down)
    mount, error, _ = estimate_mount(Mount(0.6, 12), BLANK, NO_FLOOR, motion, frame_count=12)
    assert (mount.pitch, error) == (pytest.approx(9, abs=0.7), None)


@pytest.mark.parametrize(("pitch", "hint"), [(-9, "positive looking down"), (0.157, "not radians"), (25, "about 9.")])
def test_a_contradicted_pitch_is_replaced_and_reported(pitch, hint):
    mount, error, _ = estimate_mount(Mount(0.6, pitch))
    assert mount.pitch == pytest.approx(9, abs=1) and hint in error


@pytest.mark.parametrize("height", [6.0, 0.06])
def test_a_contradicted_height_is_rejected_and_reported(height):
    mount, error, _ = estimate_mount(Mount(height, 9))
    assert mount is None and f"height of {height:g} m" in error


@pytest.mark.parametrize("source", ["lines", "ground"])
def test_one_source_does_not_overrule_a_steep_pitch(source):
    inputs = (render_posts(), NO_FLOOR) if source == "lines" else (BLANK, predict_without_mount())
    mount, error, _ = estimate_mount(Mount(0.6, 33), *inputs, frame_count=40)
    assert (mount.pitch, error) == (pytest.approx(33, abs=0.3), None)


def test_without_evidence_a_pitch_is_neither_changed_nor_invented():
    mount, error, extra_indices = estimate_mount(MOUNT, BLANK, NO_FLOOR, frame_count=100)
    assert (mount.pitch, error, extra_indices) == (pytest.approx(9, abs=0.05), None, [0])
    assert estimate_mount(Mount(0.6), BLANK, NO_FLOOR)[:2] == (None, None)


@pytest.mark.parametrize("given", [None, Mount(pitch=9), Mount(roll=180)])
def test_without_a_height_nothing_runs(given):
    assert estimate_mount(given) == (None, None, [])


def test_the_offset_follows_a_moving_head_without_extra_inference_but_not_a_corrected_setting():
    estimator, extra_count = ExtrinsicsEstimator(ExtrinsicsConfig()), 0
    for index, tilt in enumerate([0, 1, 4, 7, 4, 1, 4, 7, 4.5, 4.5]):
        options = {"frame_count": 1, "estimator": estimator, "start_s": index / 5}
        mount, _, extra_indices = estimate_mount(Mount(0.6, 12 + tilt), render_posts(9 + tilt), **options)
        extra_count += len(extra_indices)
    assert (mount.pitch, extra_count) == (pytest.approx(13.5, abs=0.6), 1)
    mount, *_ = estimate_mount(Mount(0.6, 13.5), BLANK, NO_FLOOR, **options | {"start_s": 2})
    assert mount.pitch == pytest.approx(13.5, abs=0.1)
