import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from static_ros.errors import StaticRosError
from static_ros.model.checkpoint import Checkpoint, read_checkpoint, write_checkpoint
from static_ros.runtime import cache
from static_ros.runtime.cache import get_or_build_entry
from static_ros.runtime.sources import CheckpointSource


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("STATIC_ROS_CACHE", str(tmp_path / "cache"))


def write_engine(directory):
    (directory / "engine").write_bytes(b"complete")


@pytest.mark.parametrize("corrupt_file", [lambda path: path.write_bytes(b"comp"), lambda path: path.unlink()])
def test_a_truncated_or_missing_file_causes_a_rebuild(corrupt_file):
    corrupt_file(get_or_build_entry("entry", write_engine) / "engine")
    assert (get_or_build_entry("entry", write_engine) / "engine").read_bytes() == b"complete"


def test_an_interrupted_build_leaves_no_entry():
    def interrupt_build(directory):
        (directory / "partial").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        get_or_build_entry("entry", interrupt_build)
    assert {path.name for path in get_or_build_entry("entry", write_engine).iterdir()} == {"engine", "checksum"}


def test_two_concurrent_starts_build_once():
    builds, barrier = [], threading.Barrier(2)

    def build(directory):
        builds.append(directory)
        threading.Event().wait(0.2)
        write_engine(directory)

    def read_entry(_):
        barrier.wait()
        return (get_or_build_entry("entry", build) / "engine").read_bytes()

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(read_entry, range(2))) == [b"complete"] * 2
    assert len(builds) == 1


def test_an_unwritable_cache_says_how_to_move_it(tmp_path):
    (tmp_path / "cache").touch()
    with pytest.raises(StaticRosError, match="STATIC_ROS_CACHE"):
        get_or_build_entry("entry", write_engine)


def test_the_key_follows_content_and_shape_and_not_the_path(tiny_weights, tmp_path):
    copy = tmp_path / "copy.safetensors"
    key = CheckpointSource(tiny_weights).compute_key((112, 84))
    copy.write_bytes(tiny_weights.read_bytes())
    assert CheckpointSource(copy).compute_key((112, 84)) == key != CheckpointSource(copy).compute_key((84, 112))
    config, tensors = read_checkpoint(copy)
    write_checkpoint(copy, Checkpoint(config, {name: np.ones_like(each) for name, each in tensors.items()}))
    assert CheckpointSource(copy).compute_key((112, 84)) != key


def test_the_key_follows_code_into_subdirectories(tiny_weights, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "PACKAGE_DIRECTORY", tmp_path)
    (tmp_path / "model/video").mkdir(parents=True)
    source, keys = CheckpointSource(tiny_weights), []
    for name, text in [("video/gate.py", "one"), ("presets.py", "no part of a graph"), ("video/gate.py", "two")]:
        (tmp_path / "model" / name).write_text(text)
        keys.append(source.compute_key((112, 84)))
    assert keys[0] == keys[1] != keys[2]
