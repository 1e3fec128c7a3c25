"""Creates one depth node for each camera that the command line lists."""

import argparse
import sys
from collections.abc import Sequence

import rclpy
from rclpy.parameter import Parameter
from rclpy.utilities import remove_ros_args

from static_ros.errors import InputError
from static_ros.node.depth_node import NODE_NAME, DepthNode
from static_ros.node.launch_config import CAMERA_PARAMETERS, CAMERA_TOPICS, LAUNCH_PREFIX, validate_camera_names
from static_ros.node.model_cache import ModelCache

_ROBOT_TOPICS = ("/tf", "/tf_static", "scan", "lidar")


def create_depth_nodes() -> list[DepthNode]:
    parser = argparse.ArgumentParser("depth_node", description="Without --camera, one node in the process's namespace.")
    parser.add_argument(
        "--camera",
        action="append",
        nargs="+",
        default=[],
        metavar=("NAME", "KEY=VALUE"),
        help=f"adds a node in the namespace NAME. KEY is one of {', '.join([*CAMERA_TOPICS, *CAMERA_PARAMETERS])}",
    )
    cameras, models = parser.parse_args(remove_ros_args(sys.argv)[1:]).camera, ModelCache()
    if not cameras:
        return [DepthNode(models)]
    validate_camera_names([name for name, *_ in cameras])
    parent_namespace, robot_remappings = _resolve_global_names()
    namespaces = [f"{parent_namespace.rstrip('/')}/{name}" for name, *_ in cameras]
    nodes = []
    for namespace, (_, *assignments) in zip(namespaces, cameras, strict=True):
        values = _parse_assignments(assignments)
        remappings = {
            "__ns": namespace,
            **robot_remappings,
            **{key: values[key] for key in CAMERA_TOPICS if key in values},
        }
        overrides = [Parameter(LAUNCH_PREFIX + key, value=values[key]) for key in CAMERA_PARAMETERS if key in values]
        cli_args = ["--ros-args", *(word for old, new in remappings.items() for word in ("-r", f"{old}:={new}"))]
        siblings = [f"{other}/{NODE_NAME}" for other in namespaces if other != namespace]
        nodes.append(DepthNode(models, cli_args, overrides, siblings))
    return nodes


def _resolve_global_names() -> tuple[str, dict[str, str]]:
    """Return the process's namespace, and its remapped robot topics, which must not resolve in a camera's namespace."""
    node = rclpy.create_node(NODE_NAME, start_parameter_services=False, enable_rosout=False)
    remappings = {
        topic: resolved
        for topic in _ROBOT_TOPICS
        if (resolved := node.resolve_topic_name(topic)) != node.resolve_topic_name(topic, only_expand=True)
    }
    namespace = node.get_namespace()
    node.destroy_node()
    return namespace, remappings


def _parse_assignments(assignments: Sequence[str]) -> dict[str, str]:
    values = {}
    for key, separator, value in (assignment.partition("=") for assignment in assignments):
        if not separator or key not in (*CAMERA_TOPICS, *CAMERA_PARAMETERS):
            keys = ", ".join([*CAMERA_TOPICS, *CAMERA_PARAMETERS])
            raise InputError(f"--camera takes KEY=VALUE with a KEY among {keys}, not {key!r}")
        values[key] = value
    return values
