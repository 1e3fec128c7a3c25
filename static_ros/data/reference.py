"""Registers a bag's depth image or point cloud to the camera, as ground truth for evaluation and training."""

from collections import deque
from dataclasses import replace
from typing import Any

import numpy as np

from static_ros.camera import CalibrationResolver, Camera, CameraOptions, is_rectified_topic
from static_ros.camera.info import get_matrix
from static_ros.data.registration import register_depth, register_points
from static_ros.errors import InputError, error_context
from static_ros.io import bag_topics
from static_ros.io.bags import NANOSECONDS, Bag, BagMessage
from static_ros.io.clouds import read_points
from static_ros.io.encodings import decode_depth
from static_ros.sensors.recorded import find_static_transform

RecentMessages = dict[str, deque[BagMessage]]
"""The latest messages of each topic."""

_NO_REFERENCE_HINT = f"or set {{reference_topic}} to {bag_topics.NO_REFERENCE} to disable the reference."


def select_camera_info(infos: deque[BagMessage], stamp_ns: int) -> Any:
    """Return the last CameraInfo at or before `stamp_ns`, or else the latest."""
    return next((record for record in reversed(infos) if record.stamp_ns <= stamp_ns), infos[-1]).message


class DepthReference:
    """`image` and `image_info` are the camera's topics. `frame_id` replaces the frame that its images name."""

    def __init__(
        self, bag: Bag, topic: str, image: str, image_info: str | None, options: CameraOptions, frame_id: str | None
    ) -> None:
        self._bag, self.topic = bag, topic
        self._is_cloud = bag.topics[topic].type == bag_topics.CLOUD
        self.info_topic = None if self._is_cloud else bag_topics.find_sibling_camera_info(bag, topic)
        self._resolver = CalibrationResolver(replace(options, camera=None, hfov=None), topic)
        self._transform = self._find_transform(image, image_info, frame_id)

    def compute_depth(
        self, camera: Camera, stamp_ns: int, recent: RecentMessages, max_offset: float
    ) -> np.ndarray | None:
        """Return depth in the rectified view of `camera`, or None if no message is within `max_offset` seconds."""
        nearest = min(reversed(recent[self.topic]), key=lambda record: abs(record.stamp_ns - stamp_ns))
        if abs(nearest.stamp_ns - stamp_ns) > max_offset * NANOSECONDS:
            return None
        with error_context(f"reference {self.topic}"):
            if self._is_cloud:
                return register_points(read_points(nearest.message), camera, self._transform)
            depth = decode_depth(nearest.message)
            sensor = camera.rectified() if is_rectified_topic(self.topic) else camera
            if self.info_topic:
                info = select_camera_info(recent[self.info_topic], nearest.stamp_ns)
                sensor = self._resolver.resolve_camera((depth.shape[1], depth.shape[0]), info, self.info_topic)
            return register_depth(depth, sensor, camera, self._transform)

    def _find_transform(self, image: str, image_info: str | None, frame_id: str | None) -> np.ndarray:
        """Return the transform from the reference's frame to the camera's. Alignment is never assumed."""
        bag, topic = self._bag, self.topic
        source, header_frame = bag_topics.read_frame_id(bag, topic), bag_topics.read_frame_id(bag, image)
        target = frame_id or header_frame
        if not (source and target):
            raise InputError(
                f"{bag.path}: {image if source else topic} has no frame_id, so {topic} cannot be registered.",
                f"Record the frames, {_NO_REFERENCE_HINT}",
            )
        if source in (header_frame, target):
            # Both cameras of a stereo pair may carry the left one's frame, with their offset in P.
            transform = np.eye(4)
            if image_info and (self.info_topic or self._is_cloud):
                transform[0, 3] = self._get_stereo_offset(image_info) - self._get_stereo_offset(self.info_topic)
            return transform
        if not (self._is_cloud or self.info_topic):
            raise InputError(
                f"{bag.path}: {topic} is not registered to {image} (frames {source!r} and {target!r}), "
                "and has no CameraInfo beside it.",
                f"Record that and /tf_static, {_NO_REFERENCE_HINT}",
            )
        static_transform = find_static_transform(bag, source, target)
        if static_transform is None:
            raise InputError(
                f"{bag.path} has no static transform from {source!r} to {target!r}, so {topic} cannot be "
                f"registered to {image}.",
                f"Record /tf_static, {_NO_REFERENCE_HINT}",
            )
        return static_transform

    def _get_stereo_offset(self, info_topic: str | None) -> float:
        if info_topic is None:
            return 0.0
        projection = get_matrix(self._bag.first(info_topic).message, "P")
        return projection[3] / projection[0] if projection[0] else 0.0
