import numpy as np
import pytest

from static_ros.camera import Camera
from static_ros.fusion.config import InterpolationConfig
from static_ros.fusion.interpolation import correct_prediction
from static_ros.fusion.maps import DenseMaps, Prediction
from static_ros.fusion.measurements.measurement import ODOMETRY, Measurement, Samples, Trend

CAMERA, CENTRE = Camera.from_hfov(40, 30, 60), np.array([0, 0, np.log(10)])


def compute_correction(near_depth_m, log_scale, slope):
    """Of the bottom row of a ground plane that reaches 40 m, from samples that all lie beyond 15 m."""
    depth = np.geomspace(40, near_depth_m, 30, dtype=np.float32)[:, None].repeat(40, 1)
    prediction = Prediction.from_maps(
        DenseMaps(1 / depth, np.zeros((30, 40, 3), np.float32), 0 * depth, None), CAMERA, None
    )
    coordinates = np.dstack([CAMERA.rays()[..., :2], np.log(depth)])[depth > 15][::7]
    samples = Samples(coordinates, log_scale + slope * (coordinates[:, 2] - CENTRE[2]), np.full(len(coordinates), 0.06))
    measurement = Measurement(ODOMETRY, log_scale, 0.05, samples, True, Trend(np.array([0, 0, slope]), CENTRE))
    dense = correct_prediction(prediction, log_scale, [measurement], None, InterpolationConfig())
    return (dense.log_depth - prediction.log_depth)[-1]


def test_surfaces_without_samples_follow_the_trend():
    assert compute_correction(3, log_scale=0.12, slope=0.1) == pytest.approx(0.12 + 0.1 * np.log(3 / 10), abs=0.01)


def test_a_trend_does_not_move_a_near_surface_away():
    assert compute_correction(0.6, log_scale=0, slope=-0.1).max() <= InterpolationConfig().near_scale_allowance + 0.01
