"""Decodes one sweep of a range sensor from a LaserScan or a PointCloud2."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from static_ros.errors import InputError
from static_ros.geometry.point_cloud import subsample_indices, transform_points
from static_ros.io.clouds import read_field, read_points
from static_ros.io.messages import get_stamp_seconds
from static_ros.sensors.transforms import normalize_frame_id

MAX_POINT_COUNT = 8192  # of a cloud
MAX_TIME_OFFSET_S = 0.5  # point times further from the header's stamp are invalid
_TIME_FIELDS = ("time", "t", "timestamp", "offset_time")  # Velodyne, Ouster, Livox and Hesai
_MIN_FULL_TURN_RAD = math.radians(350)

PoseLookup = Callable[[float], np.ndarray]
"""From a stamp to a 4x4 pose in the odometry frame."""


@dataclass(frozen=True)
class RangeScan:
    frame: str
    stamp: float
    points: np.ndarray
    """Nx3, each in the sensor's frame at the time of its measurement."""
    time_offsets: np.ndarray
    """Seconds from `stamp` to each point's measurement."""
    full_turn_duration_s: float = 0.0
    """Nonzero for a 360 degree LaserScan with a positive time_increment, whose `time_offsets` are unverified."""
    angle_min: float = 0.0

    @cached_property
    def time_range(self) -> tuple[float, float]:
        """The stamps of the first and the last measurement."""
        offsets = self.time_offsets if len(self.points) else np.zeros(1)
        return self.stamp + float(offsets.min()), self.stamp + float(offsets.max())

    @property
    def middle_stamp(self) -> float:
        return sum(self.time_range) / 2

    def deskew_points(self, lookup_pose: PoseLookup) -> np.ndarray:
        """Transform each point by the sensor's pose at the time of its measurement."""
        start, end = self.time_range
        at_start = transform_points(lookup_pose(start), self.points)
        if start == end:
            return at_start
        # The rotation during one sweep is small, so linear interpolation approximates the arc.
        fractions = (self.time_offsets - (start - self.stamp)) / (end - start)
        return at_start + fractions[:, None] * (transform_points(lookup_pose(end), self.points) - at_start)


def decode_laser_scan(message: Any) -> RangeScan:
    """As in laser_geometry, valid ranges lie in [range_min, range_max)."""
    angles = message.angle_min, message.angle_increment
    if not all(map(math.isfinite, angles)) or (len(message.ranges) > 1 and not message.angle_increment):
        raise InputError(f"the scan's angle_min and angle_increment are {angles}")
    if not message.range_min < message.range_max:
        raise InputError(f"the scan's range_min and range_max are {message.range_min} and {message.range_max}")
    ranges = np.asarray(message.ranges, np.float32)
    # Drivers also write 0 for no return, some with a range_min of 0.
    beams = np.flatnonzero((ranges >= message.range_min) & (ranges < message.range_max) & (ranges > 0))
    points = _compute_beam_directions(*angles, len(ranges))[beams] * ranges[beams, None]
    duration_s = (len(ranges) - 1) * message.time_increment
    has_times = abs(duration_s) <= MAX_TIME_OFFSET_S
    is_full_turn = len(ranges) * abs(message.angle_increment) >= _MIN_FULL_TURN_RAD
    return RangeScan(
        _read_frame_id(message),
        get_stamp_seconds(message.header),
        points,
        beams * (message.time_increment if has_times else 0.0),
        duration_s if has_times and is_full_turn and duration_s > 0 else 0.0,
        message.angle_min,
    )


def decode_point_cloud(message: Any) -> RangeScan:
    indices, stamp = _select_indices(message.width * message.height), get_stamp_seconds(message.header)
    points = read_points(message, indices, finite=False)
    is_valid = np.isfinite(points).all(axis=1) & points.any(axis=1)  # some lidars report no return as the origin
    time_field = next((field.name for field in message.fields if field.name in _TIME_FIELDS), None)
    times = read_field(message, time_field, indices)[is_valid].astype(float) if time_field else np.zeros(is_valid.sum())
    return RangeScan(_read_frame_id(message), stamp, points[is_valid], _to_time_offsets(times, stamp))


def _to_time_offsets(times: np.ndarray, stamp: float) -> np.ndarray:
    """Point times are absolute or relative, in seconds or nanoseconds. The field's name does not determine which."""
    for origin, unit_s in ((0.0, 1.0), (stamp, 1.0), (stamp, 1e-9), (0.0, 1e-9)):
        offsets = times * unit_s - origin
        # Seconds on another clock, misread as nanoseconds, are negligible offsets.
        if np.abs(offsets).max(initial=0) <= MAX_TIME_OFFSET_S:
            return offsets
    return np.zeros(len(times))


def _read_frame_id(message: Any) -> str:
    if frame := normalize_frame_id(message.header.frame_id):
        return frame
    raise InputError("the message has no frame_id")


@lru_cache(maxsize=8)
def _compute_beam_directions(angle_min: float, angle_increment: float, beam_count: int) -> np.ndarray:
    bearings = angle_min + np.arange(beam_count) * angle_increment
    return np.stack([np.cos(bearings), np.sin(bearings), np.zeros(beam_count)], axis=1)


@lru_cache(maxsize=2)
def _select_indices(point_count: int) -> np.ndarray:
    return np.unique(subsample_indices(point_count, MAX_POINT_COUNT))
