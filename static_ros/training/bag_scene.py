"""Copies a bag's frames and depth labels into a scene directory, for random access during training."""

import math
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from tqdm import tqdm

from static_ros.camera import Camera, Mount
from static_ros.data.readers.scene_directory import SceneSettings
from static_ros.data.recording import BagOptions, open_recording
from static_ros.data.scene import Frame
from static_ros.errors import InputError, error_context
from static_ros.estimator.roll_compensation import RollCompensation, count_quarter_turns, select_compensated_roll
from static_ros.files import atomic_path
from static_ros.geometry.ground_plane import estimate_ground_plane
from static_ros.geometry.point_cloud import points_to_depth
from static_ros.io.images import write_png
from static_ros.training.bag_labels import generate_labelled_frames, has_measured_depth

MODEL_LABELLED_MARKER = "model_labelled"
MAX_FRAME_COUNT, MIN_FRAME_COUNT, MAX_SIDE = 1500, 5, 1280
# The mount counts as fixed if 90% of the frames are within these tolerances of the median.
_HEIGHT_TOLERANCE_M, _PITCH_TOLERANCE_DEG = 0.05, 3.0


def extract_bag(
    bag: Path, options: BagOptions, directory: Path, weights: Path | None = None, encoder_folder: Path | None = None
) -> None:
    """Subsamples to MAX_FRAME_COUNT frames, stored rectified and upright.

    Without a depth image or cloud, the labels come from `weights`, corrected by the robot's sensors.
    """
    with open_recording(bag, options) as stream, atomic_path(directory) as partial:
        scene = _SceneWriter(partial, stream.max_depth)
        frames = generate_labelled_frames(stream, weights, encoder_folder)
        for index, frame in enumerate(tqdm(frames, "reading the bag", stream.count, disable=None)):
            if frame is not None and len(scene) * stream.count < (index + 1) * MAX_FRAME_COUNT:
                with error_context(bag):
                    scene.add(frame)
        if len(scene) < MIN_FRAME_COUNT:
            raise InputError(
                f"{bag} has {len(scene)} frames to learn from; training needs {MIN_FRAME_COUNT}. Record a depth "
                "image, a lidar's cloud, a laser scan, or odometry while the robot drives, and /tf_static with it."
            )
        scene.finish()
        if not has_measured_depth(stream):
            (partial / MODEL_LABELLED_MARKER).touch()


class _SceneWriter:
    def __init__(self, directory: Path, max_depth: float) -> None:
        self._directory, self._max_depth = directory, max_depth
        self._units = math.floor(np.iinfo(np.uint16).max / max_depth)
        self._view: RollCompensation | None = None
        self._mounts: list[Mount | None] = []
        for name in ("rgb", "depth"):
            (directory / name).mkdir(parents=True)

    def __len__(self) -> int:
        return len(self._mounts)

    def add(self, frame: Frame) -> None:
        assert frame.depth is not None
        view = self._view = self._view or make_upright_view(frame)
        if view.source.rectified() != frame.camera.rectified():
            raise InputError(f"the calibration changes at frame {frame.name}; train on one part of the bag")
        depth = np.where(frame.depth < self._max_depth, frame.depth, 0)
        depth_camera = frame.camera.resized(*depth.shape[::-1])
        self._mounts.append(_complete_mount(frame.mount, depth, depth_camera))
        if view.roll:
            points = view.transform_points((depth_camera.rays() * depth[..., None])[depth > 0])
            depth = points_to_depth(points, view.camera.resized(*_compute_upright_size(depth_camera, view.roll)))
        write_png(self._directory / f"rgb/{frame.name}.png", view.transform_image(frame.rgb, frame.camera))
        write_png(self._directory / f"depth/{frame.name}.png", np.rint(depth * self._units).astype(np.uint16))

    def finish(self) -> None:
        assert self._view is not None
        self._view.camera.to_yaml(self._directory / "camera.yaml")
        settings = SceneSettings(
            fps=None,
            depth_units_per_metre=self._units,
            max_depth=self._max_depth,
            mount=_estimate_fixed_mount(self._mounts),
        )
        (self._directory / "scene.json").write_text(settings.model_dump_json())


def make_upright_view(frame: Frame, max_side: int = MAX_SIDE) -> RollCompensation:
    roll = select_compensated_roll(frame.mount.roll if frame.mount else 0.0, 0.0)
    return RollCompensation(frame.camera, roll, _compute_upright_size(frame.camera, roll, max_side))


def _compute_upright_size(camera: Camera, roll: float, max_side: int = MAX_SIDE) -> tuple[int, int]:
    shrink = min(1.0, max_side / max(camera.size))
    width, height = (round(side * shrink) for side in camera.size)
    return (height, width) if count_quarter_turns(roll) % 2 else (width, height)


def _complete_mount(mount: Mount | None, depth: np.ndarray, camera: Camera) -> Mount | None:
    """A missing pitch is estimated from the label's ground plane."""
    if mount is None or mount.height is None:
        return None
    if mount.has_height_and_pitch:
        return mount
    floor = estimate_ground_plane(depth, camera, mount)
    return floor and Mount.from_down(floor.down, mount.height)


def _estimate_fixed_mount(mounts: Iterable[Mount | None]) -> Mount | None:
    """The median mount, or None if it varies, as on a pan-tilt head."""
    known = np.array([(mount.height, mount.pitch) for mount in mounts if mount])
    if not len(known):
        return None
    middle = np.median(known, axis=0)
    is_steady = (np.quantile(np.abs(known - middle), 0.9, axis=0) <= (_HEIGHT_TOLERANCE_M, _PITCH_TOLERANCE_DEG)).all()
    return Mount(*middle.tolist()) if is_steady else None
