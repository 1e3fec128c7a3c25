"""Decodes one camera's live messages, and validates the order of their stamps."""

from collections import deque
from collections.abc import Callable
from typing import Any

from static_ros.errors import InputError
from static_ros.io.bit_depth import BitDepthConverter
from static_ros.io.encodings import decode_image
from static_ros.io.images import DecodedImage
from static_ros.io.messages import get_stamp_seconds
from static_ros.io.video_packets import VideoImage, VideoPacketDecoder, is_video_packet

MAX_QUEUED_PACKET_COUNT = 60


class ImageInput:
    """The executor calls `queue_packet` and `mark_packet_loss`. The decode thread calls the other methods."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._bit_depth, self._video_decoder = BitDepthConverter(), VideoPacketDecoder()
        self._packets: deque[Any] = deque()  # None marks a loss
        self._previous_image: Any = None

    def queue_packet(self, message: Any) -> None:
        """Later video frames are predicted from a packet, so it is decoded even if its own frame is dropped."""
        if is_video_packet(message):
            if len(self._packets) >= MAX_QUEUED_PACKET_COUNT:
                self._packets = deque([None])  # decoding is too slow, so skip to the next keyframe
            self._packets.append(message)

    def mark_packet_loss(self) -> None:
        self._packets.append(None)

    def get_latest_image(self, message: Any) -> Any:
        """Return `message`, or for video the latest frame of the queued packets. Return None if there is none."""
        if not is_video_packet(message):
            self._packets.clear()
            return message
        images: list[VideoImage] = []
        packets = self._packets  # `queue_packet` may replace the attribute
        for _ in range(len(packets)):
            if (packet := packets.popleft()) is None:
                self._video_decoder.reset()
            else:
                images = self._video_decoder.decode_packet(packet) or images
        return images[-1] if images else None

    def decode_image(self, image: Any, min_side: int) -> DecodedImage:
        self._validate_stamp(image)
        return decode_image(image, self._bit_depth, min_side)

    def _validate_stamp(self, image: Any) -> None:
        previous, self._previous_image = self._previous_image, image
        if previous is None:
            return
        stamp = get_stamp_seconds(image.header)
        interval_s = stamp - get_stamp_seconds(previous.header)
        if interval_s < 0:
            self._warn(f"Time ran backwards by {-interval_s:.3f} s")
        elif interval_s == 0:
            if stamp and hasattr(image, "data") and image.data == getattr(previous, "data", None):
                raise InputError(f"it repeats the frame of {stamp:.3f} s. Is the camera frozen?")
            self._warn(f"Frames share the stamp {stamp:.3f} s, so they cannot be synchronized with the sensors")
