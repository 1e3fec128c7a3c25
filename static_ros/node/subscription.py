"""A subscription that adapts to its publishers' message type and QoS."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.exceptions import InvalidHandle
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSPolicyKind, QoSProfile, ReliabilityPolicy
from rclpy.qos_overriding_options import QoSOverridingOptions
from rclpy.subscription import SubscriptionEventCallbacks  # Its home module differs between Humble and Jazzy.

QUEUE_DEPTH = 5
PACKET_QUEUE_DEPTH = 30  # for types that may carry video, whose packets must not be dropped
OVERRIDABLE = (QoSPolicyKind.HISTORY, QoSPolicyKind.DEPTH, QoSPolicyKind.RELIABILITY, QoSPolicyKind.DURABILITY)


class PublisherProfile(NamedTuple):
    message_type: Any
    reliable: bool = True
    latched: bool = False


class _PolledCallbackGroup(ReentrantCallbackGroup):
    def can_execute(self, entity: Any) -> bool:
        return False


class AdaptiveSubscription:
    """Reliable when every publisher is: a best-effort reader loses large frames, even from a reliable camera.

    The first of `message_types` is used until a publisher appears. `fixed_profile` disables the adaptation.

    Without a callback, messages wait in DDS's queue for `take_messages`. An executor callback for each TF message
    would compete with the pipeline's threads for the GIL.
    """

    def __init__(
        self,
        node: Node,
        topic: str,
        message_types: Sequence[Any],
        callback: Callable[[Any], None] | None = None,
        on_lost: Callable[[int], None] = lambda count: None,
        accept_latched: bool = False,
        depth: int | None = None,
        fixed_profile: PublisherProfile | None = None,
    ) -> None:
        self._node, self._topic, self._callback, self._accept_latched = node, topic, callback, accept_latched
        self._types = {
            f"{message_type.__module__.partition('.')[0]}/msg/{message_type.__name__}": message_type
            for message_type in message_types
        }
        self._on_lost, self._depth, self._fixed_profile = on_lost, depth, fixed_profile
        self._events = SubscriptionEventCallbacks(message_lost=self._on_message_lost, use_default_callbacks=False)
        self._resolved_topic = node.resolve_topic_name(topic)
        # A declared override keeps its first value, so only policies that the user has overridden are declared.
        self._overridden_policies = [
            policy
            for policy in OVERRIDABLE
            if node.has_parameter(f"qos_overrides.{self._resolved_topic}.subscription.{policy.name.lower()}")
        ]
        self._profile = self._get_publisher_profile() or PublisherProfile(message_types[0])
        self._subscription = self._create_subscription()

    def match_publisher_qos(self) -> None:
        profile = self._get_publisher_profile()
        if profile and profile != self._profile:
            self.close()
            self._profile = profile
            self._subscription = self._create_subscription()

    def take_messages(self) -> Iterator[Any]:
        """Yield at most `depth` queued messages. Any thread may call it."""
        subscription = self._subscription
        with suppress(InvalidHandle), subscription.handle:  # `match_publisher_qos` may have closed it
            for _ in range(self._depth or QUEUE_DEPTH):
                if (taken := subscription.handle.take_message(subscription.msg_type, False)) is None:
                    break
                yield taken[0]

    def close(self) -> None:
        self._node.destroy_subscription(self._subscription)

    def diagnose_timeout(self) -> str:
        types = {publisher.topic_type for publisher in self._node.get_publishers_info_by_topic(self._topic)}
        if not types:
            return "nothing publishes it"
        if not types & self._types.keys():
            actual, expected = ", ".join(sorted(types)), " or ".join(self._types)
            return f"it carries {actual}, not {expected}. A video type requires its message package to be installed"
        if {QoSPolicyKind.RELIABILITY, QoSPolicyKind.DURABILITY} & set(self._overridden_policies):
            return "its publisher sends nothing, or does not fit the node's qos_overrides"
        return "its publisher sends nothing, or every frame is lost on the way"

    def _on_message_lost(self, event: Any) -> None:
        self._on_lost(event.total_count_change)

    def _get_publisher_profile(self) -> PublisherProfile | None:
        if self._fixed_profile:
            return self._fixed_profile
        publishers = [p for p in self._node.get_publishers_info_by_topic(self._topic) if p.topic_type in self._types]
        if not publishers:
            return None
        profiles = [publisher.qos_profile for publisher in publishers]
        return PublisherProfile(
            self._types[min(publisher.topic_type for publisher in publishers)],
            all(qos.reliability == ReliabilityPolicy.RELIABLE for qos in profiles),
            self._accept_latched and all(qos.durability == DurabilityPolicy.TRANSIENT_LOCAL for qos in profiles),
        )

    def _create_subscription(self) -> Any:
        is_compressed = self._profile.message_type.__name__.startswith(("Compressed", "FFMPEG"))
        qos = QoSProfile(
            depth=self._depth or (PACKET_QUEUE_DEPTH if is_compressed else QUEUE_DEPTH),
            reliability=ReliabilityPolicy.RELIABLE if self._profile.reliable else ReliabilityPolicy.BEST_EFFORT,
            durability=DurabilityPolicy.TRANSIENT_LOCAL if self._profile.latched else DurabilityPolicy.VOLATILE,
        )
        subscription = self._node.create_subscription(
            self._profile.message_type,
            self._topic,
            self._callback or (lambda _: None),
            qos,
            callback_group=None if self._callback else _PolledCallbackGroup(),
            event_callbacks=self._events,
            qos_overriding_options=QoSOverridingOptions(self._overridden_policies),
        )
        reliability = subscription.qos_profile.reliability.name.lower()
        self._node.get_logger().info(
            f"Reading {self._profile.message_type.__name__} on {self._resolved_topic}, {reliability}"
        )
        return subscription
