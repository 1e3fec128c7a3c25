"""Builds an engine from an ONNX file, with calls that TensorRT 10.3 to 11 and TensorRT for RTX all have."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from static_ros.runtime.backend import BackendError, Progress, UnavailableError, import_library
from static_ros.runtime.subprocess_runner import run_in_subprocess

TENSORRT_MODULES = ("tensorrt", "tensorrt_rtx")
MIN_VERSION = (10, 3)
# By build variant, the layer types whose results are also marked as network outputs. An output must be written to
# memory, so TensorRT cannot fuse its producer with its consumers. Fused attention is the usual cause of wrong output in
# transformers (NVIDIA/TensorRT issues 4333, 4826 and 4837). For TensorRT 10.3 the cause is not published.
BARRIER_LAYER_TYPES = {
    "": (),
    "split-attention": ("SOFTMAX",),
    "unfused": ("SOFTMAX", "MATRIX_MULTIPLY", "NORMALIZATION", "CONVOLUTION", "CONCATENATION"),
}
BARRIER_PREFIX = "barrier/"


def import_tensorrt() -> ModuleType:
    name = next(filter(find_spec, TENSORRT_MODULES), "tensorrt")
    trt = import_library(name, "install TensorRT 10.3 or newer; on a Jetson, use a venv with --system-site-packages")
    if name == "tensorrt" and tuple(map(int, trt.__version__.split(".")[:2])) < MIN_VERSION:
        raise BackendError(f"TensorRT {trt.__version__} is too old: 10.3 or newer is needed")
    return trt


@cache
def get_logger(trt: ModuleType) -> Any:
    """TensorRT keeps the first logger that it is given, for the life of the process."""
    return trt.Logger(trt.Logger.WARNING)


def create_with_logger(trt: ModuleType, factory: Any) -> Any:
    """A `trt.Builder` or a `trt.Runtime`. Both raise TypeError when CUDA cannot start."""
    try:
        return factory(get_logger(trt))
    except TypeError as error:
        raise UnavailableError(
            "TensorRT cannot start CUDA; its log above says why. A driver older than CUDA 13 needs tensorrt-cu12"
        ) from error


def build_engine(onnx_file: Path, variant: str, progress: Progress) -> bytes:
    """Builds in a subprocess: a crash of the builder then only fails this variant, and its memory is released."""
    return run_in_subprocess(
        serialize_engine,
        onnx_file,
        variant,
        report_wait=lambda elapsed_s: progress(f"TensorRT is still building ({elapsed_s} s)"),
    )


def serialize_engine(onnx_file: Path, variant: str = "") -> bytes:
    trt = import_tensorrt()
    builder = create_with_logger(trt, trt.Builder)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, get_logger(trt))
    if not parser.parse_from_file(str(onnx_file)):
        errors = "; ".join(parser.get_error(index).desc() for index in range(parser.num_errors))
        raise BackendError(f"TensorRT cannot read {onnx_file}: {errors}")
    mark_barriers(network, BARRIER_LAYER_TYPES[variant])
    config = builder.create_builder_config()
    config.clear_flag(trt.BuilderFlag.TF32)  # The FP32 parts of the graph need more than TF32's ten mantissa bits.
    if hasattr(trt.BuilderFlag, "REQUIRE_USER_ALLOCATION"):  # TensorRT for RTX cannot be captured without it.
        config.set_flag(trt.BuilderFlag.REQUIRE_USER_ALLOCATION)
    engine = builder.build_serialized_network(network, config)
    if engine is None:
        raise BackendError(f"TensorRT could not build {onnx_file}; its log above says why")
    return bytes(engine)


def mark_barriers(network: Any, layer_types: tuple[str, ...]) -> None:
    """Mark the floating-point results of these layer types, and the inputs of softmax layers, as network outputs."""
    layers = [layer for layer in map(network.get_layer, range(network.num_layers)) if layer.type.name in layer_types]
    tensors = [layer.get_output(0) for layer in layers]
    tensors += [layer.get_input(0) for layer in layers if layer.type.name == "SOFTMAX"]
    for index, tensor in enumerate(tensors):
        if tensor.dtype.name in ("FLOAT", "HALF") and not (tensor.is_network_output or tensor.is_network_input):
            tensor.name = f"{BARRIER_PREFIX}{index}"
            network.mark_output(tensor)
