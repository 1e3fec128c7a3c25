"""Adapts a user's ONNX depth model to the prior model's graph. docs/deployment.md gives the conventions."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from scipy.stats import spearmanr

from static_ros.camera import Camera, Size
from static_ros.errors import InputError
from static_ros.runtime.onnx_files import write_onnx_files
from static_ros.runtime.openvino_backend import OpenVinoSession, compile_model, get_core
from static_ros.runtime.prior_graph import PriorDescription, PriorGraph, render_test_image, run_session
from static_ros.runtime.reference import CAMERA_HEIGHT_M, HFOV_DEG, compute_plane_inverse_depths

# For a graph with dynamic height and width. 224 is a multiple of both ViT patch sizes, and of a CNN's stride of 32.
DYNAMIC_INPUT_SIZES = [(448, 448), (672, 448), (448, 672), (896, 448), (1344, 448)]
DEFAULT_METADATA = {"image_mean": "0.485,0.456,0.406", "image_std": "0.229,0.224,0.225"}
OUTPUT_TYPES = ("disparity", "depth", "metric_depth", "metric_inverse_depth")
# The minimum magnitude of the rank correlation between the output and the test image's inverse depth.
MIN_RANK_CORRELATION = 0.5


def describe_onnx_model(name: str) -> PriorDescription:
    with _report_errors(name):
        model = onnx.load(name)
        dimensions, channel_axis = _get_image_dimensions(model)
        height, width = (dimensions[axis].dim_value for axis in _get_spatial_axes(channel_axis))
        sizes = [(width, height)] if min(width, height) > 0 else DYNAMIC_INPUT_SIZES
        output_type = _read_metadata(model).get("output_type")
        if output_type is not None and output_type not in OUTPUT_TYPES:
            raise ValueError(f"its output_type is {output_type!r}, and must be one of {', '.join(OUTPUT_TYPES)}")
        session = _open_session(_wrap_model(model, sizes[0]).SerializeToString())
        output = run_session(session, render_test_image(sizes[0]))
        if output.ndim != 2:
            raise ValueError(f"it is not a depth model: its output has shape {output.shape}, and must be one map")
        if not np.isfinite(output).all():
            raise ValueError("it returns NaN or infinity for a test image")
        output_type = output_type or _infer_output_type(output, sizes[0])
    return PriorDescription(
        is_metric=output_type.startswith("metric"),
        outputs_depth=output_type in ("depth", "metric_depth"),
        input_sizes=sizes,
    )


def export_onnx_model(name: str, graph: PriorGraph) -> None:
    """The reference output is OpenVINO's in FP32, so it validates TensorRT without torch."""
    with _report_errors(name):
        model = _wrap_model(onnx.load(name), graph.size)
    write_onnx_files(model, graph)
    with _report_errors(name):
        session = _open_session(graph.get_onnx_path("fp32"))
    graph.record_reference(partial(run_session, session))


