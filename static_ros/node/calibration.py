"""Matches each live frame with its CameraInfo, and resolves its camera according to the node's parameters."""

import threading
from collections import deque
from typing import Any

from static_ros.camera import CALIBRATION_HINT, CalibrationResolver, Camera, CameraOptions, Size, UncalibratedError
from static_ros.camera.calibration_file import read_calibration
from static_ros.camera.info import parse_camera_info
from static_ros.errors import error_context
from static_ros.node.settings import SourceSettings

FIRST_INFO_TIMEOUT_S = 0.1
# Short, because DDS also loses CameraInfo behind large images, and each timeout adds to the frame's latency.
TRAILING_INFO_TIMEOUT_S = 0.015
MIN_SYNCHRONIZED_FRAME_COUNT = 3


class Calibration:
    """The executor adds CameraInfo messages; the decode thread resolves cameras."""

    def __init__(self, image_topic: str, info_topic: str) -> None:
        self._image_topic, self._info_topic = image_topic, info_topic
        self._infos: deque[Any] = deque(maxlen=30)
        self._condition = threading.Condition()
        self._synchronized_frame_count = 0
        self._file: Any = None
        self._resolver: CalibrationResolver | None = None

    @property
    def description(self) -> str:
        """The source and the intrinsics of the last camera, and any repair."""
        resolver = self._resolver
        return resolver.description if resolver else ""

    def load_file(self, camera_file: str) -> None:
        """Read and validate the file immediately, so that the parameter change can be rejected."""
        file = read_calibration(camera_file) if camera_file else None
        if file is not None:  # The image size is not known yet, so it is not validated here.
            with error_context(f"calibration file {camera_file}"):
                parse_camera_info(file, image_size=(1, 1), rectified=True, trust=True)
        self._file, self._resolver = file, None

    def add_camera_info(self, info: Any) -> None:
        with self._condition:
            self._infos.append(info)
            self._condition.notify()

    def reset(self) -> None:
        with self._condition:
            self._infos.clear()
            self._resolver = None

    def resolve_camera(self, header: Any, size: Size, settings: SourceSettings, elapsed_s: float) -> Camera:
        """`elapsed_s` is the time since the frame arrived."""
        options = CameraOptions(
            hfov=settings.hfov or None, rectify=settings.rectify, trust_calibration=settings.trust_calibration
        )
        resolver = self._resolver
        if resolver is None or resolver.options != options:
            resolver = self._resolver = CalibrationResolver(options, self._image_topic)
        if settings.hfov:
            return resolver.resolve_camera(size)
        if (file := self._file) is not None:
            return resolver.resolve_camera(size, file, f"calibration file {settings.camera_file}")
        return resolver.resolve_camera(size, self._wait_for_camera_info(header.stamp, elapsed_s), self._info_topic)

    def _wait_for_camera_info(self, stamp: Any, elapsed_s: float) -> Any:
        """The CameraInfo with this stamp, or else the latest."""

        def find_matching_info() -> Any:
            return next((info for info in reversed(self._infos) if info.header.stamp == stamp), None)

        with self._condition:
            # A frame's own CameraInfo may arrive after it, and differs from the previous one if the lens has zoomed.
            is_synchronized = self._synchronized_frame_count >= MIN_SYNCHRONIZED_FRAME_COUNT
            timeout_s = max(TRAILING_INFO_TIMEOUT_S - elapsed_s, 0) if is_synchronized else 0
            self._condition.wait_for(find_matching_info, timeout_s if self._infos else FIRST_INFO_TIMEOUT_S)
            matching_info = find_matching_info()
            self._synchronized_frame_count = self._synchronized_frame_count + 1 if matching_info else 0
            if not self._infos:
                raise UncalibratedError(
                    f"no CameraInfo has arrived on {self._info_topic}",
                    f"Remap camera_info if the camera publishes it elsewhere. {CALIBRATION_HINT}",
                )
            return matching_info or self._infos[-1]
