"""Read and write bags without ROS."""

import logging
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from natsort import natsorted
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from static_ros.errors import InputError
from static_ros.files import report_disk_full_errors
from static_ros.io.messages import MessageBuilder
from static_ros.io.truncated_mcap import TruncatedMcapReader, is_truncated
from static_ros.io.video_packets import VIDEO_TYPES, get_header

BAG_SUFFIXES = (".mcap", ".db3", ".bag")
TRANSFORMS = "tf2_msgs/msg/TFMessage"
NANOSECONDS = 10**9

log = logging.getLogger(__name__)


class Topic(NamedTuple):
    type: str
    size: int


class BagMessage(NamedTuple):
    topic: str
    log_ns: int
    message: Any

    @property
    def stamp_ns(self) -> int:
        """The header's stamp, or the recorder's where the publisher left it zero."""
        stamp = get_header(self.message).stamp
        return int(stamp.sec * NANOSECONDS + stamp.nanosec) or self.log_ns


def is_bag(path: Path) -> bool:
    if path.is_dir():
        return bool(_list_storage_files(path)) or ((path / "metadata.yaml").is_file() and any(path.glob("*.zstd")))
    return path.suffix in BAG_SUFFIXES


class Bag:
    """A ROS 2 bag directory, one storage file, a ROS 1 bag, or a directory with the parts of one recording.

    Topic names always start with a slash. Only the standard message types and VIDEO_TYPES can be read.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.topics: dict[str, Topic] = {}
        """The topics with at least one message."""
        with self._wrap_read_errors(), ExitStack() as stack:
            self._readers = [_open_reader(part, stack) for part in _list_parts(path)]
            self._stack = stack.pop_all()
        for connection in (entry for reader in self._readers for entry in reader.connections if entry.msgcount):
            name = normalize_topic_name(connection.topic)
            previous_count = self.topics[name].size if name in self.topics else 0
            self.topics[name] = Topic(connection.msgtype, previous_count + connection.msgcount)
        self._first: dict[str, BagMessage] = {}

    def close(self) -> None:
        self._stack.close()

    def messages(self, topics: Collection[str]) -> Iterator[BagMessage]:
        """In the order of recording. Finish or drop one iterator before starting the next."""
        with self._wrap_read_errors():
            for reader in self._readers:
                connections = [entry for entry in reader.connections if normalize_topic_name(entry.topic) in topics]
                is_ros1 = isinstance(reader, rosbag1.Reader)
                deserialize = (
                    _get_ros1_typestore().deserialize_ros1 if is_ros1 else _get_ros2_typestore().deserialize_cdr
                )
                for connection, log_ns, data in reader.messages(connections) if connections else ():
                    yield BagMessage(
                        normalize_topic_name(connection.topic), log_ns, deserialize(data, connection.msgtype)
                    )

    def first(self, topic: str) -> BagMessage:
        if topic not in self._first:
            record = next(self.messages([topic]), None)
            if record is None:
                raise InputError(f"{self.path} lists {topic}, but holds no message of it")
            self._first[topic] = record
        return self._first[topic]

    @contextmanager
    def _wrap_read_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # a corrupt bag raises an error of SQLite, zstd, struct or the parser
            raise InputError(f"cannot read the bag {self.path}: {error}") from error


class BagWriter:
    """A ROS 2 bag directory in zstd-compressed MCAP, with message definitions."""

    def __init__(self, path: Path) -> None:
        self.builder = make_message_builder()
        self._writer = rosbag2.Writer(path, version=8, storage_plugin=rosbag2.StoragePlugin.MCAP)
        self._writer.set_compression(rosbag2.CompressionMode.STORAGE, rosbag2.CompressionFormat.ZSTD)
        self._path = path
        self._connections: dict[str, Any] = {}
        self._epoch_ns: int | None = None
        with report_disk_full_errors(path):
            self._writer.open()

    def register_type(self, name: str, definition: str) -> Any:
        """Add a message type from the text of its .msg file, and return its class."""
        types = _get_ros2_typestore()
        types.register(get_types_from_msg(definition, name))
        return types.types[name]

    def write(self, topic: str, message: Any, log_ns: int) -> None:
        # A bag's own clock cannot be negative, so a recording that starts before zero is logged from zero.
        if self._epoch_ns is None:
            self._epoch_ns = min(log_ns, 0)
        types, type_name = _get_ros2_typestore(), message.__msgtype__
        with report_disk_full_errors(self._path):
            if topic not in self._connections:
                self._connections[topic] = self._writer.add_connection(
                    normalize_topic_name(topic), type_name, typestore=types
                )
            data = types.serialize_cdr(message, type_name)
            self._writer.write(self._connections[topic], max(log_ns - self._epoch_ns, 0), data)

    def close(self) -> None:
        with report_disk_full_errors(self._path):
            self._writer.close()


def make_message_builder() -> MessageBuilder:
    return MessageBuilder(_get_ros2_typestore().types.__getitem__)


def make_header(stamp_ns: int, frame_id: str) -> Any:
    if not -(2**31) <= stamp_ns // NANOSECONDS < 2**31:
        raise InputError(f"a stamp of {stamp_ns // NANOSECONDS} seconds does not fit a ROS 2 header")
    types: Any = _get_ros2_typestore().types
    return types["std_msgs/msg/Header"](types["builtin_interfaces/msg/Time"](*divmod(stamp_ns, NANOSECONDS)), frame_id)


def normalize_topic_name(name: str) -> str:
    return "/" + name.lstrip("/")


def _list_storage_files(directory: Path) -> list[Path]:
    return natsorted(path for path in directory.iterdir() if path.suffix in BAG_SUFFIXES and path.is_file())


def _list_parts(path: Path) -> list[Path]:
    """A killed recorder leaves no metadata.yaml, so then each file is read by itself."""
    if not path.is_dir():
        return [path]
    files = _list_storage_files(path)
    return [path] if (path / "metadata.yaml").is_file() and not any(map(is_truncated, files)) else files


def _open_reader(path: Path, stack: ExitStack) -> Any:
    if path.is_file() and is_truncated(path):
        log.warning("%s is truncated; reading its complete messages", path)
        return TruncatedMcapReader(path)
    is_ros1 = path.suffix == ".bag" and path.is_file()
    return stack.enter_context(rosbag1.Reader(path) if is_ros1 else rosbag2.Reader(path))


@cache
def _get_ros2_typestore() -> Typestore:
    """The types that are read here are the same in every distribution, so a bag needs no definitions."""
    types = get_typestore(Stores.ROS2_JAZZY)
    for name, definition in VIDEO_TYPES.items():
        types.register(get_types_from_msg(definition, name))
    return types


@cache
def _get_ros1_typestore() -> Typestore:
    types = get_typestore(Stores.ROS1_NOETIC)
    types.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", TRANSFORMS))
    return types
