"""Plays a bag, or the demo clip, in a loop as a camera with its robot's sensors.

It reads bags as `static-ros run` does, and publishes each frame's mount and pose as TF, and its range returns as a
cloud. Stamps keep increasing across passes, because tf2 rejects old transforms unless the clock jumps too.
"""

import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from rclpy.clock import Clock, ClockType
from rclpy.node import Node
from rclpy.time import Time
from scipy.spatial.transform import Rotation
from sensor_msgs.msg import CameraInfo, Image, PointCloud2
from std_msgs.msg import Header
from std_srvs.srv import Trigger

from static_ros.camera import Mount
from static_ros.data.recording import BagOptions, bag_frames
from static_ros.data.scene import Frame
from static_ros.evaluation.demo_clip import make_demo_frames
from static_ros.io.bag_topics import NO_REFERENCE
from static_ros.io.bags import NANOSECONDS
from static_ros.node.messages import BUILDER, TF_QUEUE_DEPTH, TFMessage
from static_ros.node.parameters import declare_parameters
from static_ros.node.settings import PlayerSettings
from static_ros.sensors.buffer import FLOOR_FRAME, ODOM_FRAME
from static_ros.sensors.odometry import BASE_FRAME
from static_ros.sensors.optical import OPTICAL_TO_BODY
from static_ros.sensors.recorded import SensorOptions
from static_ros.sensors.transforms import normalize_frame_id

DEFAULT_INTERVAL_S = 1 / 30
MAX_PAUSE_S = 1.0
LOOP_PAUSE_S = 0.5


class Player(Node):
    def __init__(self) -> None:
        super().__init__("player", automatically_declare_parameters_from_overrides=True)
        settings = declare_parameters(self, PlayerSettings)
        self._frames = self._loop_frames(settings)
        self._reset_client = self.create_client(Trigger, "depth_node/reset")
        self._images = self.create_publisher(Image, "image", 2)
        self._infos = self.create_publisher(CameraInfo, "camera_info", 2)
        self._points = self.create_publisher(PointCloud2, "lidar", 2)
        self._tf = TFMessage and self.create_publisher(TFMessage, "/tf", TF_QUEUE_DEPTH)
        self._frame_id = normalize_frame_id(settings.frame_id)
        self._last_stamp = self._last_sent = 0.0
        self.create_timer(0.001, self._publish_next_frame, clock=Clock(clock_type=ClockType.STEADY_TIME))

    def _loop_frames(self, settings: PlayerSettings) -> Iterator[Frame]:
        demo_frames = [] if settings.bag else make_demo_frames()
        next_start_ns: int | None = None
        while True:
            offset_ns: int | None = None
            for frame in _read_bag(settings) if settings.bag else demo_frames:
                stamp_ns = round(frame.stamp * NANOSECONDS) if frame.stamp_ns is None else frame.stamp_ns
                if offset_ns is None:
                    offset_ns = (next_start_ns or frame.stamp_ns or time.time_ns()) - stamp_ns
                stamp_ns += offset_ns
                next_start_ns = max(next_start_ns or 0, stamp_ns + round(LOOP_PAUSE_S * NANOSECONDS))
                yield replace(frame, stamp=stamp_ns / NANOSECONDS, stamp_ns=stamp_ns)
            # The node's state describes the end of the recording. The last image is delivered before the reset.
            time.sleep(LOOP_PAUSE_S / 2)
            if self._reset_client.service_is_ready():
                self._reset_client.call_async(Trigger.Request())

    def _publish_next_frame(self) -> None:
        frame = next(self._frames)
        interval = frame.stamp - self._last_stamp
        due = self._last_sent + (min(interval, MAX_PAUSE_S) if interval > 0 else DEFAULT_INTERVAL_S)
        now = time.monotonic()
        time.sleep(max(due - now, 0))
        self._last_stamp, self._last_sent = frame.stamp, max(due, now)
        header = Header(stamp=Time(nanoseconds=frame.stamp_ns or 0).to_msg(), frame_id=self._frame_id or frame.frame_id)
        self._send_sensors(frame, header)
        self._infos.publish(BUILDER.camera_info(frame.camera, header))
        self._images.publish(BUILDER.image(frame.rgb, "rgb8", header))

    def _send_sensors(self, frame: Frame, header: Header) -> None:
        if self._tf and frame.mount is not None:
            base = FLOOR_FRAME if frame.mount.has_height_and_pitch else BASE_FRAME
            self._tf.publish(BUILDER.make_transform(header, base, _compute_floor_to_optical(frame.mount)))
        if self._tf and frame.pose is not None:
            odom_header = Header(stamp=header.stamp, frame_id=ODOM_FRAME)
            self._tf.publish(BUILDER.make_transform(odom_header, header.frame_id, frame.pose))
        if frame.points is not None:
            self._points.publish(BUILDER.cloud(frame.points, None, header))


def _compute_floor_to_optical(mount: Mount) -> np.ndarray:
    """From a frame under the camera, with z up and x along its heading. Unknown fields are taken as 0."""
    rotation = Rotation.from_euler("xy", [mount.roll, mount.pitch or 0], degrees=True).as_matrix()
    body_to_floor = np.block([[rotation, np.c_[[0, 0, mount.height or 0]]], [np.eye(4)[3]]])
    return np.linalg.inv(body_to_floor @ OPTICAL_TO_BODY)


def _read_bag(settings: PlayerSettings) -> Iterable[Frame]:
    options = BagOptions(
        image_topic=settings.image or None,
        camera_info_topic=settings.camera_info or None,
        reference_topic=NO_REFERENCE,
        camera=Path(settings.camera_file) if settings.camera_file else None,
        hfov=settings.hfov or None,
        rectify=settings.rectify,
        trust_calibration=settings.trust_calibration,
        frame_id=settings.frame_id or None,
        sensors=SensorOptions(settings.floor_frame, settings.odom_frame, settings.scan, settings.lidar),
    )
    return bag_frames(Path(settings.bag).expanduser(), options)
