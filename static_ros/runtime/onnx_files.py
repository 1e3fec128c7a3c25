"""Writes a graph's ONNX files in both precisions. Needs no torch."""

import onnx

from static_ros.runtime.cache import compute_digest
from static_ros.runtime.graph import Graph
from static_ros.runtime.onnx_float16 import convert_to_float16

MIN_EXTERNAL_TENSOR_BYTES = 64 * 1024


def write_onnx_files(model: onnx.ModelProto, graph: Graph, float16_node_pattern: str = "") -> None:
    """Only nodes whose name matches `float16_node_pattern` may become FP16. `model` loses its large tensors.

    Those go into content-addressed files, so that all sizes and precisions share them.
    """
    (graph.directory / "weights").mkdir(exist_ok=True)
    for tensor in model.graph.initializer:
        if len(tensor.raw_data) >= MIN_EXTERNAL_TENSOR_BYTES:
            location = f"weights/{compute_digest(tensor.raw_data)}.bin"
            (graph.directory / location).write_bytes(tensor.raw_data)
            onnx.external_data_helper.set_external_data(tensor, location, 0, len(tensor.raw_data))
            tensor.ClearField("raw_data")
    graph.get_onnx_path("fp32").write_bytes(model.SerializeToString())
    graph.get_onnx_path("fp16").write_bytes(convert_to_float16(model, float16_node_pattern).SerializeToString())
