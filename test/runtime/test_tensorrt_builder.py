"""Real engines, through the product's builder. TensorRT for RTX builds them without a GPU."""

from importlib.util import find_spec
from types import SimpleNamespace
from unittest.mock import MagicMock

import onnx
import pytest

from static_ros.runtime import tensorrt_builder
from static_ros.runtime.backend import BackendError
from static_ros.runtime.tensorrt_builder import (
    BARRIER_LAYER_TYPES,
    BARRIER_PREFIX,
    TENSORRT_MODULES,
    build_engine,
    get_logger,
    import_tensorrt,
    mark_barriers,
    serialize_engine,
)

needs_tensorrt = pytest.mark.skipif(not any(map(find_spec, TENSORRT_MODULES)), reason="needs TensorRT")


@needs_tensorrt
@pytest.mark.parametrize(
    ("checkpoint", "precision", "variant"),
    [("shipped", "fp16", ""), ("small_paper", "fp16", ""), ("tiny", "fp32", ""), ("tiny", "fp16", "unfused")],
    indirect=["checkpoint"],
)
def test_builds_an_engine(checkpoint, precision, variant):
    graph = checkpoint.get_graph(checkpoint.config.input_sizes[0], print)
    assert len(serialize_engine(graph.get_onnx_path(precision), variant)) > 100_000


@needs_tensorrt
@pytest.mark.parametrize("checkpoint", ["tiny"], indirect=True)
def test_split_attention_marks_both_sides_of_each_softmax(checkpoint):
    trt = import_tensorrt()
    builder = trt.Builder(get_logger(trt))
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, get_logger(trt))
    path = checkpoint.get_graph(checkpoint.config.input_sizes[0], print).get_onnx_path("fp16")
    assert parser.parse_from_file(str(path))
    mark_barriers(network, BARRIER_LAYER_TYPES["split-attention"])
    graph = onnx.load(path, load_external_data=False).graph
    names = [network.get_output(index).name for index in range(network.num_outputs)]
    assert [name for name in names if not name.startswith(BARRIER_PREFIX)] == [port.name for port in graph.output]
    assert len(names) - len(graph.output) == 2 * sum(node.op_type == "Softmax" for node in graph.node)


@needs_tensorrt
def test_a_file_that_is_not_onnx_is_named(tmp_path):
    (tmp_path / "text.onnx").write_text("nothing")
    with pytest.raises(BackendError, match=r"cannot read .*text\.onnx"):
        build_engine(tmp_path / "text.onnx", "", print)


def test_grid_sample_has_the_mode_name_that_old_parsers_know(checkpoint):
    model = onnx.load(
        checkpoint.get_graph(checkpoint.config.input_sizes[0], print).get_onnx_path("fp16"), load_external_data=False
    )
    samplers = [node for node in model.graph.node if node.op_type == "GridSample"]
    assert {onnx.helper.get_node_attr_value(node, "mode") for node in samplers} == {b"bilinear"}


def test_an_old_tensorrt_is_rejected(monkeypatch):
    monkeypatch.setattr(tensorrt_builder, "find_spec", lambda name: True)
    monkeypatch.setattr(tensorrt_builder, "import_library", lambda *_: SimpleNamespace(__version__="8.6.2"))
    with pytest.raises(BackendError, match=r"8\.6\.2 is too old"):
        import_tensorrt()


def test_tensorrt_for_rtx_builds_for_capture(tmp_path, monkeypatch):
    trt = pytest.importorskip("tensorrt_rtx")
    double = MagicMock(BuilderFlag=trt.BuilderFlag)
    monkeypatch.setattr(tensorrt_builder, "import_tensorrt", lambda: double)
    serialize_engine(tmp_path)
    double.Builder().create_builder_config().set_flag.assert_called_once_with(trt.BuilderFlag.REQUIRE_USER_ALLOCATION)
