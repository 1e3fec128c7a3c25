import numpy as np
from drives import CAMERA
from hypothesis import given, settings
from hypothesis import strategies as st

from static_ros.geometry.se3 import invert_transform, make_transform, scale_transform, to_rotation_vector
from static_ros.tracking.pose import Correspondences, make_points, project_points

ROTATIONS, TRANSLATIONS = st.tuples(*[st.floats(-0.05, 0.05)] * 3), st.tuples(*[st.floats(-0.2, 0.2)] * 3)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(ROTATIONS, TRANSLATIONS)
def test_the_pose_is_found_with_a_third_of_outliers(rotation, translation):
    rng, expected = np.random.default_rng(0), make_transform(np.array(rotation), translation)
    points = make_points(rng.uniform(0, 224, (150, 2)), rng.uniform(0.2, 1, 150), CAMERA)
    pixels = project_points(points, expected, CAMERA)
    pixels[:50] += rng.uniform(-30, 30, (50, 2))
    correspondences = Correspondences(points, pixels, CAMERA)
    initial = correspondences.estimate_pose(np.eye(4), 1.0, rng.integers(150, size=(24, 4)))
    np.testing.assert_allclose(correspondences.estimate_pose(initial, 0.5), expected, atol=2e-3)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(ROTATIONS, TRANSLATIONS)
def test_a_transform_inverts_and_scales(rotation, translation):
    transform = make_transform(np.array(rotation), translation)
    np.testing.assert_allclose(invert_transform(transform) @ transform, np.eye(4), atol=1e-12)
    np.testing.assert_allclose(to_rotation_vector(scale_transform(transform, 3)), 3 * np.array(rotation), atol=1e-4)
