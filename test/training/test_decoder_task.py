import pytest
import torch

from static_ros.training.datasets.sources import MixedDataset
from static_ros.training.recipe import read_recipe
from static_ros.training.run_directory import RunDirectory
from static_ros.training.tasks.decoder import DecoderTask
from static_ros.training.tasks.frames import FrameTask


@pytest.fixture
def create_task(random_network, write_recipe, scene_directory, tmp_path):
    def create(**settings):
        recipe = read_recipe(write_recipe({"task": "decoder", "rendered_share": 0, "cached_batches": 3, **settings}))
        dataset = MixedDataset(recipe, scene_directory, RunDirectory(tmp_path))
        return DecoderTask(random_network(), recipe.stages[0], dataset, 0, tmp_path / "features")

    return create


def test_cached_batch_has_the_loss_of_the_whole_network(create_task):
    task = create_task()
    batch = task[0]
    expected = {name: loss.item() for name, loss in task.frames(batch.sample).items()}
    assert {name: loss.item() for name, loss in task(batch).items()} == pytest.approx(expected, rel=1e-2)


def test_later_epochs_read_the_cache_and_have_new_dropout_masks(create_task, monkeypatch):
    task = create_task(dropout=0.3)
    first = sorted((task[number] for number in range(3)), key=lambda batch: batch.sample.image.sum())
    monkeypatch.delattr(FrameTask, "sample_setup")
    second = sorted((task[number] for number in range(3, 6)), key=lambda batch: batch.sample.image.sum())
    assert not torch.equal(first[0].sample.image, first[1].sample.image)
    for earlier, later in zip(first, second, strict=True):
        assert torch.equal(earlier.sample.image, later.sample.image)
        assert task(earlier)["silog"] != task(later)["silog"]


def test_changed_settings_do_not_reuse_the_cache(create_task):
    assert create_task().cache_directory != create_task(plain_share=0.5).cache_directory


def test_plain_views_have_no_failure_modes(create_task, monkeypatch):
    applied = []
    monkeypatch.setattr(
        "static_ros.training.tasks.frames.apply_failure_modes", lambda view, modes, *_: applied.append(modes) or view
    )
    for plain_share in (1, 0):
        create_task(plain_share=plain_share, failure_modes={"shadow": 1})[0]
    assert applied == [{}, {}, {"shadow": 1}, {"shadow": 1}]
