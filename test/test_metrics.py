import math
from dataclasses import replace

import numpy as np
import pytest
from bag_writing import CAMERA, make_panning_frames
from fake_estimator import make_fake_result
from robot_messages import rigid

from static_ros import metrics
from static_ros.camera import Camera, Mount
from static_ros.data.scene import Frame
from static_ros.evaluation.accumulator import MetricAccumulator, summarize_metrics
from static_ros.evaluation.predictor import Estimate
from static_ros.evaluation.protocols import (
    PROTOCOLS,
    Protocol,
    align,
    apply_kb_crop,
    average_flipped_depth,
    mirror_frame,
)
from static_ros.evaluation.scoring import EstimatedFrame, Score, score_frame
from static_ros.evaluation.variants import AS_GIVEN
from static_ros.geometry.point_cloud import transform_points
from static_ros.metrics import Correspondence, Limits
from static_ros.obstacles import ObstacleDetector

LIMITS = Limits(10)


def row(*values):
    return np.array([values], np.float32)


def still(width, color_error=0.0):
    source = np.dstack([np.arange(width, dtype=np.float32)[None], np.zeros((1, width), np.float32)])
    return Correspondence(source, np.ones((1, width), bool), np.full((1, width, 3), color_error, np.float32))


def test_accuracy_by_hand():
    # Errors of 0, 0.6, 1.8 and 4 m; ratios of 1, 1.3, 1.9 and 2.
    scores = metrics.accuracy(row(1, 2.6, 3.8, 4), row(1, 2, 2, 8), LIMITS)
    assert scores == pytest.approx(
        {
            "abs_rel": (0.3 + 0.9 + 0.5) / 4,
            "sq_rel": (0.18 + 1.62 + 2) / 4,
            "rmse": math.sqrt((0.36 + 3.24 + 16) / 4),
            "delta1": 0.25,
            "delta2": 0.5,
            "delta3": 0.75,
        }
    )


@pytest.mark.parametrize("far", [np.inf, np.nan, 50])
def test_a_prediction_beyond_range_or_missing_counts_as_the_limit(far):
    assert metrics.accuracy(row(far), row(5), LIMITS)["abs_rel"] == 1


def test_the_reference_is_left_out_where_missing_far_or_cropped():
    limits = Limits(10, crop=(0, 1, 0.25, 1))
    assert metrics.accuracy(row(9, 9, 9, 3), row(1, 0, 12, 2), limits)["abs_rel"] == 0.5
    assert metrics.accuracy(row(1), row(0), LIMITS) == {}


def test_consistency_by_hand():
    scores = metrics.compute_consistency(row(1, 2, 2, 4), row(1, 2.4, 2.5, 2), still(4, 0.01), LIMITS)
    assert scores["atc"] == pytest.approx((0.4 / 2.4 + 0.5 / 2.5 + 2 / 2) / 4)
    assert scores["rtc"] == 0.5  # 1.2 passes, and 1.25 does not
    assert scores["opw"] == pytest.approx(math.exp(-50 * 0.03) * (0.4 + 0.5 + 2) / 4, rel=1e-4)


def test_nvds_opw_by_hand_and_its_scale_invariance():
    # Disparities (1, 2, 3) and (3, 2, 1) normalise to -+(1.5, 0, 1.5); three channels each weigh 1.
    assert metrics.compute_consistency(1 / row(1, 2, 3), 1 / row(3, 2, 1), still(3), LIMITS)[
        "opw_nvds"
    ] == pytest.approx(60)
    doubled = metrics.compute_consistency(row(1, 2, 3), row(2, 4, 6), still(3), LIMITS)
    assert (doubled["opw_nvds"], doubled["atc"]) == pytest.approx((0, 0.5), abs=1e-5)


def test_clamped_pixels_do_not_count_as_consistent():
    assert metrics.compute_consistency(row(np.inf, 1), row(np.inf, 2), still(2), LIMITS)["atc"] == 0.5
    assert metrics.compute_consistency(row(np.inf), row(np.inf), still(1), LIMITS) == {}


def test_depth_that_moves_with_the_image_is_consistent():
    images = [frame.rgb for frame in make_panning_frames(9)[::4]]
    stripes = (3 + np.sin(np.arange(168, dtype=np.float32) / 8))[None].repeat(120, axis=0)
    moving = [stripes[:, start : start + 160] for start in (0, 4, 8)]
    assert metrics.compute_video_atc(images, moving, LIMITS) < 0.005
    assert metrics.compute_video_atc(images, [moving[0]] * 3, LIMITS) > 0.08


