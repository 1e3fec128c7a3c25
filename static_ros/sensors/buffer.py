"""The sensor buffer that the node and the bag reader both use."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from threading import Lock
from typing import Any, NamedTuple

import numpy as np

from static_ros.camera import Mount
from static_ros.errors import InputError
from static_ros.geometry.se3 import IDENTITY, invert_transform
from static_ros.io.messages import get_stamp_seconds
from static_ros.sensors.clock_offset import ClockOffsetEstimator, is_on_camera_clock
from static_ros.sensors.odometry import BASE_FRAME, Odometry
from static_ros.sensors.optical import OPTICAL_TO_BODY, is_body_frame
from static_ros.sensors.range_scan import RangeScan, decode_laser_scan, decode_point_cloud
from static_ros.sensors.range_sensor import CameraState, RangeSensor
from static_ros.sensors.status import ABSENT, OFF, State, Status, merge_statuses
from static_ros.sensors.transforms import TransformBuffer, TransformError, normalize_frame_id, to_pose

FLOOR_FRAME, ODOM_FRAME = "base_footprint", "odom"
MAX_RANGE_SENSOR_COUNT = 8  # of each kind
_MAX_LINK_ERROR_COUNT = 10


@dataclass(frozen=True)
class SensorSample:
    """The sensor data for one image. Unavailable fields are None."""

    mount: Mount | None
    pose: np.ndarray | None
    """4x4, from the optical frame to the odometry frame."""
    points: np.ndarray | None
    """Nx3 float32 range returns in the optical frame. Each scan is assigned to one image only."""
    optical_to_frame: np.ndarray | None
    """4x4, if the image's frame_id is a body frame (x forward) and not an optical frame."""
    status: Mapping[str, Status]
    """For tf, mount, odometry, clock, scan and lidar."""


class _CameraFrames(NamedTuple):
    """Frame names, with the robot's prefix."""

    camera: str
    floor: str
    base: str
    odom: str
    optical_to_camera: np.ndarray


