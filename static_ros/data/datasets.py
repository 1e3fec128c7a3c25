"""Recognise a data set by its layout."""

from pathlib import Path
from typing import Any

from static_ros.data.readers import kitti, nyu, scene_directory, sintel, tum
from static_ros.data.readers.options import DatasetOptions
from static_ros.data.scene import Scene
from static_ros.errors import InputError

_READERS = (scene_directory.find_scenes, tum.find_scenes, sintel.find_scenes, kitti.find_scenes, nyu.find_scenes)


def open_scenes(path: Path | str, split: Path | str | None = None, **options: Any) -> list[Scene]:
    """The scenes of a data set in its own layout. `options` are the other fields of DatasetOptions."""
    if not Path(path).is_dir():
        raise InputError(f"{path} is not a directory.")
    scenes = find_scenes(Path(path), DatasetOptions(Path(split) if split else None, **options))
    if not scenes:
        raise InputError(
            f"{path} is not a scene directory, nor KITTI raw, NYUv2, Sintel or TUM RGB-D in its own layout."
        )
    return scenes


def find_scenes(root: Path, options: DatasetOptions) -> list[Scene]:
    """Return an empty list if no reader recognizes the layout."""
    return next(filter(None, (read(root, options) for read in _READERS)), [])
