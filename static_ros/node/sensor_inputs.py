"""The node's subscriptions to TF and the range sensors, and their diagnostics."""

import time
from typing import Any

from rclpy.node import Node
from sensor_msgs.msg import LaserScan, PointCloud2

from static_ros.camera import Mount
from static_ros.errors import InputError
from static_ros.io.messages import get_stamp_seconds
from static_ros.node.diagnostics import INPUT_TIMEOUT_S, Diagnostics, format_mount
from static_ros.node.messages import TF_QUEUE_DEPTH, TFMessage
from static_ros.node.outputs import TOPIC_TYPES
from static_ros.node.settings import NodeSettings
from static_ros.node.subscription import AdaptiveSubscription, PublisherProfile
from static_ros.node.topic_discovery import discover_range_topics
from static_ros.sensors.buffer import SensorBuffer, SensorSample
from static_ros.sensors.status import OFF, State, Status
from static_ros.sensors.topic_selection import select_one_topic_per_frame, split_topic_list

# The message type and the queue depth. An image's scan need not be the latest, but every queued scan is decoded.
_RANGE_INPUTS = {"scan": (LaserScan, 10), "lidar": (PointCloud2, 3)}
_PARAMETER_BY_SOURCE = {"mount": "floor_frame", "odometry": "odom_frame", "scan": "scan", "lidar": "lidar"}


