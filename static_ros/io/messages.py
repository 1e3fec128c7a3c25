"""The node's output messages, built without importing ROS so that a written bag holds the same ones."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from scipy.spatial.transform import Rotation

from static_ros.camera import Camera
from static_ros.geometry.point_cloud import depth_to_points, transform_points
from static_ros.io.clouds import FLOAT32, POINT_FIELDS, pack_points
from static_ros.io.colormap import colorize_depth
from static_ros.io.encodings import colorize_normals, encode_depth

OUTPUT_TYPES = {
    "depth/image": "sensor_msgs/msg/Image",
    "depth/camera_info": "sensor_msgs/msg/CameraInfo",
    "depth/points": "sensor_msgs/msg/PointCloud2",
    "depth/uncertainty": "sensor_msgs/msg/Image",
    "depth/color": "sensor_msgs/msg/Image",
    "depth/mask": "sensor_msgs/msg/Image",
    "depth/normals": "sensor_msgs/msg/Image",
    "depth/normals_image": "sensor_msgs/msg/Image",
}
OBSTACLE_TYPES = {
    "depth/obstacles": "sensor_msgs/msg/PointCloud2",
    "depth/clearing": "sensor_msgs/msg/PointCloud2",
    "depth/scan": "sensor_msgs/msg/LaserScan",
}
FRAME_TOPIC_TYPES = {**OBSTACLE_TYPES, **OUTPUT_TYPES, "depth/preview": "sensor_msgs/msg/Image"}
"""The topics of `make_frame_messages` in the order of publication, which puts the planner's inputs first."""
TF_TOPIC = "/tf"
SCAN_FRAME_SUFFIX = "_scan"


class FrameMaps(Protocol):
    """What the builder reads of a DepthResult."""

    @property
    def camera(self) -> Camera: ...
    @property
    def depth(self) -> np.ndarray: ...
    @property
    def normals(self) -> np.ndarray: ...
    @property
    def uncertainty(self) -> np.ndarray: ...
    @property
    def min_depth(self) -> float: ...
    @property
    def mask(self) -> np.ndarray: ...
    @property
    def color(self) -> np.ndarray: ...
    @property
    def blind(self) -> str | None: ...


class PlannerInputs(Protocol):
    """What the builder reads of an ObstacleFrame."""

    @property
    def is_valid(self) -> bool: ...
    @property
    def obstacles(self) -> np.ndarray: ...
    @property
    def clearing(self) -> np.ndarray: ...
    @property
    def scan(self) -> Any: ...


@dataclass(frozen=True)
class OutputOptions:
    depth_encoding: str = "32FC1"
    cloud_stride: int = 2
    cloud_min_range: float = 0.1
    cloud_max_range: float = 20.0


def compute_point_cloud(
    maps: FrameMaps, stride: int = 1, min_range: float = 0.0, max_range: float = np.inf
) -> tuple[np.ndarray, np.ndarray]:
    """Points and colours. What is too near to measure is still an obstacle, so it stays, at the minimum range."""
    depth = np.where(maps.depth == -np.inf, np.float32(maps.min_depth), maps.depth)
    return depth_to_points(depth, maps.camera, maps.color, stride, min_range, max_range)


def get_stamp_seconds(header: Any) -> float:
    return float(header.stamp.sec + header.stamp.nanosec * 1e-9)


