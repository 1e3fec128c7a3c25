"""A calibrated camera. Sizes are (width, height), and pixel centres lie at integers."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from static_ros.camera.calibration_file import read_calibration, write_calibration
from static_ros.camera.info import HFOV_RANGE, Size, parse_camera_info
from static_ros.camera.lens import Intrinsics, Lens, make_camera_matrix, scale_intrinsics
from static_ros.errors import InputError, error_context

MAX_IMAGE_SIDE = 8192


def check_image_size(width: int, height: int) -> None:
    if not (0 < width <= MAX_IMAGE_SIDE and 0 < height <= MAX_IMAGE_SIDE):
        raise InputError(f"image size {width}x{height} is outside the limit of 1 to {MAX_IMAGE_SIDE} pixels a side")


@dataclass(frozen=True)
class Camera:
    """fx, fy, cx and cy describe the rectified view. `lens` is None when images arrive that way."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    lens: Lens | None = None

    def __post_init__(self) -> None:
        check_image_size(self.width, self.height)
        if not (self.fx > 0 and self.fy > 0 and all(map(math.isfinite, self.intrinsics))):
            raise InputError(f"fx, fy, cx and cy must be finite, and fx and fy positive, not {self.intrinsics}")

    @classmethod
    def pinhole(cls, width: int, height: int, fx: float, fy: float, cx: float, cy: float) -> "Camera":
        return cls(int(width), int(height), float(fx), float(fy), float(cx), float(cy))

    @classmethod
    def from_hfov(cls, width: int, height: int, degrees: float) -> "Camera":
        """A centred pinhole camera with square pixels and this horizontal field of view."""
        low, high = HFOV_RANGE
        if not low <= degrees <= high:
            raise InputError(f"the horizontal field of view must be between {low} and {high} degrees, not {degrees}")
        focal = width / 2 / math.tan(math.radians(degrees) / 2)
        return cls.pinhole(width, height, focal, focal, (width - 1) / 2, (height - 1) / 2)

    @classmethod
    def from_yaml(cls, path: str | Path, *, trust_calibration: bool = False) -> "Camera":
        info = read_calibration(path)
        with error_context(f"calibration file {path}"):
            return cls.from_camera_info(info, trust_calibration=trust_calibration)

    @classmethod
    def from_camera_info(cls, info: Any, *, trust_calibration: bool = False) -> "Camera":
        """The camera whose images a ROS 1 or ROS 2 CameraInfo accompanies, with its ROI and binning applied.

        An inconsistent calibration is repaired or rejected, unless `trust_calibration` is set.
        """
        size, view, lens, _ = parse_camera_info(info, image_size=None, rectified=False, trust=trust_calibration)
        return cls(*size, *view, lens)

    def camera_info_fields(self) -> dict[str, Any]:
        """The fields of the CameraInfo that describes this camera, under their ROS 2 names."""
        lens = self.lens or Lens(self.intrinsics, "plumb_bob", (0.0,) * 5)
        return {
            "width": self.width,
            "height": self.height,
            "distortion_model": lens.model,
            "d": list(lens.coefficients),
            "k": make_camera_matrix(lens.intrinsics).ravel().tolist(),
            "r": list(lens.rotation),
            "p": np.c_[make_camera_matrix(self.intrinsics), np.zeros(3)].ravel().tolist(),
        }

    def to_yaml(self, path: str | Path) -> None:
        write_calibration(Path(path), self.camera_info_fields())

    @property
    def size(self) -> Size:
        return self.width, self.height

    @property
    def intrinsics(self) -> Intrinsics:
        return self.fx, self.fy, self.cx, self.cy

    def rectified(self) -> "Camera":
        """The camera of `rectify(image)`."""
        return replace(self, lens=None)

    def resized(self, width: int, height: int) -> "Camera":
        """The camera of `rectify(image, (width, height))`."""
        scaled = scale_intrinsics(self.intrinsics, width / self.width, height / self.height)
        return Camera.pinhole(width, height, *scaled)

    def for_image(self, width: int, height: int) -> "Camera":
        """This camera, lens included, for its images scaled to another size of the same shape."""
        if (width, height) == self.size:
            return self
        if abs(width * self.height - height * self.width) > max(*self.size, width, height):  # a pixel of rounding
            raise self._make_size_mismatch_error(width, height)
        return replace(self.resized(width, height), lens=self._scale_lens((width, height)))

    def rectify(self, image: np.ndarray, size: Size | None = None) -> np.ndarray:
        """Return the rectified image at `size`. If no remap or resize is required, return `image` without a copy."""
        if image.shape[:2] != (self.height, self.width):
            raise self._make_size_mismatch_error(image.shape[1], image.shape[0])
        width, height = size or self.size
        if self.lens is None:
            return resize_image(image, (width, height))
        source_size, integer_map, fraction_map = _compute_remap_tables(self, (width, height))
        source = resize_image(image, source_size)
        return cv2.remap(source, integer_map, fraction_map, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)

    def valid_pixels(self, size: Size | None = None) -> np.ndarray | None:
        """Return a read-only HxW mask of the rectified pixels that map into the raw image, or None if all do."""
        width, height = size or self.size
        return _compute_valid_pixels(self, (width, height))

    def rays(self) -> np.ndarray:
        """HxWx3 float32 with z = 1: depth times ray is the point in the optical frame."""
        rays = np.ones((self.height, self.width, 3), np.float32)
        rays[..., 0] = (np.arange(self.width) - self.cx) / self.fx
        rays[..., 1] = (np.arange(self.height)[:, None] - self.cy) / self.fy
        return rays

    def _scale_lens(self, size: Size) -> Lens | None:
        if self.lens is None:
            return None
        scaled = scale_intrinsics(self.lens.intrinsics, size[0] / self.width, size[1] / self.height)
        return replace(self.lens, intrinsics=scaled)

    def _make_size_mismatch_error(self, width: int, height: int) -> InputError:
        return InputError(f"the image is {width}x{height}, but the calibration is for {self.width}x{self.height}")


