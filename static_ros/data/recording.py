"""A bag as frames: each image with its calibration, the robot's sensors, and the reference of the same time."""

import logging
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from static_ros.camera import CALIBRATION_HINT, CalibrationResolver, CameraOptions, Mount, UncalibratedError
from static_ros.data.prefetch import PREFETCH_COUNT
from static_ros.data.reference import DepthReference, RecentMessages, select_camera_info
from static_ros.data.registration import register_points
from static_ros.data.scene import INDOOR_RANGE, OUTDOOR_RANGE, Frame, FrameStream
from static_ros.errors import InputError, StaticRosError
from static_ros.io import bag_topics
from static_ros.io.bags import NANOSECONDS, Bag, BagMessage
from static_ros.io.bit_depth import BitDepthConverter
from static_ros.io.encodings import decode_image
from static_ros.io.images import DecodedImage
from static_ros.io.video_packets import VideoPacketDecoder, is_video_packet
from static_ros.sensors.recorded import BagSensors, SensorOptions, find_scans
from static_ros.sensors.transforms import normalize_frame_id

BUFFERED_MESSAGES = 60
"""The maximum number of images that wait for a late reference, and of references that wait for a late image."""
_MAX_IMAGES_AWAITING_CAMERA_INFO = 2  # CameraInfo may be infrequent, and references expire during a long wait
_MAX_IMAGES_AWAITING_SENSORS = BUFFERED_MESSAGES // 2  # keeps the image's CameraInfo and reference buffered
_DEFAULT_FPS = 30.0

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BagOptions(CameraOptions):
    """A topic that is None is found by its name and content."""

    image_topic: str | None = None
    camera_info_topic: str | None = None
    reference_topic: str | None = None
    """A depth image, a PointCloud2 or a LaserScan; "none" reads no reference."""
    max_offset: float = 0.02
    """Seconds between the stamps of an image and its reference."""
    sensors: SensorOptions = field(default_factory=SensorOptions)
    frame_id: str | None = None
    """Replaces the frame in the images' headers."""
    camera_height: float | None = None
    camera_pitch: float | None = None
    camera_roll: float | None = None

    def mount(self, detected: Mount | None = None) -> Mount | None:
        """Apply the height, pitch and roll of these options to the mount that was `detected` in the input."""
        overrides = self.camera_height, self.camera_pitch, self.camera_roll
        return detected if overrides == (None, None, None) else (detected or Mount()).overridden(*overrides)


def bag_frames(path: Path | str, options: BagOptions | None = None) -> Iterator[Frame]:
    """Each frame's `depth` is the registered reference, or None where no reference matches its stamp."""
    with open_recording(Path(path), options or BagOptions()) as stream:
        yield from stream.frames


@contextmanager
def open_recording(path: Path, options: BagOptions, min_side: int = 0) -> Iterator[FrameStream]:
    """JPEG images and video are decoded at a reduced size whose longer side is at least `min_side`, unless it is 0."""
    with closing(Bag(path)) as bag, ThreadPoolExecutor(1, "decode") as executor:
        recording = _Recording(bag, options, executor, min_side)
        log.info("%s: %s", path.name, ", ".join(f"{role} {topic}" for role, topic in recording.topics.items()))
        yield FrameStream(
            path.resolve().name,
            recording.read_frames(),
            bag.topics[recording.image].size,
            recording.estimate_fps(),
            recording.range,
            topics=recording.topics,
            reference_is_scan=recording.reference_is_scan,
            skipped=recording.skipped,
        )


class _PendingImage(NamedTuple):
    stamp_ns: int
    frame_id: str
    decoded: Future[DecodedImage]


