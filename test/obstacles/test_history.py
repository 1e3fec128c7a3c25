from types import SimpleNamespace

import numpy as np
import pytest
from boxes import box
from moving_camera import make_result

from static_ros.camera import Mount
from static_ros.geometry.point_cloud import transform_points
from static_ros.obstacles import ObstacleDetector

MOUNT = Mount(0.6, 10)
LOW_BOX, PERSON = box(0, 1.5, 0.3, 0.1), box(0, 1.5, 0.4, 1.8, 0.2)


def approach(detector, boxes, mount=MOUNT, end=1.2, motion_source="pose"):
    """Returns the last frame's obstacles in the odometry's frame."""
    previous_stamp = previous_pose = None
    for stamp, distance in enumerate(np.linspace(0, end, 9)):
        result = make_result(boxes, mount, distance, stamp / 5)
        pose = result.pose
        if motion_source != "pose":
            result.pose = None
        if motion_source == "visual" and stamp:
            transform = np.linalg.inv(pose) @ previous_pose
            result.visual_motion = SimpleNamespace(previous_stamp=previous_stamp, transform=transform)
        frame, previous_stamp, previous_pose = detector.update(result), result.stamp, pose
    return frame, transform_points(pose, frame.obstacles)


@pytest.mark.parametrize("motion_source", ["pose", "visual"])
@pytest.mark.parametrize(("mount", "height"), [(MOUNT, 0.1), (Mount(1.0, 20), 0.08)])
def test_a_low_box_below_the_view_stays_marked_where_it_is(mount, height, motion_source):
    frame, points = approach(ObstacleDetector(), [box(0, 1.5, 0.3, height)], mount, motion_source=motion_source)
    assert not frame.obstacle_mask.any()
    assert points[:, 0].min() == pytest.approx(1.5, abs=0.04)
    assert np.ptp(points[:, 1]) > 0.2 and np.abs(points[:, :2] - (1.65, 0)).max() < 0.22
    assert np.nanmin(frame.scan.ranges) == pytest.approx(0.3, abs=0.04)


def test_nothing_is_stored_without_motion_or_after_a_reset():
    assert not len(approach(ObstacleDetector(), [LOW_BOX], motion_source=None)[1])
    approach(detector := ObstacleDetector(), [LOW_BOX])
    detector.reset()
    assert not len(detector.update(make_result([LOW_BOX], MOUNT, 1.2, 2)).obstacles)


def test_a_stored_box_is_deleted_once_its_position_is_seen_to_be_floor():
    approach(detector := ObstacleDetector(), [LOW_BOX])
    assert len(detector.update(make_result([], MOUNT, 1.2, 100)).obstacles)
    assert len(detector.update(make_result([], MOUNT, 0, 101, sigma=0.6)).obstacles)
    counts = [len(detector.update(make_result([], MOUNT, 0, 102 + step / 5)).obstacles) for step in range(8)]
    assert counts[-1] == 0


def test_a_box_stays_marked_while_a_person_hides_it():
    detector = ObstacleDetector()
    detector.update(make_result([box(0, 2.2, 0.2, 0.1)], MOUNT, 0, 0))
    assert detector.update(make_result([PERSON], MOUNT, 0, 0.2)).obstacles[:, 2].max() > 2.1


def test_a_person_who_leaves_is_gone_at_once_although_their_feet_were_below_the_view():
    assert len(approach(detector := ObstacleDetector(), [PERSON], end=1.0)[1])
    assert not len(detector.update(make_result([], MOUNT, 1.0, 1.8)).obstacles)


@pytest.mark.parametrize(
    ("boxes", "sigma", "is_immediate"), [([LOW_BOX], 0.05, True), ([PERSON], 0.4, True), ([LOW_BOX], 0.4, False)]
)
def test_only_an_uncertain_low_mark_waits_and_it_is_marked_before_it_leaves_the_view(boxes, sigma, is_immediate):
    detector = ObstacleDetector()
    frames = [detector.update(make_result(boxes, MOUNT, step / 10, step / 5, sigma)) for step in range(12)]
    assert bool(len(frames[0].obstacles)) == is_immediate
    assert all(len(frame.obstacles) for frame in frames[6:])


def test_an_uncertain_low_mark_that_does_not_recur_is_never_published():
    moving, fixed = ObstacleDetector(), ObstacleDetector()
    for step in range(6):
        boxes = [box(0.25 * (step % 3 - 1), 0.8, 0.08, 0.1)]
        assert not len(moving.update(make_result(boxes, MOUNT, 0, step / 5, sigma=0.4)).obstacles)
        frame = fixed.update(make_result([box(0, 0.8, 0.08, 0.1)], MOUNT, 0, step / 5, sigma=0.4))
    assert len(frame.obstacles)


@pytest.mark.parametrize(("wall_distance", "is_valid"), [(0.7, True), (2.0, False)])
def test_a_blind_frame_is_published_only_in_front_of_a_stored_obstacle(wall_distance, is_valid):
    detector, wall = ObstacleDetector(), box(0, wall_distance, 4, 2, 0.1)
    detector.update(make_result([wall], MOUNT, 0, 0))
    blind = make_result([], MOUNT, 0.1, 0.2, blind="featureless")
    blind.depth[:] = np.nan
    frame = detector.update(blind)
    assert frame.is_valid == is_valid
    assert np.nanmin(frame.scan.ranges) == pytest.approx(wall_distance - 0.1, abs=0.03)
    assert not len(frame.clearing)
