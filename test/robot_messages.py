"""A wheeled robot in a rectangular room, and the messages of its sensors."""

import numpy as np
from bag_writing import BUILD, CAMERA, IMAGE, INFO, make_panning_frames
from scipy.spatial.transform import Rotation

from static_ros.io.bags import make_header, make_message_builder
from static_ros.sensors.optical import OPTICAL_TO_BODY

START = 1_700_000_000.0
OPTICAL = "camera_optical_frame"
WALLS = np.array([4.0, 3.0])
"""The room's half extents along x and y. It is centered on the origin."""


def message(name, *fields):
    return make_message_builder().message_class(name.replace("/", "/msg/"))(*fields)


def header(time, frame):
    return make_header(round(START) * 10**9 + round(time * 1e9), frame)


def rigid(shift=(0, 0, 0), roll=0.0, pitch=0.0, yaw=0.0):
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = Rotation.from_euler("xyz", [roll, pitch, yaw], degrees=True).as_matrix(), shift
    return matrix


def quaternion(matrix):
    return message("geometry_msgs/Quaternion", *Rotation.from_matrix(matrix[:3, :3]).as_quat())


def tf(time, *links):
    """Each link is (parent, child, matrix)."""

    def stamped(parent, child, matrix):
        pose = message("geometry_msgs/Transform", message("geometry_msgs/Vector3", *matrix[:3, 3]), quaternion(matrix))
        return message("geometry_msgs/TransformStamped", header(time, parent), child, pose)

    return message("tf2_msgs/TFMessage", [stamped(*link) for link in links])


def odometry(time, matrix, child="base_footprint"):
    pose = message("geometry_msgs/Pose", message("geometry_msgs/Point", *matrix[:3, 3]), quaternion(matrix))
    still = message("geometry_msgs/Vector3", 0, 0, 0)
    twist = message("geometry_msgs/TwistWithCovariance", message("geometry_msgs/Twist", still, still), np.zeros(36))
    pose = message("geometry_msgs/PoseWithCovariance", pose, np.zeros(36))
    return message("nav_msgs/Odometry", header(time, "odom"), child, pose, twist)


def scan(time, ranges, duration=0.0):
    """A full turn that starts straight behind, and sees from 0.1 to 12 m."""
    step = 2 * np.pi / len(ranges)
    limits = -np.pi, np.pi - step, step, duration / len(ranges), 0.1, 0.1, 12.0
    return message("sensor_msgs/LaserScan", header(time, "laser"), *limits, np.float32(ranges), np.zeros(0, np.float32))


def make_room_scan(time, laser_at, duration=0.0, beams=180):
    """`laser_at(time)` is the laser's pose in the room."""
    ranges = []
    for beam in range(beams):
        pose, bearing = laser_at(time + duration * beam / beams), 2 * np.pi * beam / beams - np.pi
        ray = pose[:2, :2] @ (np.cos(bearing), np.sin(bearing)) + 1e-12
        ranges.append(((np.sign(ray) * WALLS - pose[:2, 3]) / ray).min())
    return scan(time, ranges, duration)


CAMERA_LINK, LASER = rigid((0.2, 0, 0.6), pitch=8), rigid((-0.1, 0.05, 0.2), yaw=30)
FIXED_LINKS = [
    ("base_footprint", "camera_link", CAMERA_LINK),
    ("camera_link", OPTICAL, OPTICAL_TO_BODY),
    ("base_footprint", "laser", LASER),
]


def render_room_depth(time):
    """What the camera of `drive` sees of the floor and the walls."""
    pose = rigid((0.5 * time, 0, 0)) @ CAMERA_LINK @ OPTICAL_TO_BODY
    rays = CAMERA.rays() @ pose[:3, :3].T + 1e-12
    ends = np.where(rays > 0, (*WALLS, np.inf), (*-WALLS, 0))
    return ((ends - pose[:3, 3]) / rays).min(axis=-1).astype(np.float32)


def drive(count, scans=range(0, 10**6, 3)):
    """The (topic, message, log time) of a robot that drives at 0.5 m/s, with a scan at the frames in `scans`."""
    yield "/tf_static", tf(0, *FIXED_LINKS), 0
    for index, frame in enumerate(make_panning_frames(count)):
        time, base = frame.stamp, rigid((0.5 * frame.stamp, 0, 0))
        messages = {
            "/tf": tf(time, ("odom", "base_footprint", base)),
            INFO: BUILD.camera_info(CAMERA, header(time, OPTICAL)),
            IMAGE: BUILD.image(frame.rgb, "rgb8", header(time, OPTICAL)),
        }
        if index in scans:
            messages["/scan"] = make_room_scan(time, lambda _, base=base: base @ LASER, beams=360)
        yield from ((topic, body, round(time * 1e9) + 1) for topic, body in messages.items())
