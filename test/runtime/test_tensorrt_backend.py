"""The execution code, against fakes specified from the real TensorRT classes and CUDA bindings.

The fake of the GPU keeps its memory on the host, and runs a stream's work only on synchronization.
The fake of an engine runs the torch module on the buffers at its tensor addresses.
"""

import ctypes
import gc
import inspect
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest.mock import Mock, create_autospec
from uuid import uuid4

import numpy as np
import pytest
import torch

from static_ros.camera import Camera
from static_ros.cli.main import main
from static_ros.estimator import DepthEstimator
from static_ros.evaluation.bench import backend_check
from static_ros.model.storage import load_network
from static_ros.runtime import cuda, selection, tensorrt_backend
from static_ros.runtime.backend import BackendError, UnavailableError
from static_ros.runtime.session import SessionBackend
from static_ros.runtime.sources import CheckpointSource
from static_ros.runtime.tensorrt_backend import TensorRtEngine, TensorRtFactory, TensorRtSession
from static_ros.runtime.torch_backend import DeployedStep

trt = pytest.importorskip("tensorrt_rtx")
driver = pytest.importorskip("cuda.bindings.driver")
SIZE, STREAM = (112, 84), 7
CAMERA = Camera.from_hfov(*SIZE, 60)
IMAGE, CONTROLS = np.zeros((84, 112, 3), np.uint8), np.ones(8, np.float32)


class FakeDriver:
    def __init__(self):
        self.name, self.failing = b"Orin", None
        self.calls, self.memory, self.queue = Counter(), {}, []
        self.recording, self.current = None, threading.local()

    def __getattr__(self, name):
        real = getattr(driver, name)
        if not name.startswith("cu"):
            return real

        def call(*arguments):
            inspect.signature(real).bind(*arguments)
            self.calls[name] += 1
            if name == self.failing:
                return driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY, None
            return driver.CUresult.CUDA_SUCCESS, self.perform(name, *arguments)

        call.__name__ = name
        return call

    def enqueue(self, stream, work):
        assert int(stream) == STREAM and self.current.is_set
        (self.queue if self.recording is None else self.recording).append(work)

    def perform(self, name, *arguments):
        match name:
            case "cuCtxSetCurrent":
                self.current.is_set = True
            case "cuStreamCreate":
                return driver.CUstream(STREAM)
            case "cuDeviceGetName":
                return self.name + b"\0 rest of the buffer"
            case "cuMemAlloc" | "cuMemAllocHost":
                block = np.full(arguments[0], 255, np.uint8)  # NaN until written
                self.memory[block.ctypes.data] = block
                return block.ctypes.data
            case "cuMemFree" | "cuMemFreeHost":
                del self.memory[arguments[0]]
            case "cuMemcpyHtoDAsync" | "cuMemcpyDtoHAsync" | "cuMemcpyDtoDAsync":
                assert all(self.memory[address].size == arguments[2] for address in arguments[:2])
                self.enqueue(arguments[3], lambda: ctypes.memmove(*arguments[:3]))
            case "cuMemsetD8Async":
                self.enqueue(arguments[3], lambda: ctypes.memset(*arguments[:3]))
            case "cuStreamSynchronize":
                assert self.recording is None
                while self.queue:
                    self.queue.pop(0)()
            case "cuStreamBeginCapture":
                self.recording = []
            case "cuStreamEndCapture":
                graph, self.recording = self.recording, None
                return graph
            case "cuGraphInstantiate":
                return arguments[0]
            case "cuGraphLaunch":
                for work in arguments[0]:
                    self.enqueue(arguments[1], work)
        return 0


def load_backend(trt, serialized):
    return SessionBackend(TensorRtSession(TensorRtEngine(trt, serialized)))


