"""Video files, through FFmpeg."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np

from static_ros.camera import Size, check_image_size
from static_ros.errors import InputError
from static_ros.files import atomic_path, report_disk_full_errors
from static_ros.io.images import DecodedImage, select_downscale_factor

VIDEO_SUFFIXES = {
    f".{name}" for name in ("avi", "flv", "gif", "m4v", "mkv", "mov", "mp4", "mpeg", "mpg", "mts", "ts", "webm", "wmv")
}
DEFAULT_FPS = 30.0

log = logging.getLogger(__name__)


def _open_container(name: str) -> Any:
    try:
        return av.open(name)
    except UnicodeDecodeError:  # older releases of PyAV refuse a title that is not UTF-8
        return av.open(name, metadata_errors="ignore")  # type: ignore[call-overload]


def convert_video_frame(frame: Any, min_side: int, scaler: Any = None) -> DecodedImage:
    """Convert a PyAV frame to RGB, downscaled towards `min_side`. A reused `scaler` keeps its filter tables."""
    check_image_size(frame.width, frame.height)
    factor = select_downscale_factor((frame.width, frame.height), min_side)
    size = frame.width // factor, frame.height // factor
    scaled = (scaler or av.video.reformatter.VideoReformatter()).reformat(frame, *size, "rgb24", interpolation="AREA")
    return DecodedImage(np.ascontiguousarray(scaled.to_ndarray()), factor)


class Video:
    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self._container = _open_container(str(path.resolve()))
            self._stream = stream = self._container.streams.video[0]
        except (av.FFmpegError, IndexError) as error:
            raise InputError(f"{path} is corrupt, or not a video.") from error
        if stream.codec_context is None:
            raise InputError(f"FFmpeg has no decoder for {path}.")
        check_image_size(stream.codec_context.width, stream.codec_context.height)
        stream.codec_context.thread_type = "AUTO"
        self.fps = float(stream.average_rate or stream.guessed_rate or DEFAULT_FPS)
        self.count = stream.frames or round((self._container.duration or 0) / av.time_base * self.fps)
        """Some containers only estimate it."""

    def frames(self, min_side: int = 0) -> Iterator[tuple[DecodedImage, float]]:
        """Yield upright frames and their timestamps in seconds. The frame rate may be variable."""
        count, stamp = 0, -1 / self.fps
        start = float((self._stream.start_time or 0) * (self._stream.time_base or 0))
        scaler = av.video.reformatter.VideoReformatter()
        for frame in self._decode_frames():
            stored = stamp if frame.time is None else frame.time - start
            count, stamp = count + 1, stored if stored > stamp else stamp + 1 / self.fps
            rgb, factor = convert_video_frame(frame, min_side, scaler)
            yield DecodedImage(np.ascontiguousarray(np.rot90(rgb, round(frame.rotation / 90))), factor), stamp
        if not count:
            raise InputError(f"no frame of {self._path} can be decoded.")
        if count < 0.95 * self.count:
            log.warning("%s gave %d of the %d frames that it lists; it may be cut short", self._path, count, self.count)

    def close(self) -> None:
        self._container.close()

    def _decode_frames(self) -> Iterator[Any]:
        try:
            for packet in self._container.demux(self._stream):
                try:
                    yield from packet.decode()
                except av.InvalidDataError:
                    log.warning("skipping a corrupt frame of %s", self._path)
        except av.FFmpegError as error:
            raise InputError(f"cannot read the rest of {self._path}: {error.strerror}") from error


class VideoWriter:
    """H.264 in MP4, which browsers play. The sides must be even. `close` creates the file atomically."""

    def __init__(self, path: Path, fps: float, size: Size) -> None:
        self._path = path
        with ExitStack() as stack:
            partial = stack.enter_context(atomic_path(path))
            self._container = stack.enter_context(
                av.open(str(partial.resolve()), "w", options={"movflags": "+faststart"})
            )
            self._stream = self._container.add_stream("h264", Fraction(fps).limit_denominator(1001))
            codec = self._stream.codec_context
            codec.options = {"preset": "superfast"}
            codec.width, codec.height, codec.pix_fmt = *size, "yuv420p"
            stack.callback(self._encode_frame, None)  # flushes the encoder
            self._stack = stack.pop_all()

    def add(self, rgb: np.ndarray) -> None:
        with self._stack:  # an exception discards the file
            self._encode_frame(av.VideoFrame.from_ndarray(rgb, "rgb24"))
            stack = self._stack.pop_all()
        self._stack = stack

    def close(self) -> None:
        self._stack.close()

    def _encode_frame(self, frame: av.VideoFrame | None) -> None:
        with report_disk_full_errors(self._path):
            self._container.mux(self._stream.encode(frame))
