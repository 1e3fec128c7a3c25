"""Checks of the arguments of `DepthEstimator.process`."""

import math

import numpy as np

from static_ros.camera import Camera
from static_ros.errors import InputError

MAX_ASPECT_RATIO_ERROR = 0.02


def check_frame(rgb: np.ndarray, camera: Camera, stamp: float) -> None:
    if not isinstance(rgb, np.ndarray) or rgb.dtype != np.uint8 or rgb.ndim != 3 or rgb.shape[2] != 3:
        actual = f"{rgb.dtype} {rgb.shape}" if isinstance(rgb, np.ndarray) else type(rgb).__name__
        raise InputError(f"a frame must be a uint8 HxWx3 RGB array, not {actual}")
    if rgb.shape[1::-1] != camera.size:
        raise InputError(
            f"the image is {rgb.shape[1]}x{rgb.shape[0]}, but the calibration is for {camera.width}x{camera.height}"
        )
    if not math.isfinite(stamp):
        raise InputError(f"a frame's stamp must be a finite number of seconds, not {stamp}")


def check_image_mask(mask: np.ndarray | None, camera: Camera) -> None:
    if mask is None:
        return
    height, width = mask.shape
    if abs(width * camera.height / (height * camera.width) - 1) > MAX_ASPECT_RATIO_ERROR:
        raise InputError(
            f"image_mask is {width}x{height}, which is not the aspect ratio of the {camera.width}x{camera.height} image"
        )


def convert_pose(pose: np.ndarray | None) -> np.ndarray | None:
    if pose is None:
        return None
    pose = np.array(pose, float)
    if pose.shape != (4, 4):
        raise InputError(f"pose must be a 4x4 matrix, not of shape {pose.shape}")
    if not np.isfinite(pose).all():
        return None  # A failed sensor must not drop the frame.
    rotation = pose[:3, :3]
    if abs(rotation @ rotation.T - np.eye(3)).max() > 0.02 or np.linalg.det(rotation) < 0 or pose[3, :3].any():
        raise InputError(f"pose must hold a rotation, with the translation in its last column, not {pose.tolist()}")
    return pose


def convert_points(points: np.ndarray | None) -> np.ndarray | None:
    if points is None or not np.size(points):
        return None
    points = np.asarray(points, np.float32)
    if points.ndim != 2 or points.shape[1] != 3:
        raise InputError(f"points must be an Nx3 array, not of shape {points.shape}")
    return points
