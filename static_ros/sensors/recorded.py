"""Finds the robot's sensor topics in a bag, and adds their messages to a SensorBuffer."""

import logging
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from static_ros.errors import InputError
from static_ros.io.bag_topics import CLOUD, SCAN, list_topics, read_frame_id
from static_ros.io.bags import NANOSECONDS, TRANSFORMS, Bag, BagMessage, normalize_topic_name
from static_ros.sensors.buffer import FLOOR_FRAME, ODOM_FRAME, SensorBuffer, SensorSample
from static_ros.sensors.status import State
from static_ros.sensors.topic_selection import find_scan_topics, select_one_topic_per_frame, split_topic_list
from static_ros.sensors.transforms import Pose, TransformBuffer, TransformError, normalize_frame_id, to_pose

ODOMETRY = "nav_msgs/msg/Odometry"
OFF = ("", "none")
MAX_RECORDING_DELAY_S = 0.3  # from an image to the last scan or pose that it needs
_LIDAR = re.compile(r"lidar|laser|velo|ouster|os\d?_|livox|hesai|pandar", re.IGNORECASE)
_MAP_FRAME = re.compile(r"(^|/)(map|odom|world)$")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SensorOptions:
    """A topic that is None is found in the bag. An empty frame or topic, or "none", turns that sensor off."""

    floor_frame: str = FLOOR_FRAME
    odom_frame: str = ODOM_FRAME
    scan_topic: str | None = None
    """One topic, or several that are separated by commas."""
    lidar_topic: str | None = None
    odom_topic: str | None = None


class BagSensors:
    """`reference` is the topic that frames are scored against. It matters here only if it is a LaserScan."""

    def __init__(self, bag: Bag, image_topic: str, options: SensorOptions, reference: str | None = None) -> None:
        frames = ["" if frame in OFF else frame for frame in (options.floor_frame, options.odom_frame)]
        self._name, self._sensors = bag.path.name, SensorBuffer(*frames)
        scan_topics = _select_scan_topics(bag, options.scan_topic, image_topic)
        found = {
            **{f"scan_{index + 1}" if index else "scan": topic for index, topic in enumerate(scan_topics)},
            "lidar": _select_topic(bag, options.lidar_topic, CLOUD, _find_lidar),
            "odometry": _select_topic(bag, options.odom_topic, ODOMETRY, _find_odometry) if frames[1] else None,
        }
        self.topics = {role: topic for role, topic in found.items() if topic}
        self.add_visual_motion = self._sensors.add_visual_motion
        self._callbacks: dict[str, list[Callable[[Any], None]]] = {}
        for topic in scan_topics:
            self._subscribe(topic, self._sensors.add_scan)
        self._subscribe(found["lidar"], self._sensors.add_lidar)
        self._subscribe(found["odometry"], self._sensors.add_odometry)
        buffers = [self._sensors]
        # The reference has its own buffer, so that disabling a sensor does not degrade its registration.
        self._reference = SensorBuffer("", frames[1] or ODOM_FRAME)
        if reference and bag.topics[reference].type == SCAN:
            buffers.append(self._reference)
            all_scan_topics = find_scans(bag, image_topic)
            # The preferred topic stands for all scanners, since it may be the one that faces away from the camera.
            for topic in all_scan_topics if [reference] == all_scan_topics[:1] else [reference]:
                self._subscribe(topic, self._reference.add_scan)
            self._subscribe(found["odometry"] or _find_odometry(bag), self._reference.add_odometry)
        static = _find_tf_topics(bag, "/tf_static", image_topic)
        for topic in static + _find_tf_topics(bag, "/tf", image_topic):
            for sensors in buffers:
                self._subscribe(topic, partial(sensors.add_tf, static=topic in static))
        self.dynamic_topics = [topic for topic in self._callbacks if topic not in static]
        self._unread_counts = {topic: bag.topics[topic].size for topic in self._callbacks}
        self._logged_keys: set[str] = set()
        image = bag.first(image_topic)
        self._recorder_offset_s = (image.log_ns - image.stamp_ns) / NANOSECONDS
        for record in bag.messages(static):  # being latched, they may be recorded after the first images
            self.add_message(record)
        self._latest_stamp = -np.inf

    def add_message(self, record: BagMessage) -> None:
        for callback in self._callbacks[record.topic]:
            callback(record.message)
        self._unread_counts[record.topic] -= 1
        # The log time is used because some publishers stamp their transforms in the future.
        self._latest_stamp = record.log_ns / NANOSECONDS - self._recorder_offset_s

    def has_pending_messages(self, stamp: float) -> bool:
        """Whether unread messages may still apply to an image with this stamp."""
        return any(self._unread_counts.values()) and self._latest_stamp < stamp + MAX_RECORDING_DELAY_S

    def take_sample(self, frame_id: str, stamp: float) -> SensorSample:
        sample = self._sensors.take_sample(frame_id, stamp)
        self._log_errors(sample, "")
        return sample

    def take_reference_points(self, frame_id: str, stamp: float) -> np.ndarray | None:
        sample = self._reference.take_sample(frame_id, stamp + self._sensors.clock_offset_s)
        self._log_errors(sample, "the reference ", ["scan"])
        return sample.points

    def _subscribe(self, topic: str | None, callback: Callable[[Any], None]) -> None:
        if topic:
            self._callbacks.setdefault(topic, []).append(callback)

    def _log_errors(self, sample: SensorSample, prefix: str, names: Iterable[str] = ()) -> None:
        for name in names or sample.status:
            state, text = sample.status[name]
            key = prefix + name + re.sub(r"[-\d.]+", "", text)  # ignores numbers
            if state >= State.CORRECTED and key not in self._logged_keys:
                self._logged_keys.add(key)
                log.warning("%s: %s%s: %s", self._name, prefix, name, text)


