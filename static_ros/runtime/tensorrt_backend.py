"""The TensorRT backend: the state stays on the GPU, and a frame is one CUDA graph launch. Needs no torch."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from static_ros.runtime.backend import BackendError, Progress
from static_ros.runtime.cuda import Gpu
from static_ros.runtime.factory import CompilingFactory
from static_ros.runtime.graph import Graph
from static_ros.runtime.session import Session
from static_ros.runtime.tensorrt_builder import BARRIER_PREFIX, build_engine, create_with_logger, import_tensorrt

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TensorRtFactory(CompilingFactory):
    backend = "tensorrt"
    variant: str = ""
    """A key of BARRIER_LAYER_TYPES."""

    @property
    def name(self) -> str:
        return "-".join(filter(None, (self.backend, self.variant, self.precision)))

    def describe_platform(self) -> str:
        trt = import_tensorrt()
        return f"{trt.__name__} {trt.__version__} {Gpu().describe()}"

    def compile(self, graph: Graph, progress: Progress) -> bytes:
        return build_engine(graph.get_onnx_path(self.precision), self.variant, progress)

    def load(self, compiled: bytes) -> Session:
        return TensorRtSession(TensorRtEngine(import_tensorrt(), compiled))


# In order of preference. Each variant prevents more of the fusions that some TensorRT releases miscompile.
TENSORRT_FACTORIES = (
    TensorRtFactory("fp16"),
    TensorRtFactory("fp16", "split-attention"),
    TensorRtFactory("fp16", "unfused"),
    TensorRtFactory("fp32"),
    TensorRtFactory("fp32", "unfused"),
)


class TensorRtEngine:
    """The deserialized engine, which holds the weights. Sessions share it."""

    def __init__(self, trt: ModuleType, serialized: bytes) -> None:
        Gpu()  # Makes the primary context current.
        runtime = create_with_logger(trt, trt.Runtime)
        self.handle: Any = runtime.deserialize_cuda_engine(serialized)
        if self.handle is None:
            raise BackendError("TensorRT cannot load the engine; its log above says why")
        self.trt = trt
        self._runtime = runtime  # Set after `handle`, and so freed after it, as TensorRT requires.


class TensorRtSession:
    """An execution context with its own CUDA stream, so sessions of one engine run concurrently."""

    def __init__(self, engine: TensorRtEngine) -> None:
        self._gpu = gpu = Gpu()
        trt, handle = engine.trt, engine.handle
        self._context = handle.create_execution_context()
        if self._context is None:
            raise BackendError("TensorRT cannot create an execution context; the GPU may be out of memory")
        self._engine = engine  # Set after `_context`, and so freed after it.
        self._buffers = {}
        for name in map(handle.get_tensor_name, range(handle.num_io_tensors)):
            shape, dtype = tuple(handle.get_tensor_shape(name)), trt.nptype(handle.get_tensor_dtype(name))
            if name.startswith(BARRIER_PREFIX):
                address = gpu.allocate_on_device(shape, dtype)
            else:
                self._buffers[name] = gpu.allocate(shape, dtype)
                address = self._buffers[name].address
            if not self._context.set_tensor_address(name, address):
                raise BackendError(f"TensorRT rejects the buffer for {name}")
        self.arrays = {name: each.host for name, each in self._buffers.items() if name not in ("state", "next_state")}
        self._input_names = [name for name in self.arrays if handle.get_tensor_mode(name) == trt.TensorIOMode.INPUT]

        for name in self._input_names:
            self.arrays[name].fill(1)
        self.reset_state()
        self._enqueue()  # TensorRT finishes its initialization in the first run, which cannot be captured.
        gpu.wait()
        self._launch_graph: Callable[[], None] | None = None
        try:
            self._launch_graph = gpu.capture(self._enqueue)
        except BackendError as error:
            log.warning("TensorRT runs without a CUDA graph, which is slower: %s", error)
        self.reset_state()

    def start_run(self) -> None:
        self._gpu.make_current()
        (self._launch_graph or self._enqueue)()

    def finish_run(self) -> None:
        self._gpu.make_current()
        self._gpu.wait()

    def reset_state(self) -> None:
        if "state" in self._buffers:
            self._gpu.make_current()
            self._gpu.zero(self._buffers["state"])

    def clone(self) -> "TensorRtSession":
        return TensorRtSession(self._engine)

    def count_kernels(self) -> int:
        return self._gpu.count_captured_kernels()

    def _enqueue(self) -> None:
        gpu, buffers = self._gpu, self._buffers
        for name in self._input_names:
            gpu.upload(buffers[name])
        if not self._context.execute_async_v3(int(gpu.stream)):
            raise BackendError("TensorRT cannot run the engine; its log above says why")
        if "state" in buffers:
            gpu.copy(buffers["next_state"], buffers["state"])
        for name in self.arrays.keys() - self._input_names:
            gpu.download(buffers[name])
