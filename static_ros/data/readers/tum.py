"""TUM RGB-D: `rgb.txt` and `depth.txt` list the stamps and files of two unsynchronised streams."""

from functools import partial
from pathlib import Path

import numpy as np

from static_ros.camera import Camera
from static_ros.data.readers.options import DatasetOptions, read_rows
from static_ros.data.scene import INDOOR_RANGE, FrameFiles, Scene
from static_ros.errors import InputError
from static_ros.io.images import read_depth_png

FPS = 30.0
UNITS_PER_METRE = 5000
MAX_OFFSET_S = 0.02
# Without the published distortion: the depth is registered to the images as they are.
CAMERAS = {
    "freiburg1": Camera.pinhole(640, 480, 517.3, 516.5, 318.6, 255.3),
    "freiburg2": Camera.pinhole(640, 480, 520.9, 521.0, 325.1, 249.7),
    "freiburg3": Camera.pinhole(640, 480, 535.4, 539.2, 320.1, 247.6),
}


def find_scenes(root: Path, options: DatasetOptions) -> list[Scene]:
    """The sequence at `root`, or those directly inside it."""
    lists = list(root.glob("rgb.txt")) or sorted(root.glob("*/rgb.txt"))
    return [_read_scene(sequence.resolve()) for sequence in options.select([path.parent for path in lists])]


def _read_scene(sequence: Path) -> Scene:
    camera = _find_camera(sequence)
    depth_stamps, depths = zip(*_read_stamped_files(sequence / "depth.txt"), strict=True)
    stamps, files = np.array(depth_stamps), []
    for stamp, image in _read_stamped_files(sequence / "rgb.txt"):
        nearest = int(np.abs(stamps - stamp).argmin())
        matches = abs(stamps[nearest] - stamp) <= MAX_OFFSET_S
        files.append(FrameFiles(image, camera, stamp, depths[nearest] if matches else None))
    return Scene(sequence.name, files, partial(read_depth_png, units_per_metre=UNITS_PER_METRE), FPS, INDOOR_RANGE)


def _find_camera(sequence: Path) -> Camera:
    if (sequence / "camera.yaml").is_file():
        return Camera.from_yaml(sequence / "camera.yaml")
    for name, camera in CAMERAS.items():
        if name in sequence.name:
            return camera
    raise InputError(f"{sequence} needs a camera.yaml, since its name has none of {', '.join(CAMERAS)}.")


def _read_stamped_files(path: Path) -> list[tuple[float, Path]]:
    rows = read_rows(path)
    try:
        return sorted((float(stamp), path.parent / name) for stamp, name in rows)
    except ValueError as error:
        raise InputError(f"each line of {path} must be a stamp and a file name: {error}") from error
