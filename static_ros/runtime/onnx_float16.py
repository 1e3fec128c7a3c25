"""Writes FP16 into an ONNX graph's types, because TensorRT 11 only builds strongly typed networks.

Matrix products and convolutions become FP16, as do layout and other safe operators whose inputs are all FP16. The rest
stays FP32, which includes norms and their epsilons.
"""

import re

import onnx
from onnx import TensorProto, helper

PRODUCT_OPERATORS = {"Conv", "ConvTranspose", "Gemm", "MatMul"}
FLOAT16_SAFE_OPERATORS = {"Add", "Div", "Erf", "Mul", "Relu", "Resize", "Softmax"}
LAYOUT_OPERATORS = {"Concat", "DepthToSpace", "Gather", "Pad", "Reshape", "Slice", "Split", "Squeeze", "Transpose"}


def convert_to_float16(original: onnx.ModelProto, node_pattern: str) -> onnx.ModelProto:
    """Only nodes whose name matches the regular expression `node_pattern` are converted."""
    model = onnx.shape_inference.infer_shapes(original)
    graph = model.graph
    typed = [*graph.input, *graph.value_info, *graph.output]
    float_names = {value.name for value in typed if value.type.tensor_type.elem_type == TensorProto.FLOAT}
    float_names |= {tensor.name for tensor in graph.initializer if tensor.data_type == TensorProto.FLOAT}
    constants = {tensor.name for tensor in graph.initializer}
    constants |= {node.output[0] for node in graph.node if node.op_type == "Constant"}
    float16_names: set[str] = set()
    casts: set[str] = set()
    nodes = []

    def cast_tensor(name: str, half: bool) -> str:
        if name not in float_names or (name in float16_names) == half:
            return name
        cast = f"{name}/fp16" if half else f"{name}/fp32"
        if cast not in casts:
            casts.add(cast)
            to = TensorProto.FLOAT16 if half else TensorProto.FLOAT
            nodes.append(helper.make_node("Cast", [name], [cast], name=cast, to=to))
        return cast

    output_names = {value.name for value in graph.output}
    for node in graph.node:
        data_inputs = node.input[:1] if node.op_type == "Resize" else node.input[:]  # Its scales must be FP32.
        computed = (set(data_inputs) & float_names) - constants
        inherits_float16 = node.op_type in FLOAT16_SAFE_OPERATORS | LAYOUT_OPERATORS and computed <= float16_names
        half = (
            bool(computed and re.search(node_pattern, node.name))
            and (node.op_type in PRODUCT_OPERATORS or inherits_float16)
            and set(node.output) <= float_names - output_names
        )
        node.input[:] = [cast_tensor(name, half and name in data_inputs) for name in node.input]
        nodes.append(node)
        if half:
            float16_names.update(node.output)

    inputs, outputs = graph.input, graph.output
    graph.CopyFrom(helper.make_graph(nodes, graph.name, inputs, outputs, graph.initializer))
    return model
