"""NYU Depth v2 as it is usually extracted: `SCENE/rgb_N.jpg` beside `SCENE/sync_depth_N.png`."""

import re
from collections import defaultdict
from functools import partial
from pathlib import Path

from static_ros.camera import Camera
from static_ros.data.readers.options import DatasetOptions, read_rows
from static_ros.data.scene import INDOOR_RANGE, FrameFiles, Scene
from static_ros.errors import InputError
from static_ros.io.images import read_depth_png

CAMERA = Camera.pinhole(640, 480, 518.8579, 519.4696, 325.5824, 253.7362)
FPS = 30 / 7  # the extraction keeps about one frame in seven
UNITS_PER_METRE = 1000
EIGEN_CROP = (45 / 480, 471 / 480, 41 / 640, 601 / 640)

_IMAGE = re.compile(r"rgb_(\d+)\.(jpg|png)")
_VIDEO = re.compile(r"_\d{4}[a-z]?$")  # kitchen_0028b is a video; kitchen holds labelled stills of many rooms


def find_scenes(root: Path, options: DatasetOptions) -> list[Scene]:
    """`root` is a scene, or up to three levels above the scenes."""
    root = root.resolve()
    found = {depth.parent for levels in range(4) for depth in root.glob("*/" * levels + "sync_depth_*.png")}
    if not found:
        return []
    if options.split:
        images = _read_split(options.split, sorted({directory.parent for directory in found}))
    else:
        images = [image for directory in found for image in directory.iterdir() if _IMAGE.fullmatch(image.name)]
    by_directory = defaultdict(list)
    for image in images:
        by_directory[image.parent].append(image)
    return [_read_scene(directory, images) for directory, images in sorted(by_directory.items())]


def _read_split(split: Path, parents: list[Path]) -> list[Path]:
    names = [row[0].lstrip("/") for row in read_rows(split)]
    if invalid_names := [name for name in names if not _IMAGE.fullmatch(Path(name).name)]:
        raise InputError(f"{split} is not an NYUv2 split list: {invalid_names[0]!r} is not SCENE/rgb_N.jpg")
    parent = max(parents, key=lambda directory: sum((directory / name).is_file() for name in names[:100]))
    return [parent / name for name in names]


def _read_scene(directory: Path, images: list[Path]) -> Scene:
    fps = FPS if _VIDEO.search(directory.name) else None
    numbers = {image: image.stem.removeprefix("rgb_") for image in images}
    files = [
        FrameFiles(image, CAMERA, int(number) / (fps or 1), directory / f"sync_depth_{number}.png")
        for image, number in sorted(numbers.items(), key=lambda item: int(item[1]))
    ]
    read_depth = partial(read_depth_png, units_per_metre=UNITS_PER_METRE)
    return Scene(directory.name, files, read_depth, fps, INDOOR_RANGE, EIGEN_CROP)
