"""Registers another sensor's depth into a camera's rectified view. In every map here, 0 means no measurement."""

from functools import lru_cache

import cv2
import numpy as np

from static_ros.camera import Camera, Lens
from static_ros.geometry.point_cloud import points_to_depth
from static_ros.metrics import DELTA

MAX_SIDE_PX = 640
_OCCLUDER_GAP_RADIANS = 0.04  # just over the spacing of a 16-beam lidar's rings


def register_points(points: np.ndarray, camera: Camera, transform: np.ndarray) -> np.ndarray:
    """The depth that `camera` would measure of Nx3 points. `transform` takes them into its optical frame."""
    view = _make_view(camera)
    return _mask_invalid_pixels(_remove_occluded_points(points_to_depth(points, view, transform), view), camera)


def register_depth(depth: np.ndarray, sensor: Camera, camera: Camera, transform: np.ndarray) -> np.ndarray:
    """The depth that `camera` would measure of what `sensor` measured as `depth`."""
    sensor = sensor.for_image(depth.shape[1], depth.shape[0])
    # A view finer than the sensor would have holes, which background points would fill.
    view = _make_view(camera, sensor.fx)
    if np.allclose(transform, np.eye(4), atol=1e-5):
        return _mask_invalid_pixels(_resample(depth, sensor, view), camera)
    coarse = _make_view(sensor, view.fx, max_side_px=max(sensor.size))
    points = _get_rays(coarse) * cv2.merge([_resample(depth, sensor, coarse)] * 3)
    points[points[..., 2] == 0, 2] = np.nan
    return _mask_invalid_pixels(
        _remove_occluded_points(points_to_depth(points.reshape(-1, 3), view, transform), view), camera
    )


def _make_view(camera: Camera, focal: float = np.inf, max_side_px: int = MAX_SIDE_PX) -> Camera:
    scale = min(1, max_side_px / max(camera.size), focal / camera.fx)
    return camera.resized(max(round(camera.width * scale), 1), max(round(camera.height * scale), 1))


def _resample(depth: np.ndarray, sensor: Camera, view: Camera) -> np.ndarray:
    """Use the nearest neighbour, because interpolation creates false depths across edges and holes."""
    return depth if sensor == view else cv2.remap(depth, *_compute_source_pixels(sensor, view), cv2.INTER_NEAREST)


def _remove_occluded_points(depth: np.ndarray, view: Camera) -> np.ndarray:
    """Remove points that are occluded from the camera: those surrounded by points nearer by a factor of DELTA."""
    inverse = np.divide(1, depth, out=np.zeros_like(depth), where=depth > 0)
    side = 2 * round(_OCCLUDER_GAP_RADIANS * view.fx / 2) + 1
    closed_inverse = cv2.morphologyEx(inverse, cv2.MORPH_CLOSE, np.ones((side, side), np.uint8))
    return depth * (closed_inverse <= DELTA * inverse)


def _mask_invalid_pixels(depth: np.ndarray, camera: Camera) -> np.ndarray:
    valid = camera.valid_pixels((depth.shape[1], depth.shape[0]))
    return depth if valid is None else depth * valid


@lru_cache(maxsize=4)
def _compute_source_pixels(sensor: Camera, view: Camera) -> tuple[np.ndarray, np.ndarray]:
    lens = sensor.lens or Lens(sensor.intrinsics, "plumb_bob", (0.0,) * 5)
    return lens.compute_source_pixels(view.intrinsics, view.size)


_get_rays = lru_cache(maxsize=4)(Camera.rays)
