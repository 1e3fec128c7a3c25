"""The labelled frames of a recipe's sources, split into training and validation."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path

import numpy as np

from static_ros.camera import Size
from static_ros.data.datasets import open_scenes
from static_ros.data.recording import BagOptions
from static_ros.data.scene import Scene
from static_ros.errors import InputError
from static_ros.model.checkpoint import DEFAULT_MODEL
from static_ros.training.bag_scene import MODEL_LABELLED_MARKER
from static_ros.training.datasets.rendered import RenderedViews
from static_ros.training.datasets.unlabelled import extract_images
from static_ros.training.labels.dense import interpolate, label_frame
from static_ros.training.labels.densifier import DepthAnythingDensifier
from static_ros.training.labels.pseudo_labels import PseudoLabeller
from static_ros.training.labels.teachers import CachedTeacher, is_checkpoint
from static_ros.training.recipe import Recipe, Source
from static_ros.training.run_directory import RunDirectory
from static_ros.training.synthesis.catalogue import read_catalogue
from static_ros.training.synthesis.props import AssetSampler
from static_ros.training.synthesis.textures import Textures
from static_ros.training.synthesis.view import RgbdView

TEXTURE_IMAGE_COUNT = 128


class SourceDataset:
    """One source. The validation split is its last frames, contiguous because neighbouring frames are correlated."""

    def __init__(
        self,
        source: Source,
        scenes: Sequence[Scene],
        cached: int,
        directory: RunDirectory,
        labeller: PseudoLabeller | None,
    ) -> None:
        self.source, self.scenes, self._labeller = source, scenes, labeller
        self.name = source.name or (scenes[0].name if len(scenes) == 1 else str(source.path))
        self._frames = [
            (scene, index) for scene in scenes for index, files in enumerate(scene.files) if files.depth or labeller
        ]
        if not self._frames:
            raise InputError(f"{self.name} has no depth reference to learn from")
        first_held_out = round(len(self._frames) * (1 - source.held_out))
        self.training, self.validation = range(first_held_out), range(first_held_out, len(self._frames))
        self._densify = (
            DepthAnythingDensifier(source.densifier, directory.densified) if source.densifier else interpolate
        )
        self.get_view = lru_cache(cached)(self._label)
        # Fill the densifier's cache now: forked loader processes cannot use the GPU.
        for index in range(len(self._frames) if source.densifier else 0):
            self._label(index)

    def get_interval(self, first: int, second: int) -> float | None:
        """Seconds between two frames, or None unless both belong to one video."""
        (scene, start), (other, end) = self._frames[first], self._frames[second]
        return scene.files[end].stamp - scene.files[start].stamp if scene is other and scene.fps else None

    def sample_image_size(self, rng: np.random.Generator) -> Size:
        scene, index = self._frames[rng.integers(len(self._frames))]
        return scene.files[index].camera.size

    def _label(self, index: int) -> RgbdView:
        scene, frame_index = self._frames[index]
        if self._labeller:
            return self._labeller.get_view(scene.files[frame_index])
        return label_frame(
            scene[frame_index], scene.max_depth, self.source.outdoor, self._densify, self.source.camera_heights
        )


class MixedDataset:
    def __init__(
        self,
        recipe: Recipe,
        root: Path,
        directory: RunDirectory,
        options: BagOptions | None = None,
        weights: Path | None = None,
        encoder_folder: Path | None = None,
    ) -> None:
        """Mount fields in `options` override the scenes' own. `weights` is the default teacher."""
        taken: set[Path] = set()
        options = options or BagOptions()
        found = [(source, _open_source(source, root, taken, options, directory)) for source in recipe.sources]

        @cache
        def get_teacher(model: str | None) -> CachedTeacher:
            return CachedTeacher(model or str(weights or DEFAULT_MODEL), directory.pseudo_labels, encoder_folder)

        total = sum(len(scene) for _, scenes in found for scene in scenes)
        self.sources = []
        for source, scenes in found:
            labeller = _run_teachers(source, scenes, get_teacher, directory) if source.teachers else None
            cache_size = -(-recipe.cached_photos * sum(map(len, scenes)) // total)
            self.sources.append(SourceDataset(source, scenes, cache_size, directory, labeller))
        for teacher in (teacher for source in recipe.sources for teacher in source.teachers):
            get_teacher(teacher.model).unload()
        self.is_model_labelled = (root / MODEL_LABELLED_MARKER).exists() or all(
            each.teachers for each in recipe.sources
        )
        sampling_weights = np.array([each.source.share * bool(each.training) for each in self.sources])
        if not sampling_weights.any():
            raise InputError("No frame is left to train on: every source has a share of 0 or a held_out of 1")
        self._probabilities = sampling_weights / sampling_weights.sum()
        rng = np.random.default_rng(recipe.seed)
        samples = [self.sample_source(rng) for _ in range(min(TEXTURE_IMAGE_COUNT, total))]
        textures = Textures([each.get_view(int(rng.choice(each.training))).rgb for each in samples], rng)
        self.assets = AssetSampler(textures, read_catalogue(recipe.meshes.expanduser()) if recipe.meshes else ())
        self.rendered = RenderedViews(self.assets, recipe.seed, directory.rendered)

    def sample_source(self, rng: np.random.Generator, outdoor: bool | None = None) -> SourceDataset:
        """Samples by `share`, among the sources with that `outdoor` setting if it is given."""
        probabilities = self._probabilities * [outdoor in (None, each.source.outdoor) for each in self.sources]
        return self.sources[rng.choice(len(self.sources), p=probabilities / probabilities.sum())]


def _open_source(
    source: Source, root: Path, taken: set[Path], options: BagOptions, directory: RunDirectory
) -> list[Scene]:
    if source.teachers:
        options = replace(options, hfov=source.hfov, camera=None) if source.hfov else options
        paths = find_paths(source, root, taken)
        return [extract_images(path, options, directory.pseudo_labels / "images") for path in paths]
    scenes = [replace(scene, mount=options.mount(scene.mount)) for scene in find_scenes(source, root, taken)]
    for scene in scenes:
        scene.check()
    return scenes


def _run_teachers(
    source: Source, scenes: Sequence[Scene], get_teacher: Callable[[str | None], CachedTeacher], directory: RunDirectory
) -> PseudoLabeller:
    teachers = [get_teacher(teacher.model) for teacher in source.teachers]
    if not is_checkpoint(teachers[0].name):
        raise InputError(f"The first teacher sets the scale, so it must be static_ros weights, not {teachers[0].name}")
    for teacher in teachers:
        teacher.predict_missing([frame for scene in scenes for frame in scene.files])
    return PseudoLabeller(source, teachers, directory.pseudo_labels)


def find_scenes(source: Source, root: Path, taken: set[Path]) -> list[Scene]:
    split = root / source.split if source.split else None
    return [scene for path in find_paths(source, root, taken) for scene in open_scenes(path, split)]


def find_paths(source: Source, root: Path, taken: set[Path]) -> list[Path]:
    """Paths are relative to `root`, and their last component may contain wildcards.

    Wildcards skip paths that an earlier source has `taken`, so that scenes can be held out of a larger set.
    """
    paths: list[Path] = []
    for text in [source.path] if isinstance(source.path, str) else source.path:
        pattern = root / Path(text).expanduser()
        matches = [pattern] if pattern.exists() else sorted(set(pattern.parent.glob(pattern.name)) - taken)
        if not matches:
            raise InputError(f"The source {pattern} does not exist; --data names the directory of the sources")
        paths += matches
        taken.update(matches)
    return paths
