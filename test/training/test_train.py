import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from accelerate.state import AcceleratorState
from bag_writing import write_bag
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from static_ros.camera import Camera
from static_ros.cli.main import main
from static_ros.data.datasets import open_scenes
from static_ros.data.recording import BagOptions
from static_ros.estimator import DepthEstimator
from static_ros.model.checkpoint import read_checkpoint
from static_ros.model.layers import resize_like
from static_ros.model.presets import DEFAULT
from static_ros.model.storage import save_network
from static_ros.training.bag_scene import MODEL_LABELLED_MARKER
from static_ros.training.datasets.augmentation import resize_view
from static_ros.training.datasets.close_range import sample_close_range_view
from static_ros.training.datasets.samples import make_sample, stack
from static_ros.training.datasets.sources import MixedDataset, find_scenes
from static_ros.training.recipe import Source, list_shipped_recipes, read_recipe
from static_ros.training.run_directory import RunDirectory
from static_ros.training.synthesis.view import Pose
from static_ros.training.tasks.dropout import drop_channels
from static_ros.training.tasks.frame_validation import generate_held_out_frames, get_measured_mask, predict
from static_ros.training.tasks.frames import FrameTask
from static_ros.training.uncertainty import calibrate_uncertainty
from static_ros.training.weight_transfer import transfer_weights

