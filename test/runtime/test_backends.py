"""One suite for every backend. TensorRT and torch on CUDA join it wherever there is a GPU."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from static_ros.runtime.backend import BackendValidationError
from static_ros.runtime.cuda import has_gpu
from static_ros.runtime.openvino_backend import OpenVinoFactory
from static_ros.runtime.reference import TOLERANCES, GoldenOutputs
from static_ros.runtime.session import SessionBackend
from static_ros.runtime.tensorrt_backend import TENSORRT_FACTORIES
from static_ros.runtime.torch_factory import TorchFactory, torch_may_have_cuda

needs_gpu = pytest.mark.skipif(not has_gpu(), reason="needs an NVIDIA GPU")
needs_cuda_torch = pytest.mark.skipif(not (has_gpu() and torch_may_have_cuda()), reason="needs torch on a GPU")
FACTORIES = [
    OpenVinoFactory("fp32"),
    OpenVinoFactory("int8"),
    TorchFactory("fp16", "cpu"),
    *(pytest.param(factory, marks=needs_gpu) for factory in TENSORRT_FACTORIES),
    *(pytest.param(TorchFactory(precision, "cuda"), marks=needs_cuda_torch) for precision in ("fp16", "fp32")),
]


@pytest.fixture(params=FACTORIES, ids=lambda factory: factory.name)
def factory(request, checkpoint):
    if request.param.precision == "int8" and not checkpoint.config.encoder.has_adapters:
        with pytest.raises(BackendValidationError, match="no INT8 ranges"):
            request.param.open_session(checkpoint, checkpoint.config.input_sizes[0], print)
        pytest.skip("only DINOv2 has INT8 ranges")
    if request.param == TorchFactory("fp16", "cpu") and checkpoint.config.encoder.pretrained:
        pytest.skip("FP16 on a CPU only substitutes for a GPU, and is too slow for a full-size model")
    if request.param == OpenVinoFactory("fp32") and checkpoint.config.encoder.pretrained:
        pytest.skip("slow; INT8 runs the same graph, and the small models cover FP32")
    return request.param


def test_matches_torch_and_keeps_its_state_inside(factory, checkpoint, assert_matches_torch):
    size = checkpoint.config.input_sizes[0]
    backend = SessionBackend(factory.open_session(checkpoint, size, print))
    assert_matches_torch(backend, checkpoint, TOLERANCES[factory.precision])

    clip = GoldenOutputs.load(checkpoint.get_graph(size, print).reference)
    image, settings = clip.inputs["images"][1], clip.inputs["controls"][1]
    backend.reset()
    first = backend.step(image, settings)
    expected = first.inverse_depth.copy()
    assert backend.step(image, settings).state_level != first.state_level
    backend.step(clip.inputs["images"][3], settings)
    np.testing.assert_array_equal(first.inverse_depth, expected)
    backend.reset()
    np.testing.assert_array_equal(backend.step(image, settings).inverse_depth, expected)


@pytest.mark.parametrize("checkpoint", ["tiny"], indirect=True)
def test_clones_keep_separate_state_in_concurrent_threads(factory, checkpoint):
    size = checkpoint.config.input_sizes[0]
    backend = SessionBackend(factory.open_session(checkpoint, size, print))
    frames = list(zip(*GoldenOutputs.load(checkpoint.get_graph(size, print).reference).inputs.values(), strict=True))
    clips = [frames, frames[::-1]]

    def run_clip(backend, clip):
        return [backend.step(*frame).inverse_depth for frame in clip]

    expected = []
    for clip in clips:
        backend.reset()
        expected.append(run_clip(backend, clip))
    with ThreadPoolExecutor(2) as pool:
        actual = list(pool.map(run_clip, [backend.clone(), backend.clone()], clips))
    np.testing.assert_allclose(actual, expected, rtol=1e-3)


@pytest.mark.parametrize("checkpoint", ["tiny"], indirect=True)
def test_start_step_copies_its_inputs_and_an_unfinished_step_advances_the_state(factory, checkpoint):
    size = checkpoint.config.input_sizes[0]
    backend = SessionBackend(factory.open_session(checkpoint, size, print))
    frames = list(zip(*GoldenOutputs.load(checkpoint.get_graph(size, print).reference).inputs.values(), strict=True))
    *_, expected = (backend.step(*frame) for frame in frames)
    backend.reset()
    for frame in frames:
        backend.start_step(*frame)
        for array in frame:
            array.fill(0)
    np.testing.assert_array_equal(backend.finish_step().inverse_depth, expected.inverse_depth)
    with pytest.raises(RuntimeError, match="start_step"):
        backend.finish_step()
