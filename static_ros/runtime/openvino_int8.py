"""INT8 for the encoder's linear layers, from the input ranges that training recorded.

Each input channel gets its own step and offset, which fold into the weights as in SmoothQuant (Xiao and others,
2023), so one outlier channel does not coarsen the others. Each output channel gets its own weight scale.
"""

from functools import cache
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from static_ros.runtime.backend import BackendValidationError

# SmoothQuant's migration strength: 1 gives each input channel all 256 levels, at the expense of the weights.
SMOOTHING = 0.85
LEVEL_COUNT = 256
# A layer stays in FP32 if one input channel spans this multiple of the median range, as two of DINOv2-base's do.
# Folded into the weights, that channel would leave the others too few levels.
MAX_RANGE_RATIO = 30
MIN_GELU_OUTPUT = -0.171


class QuantisedLinear(NamedTuple):
    """x @ W is about round((x - low) / step) @ weights * scale + offset."""

    low: np.ndarray
    step: np.ndarray
    weights: np.ndarray
    scale: np.ndarray
    offset: np.ndarray


def quantise_linear(weights: np.ndarray, low: np.ndarray, high: np.ndarray, saturates: bool) -> QuantisedLinear:
    """`weights` is [inputs, outputs]. No value between `low` and `high` is clipped.

    If `saturates`, the CPU adds the products of adjacent input channels in 16 bits, and the weights are scaled to fit.
    """
    span = np.maximum(high - low, 1e-4 * (high - low).max())
    balance = span**SMOOTHING / np.maximum(np.linalg.norm(weights, axis=1), 1e-6) ** (1 - SMOOTHING)
    step = balance * (span / balance).max() / (LEVEL_COUNT - 1)
    # An estimate of each channel's mean. GELU outputs cluster at 0, and other inputs are about symmetric.
    typical = (np.clip(0, low, high) if low.min() >= MIN_GELU_OUTPUT else (low + high) / 2).astype(np.float64)
    low = (low + high - step * (LEVEL_COUNT - 1)) / 2
    folded = weights * step[:, None]
    magnitudes = np.abs(folded)
    if saturates:
        # A pair of weights with opposite signs cannot overflow. Rounding adds at most 1, and 255 * 128 < 2**15.
        magnitudes = np.concatenate([magnitudes, np.abs(folded[:-1:2] + folded[1::2])])
    scale = np.maximum(magnitudes.max(0), 1e-12) / 127
    integer_weights = np.round(folded / scale)
    # The weights' rounding error then multiplies x - typical, and not the larger x - low.
    offset = typical @ weights + (low - typical) / step @ integer_weights * scale
    return QuantisedLinear(low, step, integer_weights.astype(np.int8), scale, offset)


def quantise(ov: ModuleType, model: Any, ranges: dict[str, np.ndarray], saturates: bool, bfloat16: bool) -> None:
    """Rewrite the MatMul nodes that `ranges` names, and with `bfloat16` the attention between them."""
    if not ranges:
        raise BackendValidationError("these weights hold no INT8 ranges")
    nodes = {node.get_friendly_name(): node for node in model.get_ordered_ops()}
    if bfloat16:
        for block in (name.removesuffix("qkv/MatMul") for name in ranges if name.endswith("qkv/MatMul")):
            heads = nodes[f"{block}Softmax"].get_output_shape(0)[1]
            _attend_in_bfloat16(ov, nodes[f"{block}qkv/Add"], nodes[f"{block}projection/MatMul"], heads)
    for name, (low, high) in ranges.items():
        if (high - low).max() > MAX_RANGE_RATIO * np.median(high - low):
            continue
        inputs, weights = nodes[name].input_values()
        layer = quantise_linear(weights.get_node().get_data(), low, high, saturates)
        nodes[name].output(0).replace(create_int8_matmul(ov, inputs, layer, as_convolution=saturates).output(0))


@cache
def has_int8_saturation(ov: ModuleType, core: Any) -> bool:
    """Without VNNI, x86 adds pairs of products in 16 bits, which can saturate."""
    side = 64
    ones = np.ones(side, np.float32)
    inputs = ov.opset13.parameter([1, side, side], np.float32)
    layer = quantise_linear(np.ones((side, side), np.float32), 0 * ones, ones, saturates=False)
    model = ov.Model([create_int8_matmul(ov, inputs, layer, as_convolution=False)], [inputs])
    compiled = core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False})
    return not np.allclose(compiled(np.ones((1, side, side), np.float32))[0], side, rtol=0.01)


def create_int8_matmul(ov: ModuleType, inputs: Any, layer: QuantisedLinear, as_convolution: bool) -> Any:
    """The subgraph that OpenVINO fuses into one integer kernel.

    Without VNNI, its INT8 MatMul is slower than FP32, and its INT8 1x1 convolution is twice as fast as FP32.
    """
    op = ov.opset13

    def constant(values: np.ndarray | float) -> Any:
        return op.constant(np.asarray(values, np.float32))

    low, high = layer.low[None, None], (layer.low + layer.step * (LEVEL_COUNT - 1))[None, None]
    levels = op.fake_quantize(
        inputs, constant(low), constant(high), constant(0), constant(LEVEL_COUNT - 1), LEVEL_COUNT
    )
    weights = np.ascontiguousarray(layer.weights.T)
    if not as_convolution:
        scaled = op.multiply(op.convert(op.constant(weights), np.float32), constant(layer.scale[:, None]))
        return op.add(op.matmul(levels, scaled, False, True), constant(layer.offset))
    _, token_count, channel_count = inputs.get_shape()
    kernel = op.convert(op.constant(weights[:, :, None, None]), np.float32)
    kernel = op.multiply(kernel, constant(layer.scale[:, None, None, None]))
    # The convolution runs channels-last, so neither transpose moves data.
    row = op.transpose(op.reshape(levels, np.array([1, 1, token_count, channel_count]), False), np.array([0, 3, 1, 2]))
    product = op.convolution(row, kernel, [1, 1], [0, 0], [0, 0], [1, 1])
    product = op.transpose(op.add(product, constant(layer.offset[None, :, None, None])), np.array([0, 2, 3, 1]))
    return op.reshape(product, np.array([1, token_count, -1]), False)


def _attend_in_bfloat16(ov: ModuleType, qkv: Any, projection: Any, heads: int) -> None:
    """Rebuild the attention between `qkv` and `projection` in bfloat16. Its error is far below INT8's."""
    op = ov.opset13
    _, tokens, width = projection.get_input_shape(0)

    def swap_axes(values: Any) -> Any:
        return op.transpose(values, np.array([0, 2, 1, 3]))

    # Scaling the queries here, and not after the split, costs no kernel of its own.
    scaled = op.multiply(qkv, np.repeat(np.array([(width // heads) ** -0.5, 1, 1], np.float32), width))
    stacked = op.reshape(op.convert(scaled, ov.Type.bf16), np.array([1, tokens, 3 * heads, -1]), False)
    query, key, value = op.split(swap_axes(stacked), np.int64(1), 3).outputs()
    attended = op.matmul(op.softmax(op.matmul(query, key, False, True), 3), value, False, False)
    joined = op.reshape(swap_axes(attended), np.array([1, tokens, width]), False)
    projection.input(0).replace_source_output(op.convert(joined, np.float32).output(0))
