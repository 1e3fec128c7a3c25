import cv2
import numpy as np
import pytest
from boxes import box
from moving_camera import make_result

from static_ros.camera import Mount
from static_ros.geometry.point_cloud import transform_points
from static_ros.obstacles import ObstacleDetector

BOX = box(0, 1.5, 0.4, 0.1)


def render_texture(result, seed):
    """An image of the result's surfaces, with a random texture that is fixed to the world."""
    points = (result.camera.rays() * np.minimum(result.depth, 20)[..., None]).reshape(-1, 3)
    x, y, z = transform_points(result.pose, points).T.reshape(3, *result.depth.shape).astype(np.float32)
    texture = np.random.default_rng(seed).uniform(70, 190, (64, 64)).astype(np.float32)
    grey = cv2.remap(texture, 16 * (x + z), 16 * y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
    return cv2.merge([grey.astype(np.uint8)] * 3)


def approach(detector, true_boxes, seed):
    """The depth shows BOX with a large uncertainty, whatever the images show. Returns each frame's obstacle count."""
    rng, counts = np.random.default_rng(seed), []
    mount = Mount(rng.uniform(0.35, 0.9), 20)
    for step in range(8):
        color = render_texture(make_result(true_boxes, mount, step / 8, 0), seed)
        result = make_result([BOX], mount, step / 8, step / 4, sigma=0.25, color=color)
        result.pose[0, 3] *= 1.02
        counts.append(len(detector.update(result).obstacles))
    return counts


@pytest.mark.parametrize("seed", range(5))
def test_parallax_confirms_a_box_and_rejects_a_rug_with_the_same_depth(seed):
    box_counts, rug_counts = (approach(ObstacleDetector(), true_boxes, seed) for true_boxes in ([BOX], []))
    assert min(box_counts[3:]) >= 8
    assert sum(rug_counts) < 0.1 * sum(box_counts)


def test_a_box_that_is_put_on_a_rejected_rug_marks_while_the_robot_stands():
    detector, mount = ObstacleDetector(), Mount(0.5, 20)
    for step, distance in enumerate([0.5, 0.6, 0.7, 0.8, 0.9, 0.9, 0.9, 0.9]):
        color = render_texture(make_result([], mount, distance, 0), 0)
        result = make_result([BOX], mount, distance, step / 4, sigma=0.25, color=color)
        frame = detector.update(result)
    assert frame.obstacle_mask.sum() < 50  # of the box's 2,600 pixels
    result.color = np.where((result.depth < make_result([], mount, 0.9, 0).depth)[..., None], np.uint8(20), color)
    for result.stamp in (2, 2.2, 2.4):
        frame = detector.update(result)
    assert frame.obstacle_mask.sum() > 300
