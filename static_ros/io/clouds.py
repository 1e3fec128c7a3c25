"""Packs and reads the binary layout of PointCloud2."""

from typing import Any

import numpy as np

from static_ros.errors import InputError

# PointCloud2's usual XYZRGB layout: the colour is the bytes b, g, r, 0 under a float32 field named rgb.
POINT_FIELDS = ("x", "y", "z", "rgb")
FLOAT32, FLOAT64 = 7, 8  # sensor_msgs/PointField
_DATATYPES = dict(enumerate(("i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8"), 1))


def pack_points(points: np.ndarray, colors: np.ndarray) -> np.ndarray:
    """Nx4 little-endian float32, a column for each of POINT_FIELDS."""
    packed = np.zeros((len(points), len(POINT_FIELDS)), "<f4")
    color_bytes = packed.view(np.uint8)[:, 12:]
    for channel in range(3):  # NumPy copies long columns several times faster than short rows
        packed[:, channel] = points[:, channel]
        color_bytes[:, 2 - channel] = colors[:, channel]
    return packed


def read_points(message: Any, indices: np.ndarray | None = None, finite: bool = True) -> np.ndarray:
    """The points of a PointCloud2, or those at `indices`, as Nx3 float32."""
    if not {field.name for field in message.fields if field.datatype in (FLOAT32, FLOAT64)} >= set("xyz"):
        raise InputError("the point cloud has no floating-point x, y and z fields")
    with np.errstate(over="ignore", invalid="ignore"):
        points = np.stack([read_field(message, name, indices) for name in "xyz"], axis=-1).astype(np.float32)
    return points[np.isfinite(points).all(axis=1)] if finite else points


def read_field(message: Any, name: str, indices: np.ndarray | None = None) -> np.ndarray:
    """One value of each point of a PointCloud2, or of those at `indices`."""
    field = next(field for field in message.fields if field.name == name)
    if field.datatype not in _DATATYPES:
        raise InputError(f"the point cloud's field {name} has the unknown datatype {field.datatype}")
    dtype = (">" if message.is_bigendian else "<") + _DATATYPES[field.datatype]
    if message.width * message.height == 0:
        return np.empty(0, dtype)
    shape, strides = (message.height, message.width), (message.row_step, message.point_step)
    if message.point_step < 12 or (message.height > 1 and message.row_step < message.width * message.point_step):
        raise InputError(f"the point cloud's points overlap: point_step {strides[1]}, row_step {strides[0]}")
    try:
        values = np.ndarray(shape, dtype, message.data, field.offset, strides)
    except (TypeError, ValueError) as error:
        raise InputError(f"the point cloud is truncated: {len(message.data)} bytes for {shape} points") from error
    return values.ravel() if indices is None else values[np.divmod(indices, message.width)]
