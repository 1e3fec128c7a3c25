import cv2
import numpy as np

from static_ros.tracking.optical_flow import compute_consistent_flow


def test_flow_points_to_where_each_pixel_was_and_leaves_out_what_came_into_view():
    scene = cv2.resize(np.random.default_rng(0).integers(0, 256, (30, 45, 3), np.uint8), None, fx=4, fy=4)
    flow, source, tracked = compute_consistent_flow(scene[:, :160], scene[:, 5:165])
    np.testing.assert_allclose(np.median(flow[tracked], axis=0), (5, 0), atol=0.1)
    np.testing.assert_allclose(source[60, 80], (85, 60), atol=0.2)
    assert tracked[2:-2, :150].mean() > 0.99 and not tracked[:, 156:].any()
