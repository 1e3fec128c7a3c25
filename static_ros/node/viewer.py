"""Opens RViz in the camera's frame, which it reads from the first output."""

import os
import shutil

from ament_index_python.packages import get_package_share_path
from rclpy.node import Node
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CameraInfo

from static_ros.errors import StaticRosError


class Viewer(Node):
    def __init__(self) -> None:
        super().__init__("viewer")
        if not shutil.which("rviz2"):
            raise StaticRosError("rviz2 is not installed: sudo apt install ros-$ROS_DISTRO-rviz2")
        self.create_subscription(CameraInfo, "depth/camera_info", self._start_rviz, qos_profile_sensor_data)
        self.get_logger().info("RViz opens with the first depth image")

    def _start_rviz(self, info: CameraInfo) -> None:
        view = get_package_share_path("static_ros") / "resource" / "depth.rviz"
        ros_arguments = ["--ros-args", "-r", f"__ns:={self.get_namespace()}"]
        for topic in ("/tf", "/tf_static"):
            ros_arguments += ["-r", f"{topic}:={self.resolve_topic_name(topic)}"]
        self.destroy_node()
        os.execvp("rviz2", ["rviz2", "-d", str(view), "-f", info.header.frame_id, *ros_arguments])