ONE_THREAD = {**os.environ, "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
CLIPS = {"task": "clips", "clips": 4, "clip_length": 3, "losses": {"steadiness": 10, "true_mask": 1, "ghosts": 1}}


@pytest.fixture(autouse=True)
def fresh_accelerator():
    """Accelerate allows one precision per process."""
    yield
    AcceleratorState._reset_state(reset_partial_state=True)


@pytest.fixture(autouse=True)
def small_rendered_set(monkeypatch):
    """Full-size rendered scenes would take most of each run's time."""
    monkeypatch.setattr("static_ros.training.datasets.rendered.SIZE", (112, 84))
    monkeypatch.setattr("static_ros.training.tasks.frame_validation.RENDERED_VIEWS", 4)


def train(recipe, data, out, *extra):
    return main(["train", recipe, "--data", str(data), "--out", str(out), *extra])


def command(recipe, data, out, launcher=()):
    return [sys.executable, *launcher, "-m", "static_ros.cli.main", "train", recipe, "--data", data, "--out", out]


def get_changed_modules(before, after):
    before, after = load_file(before), load_file(after)
    return {name.split(".")[0] for name in before if not torch.equal(before[name], after[name])}


@pytest.mark.parametrize("name", list_shipped_recipes())
def test_shipped_recipes_are_valid(name):
    assert read_recipe(name).stages


def test_recipe_extends_shipped_recipe_and_appends_sources(tmp_path):
    (tmp_path / "recipe.yaml").write_text("{extends: finetune, seed: 7, additional_sources: [{path: extra}]}")
    parent, recipe = read_recipe("finetune"), read_recipe(str(tmp_path / "recipe.yaml"))
    assert (recipe.seed, recipe.stages) == (7, parent.stages)
    assert recipe.sources == (*parent.sources, Source(path="extra"))


def test_wildcards_skip_scenes_of_earlier_sources(scene_directory, tmp_path):
    for name in ("place_a", "place_b"):
        shutil.copytree(scene_directory, tmp_path / name)
    taken = set()
    found = [find_scenes(Source(path=path), tmp_path, taken) for path in ("place_a", "place_*")]
    assert [[scene.name for scene in scenes] for scenes in found] == [["place_a"], ["place_b"]]


def test_weight_transfer_to_wider_encoder_preserves_predictions(random_network, tiny_config, room_view):
    wider = tiny_config.encoder.model_copy(
        update={"architecture": tiny_config.encoder.architecture | {"hidden_size": 96}}
    )
    parent, child = random_network(), random_network(tiny_config.model_copy(update={"encoder": wider}))
    views = [room_view(Pose.above_floor(1, 10, yaw), Camera.from_hfov(112, 84, 60)) for yaw in range(-30, 30, 3)]
    batch = stack([make_sample(view, 7) for view in views])

    def distance():
        return (predict(child, batch).log_depth - predict(parent, batch).log_depth).abs().mean()

    transfer_weights(child, parent, [])
    with_the_decoder_alone = distance()
    transfer_weights(child, parent, [batch])
    assert distance() < 0.3 * with_the_decoder_alone


def test_dropout_is_per_sample_and_removed_on_exit(random_network, room_view):
    network, view = random_network(), room_view(Pose.above_floor(1, 10), Camera.from_hfov(112, 84, 60))
    batch = stack([make_sample(view, 7)] * 2)
    whole = predict(network, batch).log_depth
    with drop_channels(network, 0.3, seed=0):
        first, second = predict(network, batch).log_depth
    assert (first - second).abs().mean() > 1e-4 > (whole[0] - whole[1]).abs().mean()
    assert torch.equal(predict(network, batch).log_depth, whole)


def test_close_range_views_come_from_near_frames(write_recipe, scene_directory, tmp_path):
    for name, units in (("far", 1000), ("near", 4000)):
        settings = shutil.copytree(scene_directory, tmp_path / name) / "scene.json"
        settings.write_text(json.dumps(json.loads(settings.read_text()) | {"depth_units_per_metre": units}))
    recipe = read_recipe(write_recipe({}, sources=[{"path": "far"}, {"path": "near"}]))
    dataset, rng = MixedDataset(recipe, tmp_path, RunDirectory(tmp_path)), np.random.default_rng(0)
    assert max(np.median(sample_close_range_view(dataset, (112, 84), rng).depth) for _ in range(12)) < 1.3


def test_mount_flag_overrides_only_its_own_field(write_recipe, scene_directory, tmp_path):
    settings = shutil.copytree(scene_directory, tmp_path / "scene") / "scene.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"mount": {"height": 0.4, "pitch": 7}}))
    dataset = MixedDataset(
        read_recipe(write_recipe({})), settings.parent, RunDirectory(tmp_path), BagOptions(camera_height=0.5)
    )
    pose = dataset.sources[0].get_view(0).pose
    assert (pose.height, pose.pitch) == pytest.approx((0.5, 7))


def test_calibration_puts_95_percent_of_held_out_errors_within_two_deviations(
    random_network, tiny_config, write_recipe, scene_directory, tmp_path
):
    network = random_network(tiny_config.model_copy(update={"uncertainty": True}))
    dataset = MixedDataset(read_recipe(write_recipe({})), scene_directory, RunDirectory(tmp_path))
    calibrate_uncertainty(network, dataset)
    batch = stack(
        [make_sample(resize_view(source_view, (112, 84)), 7) for _, source_view in generate_held_out_frames(dataset)]
    )
    prediction = predict(network, batch)
    error = (prediction.log_depth - batch.log_depth).abs()
    covered = error < 2 * resize_like(prediction.log_uncertainty, error).exp()
    assert covered[get_measured_mask(batch) > 0].float().mean() == pytest.approx(0.954, abs=0.02)


def test_each_task_trains_its_parts_and_leaves_usable_weights(write_recipe, scene_directory, tmp_path):
    out = tmp_path / "run"
    frames = {"steps": 40, "validate_every": 2, "optimiser": "muon", "batch_size": 3, "losses": {"twins": 1}}
    recipe = write_recipe(frames, CLIPS, {"task": "pairs"})
    assert train(recipe, scene_directory, out) == 0
    weights = [out / f"stage{index}.safetensors" for index in range(3)]
    assert get_changed_modules(*weights[:2]) == {"temporal"}
    assert get_changed_modules(*weights[1:]) >= {"encoder", "embedder", "normal_decoder", "temporal", "head"}

    events = EventAccumulator(str(out / "tensorboard")).Reload()
    errors = [event.value for event in events.Scalars(f"stage0_validation/{scene_directory.name}/normal_degrees")]
    assert errors[-1] < 0.8 * errors[0]
    assert {"stage0", "stage1"} <= set(events.Tags()["images"])
    frame = open_scenes(scene_directory)[0][0]
    for path in weights:
        assert np.isfinite(DepthEstimator(path, "torch").process(frame.rgb, frame.camera, 0).depth).all()


def test_decoder_stage_leaves_the_encoders_blocks_unchanged(tiny_weights, write_recipe, scene_directory, tmp_path):
    recipe = write_recipe({"task": "decoder", "cached_batches": 2, "rendered_share": 0}, loader_workers=1)
    assert train(recipe, scene_directory, tmp_path / "run", "--model", str(tiny_weights)) == 0
    before, after = load_file(tiny_weights), load_file(tmp_path / "run/stage0.safetensors")
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert {"encoder.middle.weight", "stem.weight"} <= changed
    assert not [name for name in changed if name.startswith("temporal.") or name.endswith((".up", ".down"))]
    assert not (tmp_path / "run/features").exists()


def test_stage_is_averaged_with_an_earlier_one(write_recipe, scene_directory, tmp_path):
    for name, last in (("plain", {}), ("mean", {"averaged_with": "stage0"})):
        recipe = write_recipe({"steps": 1}, {"steps": 2, **last}, loader_workers=1)
        assert train(recipe, scene_directory, tmp_path / name) == 0
    first, second, mean = (
        load_file(tmp_path / f"{name}.safetensors")["stem.weight"]
        for name in ("plain/stage0", "plain/stage1", "mean/stage1")
    )
    assert not torch.allclose(first, second)
    assert torch.allclose(mean, (first + second) / 2, atol=1e-6)


def test_stage_is_averaged_with_initial_weights(tiny_weights, write_recipe, scene_directory, tmp_path):
    for name, changes in (("plain", {}), ("mean", {"averaged_with": "initial"})):
        recipe = write_recipe({"steps": 1, "rendered_share": 0, **changes})
        assert train(recipe, scene_directory, tmp_path / name, "--model", str(tiny_weights)) == 0
    paths = tiny_weights, tmp_path / "plain/stage0.safetensors", tmp_path / "mean/stage0.safetensors"
    initial, trained, mean = (load_file(path)["stem.weight"] for path in paths)
    assert not torch.allclose(initial, trained)
    assert torch.allclose(mean, (initial + trained) / 2, atol=1e-6)


def test_killed_run_resumes_exactly_and_two_processes_match_one(write_recipe, scene_directory, tmp_path):
    stage = {"steps": 12, "save_every": 2, "optimiser": "muon", "learning_rate": 2e-4, "dropout": 0.2}
    recipe = write_recipe(stage | {"rendered_share": 0, "failure_modes": {"floor_regions": 0.5}})
    whole, killed, handed_over = (tmp_path / name for name in ("whole", "killed", "handed_over"))
    subprocess.run(command(recipe, scene_directory, whole), env=ONE_THREAD, check=True)

    with subprocess.Popen(command(recipe, scene_directory, killed), env=ONE_THREAD) as process:
        while not (killed / "stage0.resume").exists() and process.poll() is None:
            time.sleep(0.005)
        process.send_signal(signal.SIGKILL)
    assert not (killed / "stage0.safetensors").exists()
    shutil.copytree(killed, handed_over)
    subprocess.run(command(recipe, scene_directory, killed), env=ONE_THREAD, check=True)
    assert get_changed_modules(whole / "stage0.safetensors", killed / "stage0.safetensors") == set()

    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d", "--local-addr=127.0.0.1"]
    launcher = [*torchrun, "--rdzv-endpoint=127.0.0.1:0"]
    one = load_file(whole / "stage0.safetensors")
    adapters = [
        name for name in one if name.endswith(".up")
    ]  # They are initialised to zero, so their norm measures the update.
    subprocess.run(command(recipe, scene_directory, handed_over, launcher), env=ONE_THREAD, check=True)
    two = load_file(handed_over / "stage0.safetensors")
    assert all(0 < one[name].norm() > 20 * (one[name] - two[name]).norm() for name in adapters)


@pytest.mark.parametrize(("near_anchor", "is_accepted"), [(0, False), (40, True)])
def test_fine_tuning_is_rejected_unless_near_depth_is_anchored(
    random_network, write_recipe, scene_directory, tmp_path, capsys, near_anchor, is_accepted
):
    network = random_network()
    network.context.geometry.weight.data *= 0.1
    network.context.geometry.bias.data[0] = -1
    save_network(network, tmp_path / "near.safetensors")
    # The labels put every surface several times farther than these weights do.
    scene = shutil.copytree(scene_directory, tmp_path / "scene")
    (scene / MODEL_LABELLED_MARKER).touch()
    stage = {"steps": 10, "rendered_share": 0, "losses": {"absolute": 5, "near_anchor": near_anchor}}
    recipe = write_recipe(stage, model=None, sources=[{"held_out": 0.2}])
    exit_code = train(recipe, scene, tmp_path / "run", "--model", str(tmp_path / "near.safetensors"))
    assert (exit_code == 0) == (tmp_path / "run/stage0.safetensors").exists() == is_accepted
    assert ("were rejected" in capsys.readouterr().err) != is_accepted


def test_fine_tuning_on_a_bag_lowers_the_error(tiny_weights, write_recipe, scene_directory, tmp_path, capsys):
    write_bag(tmp_path / "bag", open_scenes(scene_directory)[0])
    # Random initial weights have no near depth worth preserving.
    stage = {"steps": 25, "rendered_share": 0, "losses": {"absolute": 5}, "max_near_regression": 1}
    recipe = write_recipe(stage, model=None, sources=[{"held_out": 0.2}])
    assert train(recipe, tmp_path / "bag", tmp_path / "run", "--model", str(tiny_weights)) == 0
    before, after = map(float, re.search(r"frames/abs_rel +(\S+) +(\S+)", capsys.readouterr().out).groups())
    assert after < 0.7 * before


def test_corrupt_file_is_named_before_training(write_recipe, scene_directory, tmp_path, capsys):
    shutil.copytree(scene_directory, tmp_path / "scene")
    (tmp_path / "scene/depth/3.png").write_bytes(b"not an image")
    (tmp_path / "scene/depth/7.png").unlink()
    assert train(write_recipe({}), tmp_path / "scene", tmp_path / "run") == 2
    assert re.search(r"(?s)3\.png.*7\.png", capsys.readouterr().err)
    assert not list((tmp_path / "run").glob("*.resume"))


@pytest.mark.parametrize(
    ("stage", "changes", "message"),
    [
        ({"stpes": 3}, {}, "stages.0.stpes"),
        ({"learning_rate": -1}, {}, "stages.0.learning_rate"),
        ({"averaged_with": "stage0"}, {}, "must name a stage before stage0"),
        ({}, {"model": "huge"}, "the presets are default, base, paper"),
        ({}, {"sources": [{"path": "nowhere"}]}, "nowhere does not exist"),
        ({}, {"sources": [{"held_out": 1}]}, "No frame is left"),
    ],
)
def test_invalid_recipe_error_names_the_cause(write_recipe, scene_directory, tmp_path, capsys, stage, changes, message):
    assert train(write_recipe(stage, **changes), scene_directory, tmp_path / "run") == 2
    assert message in capsys.readouterr().err


def test_another_run_is_never_overwritten_or_continued(write_recipe, scene_directory, tmp_path, capsys):
    assert train(write_recipe({"steps": 1}), scene_directory, tmp_path) == 2
    assert train(write_recipe({"steps": 1}), scene_directory, tmp_path / "run") == 0
    assert train(write_recipe({"steps": 2}), scene_directory, tmp_path / "run") == 2
    assert re.search(r"(?s)not empty.*other settings", capsys.readouterr().err)
    assert train(write_recipe({"steps": 1}, {"steps": 1}), scene_directory, tmp_path / "run") == 0


def test_stage_saves_its_depth_calibration(write_recipe, scene_directory, tmp_path, monkeypatch):
    monkeypatch.setattr("static_ros.training.depth_calibration.fit_log_scale", lambda _: 0.07)
    recipe = write_recipe({"steps": 1}, {"steps": 1, "calibrate_depth": True})
    assert train(recipe, scene_directory, tmp_path / "run") == 0
    configs = [read_checkpoint(tmp_path / f"run/stage{index}.safetensors").config for index in range(2)]
    assert [config.depth_calibration for config in configs] == [0, 0.07]


def test_other_shapes_are_drawn_from_the_aspect_ratios(write_recipe, scene_directory, tmp_path, random_network):
    recipe = read_recipe(write_recipe({"other_shapes": 1, "aspect_ratios": [1.78, 0.56]}))
    dataset, network = MixedDataset(recipe, scene_directory, RunDirectory(tmp_path)), random_network()
    network.config = network.config.model_copy(update={"input_sizes": DEFAULT.input_sizes})
    task = FrameTask(network, recipe.stages[0], dataset, 0)
    assert {task.sample_size(dataset.sources[0], number) for number in range(30)} == {(336, 196), (196, 336)}
