"""Scene directories: `rgb/NAME.jpg`, `depth/NAME.png`, `camera.yaml` and `scene.json`."""

from functools import partial
from pathlib import Path

from pydantic import BaseModel, PositiveFloat, ValidationError

from static_ros.camera import Camera, Mount
from static_ros.data.readers.options import DatasetOptions
from static_ros.data.scene import FrameFiles, Scene
from static_ros.errors import InputError
from static_ros.io.images import list_images, read_depth_png
from static_ros.metrics import Crop


class SceneSettings(BaseModel, allow_inf_nan=False):
    fps: PositiveFloat | None
    depth_units_per_metre: PositiveFloat
    max_depth: PositiveFloat
    crop: Crop | None = None
    mount: Mount | None = None


def find_scenes(root: Path, options: DatasetOptions) -> list[Scene]:
    """The scene at `root`, or those directly inside it."""
    settings = list(root.glob("scene.json")) or sorted(root.glob("*/scene.json"))
    return [read_scene(directory) for directory in options.select([path.parent for path in settings])]


def read_scene(root: Path) -> Scene:
    try:
        settings = SceneSettings.model_validate_json((root / "scene.json").read_text("utf-8-sig"))
    except (ValidationError, UnicodeError) as error:
        raise InputError(f"{root / 'scene.json'}: {error}") from error
    images = list_images(root / "rgb") if (root / "rgb").is_dir() else []
    if not images:
        raise InputError(f"{root / 'rgb'} holds no images.")
    # Data sets hold crops and stereo pairs whose centres lie far off. Each image is checked against the size.
    camera = Camera.from_yaml(root / "camera.yaml", trust_calibration=True)
    has_depth = (root / "depth").is_dir()
    files = [
        FrameFiles(image, camera, index / (settings.fps or 1), root / f"depth/{image.stem}.png" if has_depth else None)
        for index, image in enumerate(images)
    ]
    read_depth = partial(read_depth_png, units_per_metre=settings.depth_units_per_metre)
    return Scene(
        root.resolve().name, files, read_depth, settings.fps, settings.max_depth, settings.crop, settings.mount
    )
