import numpy as np
import pytest

from static_ros.fusion.config import PriorModelConfig
from static_ros.fusion.maps import DenseMaps
from static_ros.fusion.measurements.prior_model import PriorPrediction, fuse_prior_model

Y, X = np.mgrid[0:1:60j, 0:1:80j].astype(np.float32)
TRUTH = 0.2 + 0.3 * Y


def fuse_maps(own, prior, is_metric=False, **properties):
    prediction = PriorPrediction(prior, is_metric, **properties)
    return fuse_prior_model(DenseMaps(own, None, None, None), prediction, PriorModelConfig()).inverse_depth


@pytest.mark.parametrize(("is_metric", "shift"), [(True, 0), (False, -0.5)])
def test_the_shape_improves_at_the_networks_scale(is_metric, shift):
    own = TRUTH * np.exp(0.1 * np.sin(4 * np.pi * X))
    errors = np.log(fuse_maps(own, 7 * TRUTH + shift, is_metric) / TRUTH)
    assert errors.std() < 0.5 * np.log(own / TRUTH).std() and abs(errors.mean()) < 0.02


def test_an_obstacle_that_the_prior_model_misses_stays_near_and_the_sky_stays_empty():
    own = TRUTH.copy()
    own[20:30, 30:40], own[:5] = 2.0, 0
    fused = fuse_maps(own, TRUTH)
    assert fused[20:30, 30:40] == pytest.approx(2, rel=0.01) and not fused[:5].any()


@pytest.mark.parametrize("prior", [1 - TRUTH, np.full_like(TRUTH, np.nan)])
def test_an_inverted_or_invalid_prediction_changes_nothing(prior):
    np.testing.assert_array_equal(fuse_maps(TRUTH, prior), TRUTH)


@pytest.mark.parametrize(
    ("depth_factor", "prior_ratio", "focal_ratio", "expected_ratio"),
    [
        pytest.param(1, 1.1, 1, 1.028, id="room"),
        pytest.param(1, 2.2, 0.5, 1.028, id="wide lens"),
        pytest.param(1, 1.1, None, 1, id="unknown lens"),
        pytest.param(1, 2.5, 1, 1, id="large disagreement"),
        pytest.param(0.25, 1.1, 1, 1, id="close range"),
    ],
)
def test_metric_scale_is_fused_only_where_it_is_reliable(depth_factor, prior_ratio, focal_ratio, expected_ratio):
    own = TRUTH / depth_factor
    fused = fuse_maps(own, own / prior_ratio, True, focal_ratio=focal_ratio)
    assert own / fused == pytest.approx(expected_ratio, abs=0.002)


def test_depth_beyond_the_prior_models_range_is_unchanged():
    saturated = np.maximum(TRUTH, 0.25)
    corridor = np.where(Y < 0.2, np.float32(1 / 30), TRUTH)
    np.testing.assert_array_equal(fuse_maps(corridor, saturated, True, max_depth=10)[Y < 0.2], corridor[Y < 0.2])
    street = TRUTH**2 / 2
    np.testing.assert_array_equal(fuse_maps(street, saturated, True, max_depth=10), street)
    assert not np.allclose(fuse_maps(street, saturated, True), street, rtol=0.1)


def test_surfaces_within_one_metre_only_move_nearer():
    own = 6 * TRUTH
    ratio = own / fuse_maps(own, own * np.exp(0.2 * np.sin(4 * np.pi * X)), True)
    assert ratio.max() <= 1 and ratio.min() < 0.95
