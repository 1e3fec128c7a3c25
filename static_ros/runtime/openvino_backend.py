"""The CPU backend."""

import io
import platform
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np

from static_ros.runtime.backend import Progress, import_library
from static_ros.runtime.factory import CompilingFactory
from static_ros.runtime.graph import Graph
from static_ros.runtime.openvino_int8 import has_int8_saturation, quantise
from static_ros.runtime.session import Session


@cache
def import_openvino() -> ModuleType:
    # Importing OpenVINO sends telemetry, unless importing openvino_telemetry fails: it then uses a stub.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    return import_library("openvino", "pip install openvino")


@cache
def get_core() -> Any:
    return import_openvino().Core()


def create_config(threads: int) -> dict[str, Any]:
    return {
        "PERFORMANCE_HINT": "LATENCY",
        # The default is bf16 or f16 wherever the CPU has them, which visibly quantizes the depth.
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": threads,
        # Two processes with pinned threads would contend for the same cores.
        "ENABLE_CPU_PINNING": False,
    }


def has_bfloat16() -> bool:
    return "BF16" in get_core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def prefers_int8() -> bool:
    """Whether this is an x86 CPU with VNNI or AMX. Without them INT8 is coarser, and adds over 2% of flicker."""
    try:
        return platform.machine().lower() in ("x86_64", "amd64") and has_vnni()
    except Exception:  # OpenVINO is broken. The FP32 factory reports the cause if it is tried.
        return False


def has_vnni() -> bool:
    """Whether INT8 products accumulate in 32 bits, as they do with VNNI, with AMX and on ARM."""
    return not has_int8_saturation(import_openvino(), get_core())


def compile_model(model: Any, threads: int = 0) -> Any:
    try:
        return get_core().compile_model(model, "CPU", create_config(threads))
    except RuntimeError:  # Its fuser of elementwise operators runs out of AVX2 registers on ZoeDepth, for example.
        return get_core().compile_model(model, "CPU", create_config(threads) | {"SNIPPETS_MODE": "DISABLE"})


def serialize_model(model: Any, threads: int = 0) -> bytes:
    stream = io.BytesIO()
    compile_model(model, threads).export_model(stream)
    return stream.getvalue()


@dataclass(frozen=True)
class OpenVinoFactory(CompilingFactory):
    backend = "openvino"
    threads: int = 0

    def describe_platform(self) -> str:
        cpu = get_core().get_property("CPU", "FULL_DEVICE_NAME")
        return f"{import_openvino().__version__} {cpu} {has_bfloat16()} {has_vnni()}"

    def compile(self, graph: Graph, progress: Progress) -> bytes:
        model = get_core().read_model(graph.get_onnx_path("fp32"))
        if self.precision == "int8":
            with np.load(graph.ranges) as ranges:
                quantise(import_openvino(), model, dict(ranges), not has_vnni(), has_vnni() and has_bfloat16())
        return serialize_model(model, self.threads)

    def load(self, compiled: bytes) -> Session:
        return OpenVinoSession(get_core().import_model(io.BytesIO(compiled), "CPU", create_config(self.threads)))


class OpenVinoSession:
    def __init__(self, compiled_model: Any) -> None:
        self._compiled_model = compiled_model
        self._request = compiled_model.create_infer_request()
        ports = (*compiled_model.inputs, *compiled_model.outputs)
        self.arrays = self._get_arrays(port for port in ports if port.get_partial_shape().is_static)
        # A prior model's output shape may be known only after a run.
        self._dynamic_ports = [port for port in ports if port.get_partial_shape().is_dynamic]
        self.reset_state()

    def start_run(self) -> None:
        """Inference is deferred to `finish_run`: it occupies every core, so host work beside it would stall it."""

    def finish_run(self) -> None:
        self._request.infer(share_outputs=True)
        self.arrays.update(self._get_arrays(self._dynamic_ports))
        if "state" in self.arrays:
            self.arrays["state"][...] = self.arrays["next_state"]

    def reset_state(self) -> None:
        if "state" in self.arrays:
            self.arrays["state"].fill(0)

    def clone(self) -> "OpenVinoSession":
        return OpenVinoSession(self._compiled_model)

    def _get_arrays(self, ports: Iterable[Any]) -> dict[str, np.ndarray]:
        return {name: self._request.get_tensor(port).data for port in ports for name in port.get_names()}
