import numpy as np
import pytest
import torch

from static_ros.model.storage import load_network
from static_ros.runtime.backend import BackendValidationError
from static_ros.runtime.reference import GoldenOutputs
from static_ros.runtime.torch_backend import create_torch_backend
from static_ros.runtime.torch_session import disable_tf32

SIZE = (112, 84)
CORRUPTIONS = {
    "depth differs": lambda outputs: outputs._replace(inverse_depth=0.95 * outputs.inverse_depth),
    "normal map differs": lambda outputs: outputs._replace(normals=-outputs.normals),
    "mask differs": lambda outputs: outputs._replace(mask=1 - outputs.mask),
    "uncertainty differs": lambda outputs: outputs._replace(uncertainty=0.9 * outputs.uncertainty),
    "NaN": lambda outputs: outputs._replace(state_level=np.float32([np.nan])),
}


@pytest.fixture
def backend(tiny_weights):
    return create_torch_backend(load_network(tiny_weights), SIZE)


@pytest.mark.parametrize("message", CORRUPTIONS)
def test_a_wrong_output_is_rejected(backend, message):
    reference, step = GoldenOutputs.record(backend, SIZE), backend.step
    reference.validate(backend, "fp32")
    backend.step = lambda *inputs: CORRUPTIONS[message](step(*inputs))
    with pytest.raises(BackendValidationError, match=message):
        reference.validate(backend, "fp16")


def test_a_backend_that_loses_its_state_is_rejected(backend):
    reference, step = GoldenOutputs.record(backend, SIZE), backend.step
    backend.step = lambda *inputs: (step(*inputs), backend.reset())[0]
    with pytest.raises(BackendValidationError, match=r"check frame [234]"):
        reference.validate(backend, "fp16")


def test_a_backend_that_ignores_motion_is_rejected(backend):
    reference, step = GoldenOutputs.record(backend, SIZE), backend.step
    backend.step = lambda image, controls, motion: step(image, controls)
    with pytest.raises(BackendValidationError, match=r"check frame [234]"):
        reference.validate(backend, "fp32")


def test_disable_tf32_restores_the_callers_flags():
    with disable_tf32():
        assert not torch.backends.cudnn.allow_tf32
    assert torch.backends.cudnn.allow_tf32