def estimated(predicted, true, mount=None, **fields):
    frame = replace(make_panning_frames(1)[0], depth=true, mount=mount)
    result = make_fake_result(predicted, CAMERA.resized(*predicted.shape[::-1]), mount=mount, **fields)
    return EstimatedFrame.from_estimates(
        frame, {AS_GIVEN: Estimate(result, predicted, 1.0, ObstacleDetector().update(result))}
    )


def compute_metrics(*frames):
    accumulator = MetricAccumulator(is_video=True)
    for last, now in zip((None, *frames), frames, strict=False):
        accumulator.add(score_frame(now, last, LIMITS, Protocol())[AS_GIVEN])
    return summarize_metrics([accumulator])


def test_near_pixels_ghosting_scale_and_distance_by_hand():
    first = estimated(row(1.3, 1, 0.5, 4, 4), row(1, 1, 1, 4, 4))
    metric_values = compute_metrics(first, estimated(row(1, 3.3, 4, 4, 4), row(1, 3, 4, 4, 4)))
    assert metric_values["near_too_far"] == pytest.approx(1 / 4)  # pooled over pixels; reading too near is not counted
    assert metric_values["changed"] == pytest.approx((0.1 + 0) / 2)
    assert metric_values["scale"] == 1
    assert metric_values["by_distance"] == [
        {"from": 1, "to": 1.5, "pixels": 4, "abs_rel": pytest.approx(0.2), "too_far": 0.25},
        {"from": 3, "to": 4, "pixels": 1, "abs_rel": pytest.approx(0.1), "too_far": 0},
        {"from": 4, "to": 6, "pixels": 5, "abs_rel": 0, "too_far": 0},
    ]


@pytest.mark.parametrize(("true", "abs_rel", "too_far"), [(0.15, 0, 0), (0.11, 0.04 / 0.11, 1), (3, 0.95, None)])
def test_too_near_is_scored_at_the_minimum_range(true, abs_rel, too_far):
    metric_values = compute_metrics(estimated(row(-np.inf), row(true)))
    assert (metric_values["abs_rel"], metric_values["near_too_far"]) == pytest.approx((abs_rel, too_far), abs=1e-6)


MOUNT = Mount(0.4, 0)
LEFT, RIGHT = np.s_[:, 20:50], np.s_[:, 110:140]


def room(*boxes):
    """A level camera's floor and far wall. Each box is (columns, distance), and 0.3 m high."""
    down = CAMERA.rays()[..., 1]
    depth = (0.4 / np.maximum(down, 0.4 / 6)).astype(np.float32)
    for columns, distance in boxes:
        on_box = (down * distance > 0.1) & (depth > distance)
        depth[columns][on_box[columns]] = distance
    return depth


def one_row(depth):
    return depth * (np.arange(120) == 85)[:, None]


def rings(depth):
    return depth * (np.arange(120) % 3 == 0)[:, None]


@pytest.mark.parametrize(
    ("measure", "mount"), [(np.copy, MOUNT), (np.copy, None), (rings, MOUNT), (rings, None), (one_row, MOUNT)]
)
@pytest.mark.parametrize(
    ("boxes", "too_far", "missed", "phantom"),
    [
        ([(LEFT, 1.2)], 0, 0, 0),
        ([(LEFT, 1.35)], 0, 0, 0),
        ([(LEFT, 1.9)], 0.8, 1, 0),
        ([], 0.8, 1, None),
        ([(LEFT, 1.2), (RIGHT, 1.2)], 0, 0, 0.5),
    ],
)
def test_obstacles_are_scored_apart_from_the_floor(boxes, too_far, missed, phantom, measure, mount):
    sigma = np.full(CAMERA.size[::-1], 0.05, np.float32)  # confident, so that no mark waits for confirmation
    metric_values = compute_metrics(estimated(room(*boxes), measure(room((LEFT, 1.2))), mount, uncertainty=sigma))
    assert (metric_values["obstacles_missed"], metric_values["obstacles_phantom"]) == pytest.approx(
        (missed, phantom), abs=0.05
    )
    assert metric_values["near_too_far"] == pytest.approx(too_far, abs=0.2)


def test_an_obstacle_that_reads_nan_is_missed():
    depth = room((LEFT, 1.2))
    depth[LEFT] = np.nan
    assert compute_metrics(estimated(depth, room((LEFT, 1.2)), MOUNT))["obstacles_missed"] > 0.8


