"""Conversions between depth maps and Nx3 points in the optical frame."""

from functools import reduce

import cv2
import numpy as np

from static_ros.camera import Camera

# A blurred edge is a slope that is narrow, and steeper than its surroundings. Floors are as steep, but wide.
_MAX_EDGE_WIDTH_RAD = 0.08
_MAX_NARROW_SLOPE = 4.0  # tan(76 degrees) between the ray and the surface's normal


def depth_to_points(
    depth: np.ndarray,
    camera: Camera,
    rgb: np.ndarray,
    stride: int = 1,
    min_range: float = 0.0,
    max_range: float = np.inf,
) -> tuple[np.ndarray, np.ndarray]:
    """Nx3 float32 points in the optical frame and their Nx3 colours, without flying pixels, sky or invalid depth.

    Each block of `stride` x `stride` pixels gives its nearest point, so decimation cannot skip a thin obstacle.
    """
    nearest, rows, columns = _find_block_minima(depth, min(stride, *depth.shape))
    inverse = np.divide(1, nearest, out=np.zeros_like(nearest), where=nearest > 0)
    keep = (inverse > 0) & (nearest >= min_range) & (nearest <= max_range)
    keep &= ~detect_flying_pixels(inverse, camera.fx / stride, camera.fy / stride)
    z, rows, columns = nearest[keep], rows[keep], columns[keep]
    points = np.empty((z.size, 3), np.float32)
    points[:, 0] = (columns.astype(np.float32) - camera.cx) * z / camera.fx
    points[:, 1] = (rows.astype(np.float32) - camera.cy) * z / camera.fy
    points[:, 2] = z
    return points, rgb.reshape(-1, 3).take(rows * depth.shape[1] + columns, axis=0)


def detect_flying_pixels(inverse_depth: np.ndarray, fx: float, fy: float) -> np.ndarray:
    """HxW bool: the pixels of a blurred edge, whose points would hang in the air between two surfaces."""
    return _detect_edge_pixels(inverse_depth, fx, axis=1) | _detect_edge_pixels(inverse_depth, fy, axis=0)


def project_to_pixels(points: np.ndarray, camera: Camera) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The indices of the points that lie in the view, and their rows and columns."""
    with np.errstate(all="ignore"):
        columns = np.rint(points[:, 0] / points[:, 2] * camera.fx + camera.cx)
        rows = np.rint(points[:, 1] / points[:, 2] * camera.fy + camera.cy)
    is_in_front = (points[:, 2] > 0) & (points[:, 2] < np.inf)
    inside = np.flatnonzero(
        is_in_front & (columns >= 0) & (columns < camera.width) & (rows >= 0) & (rows < camera.height)
    )
    return inside, rows[inside].astype(np.intp), columns[inside].astype(np.intp)


def subsample_indices(count: int, max_count: int) -> np.ndarray:
    """At most `max_count` indices, by steps of the golden ratio: a fixed stride could select only a few lidar rings."""
    if count <= max_count:
        return np.arange(count)
    return (np.arange(max_count) * ((5**0.5 - 1) / 2) % 1 * count).astype(np.intp)


def points_to_depth(points: np.ndarray, camera: Camera, transform: np.ndarray | None = None) -> np.ndarray:
    """The z-buffer: the depth of the nearest of Nx3 points in each pixel, and 0 where there is none.

    `transform` takes the points into the optical frame, if they are not there yet.
    """
    if transform is not None:
        points = transform_points(transform.astype(np.float32), points)
    inside, rows, columns = project_to_pixels(points, camera)
    depth = np.full(camera.height * camera.width, np.inf, np.float32)
    np.minimum.at(depth, rows * camera.width + columns, points[inside, 2].astype(np.float32))
    depth[depth == np.inf] = 0
    return depth.reshape(camera.height, camera.width)


def transform_points(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Nx3 points, moved by a 4x4."""
    # One row at a time: a matrix product would wake a pool of BLAS threads for three multiplications.
    x, y, z = points.T
    return np.array([x * a + y * b + z * c + offset for a, b, c, offset in matrix[:3]]).T


def _find_block_minima(depth: np.ndarray, stride: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The least depth of each whole block, and the row and column where it lies."""
    height, width = (side - side % stride for side in depth.shape)
    offsets_in_block = [
        depth[row:height:stride, column:width:stride].copy() for row, column in np.ndindex(stride, stride)
    ]
    nearest = reduce(np.fmin, offsets_in_block)
    argmin = np.zeros(nearest.shape, np.int32)
    for index, member in enumerate(offsets_in_block[1:], 1):
        np.maximum(argmin, (member == nearest) * np.int32(index), out=argmin)
    row = argmin // stride
    rows = np.arange(0, height, stride, dtype=np.int32)[:, None] + row
    return nearest, rows, np.arange(0, width, stride, dtype=np.int32) + argmin - row * stride


def _detect_edge_pixels(inverse_depth: np.ndarray, focal: float, axis: int) -> np.ndarray:
    """Pixels on a blurred edge along one axis. A plane's inverse depth has one slope, which the top-hat removes."""
    padded = cv2.copyMakeBorder(inverse_depth, 1 - axis, 1 - axis, axis, axis, cv2.BORDER_REPLICATE)
    steps = np.diff(padded, axis=axis)
    before, after = (steps[:, :-1], steps[:, 1:]) if axis else (steps[:-1], steps[1:])
    # Zero on a ridge and on both sides of a sharp edge, so the nearest part of an object always stays.
    slope = np.maximum(np.maximum(np.minimum(before, after), -np.maximum(before, after)), 0)
    length = 2 * max(round(_MAX_EDGE_WIDTH_RAD * focal / 2), 2) + 1
    excess = cv2.morphologyEx(slope, cv2.MORPH_TOPHAT, np.ones((1, length) if axis else (length, 1), np.uint8))
    return excess > inverse_depth * np.float32(_MAX_NARROW_SLOPE / focal)
