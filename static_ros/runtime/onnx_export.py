"""Exports the streaming step at one size: FP32 and FP16 graphs, reference outputs and INT8 ranges."""

import io
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnxscript.optimizer
import torch
from onnx_ir.passes import common as passes
from onnxscript import ir

from static_ros.model.adapters import LoRALinear
from static_ros.model.network import StaticNetwork
from static_ros.runtime.graph import Graph
from static_ros.runtime.onnx_files import write_onnx_files
from static_ros.runtime.reference import GoldenOutputs
from static_ros.runtime.torch_backend import DeployedStep, create_torch_backend

# The first opset with a LayerNormalization operator. Opset 20 renames GridSample's "bilinear" mode, and early
# TensorRT 10 parsers silently parse the new name as "nearest".
OPSET = 17
# The residual stream and everything that carries depth or motion stay FP32.
FLOAT16_NODE_PATTERN = r"/(encoder/(blocks|backbone)|embedder|normal_decoder)\b"


class IntegerShapes(torch.overrides.TorchFunctionMode):
    """Keeps shapes as integers. The tracer makes them tensors, and then rounds their `//` and `%` as C does."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, torch.Size):
            return torch.Size(map(int, result))
        return int(result) if func is torch.Tensor.size else result


def export_graph(network: StaticNetwork, graph: Graph) -> None:
    GoldenOutputs.record(create_torch_backend(network, graph.size), graph.size).save(graph.reference)
    module = DeployedStep(network, graph.size)
    model = trace_graph(module, module.create_example_inputs(), module.output_names)
    np.savez(graph.ranges, **get_input_ranges(network, model))
    write_onnx_files(model, graph, FLOAT16_NODE_PATTERN)


def trace_graph(
    module: torch.nn.Module, inputs: Mapping[str, torch.Tensor], output_names: Sequence[str]
) -> onnx.ModelProto:
    """A graph of fixed shapes, with all shape arithmetic folded away. Nodes are named after their modules."""
    traced = io.BytesIO()
    with warnings.catch_warnings(), IntegerShapes():
        warnings.simplefilter("ignore")  # They are about shapes that become constants, as they should here.
        # The tracer is ten times faster than torch.export, and users wait for it at their first start.
        torch.onnx.export(
            module,
            tuple(inputs.values()),
            traced,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=output_names,
            opset_version=OPSET,
            dynamo=False,
        )
    model = ir.from_proto(onnx.load_from_string(traced.getvalue()))
    onnxscript.optimizer.fold_constants(
        model,
        onnx_shape_inference=True,
        input_size_limit=2**20,
        output_size_limit=2**22,
        should_fold=lambda node: node.op_type == "ConstantOfShape" or None,
    )
    onnxscript.optimizer.remove_unused_nodes(model)
    passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    passes.DeduplicateInitializersPass()(model)
    passes.CommonSubexpressionEliminationPass()(model)
    return ir.to_proto(model)


def get_input_ranges(network: StaticNetwork, model: onnx.ModelProto) -> dict[str, Any]:
    """The recorded range of each adapted layer, by the name of its MatMul node."""
    ranges = {}
    products = [node.name for node in model.graph.node if node.op_type == "MatMul"]
    for path, layer in network.named_modules():
        if isinstance(layer, LoRALinear) and (layer.input_max > layer.input_min).any():
            (name,) = (name for name in products if name.replace("/", ".").endswith(f".{path}.MatMul"))
            ranges[name] = torch.stack([layer.input_min, layer.input_max]).numpy()
    return ranges
