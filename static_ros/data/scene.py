"""Frame, and the two containers of frames: FrameStream (sequential) and Scene (random access, for training)."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from static_ros.camera import Camera, Mount
from static_ros.errors import InputError, StaticRosError
from static_ros.io.images import read_rgb
from static_ros.metrics import Crop

if TYPE_CHECKING:
    from static_ros.estimator import DepthEstimator, DepthResult

MAX_LISTED_ERRORS = 10
DEFAULT_FRAME_ID = "camera"
# Metres up to which a reference is scored: a depth camera's, and a lidar's.
INDOOR_RANGE, OUTDOOR_RANGE = 10.0, 80.0


@dataclass(frozen=True)
class Frame:
    name: str
    rgb: np.ndarray
    """uint8 HxWx3, not rectified."""
    camera: Camera
    stamp: float
    """Seconds."""
    depth: np.ndarray | None = None
    """The reference: float32 metres over the whole rectified view, at any resolution; 0 = no measurement."""
    frame_id: str = DEFAULT_FRAME_ID
    stamp_ns: int | None = None
    """A recorded header's exact stamp, which a float cannot hold."""
    mount: Mount | None = None
    """From a bag's TF or a scene's settings, with the user's overrides."""
    pose: np.ndarray | None = None
    """From a bag's odometry: the 4x4 that takes points from the optical frame to the odometry frame."""
    points: np.ndarray | None = None
    """From a bag's scan or lidar: Nx3 in the optical frame."""
    optical_to_frame: np.ndarray | None = None
    """The 4x4 that takes optical points to `frame_id`, where TF shows that to be a frame with x forward."""
    on_visual_motion: Callable[[float, Any], None] | None = field(default=None, repr=False, compare=False)
    """Receives the result's `stamp` and `visual_motion`, from which a bag estimates its clock offset."""

    def through(self, estimator: "DepthEstimator") -> "DepthResult":
        """Process this frame with its sensor data. Sets `estimator.mount` to the frame's mount."""
        estimator.mount = self.mount
        result = estimator.process(self.rgb, self.camera, self.stamp, pose=self.pose, points=self.points)
        if self.on_visual_motion:
            self.on_visual_motion(self.stamp, result.visual_motion)
        return result


@dataclass(frozen=True)
class FrameFiles:
    """Where one frame of a scene is stored."""

    image: Path
    camera: Camera
    stamp: float
    depth: Path | None = None


@dataclass(frozen=True)
class Scene:
    """One video, or one set of stills (`fps` is None). A video's stamps show where frames are missing."""

    name: str
    files: Sequence[FrameFiles]
    read_depth: Callable[[Path], np.ndarray]
    fps: float | None
    max_depth: float
    crop: Crop | None = None
    mount: Mount | None = None

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> Frame:
        files = self.files[index]
        rgb, camera = read_rgb(files.image), files.camera
        if rgb.shape[:2] != (camera.height, camera.width):
            raise InputError(
                f"{files.image} is {rgb.shape[1]}x{rgb.shape[0]}, "
                f"but its calibration is for {camera.width}x{camera.height}."
            )
        depth = self.read_depth(files.depth) if files.depth else None
        return Frame(files.image.stem, rgb, camera, files.stamp, depth, mount=self.mount)

    def __iter__(self) -> Iterator[Frame]:
        return (self[index] for index in range(len(self)))

    def check(self) -> None:
        """Read every frame, and name the files that are missing or corrupt."""
        errors = []
        for index in range(len(self)):
            try:
                self[index]
            except (InputError, OSError) as error:
                errors.append(str(error))
        self._raise_errors(errors)

    def check_present(self) -> None:
        """Name the files that are missing, without reading any."""
        missing_paths = ([path for path in (f.image, f.depth) if path and not path.is_file()] for f in self.files)
        self._raise_errors([f"{paths[0]} is missing." for paths in missing_paths if paths])

    def _raise_errors(self, errors: list[str]) -> None:
        if errors:
            heading = f"{len(errors)} of the {len(self)} frames of {self.name} cannot be read:"
            raise InputError("\n  ".join([heading, *errors[:MAX_LISTED_ERRORS]]))


@dataclass(frozen=True)
class FrameStream:
    """Any input, as frames to read once and in order."""

    name: str
    frames: Iterable[Frame]
    count: int
    """The frame count according to the input's metadata."""
    fps: float | None
    """None for stills."""
    max_depth: float = OUTDOOR_RANGE
    crop: Crop | None = None
    topics: Mapping[str, str] = field(default_factory=dict)
    """A bag's topics, by their role."""
    reference_is_scan: bool = False
    skipped: Sequence[StaticRosError] = ()
    """One error for each skipped frame. It grows as `frames` is read."""