def create_fake_engine(gpu, weights, depth_scale):
    module = DeployedStep(load_network(weights), SIZE)
    inputs, outputs = module.create_example_inputs(), module.output_names
    examples = inputs | dict(zip(outputs, module(*inputs.values()), strict=True))
    examples["barrier/0"] = torch.zeros(7)

    def create_execution_context():
        tensors, runs = {}, []

        def set_tensor_address(name, address):
            tensors[name] = torch.from_numpy(gpu.memory[address]).view(examples[name].dtype).view(examples[name].shape)
            return True

        def run():
            for name, values in zip(outputs, module(*(tensors[name] for name in inputs)), strict=True):
                tensors[name].copy_(values)
            tensors["inverse_depth"] *= depth_scale

        def execute_async_v3(stream):
            assert type(stream) is int and (runs or gpu.recording is None), "the first run cannot be captured"
            runs.append(stream)
            gpu.enqueue(stream, run)
            return True

        context = create_autospec(trt.IExecutionContext, instance=True)
        context.set_tensor_address.side_effect = set_tensor_address
        context.execute_async_v3.side_effect = execute_async_v3
        return context

    engine = create_autospec(trt.ICudaEngine, instance=True)
    engine.create_execution_context.side_effect = create_execution_context
    engine.get_tensor_mode.side_effect = lambda name: getattr(trt.TensorIOMode, "INPUT" if name in inputs else "OUTPUT")
    engine.num_io_tensors = len(examples)
    engine.get_tensor_name.side_effect = list(examples).__getitem__
    engine.get_tensor_shape.side_effect = lambda name: trt.Dims(list(examples[name].shape))
    engine.get_tensor_dtype.side_effect = lambda name: trt.uint8 if name == "image" else trt.float32
    return engine


@pytest.fixture
def device(monkeypatch, tiny_weights):
    """A serialized engine is its variant and precision. Those in `miscompiled` give finite but too distant depth."""
    device = SimpleNamespace(gpu=FakeDriver(), miscompiled=set(), built=[], build_errors={})
    runtime = create_autospec(trt.Runtime, instance=True)
    runtime.deserialize_cuda_engine.side_effect = lambda engine: (
        create_fake_engine(device.gpu, tiny_weights, 0.9 if engine in device.miscompiled else 1.0) if engine else None
    )
    device.trt = type("tensorrt", (), {"Runtime": lambda _: runtime, "Logger": trt.Logger, "nptype": trt.nptype})
    device.trt.TensorIOMode = trt.TensorIOMode
    device.trt.__version__ = f"10.3.{uuid4()}"  # Its own entries in the session's cache.

    def build_engine(onnx_file, variant, progress):
        device.built.append((variant + onnx_file.suffixes[0]).strip(".").encode())
        if error := device.build_errors.get(device.built[-1]):
            raise error
        return device.built[-1]

    monkeypatch.setattr(cuda, "import_driver", lambda: device.gpu)
    monkeypatch.setattr(tensorrt_backend, "import_tensorrt", lambda: device.trt)
    monkeypatch.setattr(tensorrt_backend, "build_engine", build_engine)
    monkeypatch.setattr(selection, "has_gpu", lambda: True)
    monkeypatch.setattr(selection, "torch_may_have_cuda", lambda: False)
    return device


def test_matches_torch(device, tiny_weights, assert_matches_torch):
    assert_matches_torch(load_backend(device.trt, b"fp16"), CheckpointSource(tiny_weights), 1e-6)


def test_a_frame_is_one_graph_launch_from_any_thread(device):
    backend = load_backend(device.trt, b"fp16")
    device.gpu.calls.clear()
    with ThreadPoolExecutor() as pool:
        assert pool.submit(backend.step, IMAGE, CONTROLS).result().is_finite()
    assert device.gpu.calls == {"cuCtxSetCurrent": 2, "cuGraphLaunch": 1, "cuStreamSynchronize": 1}


def test_a_clone_shares_the_engine_and_start_step_does_not_wait(device):
    backend = load_backend(device.trt, b"fp16")
    expected = backend.step(IMAGE, CONTROLS)
    clone = backend.clone()
    assert device.trt.Runtime(None).deserialize_cuda_engine.call_count == 1
    device.gpu.calls.clear()
    clone.start_step(IMAGE, CONTROLS)
    assert device.gpu.calls["cuGraphLaunch"] and not device.gpu.calls["cuStreamSynchronize"]
    np.testing.assert_array_equal(clone.finish_step().inverse_depth, expected.inverse_depth)


def test_memory_is_freed_with_the_backend(device):
    backend = load_backend(device.trt, b"fp16")
    assert device.gpu.memory
    del backend
    gc.collect()
    assert not device.gpu.memory


