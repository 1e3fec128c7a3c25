from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
from bag_writing import BUILD, CAMERA, IMAGE, INFO, write_messages
from robot_messages import CAMERA_LINK, FIXED_LINKS, OPTICAL, START, header, rigid, scan, tf

from static_ros.data.recording import bag_frames
from static_ros.geometry.se3 import invert_transform, make_transform
from static_ros.sensors.clock_offset import ClockOffsetEstimator
from static_ros.sensors.optical import OPTICAL_TO_BODY

EXTRINSICS = CAMERA_LINK @ OPTICAL_TO_BODY


def get_camera_pose(time, yaw_scale=1.0):
    yaw = yaw_scale * (0.5 * np.sin(1.7 * time) + 0.3 * np.sin(2.9 * time + 1))
    return make_transform(np.array([0, 0, yaw]), (0.4 * time, 0, 0)) @ EXTRINSICS


def get_motion(start, end, get_pose=get_camera_pose):
    return invert_transform(get_pose(end)) @ get_pose(start)


def estimate_offsets(times, offset_s=0.0, get_odometry=get_camera_pose, measure=get_motion, odometry_delay_s=0.0):
    """The images at `times` are stamped `offset_s` early. Odometry is available up to the current time."""
    estimator, rng, offsets = ClockOffsetEstimator(), np.random.default_rng(0), []
    for start, end in pairwise(times):

        def lookup_pose(stamp, latest=end - odometry_delay_s + 1e-6):
            return get_odometry(stamp) if stamp <= latest else None

        noise = make_transform(rng.normal(0, 0.002, 3), rng.normal(0, 0.005, 3))
        estimator.add_motion(start - offset_s, end - offset_s, noise @ measure(start, end), lookup_pose)
        offsets.append(estimator.offset_s)
    return np.array(offsets)


@pytest.mark.parametrize("offset_s", [0.15, 0.4, 0.9])
def test_early_stamps_are_corrected_within_three_motions(offset_s):
    offsets = estimate_offsets(np.arange(0, 2, 0.2), offset_s)
    np.testing.assert_allclose(offsets[2:], offset_s, atol=0.025)


@pytest.mark.parametrize("offset_s", [-0.8, -0.3, 0.1, 0.6])
@pytest.mark.parametrize("rate_hz", [5, 30])
def test_offset_converges_without_wrong_intermediate_estimates(offset_s, rate_hz):
    offsets = estimate_offsets(np.arange(0, 2.5, 1 / rate_hz), offset_s)
    assert offsets[-1] == pytest.approx(offset_s, abs=0.04)
    np.testing.assert_allclose(offsets[offsets != 0], offset_s, atol=0.06)


def measure_with_outliers(start, end):
    rng = np.random.default_rng(round(1000 * start))
    return make_transform(rng.normal(0, 0.05, 3), (0, 0, 0)) if rng.random() < 0.3 else get_motion(start, end)


@pytest.mark.parametrize(
    "condition",
    [
        {},
        {"odometry_delay_s": 0.3},
        {"get_odometry": lambda time: get_camera_pose(time, yaw_scale=1.15)},
        {"get_odometry": lambda time: get_camera_pose(time) @ rigid(pitch=40)},
        {"measure": measure_with_outliers},
        {"measure": lambda start, end: np.eye(4)},
    ],
    ids=["exact", "late odometry", "yaw scale error", "wrong extrinsics", "tracking outliers", "frozen image"],
)
def test_synchronized_clocks_give_no_offset(condition):
    assert not estimate_offsets(np.arange(0, 8, 0.1), **condition).any()


def test_offset_is_removed_after_clocks_are_synchronized():
    estimator = ClockOffsetEstimator()
    estimator.offset_s = 0.4
    for end in np.arange(1, 6) * 0.2:
        estimator.add_motion(end - 0.2, end, get_motion(end - 0.2, end), get_camera_pose)
    assert estimator.offset_s == 0


@pytest.mark.parametrize("scan_offset_s", [0.0, 0.4], ids=["scanner on odometry's clock", "scanner on camera's clock"])
def test_frame_through_corrects_later_poses_and_scans_of_a_bag(tmp_path, caplog, scan_offset_s):
    offset_s, times = 0.4, np.arange(0, 1.6, 0.2)
    messages = [("/tf_static", tf(0, *FIXED_LINKS), 0)]
    for time in np.arange(-10, 40) * 0.05:
        base_pose = get_camera_pose(time) @ invert_transform(EXTRINSICS)
        messages += [("/tf", tf(time, ("odom", "base_footprint", base_pose)), time)]
    for index, time in enumerate(times):
        image_header = header(time - offset_s, f"/{OPTICAL}")
        messages += [
            ("/scan", scan(time - scan_offset_s, np.full(10 + index, 2.0)), time),
            (INFO, BUILD.camera_info(CAMERA, image_header), time),
            (IMAGE, BUILD.image(np.zeros((120, 160, 3), np.uint8), "rgb8", image_header), time),
        ]
    records = [(topic, message, round((START + time) * 1e9)) for topic, message, time in messages]

    def process(rgb, camera, stamp, pose, points):
        time = stamp - START + offset_s
        return SimpleNamespace(visual_motion=(stamp - 0.2, get_motion(time - 0.2, time)) if time > 0.1 else None)

    for frame in bag_frames(write_messages(tmp_path / "bag", sorted(records, key=lambda record: record[2]))):
        frame.through(SimpleNamespace(process=process))
    np.testing.assert_allclose(frame.pose, get_camera_pose(times[-1]), atol=0.02)
    assert (len(frame.points), frame.frame_id) == (10 + len(times) - 1, OPTICAL)
    assert caplog.text.count("clock offset of -0.4") == 1
