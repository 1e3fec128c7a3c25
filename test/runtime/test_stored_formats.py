"""Checkpoints and exported directories of earlier formats give the depth that they gave when they were written.

Commit 0437a44 wrote `format_1/`, and release 0.2.0 `format_2/`: a tiny random checkpoint, its exported directory, and a
clip with its last frame's depth in each temporal mode. Never regenerate them with later code.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from static_ros.camera import Camera
from static_ros.errors import InputError
from static_ros.estimator import DepthEstimator
from static_ros.model import checkpoint_format_1
from static_ros.model.checkpoint import read_checkpoint
from static_ros.model.controls import controls
from static_ros.runtime.selection import find_backend_factories, open_backend
from static_ros.runtime.sources import open_model

CHECKPOINT = Path(__file__).parent / "format_1/checkpoint.safetensors"


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(("kind", "backend"), [("checkpoint", "torch"), ("directory", "openvino")])
def test_stored_model_gives_its_golden_depth(version, kind, backend, tmp_path):
    files = Path(__file__).parent / f"format_{version}"
    shutil.unpack_archive(files / "folder.tar.xz", tmp_path)
    model = files / "checkpoint.safetensors" if kind == "checkpoint" else tmp_path / "folder"
    golden, camera = np.load(files / "golden.npz"), Camera.from_hfov(112, 84, 70)
    estimator = DepthEstimator(model, backend, precision="fp32")
    for mode in ("pair", "off"):
        estimator.temporal = mode
        *_, last = (estimator.process(rgb, camera, index / 30) for index, rgb in enumerate(golden["frames"]))
        np.testing.assert_allclose(last.depth, golden[mode], rtol=1e-3, err_msg=mode)
        assert (np.isnan(last.uncertainty) == (version == 1)).all()

    # In the carried mode the estimator adds keyframes and temporal filters, so the backend is run directly.
    source = open_model(model)
    network, *_ = open_backend(find_backend_factories(backend, "fp32", source), source, camera.size, print)
    for index, rgb in enumerate(golden["frames"]):
        outputs = network.step(rgb, controls(camera, interval=1 / 30 if index else 0.0))
    np.testing.assert_allclose(1 / outputs.inverse_depth, golden["carried"], rtol=1e-3)
    if version == 2:
        np.testing.assert_allclose(outputs.uncertainty, golden["uncertainty"], rtol=1e-3)


@pytest.fixture
def resave(tmp_path, monkeypatch):
    """Registers the tiny checkpoint's hashes as the first release's, and reopens it with other tensors."""
    matrices = {name: each for name, each in load_file(CHECKPOINT).items() if each.ndim > 1 and each.size >= 256}
    hashes = tmp_path / "hashes.json"
    hashes.write_text(json.dumps({name: checkpoint_format_1.hash_halves(each) for name, each in matrices.items()}))
    monkeypatch.setattr(checkpoint_format_1, "FIRST_RELEASE_HASHES", hashes)

    def open_with(tensors):
        with safe_open(CHECKPOINT, "numpy") as file:
            save_file(tensors, tmp_path / "again.safetensors", file.metadata())
        return read_checkpoint(tmp_path / "again.safetensors")

    return open_with


@pytest.mark.parametrize("trained", ["", "temporal.", "embedder."])
def test_a_fine_tuned_file_with_the_same_header_opens(resave, trained):
    tensors = load_file(CHECKPOINT)
    for name, tensor in tensors.items():
        tensor += 1e-3 * name.startswith(trained)
    assert resave(tensors).tensors.keys() == tensors.keys()


def test_one_flipped_bit_in_the_first_releases_file_is_rejected(resave):
    tensors = load_file(CHECKPOINT)
    tensors["stem.weight"].view(np.uint32).flat[5] ^= 1
    with pytest.raises(InputError, match=r"only half of stem\.weight"):
        resave(tensors)


@pytest.mark.parametrize(("filler", "message"), [(b"\0", "is blank"), (b"\xff", "holds NaN")])
def test_a_users_file_with_its_second_half_missing_is_rejected(tmp_path, filler, message):
    content = CHECKPOINT.read_bytes()
    (tmp_path / "partial.safetensors").write_bytes(content[: len(content) // 2].ljust(len(content), filler))
    with pytest.raises(InputError, match=f"is damaged, as .* {message}"):
        DepthEstimator(tmp_path / "partial.safetensors")