def test_errors_are_named(device):
    with pytest.raises(BackendError, match="cannot load the engine"):
        load_backend(device.trt, b"")
    device.gpu.failing = "cuMemAlloc"
    with pytest.raises(BackendError, match="cuMemAlloc failed with CUDA_ERROR_OUT_OF_MEMORY"):
        load_backend(device.trt, b"fp16")


@pytest.mark.parametrize("failing", ["cuStreamBeginCapture", "cuGraphInstantiate"])
def test_an_engine_that_cannot_be_captured_is_enqueued_without_a_graph(
    device, tiny_weights, assert_matches_torch, failing
):
    device.gpu.failing = failing
    assert_matches_torch(load_backend(device.trt, b"fp16"), CheckpointSource(tiny_weights), 1e-6, frame_count=3)
    assert not device.gpu.calls["cuGraphLaunch"]


def start_estimator(weights):
    estimator = DepthEstimator(weights)
    estimator.prepare(CAMERA)
    return estimator


@pytest.mark.parametrize(
    ("error", "builds"), [(BackendError("no tactic"), 1), (TypeError("no tactic"), 1), (UnavailableError("no CUDA"), 2)]
)
def test_a_failed_build_is_not_repeated_unless_the_device_was_unavailable(device, tiny_weights, error, builds):
    device.build_errors = {b"fp16": error}
    for estimator in (start_estimator(tiny_weights), start_estimator(tiny_weights)):
        assert estimator.backend_name == "tensorrt-split-attention-fp16"
        assert str(error) in estimator.fallbacks[0]
    assert device.built.count(b"fp16") == builds


def test_auto_falls_back_when_tensorrt_cannot_start_cuda(device, tiny_weights):
    device.trt.Runtime = Mock(side_effect=TypeError("pybind11::init(): factory function returned nullptr"))
    estimator = start_estimator(tiny_weights)
    assert estimator.backend_name.startswith("openvino")
    (reason,) = estimator.fallbacks
    assert "cannot start CUDA" in reason


def test_an_out_of_memory_error_does_not_discard_the_engine(device, tiny_weights):
    device.gpu.failing = "cuMemAlloc"
    assert start_estimator(tiny_weights).backend_name.startswith("openvino")
    device.gpu.failing = None
    assert start_estimator(tiny_weights).backend_name == "tensorrt-fp16"
    assert device.built.count(b"fp16") == 1


@pytest.mark.parametrize(("failure_count", "expected_name"), [(2, "tensorrt-unfused-fp16"), (5, "openvino")])
def test_a_miscompiled_engine_is_rejected_once_and_auto_falls_back(device, tiny_weights, failure_count, expected_name):
    engines = [b"fp16", b"split-attention.fp16", b"unfused.fp16", b"fp32", b"unfused.fp32"]
    device.miscompiled = set(engines[:failure_count])
    for _ in range(2):
        messages = []
        estimator = DepthEstimator(tiny_weights, progress=messages.append)
        estimator.prepare(CAMERA)
        assert estimator.backend_name.startswith(expected_name) and len(estimator.fallbacks) == failure_count
        assert "tensorrt-fp16 cannot be used: its depth differs" in estimator.fallbacks[0]
        assert estimator.fallbacks[0] in messages
    assert device.built == engines[: failure_count + 1]


def test_another_gpu_or_version_causes_a_rebuild(device, tiny_weights):
    def count_builds_after_start():
        TensorRtFactory("fp16").open_session(CheckpointSource(tiny_weights), SIZE, print)
        return len(device.built)

    assert (count_builds_after_start(), count_builds_after_start()) == (1, 1)
    device.gpu.name = b"Thor"
    assert count_builds_after_start() == 2
    device.trt.__version__ += ".1"
    assert count_builds_after_start() == 3


def test_check_builds_variants_only_until_one_passes(device, tiny_weights, capsys, monkeypatch):
    monkeypatch.setattr(backend_check, "MAX_TIMED_STEP_COUNT", 2)
    device.miscompiled = {b"fp16"}
    assert main(["check", "--model", str(tiny_weights), "--backend", "tensorrt"]) == 0
    assert device.built == [b"fp16", b"split-attention.fp16", b"fp32"]
    report = capsys.readouterr().out
    assert "| tensorrt-fp16 | FAILED: its depth differs" in report
    assert report.endswith("will run on tensorrt-split-attention-fp16.\n")
