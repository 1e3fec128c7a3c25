"""Queues one range sensor's scans, and transforms each to the camera's optical frame at an image's stamp."""

from collections import deque
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from static_ros.geometry.point_cloud import transform_points
from static_ros.geometry.se3 import invert_transform
from static_ros.sensors.range_scan import RangeScan
from static_ros.sensors.scan_timing import ScanTimingEstimator
from static_ros.sensors.self_filter import SelfFilter
from static_ros.sensors.status import ABSENT, State, Status
from static_ros.sensors.transforms import CLOCK_JUMP_S, TransformError

MAX_QUEUED_SCAN_COUNT = 100
# The maximum age of a scan at the image's stamp. Odometry compensates the robot's motion, but not that of objects.
MAX_AGE_WITH_ODOMETRY_S, MAX_AGE_WITHOUT_ODOMETRY_S = 0.3, 0.15
_MIN_LEAD_S, MAX_LEAD_S = 0.005, 0.05  # bounds on the time by which a scan may follow its image
TIMEOUT_S = 1.0
_CAMERA_HOUSING_RADIUS_M = 0.05


class CameraState(NamedTuple):
    """The camera at one image's stamp, on the sensors' clock."""

    stamp: float
    pose: np.ndarray | None
    """From the optical frame to the odometry frame."""
    lookup_extrinsics: Callable[[str], np.ndarray]
    """From a frame of the robot to the optical frame."""
    lookup_pose: Callable[[str, float], np.ndarray]
    """From a frame of the robot, at a stamp, to the odometry frame."""


class _QueuedScan(NamedTuple):
    corrected: RangeScan
    specified: RangeScan


class RangeSensor:
    def __init__(self) -> None:
        self.status = ABSENT
        self._queue: deque[_QueuedScan] = deque(maxlen=MAX_QUEUED_SCAN_COUNT)
        self._last_taken: _QueuedScan | None = None
        self._latest: RangeScan | None = None
        self._self_filter, self._timing = SelfFilter(), ScanTimingEstimator()
        self._last_image_stamp = self._last_used_stamp = -np.inf

    def add_scan(self, scan: RangeScan) -> None:
        corrected = self._timing.correct_times(scan)
        if self._latest and scan.stamp < self._latest.stamp - CLOCK_JUMP_S:
            self._queue.clear()
        self._queue.append(_QueuedScan(corrected, scan))
        self._latest = corrected

    def take_points(self, camera: CameraState) -> np.ndarray | None:
        """Consume the scan nearest to `camera.stamp`, and return its Nx3 float32 points in the optical frame."""
        queued = self._last_taken = self._pop_nearest_scan(camera.stamp)
        max_age_s = MAX_AGE_WITHOUT_ODOMETRY_S if camera.pose is None else MAX_AGE_WITH_ODOMETRY_S
        if queued is None or camera.stamp - queued.corrected.middle_stamp > max_age_s:
            self._check_timeout(camera.stamp)
            return None
        self._last_used_stamp, scan = camera.stamp, queued.corrected
        try:
            points = self._transform_to_camera(queued, camera)
        except TransformError as error:
            self.status = Status(State.ERROR, str(error))
            return None
        is_on_camera = np.einsum("ij,ij->i", points, points) < _CAMERA_HOUSING_RADIUS_M**2
        points = points[~(is_on_camera | self._self_filter.contains_points(scan.points))].astype(np.float32)
        self.status = Status(State.OK, f"{(points[:, 2] > 0).sum()} points ahead of the camera, from {scan.frame!r}")
        return points

    def restore_scan(self) -> None:
        """Return the scan that the last `take_points` consumed to the queue."""
        if self._last_taken:
            self._queue.appendleft(self._last_taken)
            self._last_taken = None

    def _pop_nearest_scan(self, stamp: float) -> _QueuedScan | None:
        """A scan that is nearer to the next image's expected stamp stays in the queue. Older scans are discarded."""
        max_stamp = stamp + max(min((stamp - self._last_image_stamp) / 2, MAX_LEAD_S), _MIN_LEAD_S)
        self._last_image_stamp = stamp
        candidates = [queued for queued in self._queue if queued.corrected.middle_stamp <= max_stamp]
        remaining = (queued for queued in self._queue if queued.corrected.middle_stamp > max_stamp)
        self._queue = deque(remaining, MAX_QUEUED_SCAN_COUNT)
        return min(candidates, key=lambda queued: abs(queued.corrected.middle_stamp - stamp), default=None)

    def _transform_to_camera(self, queued: _QueuedScan, camera: CameraState) -> np.ndarray:
        scan = queued.corrected
        if camera.pose is None:
            return transform_points(camera.lookup_extrinsics(scan.frame), scan.points)
        lookup_pose, odom_to_camera = cache(partial(camera.lookup_pose, scan.frame)), invert_transform(camera.pose)
        self._timing.update_posterior(queued.specified, lookup_pose)
        self._self_filter.update_occupancy(scan.points, lookup_pose(scan.time_range[0]))
        return scan.deskew_points(lambda stamp: odom_to_camera @ lookup_pose(stamp))

    def _check_timeout(self, stamp: float) -> None:
        if self._latest is None or abs(stamp - self._last_used_stamp) <= TIMEOUT_S:
            return
        age_s, subject = stamp - self._latest.middle_stamp, f"the latest message in {self._latest.frame!r}"
        if age_s > MAX_AGE_WITHOUT_ODOMETRY_S:
            text = f"{subject} is {age_s:.2f} s older than the image: it has stopped, is late or is on another clock"
            self.status = Status(State.ERROR, text)
        elif age_s < -TIMEOUT_S:
            self.status = Status(
                State.ERROR, f"{subject} is {-age_s:.2f} s newer than the image: it is on another clock"
            )
