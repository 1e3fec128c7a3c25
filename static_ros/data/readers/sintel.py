"""MPI-Sintel: `training/{clean,final,depth,camdata_left}/SEQUENCE/frame_N.*`."""

import logging
import struct
from pathlib import Path

import numpy as np

from static_ros.camera import Camera
from static_ros.data.readers.options import DatasetOptions
from static_ros.data.scene import OUTDOOR_RANGE, FrameFiles, Scene
from static_ros.errors import InputError

FPS = 24.0
SIZE = (1024, 436)
_TAG = b"PIEH"  # the little-endian float 202021.25, which opens both binary formats
_CAMERA = struct.Struct("<4s9d12d")  # tag, intrinsic matrix, extrinsic matrix
_DEPTH_HEADER = struct.Struct("<4sii")  # tag, width, height

log = logging.getLogger(__name__)


def find_scenes(root: Path, options: DatasetOptions) -> list[Scene]:
    """`root` is `training`, or its parent."""
    training = next(
        (directory for directory in (root, root / "training") if (directory / "camdata_left").is_dir()), None
    )
    if training is None:
        return []
    sequences = sorted({image.parent for image in (training / options.sintel_pass).glob("*/frame_*.png")})
    if not sequences:
        raise InputError(f"{training / options.sintel_pass} holds no frames: they come with Sintel's main download.")
    return [_read_scene(training, sequence) for sequence in options.select(sequences)]


def read_dpt(path: Path) -> np.ndarray:
    """Metres. The sky is stored as a huge finite depth."""
    data = _read_tagged(path, _DEPTH_HEADER.size)
    _, width, height = _DEPTH_HEADER.unpack_from(data)
    if min(width, height) < 1 or len(data) != _DEPTH_HEADER.size + 4 * width * height:
        raise InputError(f"{path} is corrupt: its size does not fit {width}x{height} depths.")
    return np.frombuffer(data, "<f4", offset=_DEPTH_HEADER.size).reshape(height, width).copy()


def _read_scene(training: Path, sequence: Path) -> Scene:
    directory = training / "camdata_left" / sequence.name
    cameras = {_parse_frame_number(path): _read_camera(path) for path in directory.glob("frame_*.cam")}
    if not cameras:
        raise InputError(f"{directory} holds no frame_N.cam files.")
    files = []
    for image in sorted(sequence.glob("frame_*.png"), key=_parse_frame_number):
        number = _parse_frame_number(image)
        nearest = min(cameras, key=lambda other: abs(other - number))
        if nearest != number:
            log.warning("%s is missing; using the camera of frame %d", directory / f"{image.stem}.cam", nearest)
        depth = training / "depth" / sequence.name / f"{image.stem}.dpt"
        files.append(FrameFiles(image, cameras[nearest], number / FPS, depth))
    return Scene(sequence.name, files, read_dpt, FPS, OUTDOOR_RANGE)


def _parse_frame_number(path: Path) -> int:
    digits = path.stem.removeprefix("frame_")
    if not digits.isdecimal():
        raise InputError(f"{path} is not named frame_NUMBER, as Sintel's files are.")
    return int(digits)


def _read_camera(path: Path) -> Camera:
    _, fx, _, cx, _, fy, cy, *_ = _CAMERA.unpack_from(_read_tagged(path, _CAMERA.size))
    return Camera.pinhole(*SIZE, fx, fy, cx, cy)


def _read_tagged(path: Path, min_size: int) -> bytes:
    if not path.is_file():
        raise InputError(f"{path} is missing.")
    data = path.read_bytes()
    if len(data) < min_size or not data.startswith(_TAG):
        raise InputError(f"{path} is corrupt, or not a Sintel file.")
    return data
