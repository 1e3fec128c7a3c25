"""The node's publishers."""

from typing import Any

import numpy as np
from rclpy.lifecycle import LifecycleNode
from rclpy.qos_overriding_options import QoSOverridingOptions

from static_ros.estimator import DepthResult
from static_ros.io.messages import FRAME_TOPIC_TYPES, OBSTACLE_TYPES, TF_TOPIC
from static_ros.msg import DepthStats
from static_ros.node.messages import BUILDER, TF_QUEUE_DEPTH, TFMessage
from static_ros.node.settings import NodeSettings
from static_ros.node.subscription import OVERRIDABLE
from static_ros.obstacles import ObstacleDetector

STATS_TOPIC = "depth/stats"
TOPIC_TYPES = {
    **{topic: BUILDER.message_class(name) for topic, name in FRAME_TOPIC_TYPES.items()},
    STATS_TOPIC: DepthStats,
}
QUEUE_DEPTH = 2


class Publishers:
    """Only the publish thread may call `publish_result` and `reset_obstacles`."""

    def __init__(self, node: LifecycleNode) -> None:
        overrides = QoSOverridingOptions(OVERRIDABLE)
        self._publishers = {
            topic: node.create_lifecycle_publisher(message_type, topic, QUEUE_DEPTH, qos_overriding_options=overrides)
            for topic, message_type in TOPIC_TYPES.items()
        }
        if TFMessage:
            self._publishers[TF_TOPIC] = node.create_publisher(TFMessage, TF_TOPIC, TF_QUEUE_DEPTH)
        self._detector = ObstacleDetector()

    def list_subscribed_topics(self) -> list[str]:
        return [topic for topic in TOPIC_TYPES if self._publishers[topic].get_subscription_count()]

    def reset_obstacles(self) -> None:
        self._detector.reset()

    def publish_result(
        self, result: DepthResult, header: Any, optical_to_frame: np.ndarray | None, settings: NodeSettings
    ) -> None:
        """`optical_to_frame` rotates the clouds and the scan if the header's frame is not an optical frame."""
        topics, obstacle_frame = self.list_subscribed_topics(), None
        if OBSTACLE_TYPES.keys() & topics:
            self._detector.limits = settings.limits
            obstacle_frame = self._detector.update(result)
        else:
            self._detector.reset()  # Stored obstacles are valid only if the detector receives every frame.
        topics += [TF_TOPIC] if TFMessage else []
        for topic, message in BUILDER.make_frame_messages(
            topics, result, obstacle_frame, header, settings.outputs, optical_to_frame
        ):
            self._publishers[topic].publish(message)

    def publish_stats(self, stats: DepthStats) -> None:
        self._publishers[STATS_TOPIC].publish(stats)
