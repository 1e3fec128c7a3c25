#!/usr/bin/env python3
"""Reads depth_node's outputs: `ros2 run static_ros nearest_obstacle.py`."""

import contextlib

import numpy as np
import rclpy
from cv_bridge import CvBridge
from rclpy.executors import ExternalShutdownException
from rclpy.node import Node
from sensor_msgs.msg import Image, PointCloud2
from sensor_msgs_py import point_cloud2


def format_depth(metres: float) -> str:
    """Depth follows REP 117. Only +Inf means free space."""
    if np.isnan(metres):
        return "unknown"
    if np.isinf(metres):
        return "too near to measure" if metres < 0 else "beyond range"
    return f"{metres:.2f} m"


class NearestObstacle(Node):
    def __init__(self) -> None:
        super().__init__("nearest_obstacle")
        self.bridge = CvBridge()
        self.create_subscription(Image, "depth/image", self.on_depth, 1)
        self.create_subscription(PointCloud2, "depth/points", self.on_cloud, 1)

    def on_depth(self, message: Image) -> None:
        depth = self.bridge.imgmsg_to_cv2(message)
        ahead = depth[message.height // 2, message.width // 2]
        if message.encoding == "16UC1":
            ahead = ahead / 1000 if ahead else np.nan
        self.get_logger().info(f"Straight ahead: {format_depth(ahead)}")

    def on_cloud(self, message: PointCloud2) -> None:
        points = point_cloud2.read_points_numpy(message, field_names=["x", "y", "z"])
        # The cloud holds only finite points. Depth below the minimum range is clamped to it.
        if len(points):
            self.get_logger().info(f"Nearest point: {np.linalg.norm(points, axis=1).min():.2f} m")


if __name__ == "__main__":
    rclpy.init()
    with contextlib.suppress(KeyboardInterrupt, ExternalShutdownException):
        rclpy.spin(NearestObstacle())