class _Recording:
    def __init__(self, bag: Bag, options: BagOptions, executor: ThreadPoolExecutor, min_side: int) -> None:
        self._bag, self._options, self._executor, self._min_side = bag, options, executor, min_side
        self.image = bag_topics.find_color(bag, options.image_topic)
        self._info: str | None = None
        if not options.replaces_camera_info:
            self._info = bag_topics.find_camera_info(bag, self.image, options.camera_info_topic)
            if self._info is None:
                raise UncalibratedError(f"{bag.path} has no CameraInfo for {self.image}.", CALIBRATION_HINT)
        self._resolver, self._bit_depth = CalibrationResolver(options, self.image), BitDepthConverter()
        reference = bag_topics.find_reference(bag, self.image, options.reference_topic)
        if reference is None and not options.reference_topic:
            reference = next(iter(find_scans(bag, self.image)), None)
        self._sensors = BagSensors(bag, self.image, options.sensors, reference)
        kind = bag.topics[reference].type if reference else None
        self.reference_is_scan = kind == bag_topics.SCAN
        self._reference = None
        if reference and not self.reference_is_scan:
            self._reference = DepthReference(bag, reference, self.image, self._info, options, options.frame_id)
        self.range = OUTDOOR_RANGE if kind in (None, bag_topics.CLOUD) else INDOOR_RANGE
        roles = {"image": self.image, "camera_info": self._info, "reference": reference}
        self.topics = {role: topic for role, topic in roles.items() if topic} | self._sensors.topics
        self.skipped: list[StaticRosError] = []

    def estimate_fps(self) -> float:
        intervals = np.diff(sorted(record.stamp_ns for record in islice(self._bag.messages([self.image]), 16)))
        return float(NANOSECONDS / np.median(intervals[intervals > 0])) if (intervals > 0).any() else _DEFAULT_FPS

    def read_frames(self) -> Iterator[Frame]:
        """A message that cannot be used is skipped with a warning, as the node would drop it."""
        path, skipped, count, matched_count = self._bag.path, self.skipped, 0, 0
        for index, (image, recent) in enumerate(self._synchronize_messages()):
            try:
                frame = self._make_frame(f"{index:08d}", image, recent)
            except InputError as error:
                skipped.append(error.add_context(f"frame {index}"))  # a copy, whose traceback holds no image
                if not count and len(skipped) >= BUFFERED_MESSAGES:
                    break
                continue
            count, matched_count = count + 1, matched_count + (frame.depth is not None and bool(frame.depth.any()))
            yield frame
        if not count:
            first_error = skipped[-1] if skipped else InputError("it contains no image, or no video keyframe")
            raise first_error.add_context(f"no frame of {self.image} in {path} can be used")
        if skipped:
            total, first_error = len(skipped) + count, skipped[0]
            log.warning(
                "%d of the %d frames of %s were skipped; first %s", len(skipped), total, path, first_error.message
            )
        if "reference" in self.topics and not matched_count:
            log.warning(
                "no message of %s lies in the camera's view at the time of an image: check the sensors' clocks and "
                "transforms. The max offset is %g s",
                self.topics["reference"],
                self._options.max_offset,
            )

    def _synchronize_messages(self) -> Iterator[tuple[_PendingImage, RecentMessages]]:
        """Yield each image, with the recent messages of the other topics, once those have reached its stamp."""
        max_pending_images = dict.fromkeys(filter(None, [self._info]), _MAX_IMAGES_AWAITING_CAMERA_INFO)
        if self._reference:
            max_pending_images[self._reference.topic] = BUFFERED_MESSAGES
            max_pending_images |= dict.fromkeys(
                filter(None, [self._reference.info_topic]), _MAX_IMAGES_AWAITING_CAMERA_INFO
            )
        recent = {topic: deque([self._bag.first(topic)], BUFFERED_MESSAGES) for topic in max_pending_images}
        unread_counts = {topic: self._bag.topics[topic].size for topic in recent}
        pending_images: deque[_PendingImage] = deque()
        video_decoder = VideoPacketDecoder()
        # Further images are decoded while a frame is processed. Waiting for other topics has that effect too.
        lookahead_count = 0 if self._sensors.dynamic_topics or self._reference else PREFETCH_COUNT

        def must_wait(stamp_ns: int) -> bool:
            if len(pending_images) <= lookahead_count:
                return True
            if len(pending_images) <= _MAX_IMAGES_AWAITING_SENSORS and self._sensors.has_pending_messages(
                stamp_ns / NANOSECONDS
            ):
                return True
            return any(
                len(pending_images) <= max_pending_images[topic]
                and unread_counts[topic] > 0
                and recent[topic][-1].stamp_ns < stamp_ns
                for topic in recent
            )

        for record in self._bag.messages([self.image, *recent, *self._sensors.dynamic_topics]):
            if record.topic == self.image:
                pending_images.extend(map(self._start_decoding, self._unpack_images(record, video_decoder)))
            if record.topic in recent:
                recent[record.topic].append(record)
                unread_counts[record.topic] -= 1
            if record.topic in self._sensors.dynamic_topics:
                self._sensors.add_message(record)
            while pending_images and not must_wait(pending_images[0].stamp_ns):
                yield pending_images.popleft(), recent
        for delayed in video_decoder.flush_frames():
            pending_images.append(self._start_decoding(record._replace(message=delayed)))
        for image in pending_images:
            yield image, recent

    def _unpack_images(self, record: BagMessage, video_decoder: VideoPacketDecoder) -> list[BagMessage]:
        if not is_video_packet(record.message):
            return [record]
        try:
            return [record._replace(message=image) for image in video_decoder.decode_packet(record.message)]
        except InputError as error:
            self.skipped.append(error.add_context(self.image))
            return []

    def _start_decoding(self, record: BagMessage) -> _PendingImage:
        frame_id = normalize_frame_id(self._options.frame_id or record.message.header.frame_id)
        decoded = self._executor.submit(decode_image, record.message, self._bit_depth, self._min_side)
        return _PendingImage(record.stamp_ns, frame_id, decoded)

    def _make_frame(self, name: str, image: _PendingImage, recent: RecentMessages) -> Frame:
        stamp_ns, frame_id, decoded = image.stamp_ns, image.frame_id, image.decoded.result()
        rgb, stamp = decoded.rgb, stamp_ns / NANOSECONDS
        info = select_camera_info(recent[self._info], stamp_ns) if self._info else None
        camera = self._resolver.resolve_camera(decoded.stored_size, info, str(self._info))
        camera = camera.for_image(rgb.shape[1], rgb.shape[0])
        sample, depth = self._sensors.take_sample(frame_id, stamp), None
        if self._reference:
            depth = self._reference.compute_depth(camera, stamp_ns, recent, self._options.max_offset)
        elif self.reference_is_scan and (points := self._sensors.take_reference_points(frame_id, stamp)) is not None:
            depth = register_points(points, camera, np.eye(4))
        measured = self._options.mount(sample.mount), sample.pose, sample.points, sample.optical_to_frame
        return Frame(name, rgb, camera, stamp, depth, frame_id, stamp_ns, *measured, self._sensors.add_visual_motion)
