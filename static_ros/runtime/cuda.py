"""The subset of the CUDA driver API that the TensorRT backend needs, through cuda-bindings."""

import ctypes
import platform
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from static_ros.runtime.backend import BackendError, import_library


def has_gpu() -> bool:
    try:
        return ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    except OSError:
        return False


def is_jetson() -> bool:
    return "tegra" in platform.release()


def import_driver() -> ModuleType:
    return import_library("cuda.bindings.driver", "pip install cuda-bindings ('cuda-bindings<13' on JetPack 6)")


class Buffer(NamedTuple):
    """An array in pinned host memory, and the address of its counterpart on the GPU."""

    host: np.ndarray
    address: int


class Gpu:
    """The first visible GPU, with a stream of its own. What is allocated here is freed with this object."""

    def __init__(self) -> None:
        self._driver = driver = import_driver()
        self._cleanup = ExitStack()
        weakref.finalize(self, self._cleanup.close).atexit = False  # At exit the driver frees everything.
        _call(driver.cuInit, 0)
        self._device = _call(driver.cuDeviceGet, 0)
        # TensorRT works in the primary context too. It is never released: engines may outlive this object.
        self._context = _call(driver.cuDevicePrimaryCtxRetain, self._device)
        self._captured_graph: Any = None
        self.make_current()
        self.stream = _call(driver.cuStreamCreate, driver.CUstream_flags.CU_STREAM_NON_BLOCKING.value)
        self._register_cleanup(driver.cuStreamDestroy, self.stream)

    def describe(self) -> str:
        driver, attributes = self._driver, self._driver.CUdevice_attribute
        name = _call(driver.cuDeviceGetName, 256, self._device).split(b"\0")[0].decode()
        major, minor, processors = (
            _call(driver.cuDeviceGetAttribute, attribute, self._device)
            for attribute in (
                attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
                attributes.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,  # Every Jetson Orin has the same name.
            )
        )
        return f"{name} sm{major}{minor} x{processors} CUDA {_call(driver.cuDriverGetVersion)}"

    def make_current(self) -> None:
        """The current CUDA context is thread-local, and any thread may submit a frame."""
        _call(self._driver.cuCtxSetCurrent, self._context)

    def allocate(self, shape: tuple[int, ...], dtype: type) -> Buffer:
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        on_host = _call(self._driver.cuMemAllocHost, size)
        self._register_cleanup(self._driver.cuMemFreeHost, on_host)
        pinned = np.ctypeslib.as_array((ctypes.c_byte * size).from_address(int(on_host)))
        host: np.ndarray = pinned.view(dtype).reshape(shape)
        host.fill(0)
        return Buffer(host, self.allocate_on_device(shape, dtype))

    def allocate_on_device(self, shape: tuple[int, ...], dtype: type) -> int:
        address = _call(self._driver.cuMemAlloc, int(np.prod(shape)) * np.dtype(dtype).itemsize)
        self._register_cleanup(self._driver.cuMemFree, address)
        return int(address)

    def upload(self, buffer: Buffer) -> None:
        _call(self._driver.cuMemcpyHtoDAsync, buffer.address, buffer.host.ctypes.data, buffer.host.nbytes, self.stream)

    def download(self, buffer: Buffer) -> None:
        _call(self._driver.cuMemcpyDtoHAsync, buffer.host.ctypes.data, buffer.address, buffer.host.nbytes, self.stream)

    def copy(self, source: Buffer, target: Buffer) -> None:
        _call(self._driver.cuMemcpyDtoDAsync, target.address, source.address, source.host.nbytes, self.stream)

    def zero(self, buffer: Buffer) -> None:
        _call(self._driver.cuMemsetD8Async, buffer.address, 0, buffer.host.nbytes, self.stream)

    def wait(self) -> None:
        _call(self._driver.cuStreamSynchronize, self.stream)

    def capture(self, enqueue: Callable[[], None]) -> Callable[[], None]:
        """Record what `enqueue` puts on the stream as one CUDA graph. Returns the function that launches it."""
        driver = self._driver
        _call(driver.cuStreamBeginCapture, self.stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
        try:
            enqueue()
        finally:
            graph = _call(driver.cuStreamEndCapture, self.stream)
        self._register_cleanup(driver.cuGraphDestroy, graph)
        executable = _call(driver.cuGraphInstantiate, graph, 0)
        self._captured_graph = graph
        self._register_cleanup(driver.cuGraphExecDestroy, executable)
        return partial(_call, driver.cuGraphLaunch, executable, self.stream)

    def count_captured_kernels(self) -> int:
        driver = self._driver
        if self._captured_graph is None:
            raise BackendError("no CUDA graph was captured, so its kernels cannot be counted")
        *_, node_count = driver.cuGraphGetNodes(self._captured_graph, 0)
        nodes = _call(driver.cuGraphGetNodes, self._captured_graph, node_count)
        kernel_type = driver.CUgraphNodeType.CU_GRAPH_NODE_TYPE_KERNEL
        return sum(_call(driver.cuGraphNodeGetType, node) == kernel_type for node in nodes)

    def _register_cleanup(self, free: Callable[[Any], Any], handle: Any) -> None:
        self._cleanup.callback(free, handle)
        # Callbacks run in reverse order, so these precede `free`, in whichever thread collects this object.
        self._cleanup.callback(self._driver.cuStreamSynchronize, self.stream)
        self._cleanup.callback(self._driver.cuCtxSetCurrent, self._context)


def _call(function: Callable[..., tuple[Any, ...]], *arguments: Any) -> Any:
    """Each binding returns its status, then its result if it has one."""
    status, *results = function(*arguments)
    if status.value:
        raise BackendError(f"{function.__name__} failed with {status.name}")
    return results[0] if results else None
