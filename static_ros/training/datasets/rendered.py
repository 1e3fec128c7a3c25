"""Views of procedural scenes. Each scene is rendered once and cached in the run directory."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from static_ros.training.datasets.augmentation import sample_camera
from static_ros.training.datasets.view_cache import read_view, write_view
from static_ros.training.synthesis.props import AssetSampler
from static_ros.training.synthesis.scenes import sample_scene
from static_ros.training.synthesis.view import RgbdView

SIZE, VIEWS_PER_SCENE = (420, 322), 7
TYPICAL_HFOV_DEG = 66.0
# Training scenes are numbered from 0, and validation scenes from this index.
FIRST_VALIDATION_SCENE = 1_000_000


@dataclass(frozen=True)
class RenderedViews:
    assets: AssetSampler
    seed: int
    directory: Path

    def sample_view(self, scene_count: int, rng: np.random.Generator) -> RgbdView:
        return self.view(int(rng.integers(scene_count)), int(rng.integers(VIEWS_PER_SCENE)))

    def view(self, scene_index: int, index: int) -> RgbdView:
        path = self.directory / f"{scene_index}_{index}.npz"
        if not path.exists():
            self._render(scene_index)
        return read_view(path)

    def _render(self, number: int) -> None:
        self.directory.mkdir(parents=True, exist_ok=True)
        rng = np.random.default_rng([self.seed, number])
        scene = sample_scene(self.assets, rng)
        for index in range(VIEWS_PER_SCENE):
            camera = sample_camera(SIZE, rng, typical=TYPICAL_HFOV_DEG)
            write_view(self.directory / f"{number}_{index}.npz", scene.view(camera, scene.sample_pose(camera, rng)))
