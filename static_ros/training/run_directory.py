"""The output directory of one training run. It rejects another recipe, so resuming cannot mix two runs."""

from pathlib import Path

from static_ros.errors import InputError
from static_ros.files import write_atomically
from static_ros.training.recipe import Recipe, Stage


class RunDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.tensorboard, self.feature_cache, self.bag_frames = path / "tensorboard", path / "features", path / "frames"
        self.rendered, self.densified = path / "rendered", path / "densified"
        self.pseudo_labels = path / "pseudo_labels"

    def get_weights_path(self, stage: Stage) -> Path:
        return self.path / f"{stage.name}.safetensors"

    def get_checkpoint_path(self, stage: Stage) -> Path:
        return self.path / f"{stage.name}.resume"

    def initialise(self, recipe: Recipe, inputs: str) -> None:
        """`inputs` identifies the data and the initial weights. Stages that have not started may still change."""
        record = self.path / "run.txt"
        if not record.exists() and self.path.exists() and any(self.path.iterdir()):
            raise InputError(f"{self.path} is not empty and holds no training run: choose another --out")
        self.path.mkdir(parents=True, exist_ok=True)
        started_stages = [
            stage
            for stage in recipe.stages
            if self.get_weights_path(stage).exists() or self.get_checkpoint_path(stage).exists()
        ]
        texts = {record: f"{inputs}\n{recipe.model_dump_json(exclude={'stages', 'loader_workers', 'cached_photos'})}"}
        texts |= {self.path / f"{stage.name}.json": stage.model_dump_json() for stage in recipe.stages}
        fixed = [record, *(self.path / f"{stage.name}.json" for stage in started_stages)] if self._has_results() else []
        for path in fixed:
            if path.exists() and path.read_text() != texts[path]:
                raise InputError(f"{self.path} holds a run with other settings (see {path.name}): choose another --out")
        for path, text in texts.items():
            write_atomically(path, text)

    def _has_results(self) -> bool:
        return self.bag_frames.exists() or any(
            path.suffix in (".safetensors", ".resume") for path in self.path.iterdir()
        )
