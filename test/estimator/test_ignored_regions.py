import cv2
import numpy as np
import pytest
from drives import CAMERA, make_obstacle, make_pose

from static_ros.errors import InputError

Y, X = np.mgrid[-1:1:224j, -1:1:280j]
CHASSIS_MASK = Y > 0.6 + 0.2 * X**2


def add_chassis(rgb):
    chassis = np.where(np.sin(20 * X) > 0.7, 30, 200)[..., None] * np.ones(3)
    return np.where(CHASSIS_MASK[..., None], chassis, rgb).astype(np.uint8)


def test_a_chassis_is_nan_once_the_robot_has_turned_but_an_obstacle_before_it_is_not(harness):
    harness.rate_hz = 5
    for index in range(6):
        result, *_ = harness.process_frame(at=make_pose(yaw=0.04 * index), edit=add_chassis)
    is_nan = np.isnan(result.depth)
    assert is_nan[CHASSIS_MASK].mean() > 0.95 and is_nan[~CHASSIS_MASK].mean() < 0.04
    result, _, mask = harness.process_frame([make_obstacle(0.3, 9, 2)], make_pose(yaw=0.2))
    assert not np.isnan(result.depth[mask]).any()


def test_a_masked_chassis_makes_no_keyframes(harness):
    harness.estimator = harness.estimator.clone(~CHASSIS_MASK)
    results = [harness.process_frame(at=make_pose(yaw=0.008 * index), edit=add_chassis)[0] for index in range(7)]
    assert sum(result.key_frame for result in results) == 1


@pytest.mark.parametrize("contrast", [0, 25])
def test_no_part_of_a_moving_scene_is_taken_for_the_chassis(harness, contrast):
    harness.rate_hz, barrier = 5, [make_obstacle(1.5, 20, 0.5, contrast=contrast)]
    for index in range(8):
        assert not np.isnan(harness.process_frame(barrier, make_pose(yaw=0.04 * index))[0].depth).any()


@pytest.mark.parametrize(
    ("black_mask", "is_padding"),
    [(abs(Y) > 0.8, True), (np.hypot(X, Y) > 1.15, True), (Y > 0.6, False), (X < -0.6, False)],
)
def test_symmetric_black_padding_is_nan_and_a_black_object_is_not(harness, black_mask, is_padding):
    is_nan = np.isnan(harness.process_frame(edit=lambda rgb: rgb * ~black_mask[..., None])[0].depth)
    assert is_nan[black_mask].mean() == pytest.approx(float(is_padding), abs=0.01) and is_nan[~black_mask].mean() < 0.04


def test_an_image_mask_of_any_size_hides_its_black_pixels_and_takes_no_part_in_the_scale(harness, tmp_path):
    cv2.imwrite(str(tmp_path / "mask.png"), cv2.resize(np.uint8(255 * (Y < 0.3)), (560, 448)))
    harness.estimator = harness.estimator.clone(tmp_path / "mask.png")
    points = (CAMERA.rays() * 0.8)[170, ::4]
    result, *_ = harness.process_frame(points=points)
    assert np.isnan(result.depth[Y > 0.32]).all() and np.isfinite(result.depth[Y < 0.28]).all()
    assert result.scale_correction == 1


@pytest.mark.parametrize(
    ("mask", "message"),
    [(np.zeros((224, 280)), "black everywhere"), (np.ones((50, 50)), "aspect ratio"), ("none.png", "none.png")],
)
def test_an_unusable_image_mask_is_refused(harness, mask, message):
    with pytest.raises(InputError, match=message):
        harness.estimator.clone(mask).process(np.zeros((224, 280, 3), np.uint8), CAMERA, 0.0)
