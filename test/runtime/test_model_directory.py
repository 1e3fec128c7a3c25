import json
import shutil
import subprocess
import sys

import pytest

from static_ros.camera import Camera
from static_ros.cli.main import main
from static_ros.errors import InputError
from static_ros.estimator import DepthEstimator

CAMERA = Camera.from_hfov(320, 240, 60)
RUN_AND_LIST_MODULES = """
import sys
from static_ros.camera import Camera
from static_ros.estimator import DepthEstimator
from static_ros.runtime.reference import render_corridor

estimator = DepthEstimator(sys.argv[1], "openvino", precision="fp32")
for width, height in [(320, 240), (240, 320), (600, 200)][: int(sys.argv[2])]:
    camera = Camera.from_hfov(width, height, 60)
    result = estimator.process(render_corridor(camera, 1.0, 0.0), camera, 0)
    assert result.depth.shape == (height, width) and (result.depth > 0).any() and (result.uncertainty > 0).all()
print(*(name for name, module in sys.modules.items() if module))
"""


def list_heavy_imports(model, shapes):
    output = subprocess.check_output([sys.executable, "-c", RUN_AND_LIST_MODULES, model, str(shapes)], text=True)
    return {"torch", "transformers", "onnx", "huggingface_hub", "openvino_telemetry"} & set(output.split())


@pytest.fixture(scope="module")
def exported(tmp_path_factory, tiny_weights):
    directory = tmp_path_factory.mktemp("export") / "model"
    assert main(["export", "--model", str(tiny_weights), "--out", str(directory)]) == 0
    return directory


@pytest.fixture
def copy(exported, tmp_path, monkeypatch):
    monkeypatch.setenv("STATIC_ROS_CACHE", str(tmp_path / "cache"))
    return shutil.copytree(exported, tmp_path / "on the robot")


def test_a_copied_directory_compiles_and_runs_every_shape_without_torch_or_the_hub(copy):
    assert not list_heavy_imports(copy, shapes=3)


def test_even_the_first_start_from_a_checkpoint_holds_no_torch(tiny_weights, tmp_path, monkeypatch):
    monkeypatch.setenv("STATIC_ROS_CACHE", str(tmp_path))
    assert not list_heavy_imports(tiny_weights, shapes=1)


def test_export_overwrites_nothing(tmp_path, tiny_weights, capsys):
    (tmp_path / "notes.txt").write_text("mine")
    assert main(["export", "--model", str(tiny_weights), "--out", str(tmp_path)]) == 2
    assert "already exists" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize("name", ["manifest.json", "112x84.fp32.onnx", "112x84.reference.npz", "112x84.ranges.npz"])
@pytest.mark.parametrize(
    "corrupt_file", [lambda path: path.unlink(), lambda path: path.write_bytes(path.read_bytes()[:99])]
)
def test_a_missing_or_truncated_file_is_named(copy, name, corrupt_file):
    corrupt_file(copy / name)
    with pytest.raises(InputError, match=name):
        DepthEstimator(copy, "openvino").prepare(CAMERA)


def test_missing_weights_are_named(copy):
    weights = next(copy.glob("weights/*.bin"))
    weights.unlink()
    with pytest.raises(InputError, match=weights.name):
        DepthEstimator(copy, "openvino").prepare(CAMERA)


def test_a_later_format_is_rejected(copy):
    (copy / "manifest.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="has format 99"):
        DepthEstimator(copy)


def test_what_the_directory_cannot_serve_is_explained(exported):
    with pytest.raises(InputError, match="export again with --size"):
        DepthEstimator(exported, "openvino", size=1.25).prepare(CAMERA)
    with pytest.raises(InputError, match="needs a checkpoint"):
        DepthEstimator(exported, "torch")
