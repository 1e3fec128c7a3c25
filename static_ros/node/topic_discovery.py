"""Finds the robot's range sensor topics in the ROS graph."""

from typing import Any

from rclpy.node import Node

from static_ros.node.outputs import TOPIC_TYPES
from static_ros.sensors.topic_selection import find_scan_topics, list_namespaces


def discover_range_topics(node: Node, kind: str) -> list[str]:
    """Return the published topics for `kind` (scan or lidar) in order of preference, or else the default topic.

    Every LaserScan of the robot is a scan. A PointCloud2 may be a map or a depth camera's, so it must be named `lidar`.
    """
    default_topic, node_name = node.resolve_topic_name(kind), node.get_fully_qualified_name()
    if kind == "lidar":
        candidates = (namespace + kind for namespace in list_namespaces(node_name))
        return [next(filter(node.count_publishers, candidates), default_topic)]
    types_by_topic = dict(node.get_topic_names_and_types())
    scan_topics = [topic for topic, types in types_by_topic.items() if "sensor_msgs/msg/LaserScan" in types]
    own_names = [node_name, node.resolve_topic_name("/tf"), node.resolve_topic_name("image")]
    topics = [
        topic
        for topic in find_scan_topics(scan_topics, types_by_topic, own_names)
        if node.count_publishers(topic) and (topic == default_topic or not _is_derived_from_depth(node, topic))
    ]
    return topics or [default_topic]


def _is_derived_from_depth(node: Node, topic: str) -> bool:
    """Detect a converter such as depthimage_to_laserscan, whose scan would feed the node's errors back to it.

    A simulator or a bridge may also subscribe to the outputs, but it publishes the images or TF as well.
    """
    subscribers = [info for output in TOPIC_TYPES for info in node.get_subscriptions_info_by_topic(output)]
    sources = [info for source in ("image", "/tf") for info in node.get_publishers_info_by_topic(source)]
    converters = _get_node_names(subscribers) - _get_node_names(sources)
    return bool(converters & _get_node_names(node.get_publishers_info_by_topic(topic)))


def _get_node_names(endpoints: list[Any]) -> set[tuple[str, str]]:
    return {(endpoint.node_namespace, endpoint.node_name) for endpoint in endpoints}
