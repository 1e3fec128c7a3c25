"""Runs the FP16 graph on the CPU. ONNX's own evaluator rounds every tensor to its type; faster runtimes do not."""

import numpy as np
import onnx
import torch
import torch.nn.functional as F
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from static_ros.runtime.reference import TOLERANCES
from static_ros.runtime.session import SessionBackend


def run_in_torch(function, *arrays):
    """The evaluator's own versions of these operators are Python loops. Sums are in FP32, as on a GPU."""
    tensors = (torch.from_numpy(np.array(array, np.float32)) for array in arrays if array is not None)
    return (function(*tensors).numpy().astype(arrays[0].dtype),)


class MatMul(OpRun):
    def _run(self, a, b):
        return run_in_torch(torch.matmul, a, b)


class Erf(OpRun):
    def _run(self, x):
        return run_in_torch(torch.erf, x)


class Conv(OpRun):
    def _run(self, x, weight, bias=None, *, strides, pads, dilations, **_):
        return run_in_torch(
            lambda *t: F.conv2d(*t, stride=strides, padding=pads[:2], dilation=dilations), x, weight, bias
        )


class AveragePool(OpRun):
    def _run(self, x, *, kernel_shape, strides, pads, count_include_pad, **_):
        return run_in_torch(
            lambda t: F.avg_pool2d(t, kernel_shape, strides, pads[:2], False, bool(count_include_pad)), x
        )


class Resize(OpRun):
    def _run(self, x, roi, scales, sizes, **_):
        return run_in_torch(lambda t: F.interpolate(t, sizes[2:].tolist(), mode="bilinear"), x)


class GridSample(OpRun):
    def _run(self, x, grid, *, padding_mode, **_):
        return run_in_torch(lambda *t: F.grid_sample(*t, padding_mode=padding_mode, align_corners=False), x, grid)


class OnnxSession:
    def __init__(self, path):
        model = onnx.load(path)
        self.evaluator = ReferenceEvaluator(model, new_ops=[MatMul, Erf, Conv, AveragePool, Resize, GridSample])
        self.arrays = {
            port.name: np.zeros(
                [side.dim_value for side in port.type.tensor_type.shape.dim],
                onnx.helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type),
            )
            for port in model.graph.input
        }

    def start_run(self):
        with np.errstate(all="ignore"):
            outputs = self.evaluator.run(None, {name: self.arrays[name] for name in self.evaluator.input_names})
        self.arrays.update(zip(self.evaluator.output_names, outputs, strict=True))

    def finish_run(self):
        self.arrays["state"] = self.arrays["next_state"]


def get_float16_path(checkpoint):
    return checkpoint.get_graph(checkpoint.config.input_sizes[0], print).get_onnx_path("fp16")


def test_fp16_graph_matches_torch_and_stays_finite(checkpoint, assert_matches_torch):
    backend = SessionBackend(OnnxSession(get_float16_path(checkpoint)))
    assert_matches_torch(backend, checkpoint, TOLERANCES["fp16"], frame_count=3)


def test_products_are_fp16_and_fragile_parts_fp32(checkpoint):
    model = onnx.load(get_float16_path(checkpoint), load_external_data=False)
    graph = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True).graph
    types = {value.name: value.type.tensor_type.elem_type for value in graph.value_info}
    float16_names = [node for node in graph.node if types.get(node.output[0]) == onnx.TensorProto.FLOAT16]
    assert sum(node.op_type == "MatMul" and "/encoder/" in node.name for node in float16_names) >= 24
    for node in float16_names:
        assert node.op_type not in ("LayerNormalization", "ReduceL2", "Exp", "Log", "GridSample")
        assert node.op_type == "Cast" or not node.name.startswith(("/temporal", "/context", "/head"))
