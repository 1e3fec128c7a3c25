"""Keyframe selection, and the maps of the frames between."""

import cv2
import numpy as np
import pytest
from drives import CAMERA, Panel, make_obstacle, make_pose
from scripted_network import compute_error

from static_ros.estimator import network


def test_propagated_frames_follow_the_motion_and_its_change_of_depth(harness):
    box, poses = [make_obstacle(2, 0.6, 0.7)], [make_pose(0.012 * i, 0.003 * i, 0.002 * i) for i in range(12)]
    frames = [harness.process_frame(box, pose) for pose in poses]
    assert sum(result.key_frame for result, *_ in frames) <= 3
    for result, truth, mask in frames:
        assert np.median(compute_error(result, truth)) < 0.005 and np.median(compute_error(result, truth)[mask]) < 0.005
        assert result.mask.mean() < 0.01 and np.median(result.uncertainty) == pytest.approx(0.1, rel=0.01)
    result, _, mask = frames[5]
    assert not result.key_frame
    np.testing.assert_allclose(
        result.normals[tuple(np.argwhere(mask).mean(0).astype(int))], -poses[5][2, :3], atol=2e-3
    )
    np.testing.assert_allclose(result.visual_motion.transform, np.linalg.inv(poses[5]) @ poses[4], atol=3e-3)


def test_the_network_carries_its_state_across_keyframes_with_the_trackers_motion(harness):
    keys = [index for index in range(10) if harness.process_frame(at=make_pose(yaw=0.004 * index))[0].key_frame]
    interval_s, carry, motion = harness.calls[1]
    assert (interval_s, carry) == (pytest.approx(keys[1] / 30), 1) and interval_s > 0.2
    assert 7 * motion[0, 16, 20] == pytest.approx(CAMERA.fx * 0.004 * keys[1], rel=0.03)


def test_a_static_scene_gets_a_keyframe_with_age_but_not_for_a_step_of_exposure(harness):
    def brighten(rgb):
        return cv2.convertScaleAbs(rgb, alpha=1.1 if harness.stamp > 0.11 else 1)

    assert [index for index in range(10) if harness.process_frame(edit=brighten)[0].key_frame] == [0, 8]


def test_rolling_bands_make_no_keyframe_and_no_flicker(harness):
    def add_bands(rgb):
        phase = 2 * np.pi * (np.arange(len(rgb)) / 60 + 10 * harness.stamp)
        return (rgb * (0.9 + 0.1 * np.sin(phase))[:, None, None]).astype(np.uint8)

    frames = [harness.process_frame(edit=add_bands) for _ in range(8)]
    assert sum(result.key_frame for result, *_ in frames) == 1
    assert max(compute_error(result, truth).mean() for result, truth, _ in frames) < 0.004


@pytest.mark.parametrize("size", [(0.11, 0.11), (0.04, 0.38), (3, 0.1)])
@pytest.mark.parametrize("color", [(190, 90, 70), (140, 160, 190)])
def test_a_small_or_thin_object_shows_in_the_frame_in_which_it_appears(harness, size, color):
    for index in range(3):
        harness.process_frame(at=make_pose(yaw=0.003 * index))
    panel = Panel((0.1, -0.8, 1), size, color=color, contrast=2)
    result, truth, mask = harness.process_frame([panel], make_pose(yaw=0.009))
    assert result.key_frame and np.median(compute_error(result, truth)[mask]) < 0.01


@pytest.mark.parametrize("pose", [make_pose(yaw=0.15), make_pose(z=0.15)])
def test_a_large_new_view_or_a_fast_approach_makes_a_keyframe(harness, pose):
    harness.process_frame()
    assert harness.process_frame(at=pose)[0].key_frame


@pytest.mark.parametrize("setting", [{"key_frames": False}, {"temporal": "pair"}, {"temporal": "off"}, {}])
def test_the_network_runs_on_every_frame_if_asked_or_if_it_is_as_fast_as_warping(harness, setting, monkeypatch):
    for name, value in setting.items():
        setattr(harness.estimator, name, value)
    monkeypatch.setattr(network, "WARP_DURATION_S", 0 if setting else np.inf)
    assert all(harness.process_frame()[0].key_frame for _ in range(3))
