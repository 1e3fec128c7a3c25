from functools import cache

import numpy as np
import pytest

from static_ros.camera import Camera, Mount
from static_ros.model.checkpoint import SHIPPED_MODELS
from static_ros.model.controls import controls
from static_ros.model.presets import PAPER
from static_ros.runtime import sources
from static_ros.runtime.reference import compute_differences, compute_motion, render_corridor
from static_ros.runtime.sources import CheckpointSource

CLIP_FRAME_COUNT = 8


@pytest.fixture(autouse=True)
def export_in_process(monkeypatch):
    """Saves the import of torch in a subprocess for each export. test_model_directory.py covers the real one."""
    monkeypatch.setattr(sources, "run_in_subprocess", lambda function, *arguments: function(*arguments))


@pytest.fixture(scope="session")
def tiny_weights(tmp_path_factory, random_network, tiny_config):
    """With every input and output. The paper preset has neither `motion` nor `uncertainty`."""
    from static_ros.model.storage import save_network

    path = tmp_path_factory.mktemp("weights") / "tiny.safetensors"
    temporal = tiny_config.temporal.model_copy(update={"motion_source": "tracker"})
    save_network(random_network(tiny_config.model_copy(update={"uncertainty": True, "temporal": temporal})), path)
    return path


@pytest.fixture(scope="session")
def small_paper_weights(tmp_path_factory, random_network, tiny_config):
    """The paper preset's classes and options, at small widths. Its grids do not fill its windows."""
    from static_ros.model.storage import save_network

    architecture = {"embed_dim": 8, "depths": [2, 2, 2, 2], "num_heads": [1, 1, 2, 2], "window_size": 4}
    encoder = {"architecture": PAPER.encoder.architecture | architecture, "pretrained": None}
    widths = ("query_width", "sam_widths", "context_width", "normal_width", "head_width")
    config = PAPER.model_copy(
        update={
            "encoder": PAPER.encoder.model_copy(update=encoder),
            "temporal": PAPER.temporal.model_copy(update={"attention_width": 4, "hidden_width": 8}),
            "input_sizes": ((160, 96),),
            **{name: getattr(tiny_config, name) for name in widths},
        }
    )
    path = tmp_path_factory.mktemp("weights") / "paper.safetensors"
    save_network(random_network(config), path)
    return path


@pytest.fixture(scope="session", params=["tiny", "small_paper", "shipped"])
def checkpoint(request):
    name = request.param
    return CheckpointSource(
        SHIPPED_MODELS["small"] if name == "shipped" else request.getfixturevalue(f"{name}_weights")
    )


@pytest.fixture(scope="session")
def assert_matches_torch():
    """Compares a backend with torch in FP32 on a clip other than the golden one, then feeds it extreme frames."""
    from static_ros.model.storage import load_network
    from static_ros.runtime.torch_backend import create_torch_backend

    @cache
    def record_clip(path):
        network = load_network(path)
        size = network.config.input_sizes[0]
        reference, camera, clip = create_torch_backend(network, size), Camera.from_hfov(*size, 80), []
        for index in range(CLIP_FRAME_COUNT):
            image = render_corridor(camera, 0.9, 0.05 * index)
            image[20:50, 10 + 4 * index : 40 + 4 * index] = (200, 40, 40)
            settings = controls(camera, Mount(0.9, 0.0) if index % 2 else None, 0.1 if index else 0.0)
            shape = reference.motion_shape
            motion = compute_motion(camera.resized(shape[2], shape[1]), 0.05 * index) if shape and index % 3 else None
            clip.append(((image, settings, motion), reference.step(image, settings, motion)))
        return clip

    def check(backend, checkpoint, tolerance, frame_count=CLIP_FRAME_COUNT):
        for index, (inputs, expected) in enumerate(record_clip(checkpoint.path)[:frame_count]):
            actual = backend.step(*inputs)
            assert list(map(np.shape, actual)) == list(map(np.shape, expected))
            differences = compute_differences(actual, expected)
            assert max(differences.values()) <= tolerance, (index, differences)
        image, settings, _ = inputs
        noise = np.random.default_rng(0).integers(0, 256, image.shape, np.uint8)
        for extreme in (np.zeros_like(image), np.full_like(image, 255), noise):
            assert backend.step(extreme, settings).is_finite()

    return check
