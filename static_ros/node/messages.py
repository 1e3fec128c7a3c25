"""rclpy's message classes, and their construction from arrays."""

import array
from contextlib import suppress
from pkgutil import resolve_name
from typing import Any

import geometry_msgs.msg
import numpy as np
import sensor_msgs.msg
from sensor_msgs.msg import CompressedImage, Image

from static_ros.io.messages import MessageBuilder
from static_ros.io.video_packets import VIDEO_TYPES

try:
    from tf2_msgs.msg import TFMessage
except ImportError:  # The ROS wheels lack tf2_msgs, and the node works without TF.
    TFMessage = None

TF_QUEUE_DEPTH = 100  # as in tf2_ros


def _get_message_class(type_name: str) -> Any:
    package, _, name = type_name.split("/")
    if package == "tf2_msgs":
        return TFMessage
    return getattr(geometry_msgs.msg if package == "geometry_msgs" else sensor_msgs.msg, name)


def _to_array(values: np.ndarray) -> array.array:
    """rclpy accepts an array.array unchecked, and validates any other sequence element by element."""
    sequence = array.array(values.dtype.char)
    sequence.frombytes(values.data.cast("B"))
    return sequence


BUILDER = MessageBuilder(_get_message_class, _to_array)


def list_image_types(topic: str) -> list[Any]:
    """Return the installed message classes that a camera topic may have, the most probable first."""
    image_types = [CompressedImage, Image] if topic.endswith("/compressed") else [Image, CompressedImage]
    for type_name in VIDEO_TYPES:
        with suppress(ImportError, AttributeError):
            image_types.append(resolve_name(type_name.replace("/msg/", ".msg:")))
    return image_types