def find_scans(bag: Bag, image_topic: str) -> list[str]:
    """Return one LaserScan topic for each scanner of the robot, in order of preference."""
    all_scan_topics = list_topics(bag, [SCAN])
    # The image topic need not be in its robot's namespace. A bag with one robot is unambiguous.
    topics = find_scan_topics(all_scan_topics, bag.topics, [image_topic]) or find_scan_topics(all_scan_topics, [], [])
    return select_one_topic_per_frame({topic: read_frame_id(bag, topic) for topic in topics})


def find_static_transform(bag: Bag, source: str, target: str) -> np.ndarray | None:
    """Return the transform from `source` to `target`, or None if no static links connect them."""
    tree, last_error = TransformBuffer(), None
    for suffix in ("/tf_static", "/tf"):  # some drivers repeat their fixed transforms on /tf
        for child, (parent, pose) in _find_constant_links(bag, _find_tf_topics(bag, suffix)).items():
            try:
                tree.add_transform(parent, child, pose)
            except TransformError as error:  # it matters only if it is the missing link
                last_error = error
        if tree.are_connected(source, target):
            return tree.lookup_transform(target, source, 0)
    if last_error:
        raise last_error.add_context(bag.path)
    return None


def _find_constant_links(bag: Bag, topics: list[str]) -> dict[str, tuple[str, Pose]]:
    links: dict[str, tuple[str, Pose]] = {}
    moving = set()
    for record in bag.messages(topics):
        for stamped in record.message.transforms:
            child = normalize_frame_id(stamped.child_frame_id)
            link = stamped.header.frame_id, to_pose(stamped.transform.translation, stamped.transform.rotation)
            if links.setdefault(child, link) != link:
                moving.add(child)
    return {child: link for child, link in links.items() if child not in moving}


def _find_lidar(bag: Bag) -> str | None:
    """Other clouds are maps, markers, a depth camera's or this product's own."""

    def is_lidar(topic: str) -> bool:
        frame, fields = read_frame_id(bag, topic), {field.name for field in bag.first(topic).message.fields}
        return not _MAP_FRAME.search(frame) and ("ring" in fields or bool(_LIDAR.search(f"{topic} {frame}")))

    return next(filter(is_lidar, list_topics(bag, [CLOUD])), None)


def _find_odometry(bag: Bag) -> str | None:
    topics = list_topics(bag, [ODOMETRY])
    return min(topics, key=lambda topic: ("filtered" not in topic, not topic.endswith("/odom")), default=None)


def _select_scan_topics(bag: Bag, requested: str | None, image_topic: str) -> list[str]:
    if requested is None:
        return find_scans(bag, image_topic)
    return [] if requested in OFF else [_validate_topic(bag, topic, SCAN) for topic in split_topic_list(requested)]


def _select_topic(bag: Bag, requested: str | None, type_name: str, find: Callable[[Bag], str | None]) -> str | None:
    if requested is None:
        return find(bag)
    return None if requested in OFF else _validate_topic(bag, requested, type_name)


def _validate_topic(bag: Bag, requested: str, type_name: str) -> str:
    matching = list_topics(bag, [type_name])
    if normalize_topic_name(requested) not in matching:
        raise InputError(
            f"{bag.path} has no {type_name} on {requested}. It has them on: {', '.join(matching) or 'none'}"
        )
    return normalize_topic_name(requested)


def _find_tf_topics(bag: Bag, suffix: str, image_topic: str = "") -> list[str]:
    """Robots that share a bag each have their own TF topics, with the same frame names."""
    topics = [topic for topic in list_topics(bag, [TRANSFORMS]) if topic.endswith(suffix)]
    return [topic for topic in topics if image_topic.startswith(topic.removesuffix(suffix) + "/")] or topics