@pytest.mark.parametrize(("sigma_factor", "coverage"), [(1, 0.954), (0.5, 0.683)])
def test_uncertainty_is_pooled_over_frames_whatever_their_number_of_pixels(sigma_factor, coverage):
    rng, frames = np.random.default_rng(0), []
    for sigma, shape in [(0.02, (120, 160))] * 4 + [(0.06, (60, 80))]:
        true, sigma_map = np.full(shape, 4, np.float32), np.full(shape, sigma_factor * sigma, np.float32)
        frames.append(
            estimated(true * np.exp(rng.normal(0, sigma, shape), dtype=np.float32), true, uncertainty=sigma_map)
        )
    metric_values = compute_metrics(*frames)
    assert metric_values["uncertainty_coverage"] == pytest.approx(coverage, abs=0.005)
    assert metric_values["doubtful_error_ratio"] == pytest.approx(3, abs=0.1)
    assert [group["log_rmse"] for group in metric_values["by_uncertainty"]] == pytest.approx(
        [0.02] * 8 + [0.06] * 2, rel=0.03
    )


def test_a_model_without_uncertainty_has_no_uncertainty_metrics():
    metric_values = compute_metrics(estimated(row(3), row(4), uncertainty=row(np.nan)))
    assert (metric_values["uncertainty_coverage"], metric_values["doubtful_error_ratio"]) == (None, None)


def test_scale_drift_and_latency_by_hand():
    video, stills = MetricAccumulator(is_video=True), MetricAccumulator(is_video=False)
    for index in range(20):
        for accumulator in (video, stills):
            accumulator.add(Score({"scale": 1.0 if index < 10 else 1.5, "latency_ms": index + 1.0}))
    metric_values = summarize_metrics([video])
    assert (metric_values["scale_drift"], metric_values["scale_spread"]) == pytest.approx((0.5, 0.2))
    assert (metric_values["latency_ms"], metric_values["latency_p95_ms"]) == pytest.approx((10.5, 19.05))
    assert summarize_metrics([stills])["scale_drift"] is None


def test_alignments_undo_what_they_name():
    true = np.float32([1, 2, 4, 8])
    assert align(true / 2, true, "median", LIMITS) == pytest.approx(true)
    assert align(1 / (0.5 / true + 0.2), true, "disparity", LIMITS) == pytest.approx(true, rel=1e-4)
    assert align(true / 2, true, "none", LIMITS) == pytest.approx(true / 2)


def test_flip_averaging_trusts_one_pass_at_each_edge():
    blended = average_flipped_depth(np.full((1, 201), 1.0), np.full((1, 201), 3.0))[0]
    assert blended[[0, 10, 15, 20, 100, 180, 190, 200]] == pytest.approx([3, 3, 2.5, 2, 2, 2, 1, 1])
    ramp = np.arange(201.0)[None]
    assert average_flipped_depth(ramp, ramp[:, ::-1]) == pytest.approx(ramp)


def test_the_mirrored_frame_has_mirrored_rays_and_sensors():
    camera, pose = Camera.pinhole(160, 120, 100, 100, 70, 50), rigid((1, 2, 3), 10, 20, 30)
    frame = replace(make_panning_frames(1)[0], camera=camera, mount=Mount(1, 5, 20), pose=pose, points=row(1, 2, 3))
    mirrored, flip = mirror_frame(frame), (-1, 1, 1)
    assert mirrored.camera.rays()[:, ::-1] * flip == pytest.approx(camera.rays())
    assert mirrored.mount.down * flip == pytest.approx(frame.mount.down)
    assert transform_points(mirrored.pose, mirrored.points) * flip == pytest.approx(
        transform_points(pose, frame.points)
    )


def test_the_papers_crops_in_pixels():
    camera = Camera.pinhole(1242, 375, 720, 720, 610, 173)
    cropped = apply_kb_crop(Frame("", np.zeros((375, 1242, 3), np.uint8), camera, 0, camera.rays()[..., 0]))
    assert cropped.depth.shape == (352, 1216)
    assert np.allclose(cropped.camera.rays(), camera.rays()[23:, 13:1229])
    assert np.allclose(cropped.depth, cropped.camera.rays()[..., 0])
    for name, shape, box in (("kitti", (352, 1216), (143, 348, 43, 1171)), ("nyu", (480, 640), (45, 470, 41, 600))):
        rows, columns = np.nonzero(PROTOCOLS[name].get_limits(None).inside(shape))
        assert (rows.min(), rows.max(), columns.min(), columns.max()) == box
