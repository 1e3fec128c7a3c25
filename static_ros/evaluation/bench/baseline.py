"""Runs the baseline, Depth Anything V2, through the same exporter, compilers and sessions as our network."""

import io
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from static_ros.camera import Size
from static_ros.evaluation.bench.timing import TimedCallable, time_calls
from static_ros.model.config import ModelConfig
from static_ros.runtime.backend import BackendValidationError, Progress
from static_ros.runtime.cache import compute_code_digest, compute_digest, get_or_build_entry
from static_ros.runtime.export import require_exporter
from static_ros.runtime.factory import BackendFactory
from static_ros.runtime.graph import Graph, format_size
from static_ros.runtime.openvino_backend import (
    OpenVinoFactory,
    OpenVinoSession,
    create_config,
    get_core,
    has_vnni,
    import_openvino,
)
from static_ros.runtime.openvino_int8 import create_int8_matmul, quantise_linear
from static_ros.runtime.prior_graph import render_test_image, run_session
from static_ros.runtime.session import Session
from static_ros.runtime.tensorrt_backend import TensorRtFactory
from static_ros.runtime.torch_factory import TorchFactory

# Depth Anything V2's own input size for a 4:3 frame.
DEFAULT_SIZE = (686, 518)
ENCODER_WIDTHS = {"Small": 384, "Base": 768}


def select_variant(config: ModelConfig) -> str:
    """The one with our model's encoder, or else the smallest."""
    return "Base" if config.encoder.architecture.get("hidden_size") == ENCODER_WIDTHS["Base"] else "Small"


def open_baseline(
    variant: str, size: Size, backend_name: str, precision: str, threads: int, progress: Progress
) -> TimedCallable:
    """On the library of our `backend_name`. Each call includes the transfers of the image and of the depth."""
    factory: BackendFactory
    if backend_name.startswith("tensorrt"):
        factory = TensorRtFactory(precision)
    elif backend_name.startswith("torch"):
        factory = TorchFactory(precision, "cuda" if "cuda" in backend_name else "cpu")
    else:
        factory = (BaselineInt8Factory if precision == "int8" else OpenVinoFactory)(precision, threads)
    session = factory.open_session(BaselineSource(ENCODER_WIDTHS[variant]), size, progress)
    return time_calls(partial(run_session, session, render_test_image(size)))


class BaselineGraph(Graph):
    def validate_session(self, session: Session, precision: str) -> dict[str, float]:
        """Random weights have no meaningful reference output, but NaN could change the timing."""
        if not np.isfinite(run_session(session, render_test_image(self.size))).all():
            raise BackendValidationError("the baseline returns NaN or infinity")
        return {}


@dataclass
class BaselineSource:
    width: int
    supports_int8: bool = True
    supports_torch: bool = True

    def compute_key(self, size: Size) -> str:
        code = compute_code_digest("evaluation/bench/baseline*.py", "runtime/onnx_*.py")
        return compute_digest(str(self.width), format_size(size), code)

    def get_graph(self, size: Size, progress: Progress) -> Graph:
        def build(directory: Path) -> None:
            require_exporter()
            from static_ros.evaluation.bench.baseline_network import export_baseline

            progress(f"Exporting the baseline at {format_size(size)}")
            export_baseline(self.width, Graph(directory, size))

        return BaselineGraph(get_or_build_entry(f"baseline-{format_size(size)}-{self.compute_key(size)}", build), size)

    def open_torch_session(self, size: Size, device: str, precision: str) -> Session:
        from static_ros.evaluation.bench.baseline_network import create_torch_session

        return create_torch_session(self.width, size, device, precision)


class BaselineInt8Factory(OpenVinoFactory):
    """Every linear layer and convolution in INT8, and the rest in bf16 where the CPU has it. That is more than ours."""

    def compile(self, graph: Graph, progress: Progress) -> bytes:
        model, stream = get_core().read_model(graph.get_onnx_path("fp32")), io.BytesIO()
        for node in model.get_ordered_ops():
            is_product = node.get_type_name() in ("MatMul", "Convolution")
            if is_product and node.input_value(1).get_node().get_type_name() == "Constant":
                _quantise_for_timing(node)
        get_core().compile_model(model, "CPU", self._create_config()).export_model(stream)
        return stream.getvalue()

    def load(self, compiled: bytes) -> Session:
        return OpenVinoSession(get_core().import_model(io.BytesIO(compiled), "CPU", self._create_config()))

    def _create_config(self) -> dict[str, Any]:
        return {key: value for key, value in create_config(self.threads).items() if key != "INFERENCE_PRECISION_HINT"}


def _quantise_for_timing(node: Any) -> None:
    """With random weights, the ranges are arbitrary."""
    ov = import_openvino()
    inputs, weights = node.input_values()
    if node.get_type_name() == "MatMul" and not has_vnni():  # It gets the faster kernel that our layers use.
        matrix = weights.get_node().get_data()
        limit = np.full(len(matrix), 4.0)
        layer = quantise_linear(matrix, -limit, limit, saturates=True)
        node.output(0).replace(create_int8_matmul(ov, inputs, layer, as_convolution=True).output(0))
        return
    for index, (values, low, high, level_count) in enumerate(
        [(inputs, -4, 4 * 127 / 128, 256), (weights, -0.1, 0.1, 255)]
    ):
        limits = np.array([low, high, low, high], np.float32)
        node.input(index).replace_source_output(ov.opset13.fake_quantize(values, *limits, level_count).output(0))
