import cv2
import numpy as np
import pytest

from static_ros.camera import Mount
from static_ros.errors import InputError

OPTICAL_TO_LINK = np.array([[0, 0, 1], [-1, 0, 0], [0, -1, 0]])


def make_urdf_transform(height, roll, pitch, yaw):
    x, y, z = (
        cv2.Rodrigues(np.radians(rotation_vector))[0] for rotation_vector in np.diag([roll, pitch, yaw]).astype(float)
    )
    transform = np.eye(4)
    transform[:3, :3], transform[:3, 3] = z @ y @ x @ OPTICAL_TO_LINK, (0.2, -0.1, height)
    return transform


def test_pitch_and_roll_are_those_of_a_urdf():
    for height, roll, pitch, yaw in np.random.default_rng(0).uniform(
        (0.1, -179, -89, -180), (3, 179, 89, 180), (50, 4)
    ):
        transform = make_urdf_transform(height, roll, pitch, yaw)
        mount, point = Mount.from_transform(transform), np.array([0.3, -0.4, 2.0])
        assert (mount.height, mount.pitch, mount.roll) == pytest.approx((height, pitch, roll))
        assert mount.height - mount.down @ point == pytest.approx((transform @ [*point, 1])[2])


def test_at_a_roll_of_90_the_floor_is_at_the_right():
    assert Mount(pitch=0, roll=90).down == pytest.approx([1, 0, 0])


def test_a_camera_that_looks_straight_down_has_no_roll():
    mount = Mount.from_transform(make_urdf_transform(1, 30, 90, 10))
    assert (mount.pitch, mount.roll) == pytest.approx((90, 0))


def test_a_camera_at_the_floor_has_an_unknown_height():
    mount = Mount.from_transform(make_urdf_transform(0, 0, 10, 0))
    assert mount.height is None and not mount.has_height_and_pitch


@pytest.mark.parametrize("fields", [{"height": 0}, {"pitch": 91}, {"roll": 400}, {"roll": float("nan")}])
def test_out_of_range_mount_is_rejected(fields):
    with pytest.raises(InputError, match=next(iter(fields))):
        Mount(**fields)
