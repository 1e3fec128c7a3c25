"""Selects the LaserScan topics that belong to a camera's robot, in a bag or in the ROS graph."""

from collections.abc import Collection, Mapping


def split_topic_list(topics: str) -> list[str]:
    """Split a comma-separated option value."""
    return [topic for item in topics.split(",") if (topic := item.strip())]


def list_namespaces(name: str) -> list[str]:
    """Return the namespaces that contain `name`, innermost first, each with a trailing slash."""
    return [name[: index + 1] for index in reversed(range(len(name))) if name[index] == "/"]


def find_scan_topics(
    scan_topics: Collection[str], all_topics: Collection[str], own_names: Collection[str]
) -> list[str]:
    """Return the scan topics in order of preference, without this product's outputs and those of other robots.

    A namespace with a `tf` or `odom` topic is a robot's. It is another robot's unless it contains one of `own_names`.
    """
    own_namespaces = {namespace for name in own_names for namespace in list_namespaces(name)}
    robot_namespaces = {list_namespaces(topic)[0] for topic in all_topics if topic.endswith(("/tf", "/odom"))}
    foreign_namespaces = tuple(robot_namespaces - own_namespaces)
    topics = [topic for topic in scan_topics if not topic.endswith("/depth/scan")]
    # A filtered scan has no returns on the robot's body.
    return sorted(
        (topic for topic in topics if not topic.startswith(foreign_namespaces)),
        key=lambda topic: ("filtered" not in topic, not topic.endswith("/scan"), topic),
    )


def select_one_topic_per_frame(frames_by_topic: Mapping[str, str]) -> list[str]:
    """Topics with the same frame_id come from one scanner. Keep the first of them."""
    topics_by_frame: dict[str, str] = {}
    for topic, frame in frames_by_topic.items():
        topics_by_frame.setdefault(frame, topic)
    return list(topics_by_frame.values())