def resize_image(image: np.ndarray, size: Size) -> np.ndarray:
    """Resize without aliasing. Halving first is several times faster than one INTER_AREA pass over a large image."""
    while image.shape[1] >= 2 * size[0] and image.shape[0] >= 2 * size[1]:
        image = cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2), interpolation=cv2.INTER_LINEAR)
    if image.shape[:2] == size[::-1]:
        return image
    shrinks = image.shape[1] >= size[0] and image.shape[0] >= size[1]
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)


@lru_cache(maxsize=8)
def _compute_remap_tables(camera: Camera, size: Size) -> tuple[Size, np.ndarray, np.ndarray]:
    """Return the size to which the raw image is downscaled to prevent aliasing, and the remap tables for it."""
    assert camera.lens is not None
    view = camera.resized(*size)
    raw_fx, raw_fy, _, _ = camera.lens.intrinsics
    source_size = (
        math.ceil(camera.width * min(view.fx / raw_fx, 1)),
        math.ceil(camera.height * min(view.fy / raw_fy, 1)),
    )
    lens = camera._scale_lens(source_size)
    assert lens is not None
    return source_size, *cv2.convertMaps(*lens.compute_source_pixels(view.intrinsics, size), cv2.CV_16SC2)


@lru_cache(maxsize=8)
def _compute_valid_pixels(camera: Camera, size: Size) -> np.ndarray | None:
    if camera.lens is None:
        return None
    x, y = camera.lens.compute_source_pixels(camera.resized(*size).intrinsics, size)
    valid = (x >= -0.5) & (x <= camera.width - 0.5) & (y >= -0.5) & (y <= camera.height - 0.5)
    if min(size) > 1:  # outside its calibrated range the distortion polynomial is not monotonic
        valid &= (np.gradient(x, axis=1) > 0) & (np.gradient(y, axis=0) > 0)
    valid.flags.writeable = False
    return None if valid.all() else valid
