"""Decodes video that is published as one packet per message: FFMPEGPacket, CompressedVideo or CompressedImage."""

import re
from types import SimpleNamespace
from typing import Any, NamedTuple

import av

from static_ros.camera import MAX_IMAGE_SIDE
from static_ros.errors import InputError

# The message definitions, for bags that contain none.
VIDEO_TYPES = {
    "ffmpeg_image_transport_msgs/msg/FFMPEGPacket": "std_msgs/Header header\nint32 width\nint32 height\n"
    "string encoding\nuint64 pts\nuint8 flags\nbool is_bigendian\nuint8[] data",
    "foxglove_msgs/msg/CompressedVideo": "builtin_interfaces/Time timestamp\nstring frame_id\nuint8[] data\n"
    "string format",
}
# A message names the codec (h264) or the encoder (libx264, h264_nvenc).
_CODEC_PATTERNS = {"h264": r"[hx]\.?264", "hevc": r"[hx]\.?265|hevc", "vp9": "vp9", "libdav1d": "av1"}
_MAX_PENDING_PACKET_COUNT = 32  # twice the maximum reordering delay of H.264


class VideoImage(NamedTuple):
    """A decoded frame with the header of its packet. `decode_image` converts it to RGB."""

    header: Any
    frame: Any


def get_header(message: Any) -> Any:
    """CompressedVideo has the header's fields at its top level."""
    if hasattr(message, "header"):
        return message.header
    return SimpleNamespace(stamp=message.timestamp, frame_id=message.frame_id)


def is_video_packet(message: Any) -> bool:
    if hasattr(message, "pts") or hasattr(message, "timestamp"):
        return True
    return hasattr(message, "format") and _find_decoder_name(message.format) is not None


class VideoPacketDecoder:
    """Decodes one stream. It requires every packet, in order, and returns no frame before the first keyframe."""

    def __init__(self) -> None:
        self._context: Any = None
        self._headers: dict[int, Any] = {}
        self._packet_count = 0

    def reset(self) -> None:
        """Call after packet loss. Discards the reference frames, but keeps the stream's parameter sets."""
        if self._context is not None:
            self._context.flush_buffers()

    def decode_packet(self, message: Any) -> list[VideoImage]:
        """Return the frames that are now complete. With B-frames, they belong to earlier packets."""
        encoding = message.format if hasattr(message, "format") else message.encoding
        if (decoder_name := _find_decoder_name(encoding)) is None:
            raise InputError(f"cannot decode video encoding {encoding!r}: expected H.264, H.265, VP9 or AV1")
        if not len(message.data):  # FFmpeg would read it as the end of the stream
            raise InputError(f"the {encoding!r} packet is empty")
        if self._context is None or self._context.name != decoder_name:
            self._context = av.CodecContext.create(decoder_name, "r")
            self._context.thread_count = 1  # frame threads delay the output by one frame each
            self._context.options = {"max_pixels": str(MAX_IMAGE_SIDE**2)}
        packet = av.Packet(bytes(message.data))
        packet.pts = self._packet_count = self._packet_count + 1
        self._headers[packet.pts] = get_header(message)
        self._headers.pop(packet.pts - _MAX_PENDING_PACKET_COUNT, None)
        try:
            return self._decode_frames(packet)
        except av.FFmpegError as error:
            self.reset()
            raise InputError(f"the {encoding!r} packet is corrupt, or precedes the stream's first keyframe") from error

    def flush_frames(self) -> list[VideoImage]:
        """Return the delayed frames at the end of the stream."""
        images = self._decode_frames(None) if self._context else []
        self.reset()
        return images

    def _decode_frames(self, packet: av.Packet | None) -> list[VideoImage]:
        frames = self._context.decode(packet)
        if any(frame.is_corrupt for frame in frames):
            self.reset()
            return []
        return [VideoImage(self._headers.pop(frame.pts), frame) for frame in frames if frame.pts in self._headers]


def _find_decoder_name(encoding: str) -> str | None:
    return next((name for name, pattern in _CODEC_PATTERNS.items() if re.search(pattern, encoding.lower())), None)
