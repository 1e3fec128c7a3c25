import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import torch
import transformers
from onnx import TensorProto, helper, numpy_helper

from static_ros.camera import Camera
from static_ros.errors import InputError
from static_ros.estimator import DepthEstimator
from static_ros.model.hub_model import load_depth_model
from static_ros.runtime import onnx_export, prior_sources
from static_ros.runtime.backend import BackendValidationError
from static_ros.runtime.openvino_backend import OpenVinoFactory
from static_ros.runtime.prior_model import open_prior_model
from static_ros.runtime.reference import CAMERA_HEIGHT_M, HFOV_DEG, compute_plane_inverse_depths, render_corridor
from static_ros.runtime.tensorrt_builder import serialize_engine

IMAGE = np.random.default_rng(0).integers(0, 256, (56, 84, 3), np.uint8)
WARM_START = """
import sys, numpy
from static_ros.runtime.prior_model import open_prior_model
open_prior_model(sys.argv[1], "openvino", 1, print).predict_inverse_depth(numpy.zeros((56, 84, 3), "uint8"))
assert not {"torch", "transformers", "huggingface_hub", "onnx"} & sys.modules.keys()
"""


def save_depth_anything(directory, **settings):
    torch.manual_seed(0)
    backbone = transformers.Dinov2Config(
        hidden_size=16,
        num_hidden_layers=4,
        num_attention_heads=2,
        out_indices=[1, 2, 3, 4],
        image_size=70,
        reshape_hidden_states=False,
    )
    sizes = {"reassemble_hidden_size": 16, "neck_hidden_sizes": [4] * 4, "fusion_hidden_size": 8, "head_hidden_size": 4}
    config = transformers.DepthAnythingConfig(backbone_config=backbone, initializer_range=0.12, **sizes, **settings)
    transformers.DepthAnythingForDepthEstimation(config).save_pretrained(directory)
    return directory


def predict_in_torch(directory):
    expected = load_depth_model(directory)(torch.from_numpy(IMAGE)[None])[0].numpy()
    assert expected.std() > 1e-4 * expected.mean() > 0
    return expected


@pytest.fixture
def in_process(monkeypatch):
    """Saves the import time of a subprocess."""
    monkeypatch.setattr(prior_sources, "run_in_subprocess", lambda function, *arguments: function(*arguments))


@pytest.mark.parametrize("depth_estimation_type", ["relative", "metric"])
def test_depth_anything_is_compiled_and_matches_torch(tmp_path, in_process, depth_estimation_type):
    directory = save_depth_anything(tmp_path, depth_estimation_type=depth_estimation_type)
    prior = open_prior_model(directory, "openvino", 1, print)
    actual = prior.predict_inverse_depth(IMAGE)
    assert (prior.backend_name, prior.description.is_metric) == ("openvino-fp32", depth_estimation_type == "metric")
    assert actual.dtype == np.float32
    expected = predict_in_torch(directory)
    np.testing.assert_allclose(actual, expected, atol=0.01 * expected.std())
    if prior.description.is_metric:
        subprocess.run([sys.executable, "-c", WARM_START, directory], check=True)
    else:
        pytest.importorskip("tensorrt_rtx")
        graph = prior_sources.PriorSource(directory, print).get_graph((84, 56), print)
        assert serialize_engine(graph.get_onnx_path("fp16"))


def test_a_model_that_does_not_export_runs_in_torch_and_is_exported_once(tmp_path, in_process, monkeypatch):
    calls = []
    monkeypatch.setattr(onnx_export, "trace_graph", lambda *_: calls.append(1) or 1 / 0)
    directory = save_depth_anything(tmp_path)
    for _ in range(2):
        prior = open_prior_model(directory, "openvino", 1, print)
        actual = prior.predict_inverse_depth(IMAGE)
        assert prior.backend_name.startswith("torch") and "does not export" in prior.fallbacks[0]
        np.testing.assert_allclose(actual, predict_in_torch(directory), atol=0.01 * actual.std())
    assert len(calls) == 1