class SensorInputs:
    """Each frame uses the messages that have already arrived, so no sensor can delay it.

    The executor calls `update_subscriptions` and `close`, and the decode thread `take_sample`.
    """

    def __init__(self, node: Node, settings: NodeSettings, diagnostics: Diagnostics) -> None:
        self.buffer = SensorBuffer()
        self._node, self._diagnostics, self._start_time = node, diagnostics, time.monotonic()
        self._configured_topics = {kind: self._resolve_topics(kind, getattr(settings, kind)) for kind in _RANGE_INPUTS}
        # The inner dictionaries are replaced and never modified, because the decode thread iterates over them.
        self._range_subscriptions: dict[str, dict[str, AdaptiveSubscription]] = {kind: {} for kind in _RANGE_INPUTS}
        self._frames_by_topic: dict[str, str] = {}
        self._tf_subscriptions: list[AdaptiveSubscription] = []
        if TFMessage:
            self._tf_subscriptions = [
                AdaptiveSubscription(node, "/tf", [TFMessage], depth=TF_QUEUE_DEPTH),
                # Static transforms are sent once, so they must not wait in a queue that can overflow.
                AdaptiveSubscription(
                    node,
                    "/tf_static",
                    [TFMessage],
                    lambda message: self.buffer.add_tf(message, static=True),
                    depth=TF_QUEUE_DEPTH,
                    fixed_profile=PublisherProfile(TFMessage, latched=True),
                ),
            ]
        elif settings.floor_frame or settings.odom_frame:
            node.get_logger().warning("tf2_msgs is not installed, so TF, scans and odometry cannot be used")
        self.update_subscriptions()

    def update_subscriptions(self) -> None:
        """Subscribe to new range topics, and match each subscription's QoS to its publishers."""
        for kind, (message_type, depth) in _RANGE_INPUTS.items():
            topics, previous = self._configured_topics[kind], self._range_subscriptions[kind]
            self._range_subscriptions[kind] = {
                topic: previous.get(topic) or AdaptiveSubscription(self._node, topic, [message_type], depth=depth)
                for topic in (discover_range_topics(self._node, kind) if topics is None else topics)
            }
            for topic in previous.keys() - self._range_subscriptions[kind].keys():
                previous[topic].close()
        for subscription in self._list_subscriptions():
            subscription.match_publisher_qos()

    def close(self) -> None:
        for subscription in self._list_subscriptions():
            subscription.close()

    def take_sample(self, header: Any, settings: NodeSettings) -> tuple[SensorSample, Mount]:
        """Return the sensor data at the header's stamp, and TF's mount with the parameters' overrides."""
        for subscription in self._tf_subscriptions[:1]:
            for message in subscription.take_messages():
                self.buffer.add_tf(message, static=False)
        for message in self._take_range_messages("scan"):
            self.buffer.add_scan(message)
        for message in self._take_range_messages("lidar"):
            self.buffer.add_lidar(message)
        self.buffer.floor_frame, self.buffer.odom_frame = settings.floor_frame, settings.odom_frame
        sample = self.buffer.take_sample(header.frame_id, get_stamp_seconds(header))
        for source in ("tf", "odometry", "clock", "scan", "lidar"):
            status = sample.status[source]
            if source in _RANGE_INPUTS:
                topics = ", ".join(self._range_subscriptions[source])
                status = Status(status.state, f"{topics}: {status.text}") if topics else OFF
            self._diagnostics.set_value(source, status.text, change_key=True if status.state is State.OK else None)
            self._warn_on_error(source, status, settings)
        return sample, self._resolve_mount(sample, settings)

    def _list_subscriptions(self) -> list[AdaptiveSubscription]:
        by_topic = self._range_subscriptions["scan"] | self._range_subscriptions["lidar"]
        return [*self._tf_subscriptions, *by_topic.values()]

    def _resolve_topics(self, kind: str, value: str | None) -> list[str] | None:
        """Return None if the topics are to be discovered: the parameter is auto and the topic is not remapped."""
        resolve = self._node.resolve_topic_name
        if value is None and resolve(kind) == resolve(kind, only_expand=True):
            return None
        topics = [resolve(topic) for topic in split_topic_list(kind if value is None else value)]
        for topic in set(topics) & set(map(resolve, TOPIC_TYPES)):
            raise InputError(f"{kind} cannot be {topic}: the node would correct its depth by that same depth")
        return topics

    def _take_range_messages(self, kind: str) -> list[Any]:
        queues = {topic: list(each.take_messages()) for topic, each in self._range_subscriptions[kind].items()}
        self._frames_by_topic |= {topic: queue[-1].header.frame_id for topic, queue in queues.items() if queue}
        frames_by_topic = {topic: self._frames_by_topic[topic] for topic in queues if topic in self._frames_by_topic}
        return [message for topic in select_one_topic_per_frame(frames_by_topic) for message in queues[topic]]

    def _resolve_mount(self, sample: SensorSample, settings: NodeSettings) -> Mount:
        overrides, status = settings.mount_overrides, sample.status["mount"]
        mount = (sample.mount or Mount()).overridden(**overrides)
        sources = [f"{', '.join(overrides)} from the parameters"] if overrides else []
        if overrides.keys() < {"height", "pitch", "roll"}:
            sources.append(status.text if settings.floor_frame else "floor_frame is off")
        # The change key excludes the values, which a pan-tilt head changes in every frame.
        text = f"{format_mount(mount)} ({'; '.join(sources)})"
        self._diagnostics.set_value("mount", text, change_key=(overrides, status.state))
        if not mount.has_height_and_pitch:
            self._warn_on_error("mount", status, settings)
        return mount

    def _warn_on_error(self, source: str, status: Status, settings: NodeSettings) -> None:
        """An absent sensor is an error only if its parameter has been set."""
        parameter = _PARAMETER_BY_SOURCE.get(source)
        is_configured = parameter and getattr(settings, parameter) != NodeSettings.model_fields[parameter].default
        has_timed_out = status.state is State.ABSENT and time.monotonic() - self._start_time > INPUT_TIMEOUT_S
        if status.state is State.CORRECTED:
            self._diagnostics.warn(f"Corrected {source}: {status.text}")
        elif status.state is State.ERROR or (is_configured and has_timed_out):
            self._diagnostics.warn(f"No {source}: {status.text}" if parameter else f"TF: {status.text}")
