"""Looks up poses in the odometry frame, from TF or else from Odometry messages."""

from typing import Any

import numpy as np

from static_ros.io.messages import get_stamp_seconds
from static_ros.sensors.transforms import TransformBuffer, normalize_frame_id, to_pose

BASE_FRAME = "base_link"  # REP 105


class Odometry:
    """TF has priority, because it usually contains the fused pose and a topic only wheel odometry."""

    def __init__(self, tree: TransformBuffer) -> None:
        self._tree = tree
        self._messages = TransformBuffer()
        self._message_frames: tuple[str, str] | None = None

    def add_message(self, message: Any) -> None:
        frames = (
            normalize_frame_id(message.header.frame_id) or "odom",
            normalize_frame_id(message.child_frame_id) or BASE_FRAME,
        )
        pose = message.pose.pose
        self._messages.add_transform(
            *frames, to_pose(pose.position, pose.orientation), get_stamp_seconds(message.header)
        )
        self._message_frames = frames

    def describe_source(self, odom_frame: str, frame: str) -> str | None:
        """Describe the source of the pose of `frame`. Return None if there is none."""
        if self._tree.are_connected(odom_frame, frame):
            return f"TF, in {odom_frame!r}"
        return self._message_frames and f"Odometry messages, in {self._message_frames[0]!r}"

    def get_latest_stamp(self, odom_frame: str, frame: str) -> float | None:
        if self._message_frames is None or self._tree.are_connected(odom_frame, frame):
            return self._tree.get_latest_stamp(odom_frame, frame)
        return self._messages.get_latest_stamp(*self._message_frames)

    def lookup_pose(self, odom_frame: str, frame: str, stamp: float) -> np.ndarray:
        if self._message_frames is None or self._tree.are_connected(odom_frame, frame):
            return self._tree.lookup_transform(odom_frame, frame, stamp)
        parent, base = self._message_frames
        return self._messages.lookup_transform(parent, base, stamp) @ self._tree.lookup_transform(base, frame, stamp)