@contextmanager
def _report_errors(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # protobuf, onnx and OpenVINO each raise their own types.
        raise InputError(f"Cannot load the depth model {name}: {error}") from error


def _open_session(model: bytes | Path) -> OpenVinoSession:
    return OpenVinoSession(compile_model(get_core().read_model(model)))


def _read_metadata(model: onnx.ModelProto) -> dict[str, str]:
    return DEFAULT_METADATA | {entry.key: entry.value for entry in model.metadata_props}


def _get_image_input(model: onnx.ModelProto) -> onnx.ValueInfoProto:
    initializer_names = {tensor.name for tensor in model.graph.initializer}
    inputs = [port for port in model.graph.input if port.name not in initializer_names]
    if len(inputs) != 1:
        raise ValueError(f"it has {len(inputs)} inputs, and must have one image input")
    return inputs[0]


def _get_image_dimensions(model: onnx.ModelProto) -> tuple[list[onnx.TensorShapeProto.Dimension], int]:
    """The input's dimensions, and its channel axis: -3 or -1. A dynamic dimension has a `dim_value` below 1."""
    dimensions = list(_get_image_input(model).type.tensor_type.shape.dim)
    values = [dimension.dim_value for dimension in dimensions]
    if len(values) >= 3 and max(values[:-3], default=1) <= 1:
        if values[-1] == 3:
            return dimensions, -1
        if values[-3] == 3 or values[-3] < 1:
            return dimensions, -3
    raise ValueError(f"its input has shape {values}, and must be [1, 3, H, W] or [1, H, W, 3]")


def _get_spatial_axes(channel_axis: int) -> tuple[int, int]:
    return (-2, -1) if channel_axis == -3 else (-3, -2)


def _wrap_model(original: onnx.ModelProto, size: Size) -> onnx.ModelProto:
    """Prepend the normalization, fix the input shape, and keep only the depth output."""
    model = onnx.compose.add_prefix(original, "prior/")
    graph, port, metadata = model.graph, _get_image_input(model), _read_metadata(model)
    dimensions, channel_axis = _get_image_dimensions(model)
    width, height = size
    shape = [1] * (len(dimensions) - 3) + ([3, height, width] if channel_axis == -3 else [height, width, 3])
    input_type = port.type.tensor_type.elem_type
    nodes = [helper.make_node("Cast", ["image"], ["pixels"], to=TensorProto.FLOAT)]

    def append_node(operator: str, *constants: np.ndarray, output: str = "", **attributes: object) -> None:
        names = [f"{operator}/constant_{index}" for index in range(len(constants))]
        graph.initializer.extend(map(numpy_helper.from_array, constants, names))
        inputs = [nodes[-1].output[0], *names]
        nodes.append(helper.make_node(operator, inputs, [output or f"{operator}/output"], **attributes))  # type: ignore[arg-type]

    if input_type != TensorProto.UINT8:
        for operator, key in (("Sub", "image_mean"), ("Div", "image_std")):
            append_node(operator, 255 * np.array(metadata[key].strip("[]").split(","), np.float32))
    if channel_axis == -3:
        append_node("Transpose", perm=[0, 3, 1, 2])
    append_node("Reshape", np.array(shape, np.int64))
    append_node("Cast", output=port.name, to=input_type)

    names = [output.name for output in graph.output]
    depth_name = next((name for name in names if _is_depth_output(name)), names[0])
    nodes += [*graph.node, helper.make_node("Cast", [depth_name], ["output"], to=TensorProto.FLOAT)]
    inputs = [helper.make_tensor_value_info("image", TensorProto.UINT8, [1, height, width, 3])]
    outputs = [helper.make_tensor_value_info("output", TensorProto.FLOAT, None)]
    graph.CopyFrom(helper.make_graph(nodes, graph.name, inputs, outputs, graph.initializer))
    model.ir_version = max(model.ir_version, 4)  # Earlier versions list every initializer as an input.
    return model


def _is_depth_output(name: str) -> bool:
    name = name.lower()
    return ("depth" in name or "disp" in name) and "conf" not in name


def _infer_output_type(output: np.ndarray, size: Size) -> str:
    """Depth and disparity correlate with the test image's geometry with opposite signs. The scale stays unknown."""
    rays = Camera.from_hfov(*size, HFOV_DEG).resized(*output.shape[::-1]).rays()
    inverse_depth = compute_plane_inverse_depths(rays, CAMERA_HEIGHT_M, 0.0).max(0)
    correlation = spearmanr(output.ravel(), inverse_depth.ravel()).statistic if np.ptp(output) else 0.0
    if abs(correlation) < MIN_RANK_CORRELATION:
        raise ValueError(
            f"its output has a rank correlation of {correlation:.2f} with the depth of a test image. "
            "If it is a depth model, set image_mean, image_std and output_type in its ONNX metadata"
        )
    return "disparity" if correlation > 0 else "depth"
