"""The dense backward warp from the current frame to the keyframe, and the photometric residual that it leaves."""

from functools import cached_property, lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from static_ros.camera import Camera, Size
from static_ros.tracking.config import TrackingConfig
from static_ros.tracking.object_motion import ObjectMotion
from static_ros.tracking.optical_flow import is_in_view, make_pixel_grid, warp
from static_ros.tracking.photometric import apply_row_gains, compute_residual_mask, estimate_row_gains
from static_ros.tracking.pose import MIN_DEPTH_RATIO
from static_ros.tracking.tracker import TrackingResult
from static_ros.tracking.tracking_image import KERNEL_3X3, get_size

# The warp is computed for cells of this size, and interpolated.
CELL_PX = 4
MAX_PARALLAX_CELLS = 6


class MotionField(NamedTuple):
    """Maps with one value for each cell of the current image."""

    flow: np.ndarray
    """HxWx2, back to the keyframe, in image widths and heights."""
    inverse_depth_ratio: np.ndarray
    """Current over keyframe inverse depth."""
    approach: np.ndarray
    """The decrease of log depth that is due to translation."""


class KeyframeWarp:
    """Masks are at the size of `TrackingImage.color`."""

    def __init__(self, tracking: TrackingResult, config: TrackingConfig) -> None:
        self.tracking, self._config = tracking, config
        self._sources: dict[Size, np.ndarray] = {}
        camera = tracking.image.camera
        self._camera = camera.resized(camera.width // CELL_PX, camera.height // CELL_PX)
        # The intrinsics change with the compensated roll.
        self._keyframe_camera = tracking.keyframe.image.camera.resized(*self._camera.size)
        cells = cv2.resize(tracking.keyframe.inverse_depth, self._camera.size)
        parallax_cells = np.abs(tracking.transform[:3, 3]).max() * cells.max() * self._camera.fx
        # Starting from the nearest surface around lets it occlude what lies behind it.
        nearest = cv2.dilate(cells, KERNEL_3X3, iterations=int(min(parallax_cells, MAX_PARALLAX_CELLS)) + 1)
        self._scene_field = self.field = self._compute_field(tracking.transform, cells, nearest)
        if tracking.object_motion is not None:
            self.field = self._overlay_object(tracking.object_motion, cells)

    def warp_map(self, values: np.ndarray, interpolation: int = cv2.INTER_LINEAR) -> np.ndarray:
        """A map of the keyframe, of any size, in the current view."""
        return warp(values, self._get_source(get_size(values)), interpolation)

    def warp_inverse_depth(self, inverse_depth: np.ndarray, interpolation: int = cv2.INTER_LINEAR) -> np.ndarray:
        ratio = cv2.resize(self.field.inverse_depth_ratio, get_size(inverse_depth))
        return self.warp_map(inverse_depth, interpolation) * ratio

    def warp_normals(self, normals: np.ndarray) -> np.ndarray:
        return cv2.transform(self.warp_map(normals), self.tracking.transform[:3, :3])

    def make_network_motion(self, grid_size: Size) -> np.ndarray:
        """The network's `motion` input, for a feature grid of `grid_size`."""
        motion = np.zeros((5, *grid_size[::-1]), np.float32)
        scale = np.array(grid_size, np.float32)[:, None, None]
        motion[:2] = cv2.resize(self.field.flow, grid_size).transpose(2, 0, 1) * scale
        motion[2] = -np.log(cv2.resize(self.field.inverse_depth_ratio, grid_size))
        if self.field is not self._scene_field:
            motion[3:] = motion[:2] - cv2.resize(self._scene_field.flow, grid_size).transpose(2, 0, 1) * scale
        return motion

    @cached_property
    def out_of_view_mask(self) -> np.ndarray:
        """bool: outside the keyframe's view."""
        return ~is_in_view(self._get_source(get_size(self.tracking.image.color)), margin=0.5)

    @cached_property
    def row_gains(self) -> np.ndarray:
        return estimate_row_gains(self._warped_color, self.tracking.image.color, self._config.residual.max_gain)

    @cached_property
    def residual_mask(self) -> np.ndarray:
        """uint8, 255 where the image differs from the warped keyframe, whose border is replicated."""
        image = self.tracking.image
        expected = apply_row_gains(self._warped_color, self.row_gains, image.color)
        mask = compute_residual_mask(expected, image, self.tracking.threshold_px, self._config.residual)
        if self.tracking.keyframe.ignored_mask is None:
            return mask
        # An ignored region does not move with the scene, so it differs both where it is and where the warp puts it.
        ignored = cv2.dilate(self.tracking.keyframe.ignored_mask.view(np.uint8), KERNEL_3X3, iterations=2)[::2, ::2]
        return mask * ((ignored | self.warp_map(ignored, cv2.INTER_NEAREST)) == 0)

    @cached_property
    def in_view_residual_mask(self) -> np.ndarray:
        return self.residual_mask * ~self.out_of_view_mask

    @cached_property
    def _warped_color(self) -> np.ndarray:
        return self.warp_map(self.tracking.keyframe.image.color)

    def _get_source(self, size: Size) -> np.ndarray:
        if size not in self._sources:
            self._sources[size] = _make_source(self.field.flow, size)
        return self._sources[size]

    def _compute_field(self, transform: np.ndarray, cells: np.ndarray, inverse_depth: np.ndarray) -> MotionField:
        """A cell's source depends on the depth at that source, so iterate to a fixed point from `inverse_depth`."""
        camera, rotation = self._keyframe_camera, transform[:3, :3].astype(np.float32)
        ray_x, ray_y, ray_z = (rotation.T @ _get_planar_rays(self._camera)).reshape(3, *cells.shape)
        t_x, t_y, t_z = (transform[:3, 3] @ rotation).tolist()
        ray_z = np.maximum(ray_z, MIN_DEPTH_RATIO)
        rotated_x, rotated_y = ray_x / ray_z * camera.fx, ray_y / ray_z * camera.fy
        for remaining_count in (2, 1, 0):
            depth_ratio = np.maximum(1 + inverse_depth * t_z, MIN_DEPTH_RATIO)
            x = cv2.addWeighted(rotated_x * depth_ratio, 1, inverse_depth, -t_x * camera.fx, camera.cx)
            y = cv2.addWeighted(rotated_y * depth_ratio, 1, inverse_depth, -t_y * camera.fy, camera.cy)
            source = cv2.merge([x, y])
            if remaining_count:
                inverse_depth = warp(cells, source)
        flow = (source - _get_pixel_grid(camera.size)) / _get_size_map(camera.size, camera.size)
        return MotionField(flow, ray_z / depth_ratio, -np.log(depth_ratio))

    def _overlay_object(self, motion: ObjectMotion, cells: np.ndarray) -> MotionField:
        """The object's field for cells at its depth, unless the scene's has a clearly smaller photometric error."""
        config, scene = self._config.object_motion, self._scene_field
        far, median, near = np.sort(motion.inverse_depths)[
            (len(motion.inverse_depths) * np.array([0.15, 0.5, 0.85])).astype(int)
        ].tolist()
        far, near = far / config.depth_margin, near * config.depth_margin
        object_cells = np.where(cells > far, np.minimum(cells, near), np.float32(median))
        front = self._compute_field(motion.transform, object_cells, object_cells)
        is_better = self._compute_error(front) < self._compute_error(scene) + config.photometric_margin
        mask = (
            cv2.dilate(
                cv2.morphologyEx(is_better.view(np.uint8), cv2.MORPH_CLOSE, KERNEL_3X3, iterations=2), KERNEL_3X3
            )
            > 0
        )
        # Dilated, because flow is interpolated between cells and the object's boundary must move with it.
        mask &= warp(cv2.dilate(cells, KERNEL_3X3), _make_source(front.flow, self._camera.size)) > far
        return MotionField(
            np.where(mask[..., None], front.flow, scene.flow),
            np.where(mask, front.inverse_depth_ratio, scene.inverse_depth_ratio),
            np.where(mask, front.approach, scene.approach),
        )

    def _compute_error(self, field: MotionField) -> np.ndarray:
        """The mean photometric error of the high-pass images around each cell, in grey levels."""
        previous, current = self.tracking.keyframe.image.high_pass, self.tracking.image.high_pass
        difference = cv2.absdiff(warp(previous, _make_source(field.flow, get_size(current))), current)
        return (
            cv2.blur(cv2.resize(difference, self._camera.size, interpolation=cv2.INTER_AREA).astype(np.float32), (3, 3))
            / 2
        )


def _make_source(flow: np.ndarray, size: Size) -> np.ndarray:
    return cv2.resize(flow * _get_size_map(size, get_size(flow)), size) + _get_pixel_grid(size)


@lru_cache(maxsize=32)
def _get_size_map(size: Size, map_size: Size) -> np.ndarray:
    """`size` in every element of a map: NumPy broadcasts slowly along a last axis of 2."""
    return np.full((*map_size[::-1], 2), size, np.float32)


@lru_cache(maxsize=32)
def _get_pixel_grid(size: Size) -> np.ndarray:
    return make_pixel_grid(size[1], size[0])


@lru_cache(maxsize=8)
def _get_planar_rays(camera: Camera) -> np.ndarray:
    """3xN."""
    return np.ascontiguousarray(camera.rays().reshape(-1, 3).T)
