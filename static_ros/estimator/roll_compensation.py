"""The view of a camera with its roll removed. The network, the tracker and both filters work in it."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from static_ros.camera import Camera, Mount, Size
from static_ros.camera.lens import make_camera_matrix
from static_ros.fusion.maps import DenseMaps
from static_ros.geometry.se3 import make_transform

# A smaller change of roll is not compensated, since TF from a rocking robot never stops changing.
ROLL_TOLERANCE_DEG = 1.0


def count_quarter_turns(roll_deg: float) -> int:
    return round(roll_deg / 90) % 4


def select_compensated_roll(roll_deg: float, current_deg: float) -> float:
    """A multiple of 90 degrees, which needs no interpolation, or else `current_deg`, if either is within tolerance."""
    candidates = (90.0 * count_quarter_turns(roll_deg), current_deg, roll_deg)
    return next(each for each in candidates if abs(math.remainder(roll_deg - each, 360)) <= ROLL_TOLERANCE_DEG)


@dataclass(frozen=True)
class RollCompensation:
    """`source` rotated by `roll` degrees, widened until it holds the whole image, and resized to `size`.

    `transform_*` methods go from the source to this view, and `restore_*` methods go back.
    """

    source: Camera
    roll: float
    size: Size

    @cached_property
    def camera(self) -> Camera:
        if not self.roll:
            return self.source.resized(*self.size)
        corners = [(x - 0.5, y - 0.5, 1) for x in (0, self.source.width) for y in (0, self.source.height)]
        rays = (corners @ (self._rotation @ np.linalg.inv(make_camera_matrix(self.source.intrinsics))).T)[:, :2]
        focal = self.size / np.ptp(rays, axis=0)
        return Camera.pinhole(*self.size, *focal, *(-0.5 - focal * rays.min(0)))

    def transform_image(self, rgb: np.ndarray, camera: Camera) -> np.ndarray:
        """`camera` is the source, at the size of `rgb`."""
        image = camera.rectify(rgb, self._get_source_size(self.size))
        if not self.roll:
            return image
        return cv2.warpAffine(image, self._make_affine(self.size), self.size, borderMode=cv2.BORDER_REPLICATE)

    def transform_mask(self, mask: np.ndarray) -> np.ndarray:
        """`mask` covers the unrectified image at any size."""
        camera = self.source.for_image(
            *(max(1, round(side * max(self.size) / max(self.source.size))) for side in self.source.size)
        )
        resized = cv2.resize(mask.view(np.uint8), camera.size, interpolation=cv2.INTER_NEAREST_EXACT)
        return self.transform_image(resized * np.uint8(255), camera) > 0

    def transform_mount(self, mount: Mount) -> Mount:
        return replace(mount, roll=math.remainder(mount.roll - self.roll, 360))

    def transform_points(self, points: np.ndarray) -> np.ndarray:
        return points @ self._rotation.T if self.roll else points

    def transform_pose(self, pose: np.ndarray) -> np.ndarray:
        return pose @ self._transform.T

    def restore_points(self, points: np.ndarray) -> np.ndarray:
        return points @ self._rotation.astype(points.dtype) if self.roll else points

    def restore_transform(self, transform: np.ndarray) -> np.ndarray:
        return self._transform.T @ transform @ self._transform

    def restore_maps(self, maps: DenseMaps) -> DenseMaps:
        if not self.roll:
            return maps
        normals = cv2.transform(self.restore_map(maps.normals), self._rotation.T)
        uncertainty = None if maps.uncertainty is None else self.restore_map(maps.uncertainty)
        return DenseMaps(self.restore_map(maps.inverse_depth), normals, self.restore_map(maps.mask), uncertainty)

    def restore_map(self, values: np.ndarray) -> np.ndarray:
        if not self.roll:
            return values
        size, flags = (values.shape[1], values.shape[0]), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(
            values, self._make_affine(size), self._get_source_size(size), flags=flags, borderMode=cv2.BORDER_REPLICATE
        )

    @cached_property
    def _transform(self) -> np.ndarray:
        return make_transform(np.array([0.0, 0.0, math.radians(self.roll)]), (0, 0, 0))

    @property
    def _rotation(self) -> np.ndarray:
        return self._transform[:3, :3]

    def _get_source_size(self, size: Size) -> Size:
        return size[::-1] if count_quarter_turns(self.roll) % 2 else size

    def _make_affine(self, size: Size) -> np.ndarray:
        """2x3, from the source's pixels to those of this view at `size`."""
        view = make_camera_matrix(self.camera.resized(*size).intrinsics)
        source = make_camera_matrix(self.source.resized(*self._get_source_size(size)).intrinsics)
        return (view @ self._rotation @ np.linalg.inv(source))[:2]