def save_onnx(path, shape, input_type=TensorProto.FLOAT, offset=None, keep_channels=False, **metadata):
    """A model that returns the maximum over the channels, plus `offset`. Its first output is not the depth."""
    channel_axis = len(shape) - (1 if shape[-1] == 3 else 3)
    nodes = [
        helper.make_node("Cast", ["image"], ["depth_conf"], to=TensorProto.FLOAT),
        helper.make_node("ReduceMax", ["depth_conf"], ["max"], axes=[0 if keep_channels else channel_axis], keepdims=0),
        helper.make_node("Add", ["max", "offset"], ["depth"]),
    ]
    outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in ("depth_conf", "depth")]
    constant = numpy_helper.from_array(np.asarray(0 if offset is None else offset, np.float32), "offset")
    graph = helper.make_graph(
        nodes, "model", [helper.make_tensor_value_info("image", input_type, shape)], outputs, [constant]
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    helper.set_model_props(model, metadata)
    onnx.save(model, path)
    return path


@pytest.mark.parametrize(
    ("shape", "input_type", "metadata", "expected"),
    [
        ([1, 3, 56, 84], TensorProto.FLOAT, {}, ((IMAGE / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225))),
        (["batch", 1, 3, 56, 84], TensorProto.FLOAT, {"image_mean": "0", "image_std": "[1, 1, 1]"}, IMAGE / 255),
        ([1, 56, 84, 3], TensorProto.UINT8, {}, IMAGE),
    ],
)
def test_onnx_input_conventions(tmp_path, in_process, shape, input_type, metadata, expected):
    path = save_onnx(tmp_path / "model.onnx", shape, input_type, output_type="disparity", **metadata)
    actual = open_prior_model(path, "torch", 1, print).predict_inverse_depth(IMAGE)
    np.testing.assert_allclose(actual, expected.max(2), atol=1e-4)


def test_dynamic_onnx_follows_the_aspect_ratio_in_concurrent_threads(tmp_path):
    shape = ["batch", "height", "width", 3]
    path = save_onnx(tmp_path / "model.onnx", shape, TensorProto.UINT8, output_type="metric_depth")
    prior = open_prior_model(path, "openvino", 1, print)
    depths = np.arange(1, 17)
    with ThreadPoolExecutor(4) as pool:
        actual = list(pool.map(prior.predict_inverse_depth, [np.full((64, 40, 3), each, np.uint8) for each in depths]))
    assert prior.description.is_metric and actual[0].shape == (672, 448)
    np.testing.assert_allclose([each.mean() for each in actual], 1 / depths, rtol=1e-4)
    with pytest.raises(InputError, match="uint8 HxWx3"):
        prior.predict_inverse_depth(IMAGE[..., 0])


@pytest.mark.parametrize("exponent", [1, -1])
def test_onnx_output_type_is_inferred_and_never_metric(tmp_path, in_process, exponent):
    inverse_depth = compute_plane_inverse_depths(Camera.from_hfov(84, 56, HFOV_DEG).rays(), CAMERA_HEIGHT_M, 0).max(0)
    path = save_onnx(tmp_path / "model.onnx", [1, 3, 56, 84], offset=1e4 * inverse_depth**exponent)
    prior = open_prior_model(path, "openvino", 1, print)
    ratio = prior.predict_inverse_depth(IMAGE) / inverse_depth
    assert ratio.std() < 0.01 * ratio.mean() and not prior.description.is_metric


def test_a_miscompiled_prior_is_rejected(tmp_path, in_process):
    sources = [
        prior_sources.PriorSource(
            save_onnx(tmp_path / f"{offset}.onnx", [1, 3, 56, 84], offset=offset, output_type="depth"), print
        )
        for offset in (0, 0.1)
    ]
    session = OpenVinoFactory("fp32").open_session(sources[0], (84, 56), print)
    with pytest.raises(BackendValidationError, match="differs from the reference"):
        sources[1].get_graph((84, 56), print).validate_session(session, "fp16")


@pytest.mark.parametrize(
    ("write_model", "message"),
    [
        (lambda path: None, "no such file"),
        (lambda path: path.write_text("text"), "Error parsing"),
        (lambda path: save_onnx(path, [1, 1, 56, 84]), "its input has shape"),
        (lambda path: save_onnx(path, [1, 3, 56, 84], keep_channels=True), "not a depth model"),
        (lambda path: save_onnx(path, [1, 3, 56, 84], offset=100.0 * IMAGE[..., 0]), "rank correlation"),
        (lambda path: save_onnx(path, [1, 3, 56, 84], output_type="metres"), "must be one of"),
    ],
)
def test_an_unsuitable_onnx_file_is_rejected_at_start(tmp_path, in_process, write_model, message):
    write_model(tmp_path / "model.onnx")
    with pytest.raises(InputError, match=rf"model\.onnx: .*{message}"):
        open_prior_model(tmp_path / "model.onnx", "auto", 1, print)


@pytest.mark.parametrize("name", ["./absent", "/absent/model", "weights.pth"])
def test_a_missing_path_or_another_file_type_is_rejected_without_a_request(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delattr(prior_sources, "run_in_subprocess")
    (tmp_path / "weights.pth").touch()
    with pytest.raises(InputError, match="no hub id, directory or"):
        open_prior_model(name, "auto", 1, print)


def test_a_directory_without_a_depth_model_is_rejected_at_start(tmp_path, in_process):
    transformers.Dinov2Config().save_pretrained(tmp_path)
    with pytest.raises(InputError, match="not a depth model"):
        open_prior_model(tmp_path, "auto", 1, print)


def test_estimator_fuses_a_hub_model_at_its_own_scale(tiny_weights, tmp_path, in_process):
    directory = save_depth_anything(tmp_path, depth_estimation_type="metric", max_depth=80)
    estimators = [DepthEstimator(tiny_weights, "torch", prior_model=prior) for prior in (None, directory)]
    camera = Camera.from_hfov(112, 84, HFOV_DEG)
    for stamp in (0.0, 0.1, 0.2):
        rgb = render_corridor(camera, CAMERA_HEIGHT_M, stamp)
        plain, fused = (estimator.process(rgb, camera, stamp) for estimator in estimators)
        log_ratio = np.log(fused.depth / plain.depth)
        assert log_ratio.std() > 1e-3 and abs(np.median(log_ratio)) < 0.05
        assert np.isfinite(fused.normals).all()
