import numpy as np
import pytest
import torch

from static_ros.camera import Mount
from static_ros.data.scene import Frame
from static_ros.errors import InputError
from static_ros.geometry.normals import compute_surface_normals
from static_ros.training.labels.dense import label_frame
from static_ros.training.labels.densifier import DepthAnythingDensifier, fit_to_measurements
from static_ros.training.synthesis.view import SKY_DEPTH, Pose


def labelled(view, depth, **options):
    return label_frame(Frame("frame", view.rgb, view.camera, 0, depth), 80, **options)


def sample_scan_lines(depth):
    sparse = np.zeros_like(depth)
    sparse[40::4, ::3] = depth[40::4, ::3]
    return sparse


@pytest.mark.parametrize("seed", range(5))
def test_normals_and_mount_are_recovered_from_depth(room_view, seed):
    height, pitch, roll = np.random.default_rng(seed).uniform((1.1, 8, -6), (1.8, 25, 6))
    view = room_view(Pose.above_floor(height, pitch, roll=roll))
    normals = compute_surface_normals(1 / view.depth, view.camera)
    assert normals[-1, 5] == pytest.approx(-view.pose.rotation[1], abs=1e-3)
    assert normals[3, 5] == pytest.approx(-view.pose.rotation[2], abs=1e-3)
    found = labelled(view, view.depth)
    assert found.has_floor
    assert found.pose.height == pytest.approx(height, abs=0.03)
    assert found.pose.rotation == pytest.approx(view.pose.rotation, abs=0.015)


def test_table_top_is_not_the_floor(room_view):
    view = room_view(Pose.above_floor(0.6, 20))
    assert not labelled(view, view.depth).has_floor


@pytest.mark.parametrize("mount", [Mount(0.3, 8.0), Mount(0.3)])
def test_low_camera_has_a_floor_once_its_mount_is_given(room_view, mount):
    view = room_view(Pose.above_floor(0.3, 8))
    found = label_frame(Frame("frame", view.rgb, view.camera, 0, view.depth, mount=mount), 80)
    assert found.has_floor
    assert (found.pose.height, found.pose.pitch) == pytest.approx((0.3, 8), rel=0.05)


def test_sparse_lidar_is_filled_and_only_measurements_have_full_confidence(room_view):
    view = room_view(Pose.above_floor(1.6, 10))
    dense = labelled(view, sample_scan_lines(view.depth))
    assert np.median(np.abs(dense.depth / view.depth - 1)[40:]) < 0.01
    assert np.array_equal(dense.confidence == 255, sample_scan_lines(view.depth) > 0)
    assert not dense.confidence[:30].any()


def test_sky_is_labelled_outdoors_but_a_measured_white_wall_is_not(room_view):
    view = room_view(Pose.above_floor(1.6, 0))
    depth = 6 * sample_scan_lines(view.depth)
    view.rgb[:] = 60
    view.rgb[:35, :100], view.rgb[:70, 120:] = (120, 170, 240), 250
    assert labelled(view, depth).depth.max() < 80
    sky = labelled(view, depth, outdoor=True).depth == SKY_DEPTH
    assert sky[:30, :95].all()
    assert not sky[:, 110:].any()


def test_disparity_of_any_scale_and_shift_is_fitted_to_the_lidar(room_view):
    depth = room_view(Pose.above_floor(1.6, 10)).depth
    assert np.allclose(fit_to_measurements(7 / depth + 3, sample_scan_lines(depth)), depth, rtol=1e-3)


def test_densifier_loads_from_directory_and_caches_predictions(room_view, tmp_path):
    from transformers import DepthAnythingConfig, DepthAnythingForDepthEstimation, Dinov2Config

    torch.manual_seed(0)
    backbone = Dinov2Config(
        hidden_size=16,
        num_hidden_layers=4,
        num_attention_heads=2,
        image_size=70,
        out_indices=[1, 2, 3, 4],
        reshape_hidden_states=False,
    )
    sizes = {"reassemble_hidden_size": 16, "neck_hidden_sizes": [4] * 4, "fusion_hidden_size": 8, "head_hidden_size": 4}
    DepthAnythingForDepthEstimation(DepthAnythingConfig(backbone_config=backbone, **sizes)).save_pretrained(tmp_path)
    view, densifier = room_view(Pose.above_floor(1.6, 10)), DepthAnythingDensifier(str(tmp_path), tmp_path / "cache")
    dense = labelled(view, sample_scan_lines(view.depth), densify=densifier)
    assert np.median(np.abs(dense.depth / view.depth - 1)[40:]) < 0.1
    densifier._model = None  # A cached image must not need the model.
    assert np.array_equal(labelled(view, sample_scan_lines(view.depth), densify=densifier).depth, dense.depth)
    (tmp_path / "config.json").unlink()
    with pytest.raises(InputError, match="Cannot load the depth model"):
        DepthAnythingDensifier(str(tmp_path), tmp_path)
