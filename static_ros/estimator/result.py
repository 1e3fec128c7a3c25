"""What the estimator returns for one frame."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from static_ros.camera import Camera, Mount
from static_ros.fusion.maps import DenseMaps
from static_ros.fusion.scale_filter import NO_SOURCE

NORMAL_BLOCK_PX = 4


class VisualMotion(NamedTuple):
    """The camera's motion since the previous frame, from the images alone."""

    previous_stamp: float
    transform: np.ndarray
    """4x4, from the previous optical frame to the current one."""


@dataclass(frozen=True, eq=False, kw_only=True)
class DepthResult:
    """One frame's maps, at the size of `camera`. Each is computed when first read."""

    camera: Camera
    """The rectified, distortion-free view that the maps cover."""
    stamp: float
    min_depth: float
    """Metres. Nearer pixels are -Inf."""
    max_depth: float
    """Metres. Farther pixels are +Inf."""
    blind: str | None = None
    """Why the image is invalid, if so. Then depth, normals and uncertainty are NaN."""
    key_frame: bool = False
    """Whether the network ran on this frame."""
    scale_source: str = NO_SOURCE
    """What corrected the network's metres: "range", "odometry" or "floor", joined by "+"; else "video" or "none"."""
    scale_correction: float = 1.0
    """The typical factor by which it did."""
    mount: Mount | None = None
    """The mount in use, refined from the image."""
    sensor_errors: dict[str, str] = field(default_factory=dict)
    """Why a source is rejected or corrected, under "mount", "odometry", "range" or "calibration"."""
    pose: np.ndarray | None = None
    """The odometry pose that was given, unless it is rejected."""
    range_points: np.ndarray | None = None
    """Nx3 accepted returns of the last sweep, in this frame's optical frame."""
    visual_motion: VisualMotion | None = None
    preprocess_s: float
    inference_s: float
    _maps: DenseMaps | None = field(default=None, repr=False)
    _ignored_mask: np.ndarray | None = field(default=None, repr=False)
    _rgb: np.ndarray = field(repr=False)
    _source_camera: Camera = field(repr=False)

    @property
    def mount_problem(self) -> str | None:
        return self.sensor_errors.get("mount")

    @cached_property
    def depth(self) -> np.ndarray:
        """HxW float32 metres along z: -Inf too near, +Inf beyond range, NaN unknown or ignored."""
        if self._maps is None:
            return self._make_nan_map()
        # Blending inverse depth keeps planes flat, and errs towards near at an edge.
        inverse = self._resize_map(self._maps.inverse_depth)
        cv2.threshold(inverse, 1.0 / self.max_depth, 0, cv2.THRESH_TOZERO, inverse)
        with np.errstate(divide="ignore"):
            depth = np.divide(1.0, inverse, out=inverse)
        if self._maps.inverse_depth.max() * self.min_depth > 1:
            depth[depth < self.min_depth] = -np.inf
        return self._fill_invalid(depth, np.nan)

    @cached_property
    def normals(self) -> np.ndarray:
        """HxWx3 float32 unit vectors in the optical frame: a wall ahead is (0, 0, -1). NaN where `depth` is."""
        if self._maps is None:
            return self._make_nan_map(3)
        # They hold no detail at the scale of a pixel, and normalising at the full size would take far longer.
        size = -(-self.camera.width // NORMAL_BLOCK_PX), -(-self.camera.height // NORMAL_BLOCK_PX)
        normals: np.ndarray = cv2.resize(self._maps.normals, size, interpolation=cv2.INTER_CUBIC)
        normals /= np.sqrt(cv2.transform(normals * normals, np.ones((3, 3), np.float32)) + 1e-20)
        normals = cv2.resize(normals, self.camera.size, interpolation=cv2.INTER_NEAREST)
        return self._fill_invalid(normals, np.nan)

    @cached_property
    def uncertainty(self) -> np.ndarray:
        """HxW float32: one standard deviation of log depth. NaN where `depth` is, and from a model that gives none."""
        if self._maps is None or self._maps.uncertainty is None:
            return self._make_nan_map()
        return self._fill_invalid(self._resize_map(self._maps.uncertainty), np.nan)

    @cached_property
    def mask(self) -> np.ndarray:
        """HxW bool: True where the scene changed in a way that the camera's motion does not explain."""
        if self._maps is None or self._maps.mask.max() <= 0.5:
            return np.zeros(self.camera.size[::-1], bool)
        return self._fill_invalid(self._resize_map(self._maps.mask) > 0.5, False)

    @cached_property
    def color(self) -> np.ndarray:
        """HxWx3 uint8 rectified RGB."""
        return self._source_camera.rectify(self._rgb, self.camera.size)

    def _make_nan_map(self, *channels: int) -> np.ndarray:
        return np.full((self.camera.height, self.camera.width, *channels), np.nan, np.float32)

    def _resize_map(self, values: np.ndarray) -> np.ndarray:
        return cv2.resize(values, self.camera.size, interpolation=cv2.INTER_LINEAR)

    def _fill_invalid(self, values: np.ndarray, fill: float) -> np.ndarray:
        if self._invalid_mask is not None:
            values[self._invalid_mask] = fill
        return values

    @cached_property
    def _invalid_mask(self) -> np.ndarray | None:
        valid_mask = self._source_camera.valid_pixels(self.camera.size)
        if self._ignored_mask is None:
            return None if valid_mask is None else ~valid_mask
        ignored_mask = self._resize_map(self._ignored_mask) > 0
        return ignored_mask if valid_mask is None else ignored_mask | ~valid_mask