class SensorBuffer:
    """Thread-safe and non-blocking. Invalid messages are reported in `SensorSample.status`.

    An empty `floor_frame` disables the mount, and an empty `odom_frame` odometry. Both may be set at any time.
    """

    def __init__(self, floor_frame: str = FLOOR_FRAME, odom_frame: str = ODOM_FRAME) -> None:
        self.floor_frame, self.odom_frame = floor_frame, odom_frame
        self._lock = Lock()
        self._tree = TransformBuffer()
        self._odometry = Odometry(self._tree)
        self._link_errors: dict[str, str] = {}
        self._odometry_error: str | None = None
        self.reset_estimates()

    @property
    def clock_offset_s(self) -> float:
        """The estimated offset that is added to image stamps."""
        return self._clock.offset_s

    def reset_estimates(self) -> None:
        """Clear the clock offset, the scans and what was estimated from them. TF is kept, since it may be latched."""
        with self._lock:
            self._range_sensors: dict[str, dict[str, RangeSensor]] = {"scan": {}, "lidar": {}}
            self._clock = ClockOffsetEstimator()
            self._last_mount: Mount | None = None
            self._is_body_by_frame: dict[str, bool] = {}
            self._frames_with_odometry: _CameraFrames | None = None

    def add_tf(self, message: Any, static: bool) -> None:
        with self._lock:
            for link in message.transforms:
                pose = to_pose(link.transform.translation, link.transform.rotation)
                stamp = None if static else get_stamp_seconds(link.header)
                self._link_errors.pop(link.child_frame_id, None)
                try:
                    self._tree.add_transform(link.header.frame_id, link.child_frame_id, pose, stamp)
                except TransformError as error:
                    if len(self._link_errors) < _MAX_LINK_ERROR_COUNT:
                        self._link_errors[link.child_frame_id] = str(error)

    def add_odometry(self, message: Any) -> None:
        with self._lock:
            try:
                self._odometry.add_message(message)
                self._odometry_error = None
            except TransformError as error:
                self._odometry_error = str(error)

    def add_scan(self, message: Any) -> None:
        self._add_range_message("scan", decode_laser_scan, message)

    def add_lidar(self, message: Any) -> None:
        self._add_range_message("lidar", decode_point_cloud, message)

    def add_visual_motion(self, stamp: float, motion: tuple[float, np.ndarray] | None) -> None:
        """Update the clock offset from a DepthResult's `stamp` and `visual_motion`."""
        with self._lock:
            if motion is not None and (frames := self._frames_with_odometry):
                previous_stamp, transform = motion
                self._clock.add_motion(previous_stamp, stamp, transform, partial(self._try_lookup_pose, frames))

    def take_sample(self, frame_id: str, stamp: float) -> SensorSample:
        """Call once for each image, with its header's frame_id and stamp."""
        with self._lock:
            stamp += self._clock.offset_s
            frames = self._resolve_frames(normalize_frame_id(frame_id), stamp)
            is_body = frames.optical_to_camera is OPTICAL_TO_BODY
            status = {"tf": self._get_tf_status(frames.camera, is_body)}
            mount, status["mount"] = _catch_input_error(partial(self._lookup_mount, frames, stamp))
            if mount is None and status["mount"].state is State.ERROR:
                mount = self._last_mount and Mount(roll=self._last_mount.roll)  # keeps the image's orientation
            self._last_mount = mount
            pose, status["odometry"] = _catch_input_error(partial(self._lookup_odometry, frames, stamp))
            status["clock"] = self._get_clock_status()
            camera = CameraState(
                stamp,
                pose,
                lambda target: invert_transform(self._lookup_optical_to(target, frames, stamp)),
                partial(self._odometry.lookup_pose, frames.odom),
            )
            scans = [
                points for sensor in self._list_range_sensors() if (points := sensor.take_points(camera)) is not None
            ]
            for kind, sensors in self._range_sensors.items():
                status[kind] = merge_statuses(sensor.status for sensor in sensors.values())
        points = np.concatenate(scans) if scans else None
        return SensorSample(mount, pose, points, OPTICAL_TO_BODY if is_body else None, status)

    def restore_scans(self) -> None:
        """Make the scans of the last sample available again. Call it if that sample's image is dropped."""
        with self._lock:
            for sensor in self._list_range_sensors():
                sensor.restore_scan()

    def _list_range_sensors(self) -> list[RangeSensor]:
        return [sensor for sensors in self._range_sensors.values() for sensor in sensors.values()]

    def _add_range_message(self, kind: str, decode: Callable[[Any], RangeScan], message: Any) -> None:
        """Each frame_id is one sensor, so several scanners may share a topic."""
        frame = normalize_frame_id(message.header.frame_id)
        with self._lock:
            sensors = self._range_sensors[kind]
            if frame not in sensors:
                if len(sensors) >= MAX_RANGE_SENSOR_COUNT:
                    del sensors[next(iter(sensors))]
                sensors[frame] = RangeSensor()
            try:
                sensors[frame].add_scan(self._to_odometry_clock(decode(message)))
            except InputError as error:
                sensors[frame].status = Status(State.ERROR, str(error))

    def _to_odometry_clock(self, scan: RangeScan) -> RangeScan:
        """If the odometry's clock is the one that deviates, the scans have the same offset as the images."""
        if (offset_s := self._clock.offset_s) and (frames := self._frames_with_odometry):
            odometry_stamp = self._odometry.get_latest_stamp(frames.odom, frames.camera)
            if odometry_stamp is not None and is_on_camera_clock(scan.stamp - odometry_stamp, offset_s):
                return replace(scan, stamp=scan.stamp + offset_s)
        return scan

    def _resolve_frames(self, camera_frame: str, stamp: float) -> _CameraFrames:
        floor, base, odom = (
            name and self._tree.resolve_frame(normalize_frame_id(name), camera_frame)
            for name in (self.floor_frame, BASE_FRAME, self.odom_frame)
        )
        # Classified once, so that the pose of a pan-tilt head cannot change the result.
        if camera_frame not in self._is_body_by_frame:
            range_frames = [frame for sensors in self._range_sensors.values() for frame in sensors]
            for upright_frame in filter(None, [floor, base, odom, *range_frames]):
                with suppress(TransformError):
                    to_upright = self._tree.lookup_transform(upright_frame, camera_frame, stamp)
                    self._is_body_by_frame = {camera_frame: is_body_frame(camera_frame, to_upright)}
                    break
        optical_to_camera = OPTICAL_TO_BODY if self._is_body_by_frame.get(camera_frame) else IDENTITY
        return _CameraFrames(camera_frame, floor, base, odom, optical_to_camera)

    def _lookup_optical_to(self, target: str, frames: _CameraFrames, stamp: float) -> np.ndarray:
        return self._tree.lookup_transform(target, frames.camera, stamp) @ frames.optical_to_camera

    def _lookup_pose(self, frames: _CameraFrames, stamp: float) -> np.ndarray:
        return self._odometry.lookup_pose(frames.odom, frames.camera, stamp) @ frames.optical_to_camera

    def _try_lookup_pose(self, frames: _CameraFrames, stamp: float) -> np.ndarray | None:
        try:
            return self._lookup_pose(frames, stamp)
        except TransformError:
            return None

    def _lookup_mount(self, frames: _CameraFrames, stamp: float) -> tuple[Mount | None, Status]:
        if not frames.floor:
            return None, OFF
        if self._tree.are_connected(frames.floor, frames.camera):
            matrix = self._lookup_optical_to(frames.floor, frames, stamp)
            mount = Mount.from_transform(matrix)
            if mount.height is None:
                return mount, Status(State.ERROR, f"TF puts the camera {matrix[2, 3]:.2f} m above {frames.floor!r}")
            return mount, Status(State.OK, f"from TF, above {frames.floor!r}")
        missing = Status(State.ABSENT, f"TF does not join {frames.camera!r} to {frames.floor!r}")
        if self._tree.are_connected(frames.base, frames.camera):  # its height is unknown, but it gives the roll
            return Mount(roll=Mount.from_transform(self._lookup_optical_to(frames.base, frames, stamp)).roll), missing
        return None, missing

    def _lookup_odometry(self, frames: _CameraFrames, stamp: float) -> tuple[np.ndarray | None, Status]:
        self._frames_with_odometry = None
        if not frames.odom:
            return None, OFF
        if source := self._odometry.describe_source(frames.odom, frames.camera):
            self._frames_with_odometry = frames
            return self._lookup_pose(frames, stamp), Status(State.OK, f"from {source}")
        if self._odometry_error:
            return None, Status(State.ERROR, self._odometry_error)
        return None, Status(State.ABSENT, f"TF does not join {frames.camera!r} to {frames.odom!r}")

    def _get_tf_status(self, frame: str, is_body: bool) -> Status:
        if self._link_errors:
            return Status(State.ERROR, f"ignored: {next(iter(self._link_errors.values()))}")
        note = f"; {frame!r} has x forward, so it is not the optical frame that an image should name" * is_body
        return Status(State.OK, f"{len(self._tree)} transforms{note}") if len(self._tree) else ABSENT

    def _get_clock_status(self) -> Status:
        if offset_s := self._clock.offset_s:
            text = f"image stamps have a clock offset of {-offset_s:+.2f} s from odometry; sensor lookups compensate it"
            return Status(State.CORRECTED, text)
        if self._frames_with_odometry is None:
            return Status(State.ABSENT, "not checked without odometry")
        return Status(State.OK, "no offset detected")


def _catch_input_error(lookup: Callable[[], tuple[Any, Status]]) -> tuple[Any, Status]:
    try:
        return lookup()
    except InputError as error:
        return None, Status(State.ERROR, str(error))
