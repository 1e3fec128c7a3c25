import json

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from static_ros.errors import InputError
from static_ros.model.checkpoint import (
    SHIPPED_MODELS,
    Checkpoint,
    _checksum,
    read_checkpoint,
    resolve_model_path,
    write_checkpoint,
)
from static_ros.model.storage import load_network, save_network


def read_metadata(path):
    with safe_open(path, "numpy") as file:
        return file.metadata()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights.safetensors"


def test_a_network_round_trips(random_network, path):
    network = random_network()
    save_network(network, path)
    loaded = load_network(path)
    assert read_metadata(path)["static_ros_format"] == "4"
    assert loaded.config == network.config
    assert all(tensor.equal(loaded.state_dict()[name]) for name, tensor in network.state_dict().items())


def test_format_3_opens_without_a_depth_calibration(tiny_weights, path):
    expected = read_checkpoint(tiny_weights)
    config = expected.config.model_dump_json(exclude={"depth_calibration"})
    metadata = {"static_ros_format": "3", "config": config, "sha256": _checksum(config, expected.tensors)}
    save_file(expected.tensors, path, metadata)
    assert read_checkpoint(path).config == expected.config
    assert expected.config.depth_calibration == 0


def test_any_flipped_bit_is_rejected(tiny_weights, path):
    content, rng = tiny_weights.read_bytes(), np.random.default_rng(0)
    in_the_configuration = content.index(b"max_depth") + len('max_depth\\":')
    for index in [in_the_configuration, *rng.integers(len(content), size=100)]:
        corrupt = bytearray(content)
        corrupt[index] ^= 2
        path.write_bytes(corrupt)
        with pytest.raises(InputError, match=path.name):
            read_checkpoint(path)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda stored: None, "no format version"),
        (lambda stored: stored | {"static_ros_format": "5"}, "upgrade static_ros"),
        (lambda stored: stored | {"sha256": ""}, "is damaged"),
        (lambda stored: stored | {"static_ros_format": "1", "config": json.dumps({})}, "invalid configuration"),
    ],
)
def test_wrong_metadata_is_named(tiny_weights, path, edit, message):
    save_file(load_file(tiny_weights), path, edit(read_metadata(tiny_weights)))
    with pytest.raises(InputError, match=message):
        read_checkpoint(path)


def test_a_truncated_file_is_rejected(tiny_weights, path):
    path.write_bytes(tiny_weights.read_bytes()[:-100])
    with pytest.raises(InputError, match="Cannot read"):
        read_checkpoint(path)


def test_tensors_must_fit_the_configuration(tiny_weights, path):
    config, tensors = read_checkpoint(tiny_weights)
    tensors.popitem()
    write_checkpoint(path, Checkpoint(config, tensors))
    with pytest.raises(InputError, match="1 tensors differ"):
        load_network(path)


def test_a_model_is_a_shipped_name_or_a_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "base").mkdir()
    assert resolve_model_path(None) == resolve_model_path("") == resolve_model_path("small") == SHIPPED_MODELS["small"]
    assert resolve_model_path("base") == SHIPPED_MODELS["base"]
    assert resolve_model_path("./base").resolve() == tmp_path / "base"
    for wrong in ("standard", "~nobody-here/weights", "x" * 5000):
        with pytest.raises(InputError, match="small, base or an existing path"):
            resolve_model_path(wrong)
