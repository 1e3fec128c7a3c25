import sys

import pytest
import torch

from static_ros.camera import Camera
from static_ros.errors import InputError
from static_ros.estimator import DepthEstimator
from static_ros.runtime import openvino_backend, selection
from static_ros.runtime.backend import BackendError
from static_ros.runtime.sources import CheckpointSource

ON_TENSORRT = [f"tensorrt-{name}" for name in ("fp16", "split-attention-fp16", "unfused-fp16", "fp32", "unfused-fp32")]
ON_CPU = ["openvino-int8", "openvino-fp32", "torch-cpu-fp32"]


@pytest.fixture
def find_names(monkeypatch, tiny_weights):
    def find(backend="auto", precision="auto", gpu=False, vnni=True, installed=("tensorrt", "torch", "openvino")):
        monkeypatch.setattr(selection, "has_gpu", lambda: gpu)
        monkeypatch.setattr(selection, "torch_may_have_cuda", lambda: True)
        monkeypatch.setattr(selection, "prefers_int8", lambda: vnni)
        monkeypatch.setattr(selection, "find_spec", lambda name: name in installed)
        return [
            factory.name
            for factory in selection.find_backend_factories(backend, precision, CheckpointSource(tiny_weights))
        ]

    return find


def test_auto_lists_what_is_present_best_first(find_names):
    assert find_names(gpu=True) == [*ON_TENSORRT, "torch-cuda-fp16", "torch-cuda-fp32", *ON_CPU]
    assert find_names() == ON_CPU
    assert find_names(vnni=False) == ON_CPU[1:]
    assert find_names(gpu=True, installed=["tensorrt"]) == ON_TENSORRT


def test_a_named_backend_or_precision_is_never_swapped_for_another(find_names):
    assert find_names("openvino", gpu=True) == ON_CPU[:2]
    assert find_names(precision="int8", vnni=False) == ["openvino-int8"]
    with pytest.raises(BackendError, match="needs an NVIDIA GPU"):
        find_names("tensorrt")
    with pytest.raises(InputError, match="precision fp16 is not available"):
        find_names("openvino", "fp16")


def test_no_backend_says_what_to_install(find_names):
    with pytest.raises(BackendError, match="pip install openvino"):
        find_names(installed=[])


def test_a_checkpoint_without_torch_points_to_export(monkeypatch, tmp_path, tiny_weights):
    monkeypatch.setenv("STATIC_ROS_CACHE", str(tmp_path))
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(BackendError, match=r"pip install torch, or .* `static-ros export`"):
        DepthEstimator(tiny_weights, "openvino").prepare(Camera.from_hfov(112, 84, 60))


def test_a_jetson_without_tensorrt_runs_on_the_cpu_and_reports_why(monkeypatch, tiny_weights):
    monkeypatch.setattr("platform.release", lambda: "5.15.148-tegra")
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    for name in ("tensorrt", "tensorrt_rtx", "torch"):
        monkeypatch.setitem(sys.modules, name, None)
    source = CheckpointSource(tiny_weights)
    factories = selection.find_backend_factories("auto", "auto", source)
    monkeypatch.setitem(sys.modules, "torch", torch)  # For the export, which a Jetson gets from another machine.
    _, name, (reason,) = selection.open_backend(factories, source, (112, 84), print)
    assert name == "openvino-fp32"
    assert "cannot import tensorrt" in reason and "--system-site-packages" in reason


def test_auto_skips_an_openvino_that_cannot_be_imported(monkeypatch, tmp_path, tiny_weights):
    (tmp_path / "openvino.py").write_text("raise OSError('libtbb.so.12 is missing')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "openvino", raising=False)
    monkeypatch.setattr(selection, "has_gpu", lambda: False)
    for name in ("import_openvino", "get_core"):  # Bypass their caches.
        monkeypatch.setattr(openvino_backend, name, getattr(openvino_backend, name).__wrapped__)
    estimator = DepthEstimator(tiny_weights)
    estimator.prepare(Camera.from_hfov(112, 84, 60))
    assert estimator.backend_name == "torch-cpu-fp32"
    assert "libtbb.so.12 is missing" in estimator.fallbacks[0]