@dataclass(frozen=True)
class MessageBuilder:
    """`message_class` finds a class by a name such as sensor_msgs/msg/Image.

    `sequence` turns a flat array into what those classes take for a variable-length field.
    """

    message_class: Callable[[str], Any]
    sequence: Callable[[np.ndarray], Any] = np.asarray

    def make_frame_messages(
        self,
        topics: Collection[str],
        result: FrameMaps,
        planner_inputs: PlannerInputs | None,
        header: Any,
        options: OutputOptions,
        optical_to_frame: np.ndarray | None = None,
    ) -> Iterator[tuple[str, Any]]:
        """Each of `topics` that is in FRAME_TOPIC_TYPES with its message, built lazily.

        If `topics` has TF_TOPIC, the scan is preceded by the transform of its frame. Clouds and the scan of a blind
        frame are withheld, because even an empty one tells a costmap that its sensor is alive.
        """
        to_frame = np.eye(4) if optical_to_frame is None else optical_to_frame
        for topic in (topic for topic in FRAME_TOPIC_TYPES if topic in topics):
            if topic not in OBSTACLE_TYPES:
                if not (result.blind and topic == "depth/points"):
                    yield topic, self.output(topic, result, header, options, optical_to_frame)
            elif planner_inputs is None or not planner_inputs.is_valid:
                continue
            elif topic == "depth/scan":
                scan, scan_frame = planner_inputs.scan, header.frame_id + SCAN_FRAME_SUFFIX
                if TF_TOPIC in topics and header.frame_id:  # tf2 logs an error for a transform without a parent
                    yield TF_TOPIC, self.make_transform(header, scan_frame, to_frame @ scan.pose)
                yield topic, self.make_laser_scan(scan, type(header)(stamp=header.stamp, frame_id=scan_frame))
            else:
                points = planner_inputs.obstacles if topic == "depth/obstacles" else planner_inputs.clearing
                yield topic, self.cloud(transform_points(to_frame, points), None, header)

    def output(
        self,
        topic: str,
        result: FrameMaps,
        header: Any,
        options: OutputOptions,
        optical_to_frame: np.ndarray | None = None,
    ) -> Any:
        """The message for one of OUTPUT_TYPES or the preview. It reads only the maps that it needs.

        `optical_to_frame` is the 4x4 that turns the cloud, where the header names a frame that is not optical.
        """
        match topic:
            case "depth/image":
                return self.image(encode_depth(result.depth, options.depth_encoding), options.depth_encoding, header)
            case "depth/camera_info":
                return self.camera_info(result.camera, header)
            case "depth/points":
                limits = options.cloud_stride, options.cloud_min_range, options.cloud_max_range
                points, colors = compute_point_cloud(result, *limits)
                if optical_to_frame is not None:
                    points = transform_points(optical_to_frame, points)
                return self.cloud(points, colors, header)
            case "depth/uncertainty":
                return self.image(result.uncertainty, "32FC1", header)
            case "depth/color":
                return self.image(result.color, "rgb8", header)
            case "depth/mask":
                return self.image(result.mask * np.uint8(255), "mono8", header)
            case "depth/normals":
                return self.image(result.normals, "32FC3", header)
            case "depth/normals_image":
                return self.image(colorize_normals(result.normals), "rgb8", header)
            case "depth/preview":
                depth_range = result.min_depth, max(options.cloud_max_range, 2 * result.min_depth)
                return self.image(colorize_depth(result.depth, depth_range), "rgb8", header)
        raise KeyError(topic)

    def image(self, pixels: np.ndarray, encoding: str, header: Any) -> Any:
        height, width = pixels.shape[:2]
        return self.message_class("sensor_msgs/msg/Image")(
            header=header,
            height=height,
            width=width,
            encoding=encoding,
            is_bigendian=0,
            step=pixels.nbytes // height,
            data=self._bytes(pixels),
        )

    def camera_info(self, camera: Camera, header: Any) -> Any:
        fields = camera.camera_info_fields()
        fields.update({name: np.array(fields[name]) for name in "krp"}, d=self.sequence(np.array(fields["d"])))
        whole_image = self.message_class("sensor_msgs/msg/RegionOfInterest")(
            x_offset=0, y_offset=0, height=0, width=0, do_rectify=False
        )
        return self.message_class("sensor_msgs/msg/CameraInfo")(
            header=header, binning_x=0, binning_y=0, roi=whole_image, **fields
        )

    def cloud(self, points: np.ndarray, colors: np.ndarray | None, header: Any) -> Any:
        packed = np.ascontiguousarray(points, "<f4") if colors is None else pack_points(points, colors)
        names = POINT_FIELDS[: packed.shape[1]]
        field = self.message_class("sensor_msgs/msg/PointField")
        return self.message_class("sensor_msgs/msg/PointCloud2")(
            header=header,
            height=1,
            width=len(packed),
            fields=[field(name=name, offset=4 * i, datatype=FLOAT32, count=1) for i, name in enumerate(names)],
            is_bigendian=False,
            point_step=4 * len(names),
            row_step=packed.nbytes,
            data=self._bytes(packed),
            is_dense=True,
        )

    def make_laser_scan(self, scan: Any, header: Any) -> Any:
        """From an `obstacles.Scan`. Its beams are simultaneous, so the time between them is 0."""
        return self.message_class("sensor_msgs/msg/LaserScan")(
            header=header,
            angle_min=float(scan.angle_min),
            angle_max=float(scan.angle_min + (len(scan.ranges) - 1) * scan.angle_increment),
            angle_increment=float(scan.angle_increment),
            time_increment=0.0,
            scan_time=0.0,
            range_min=float(scan.range_min),
            range_max=float(scan.range_max),
            ranges=self.sequence(np.ascontiguousarray(scan.ranges, np.float32)),
            intensities=self.sequence(np.zeros(0, np.float32)),
        )

    def make_transform(self, header: Any, child_frame: str, child_to_parent: np.ndarray) -> Any:
        """A TFMessage with one transform, whose parent is the frame of `header`."""

        def make_message(name: str, **fields: Any) -> Any:
            return self.message_class(f"geometry_msgs/msg/{name}")(**fields)

        translation = dict(zip("xyz", map(float, child_to_parent[:3, 3]), strict=True))
        rotation = dict(zip("xyzw", map(float, Rotation.from_matrix(child_to_parent[:3, :3]).as_quat()), strict=True))
        transform = make_message(
            "Transform",
            translation=make_message("Vector3", **translation),
            rotation=make_message("Quaternion", **rotation),
        )
        stamped = make_message("TransformStamped", header=header, child_frame_id=child_frame, transform=transform)
        return self.message_class("tf2_msgs/msg/TFMessage")(transforms=[stamped])

    def _bytes(self, values: np.ndarray) -> Any:
        return self.sequence(np.ascontiguousarray(values, values.dtype.newbyteorder("<")).ravel().view(np.uint8))
