"""Recovers the complete messages of a truncated MCAP file, such as that of a killed recorder."""

import struct
from collections import Counter
from collections.abc import Collection, Iterator
from io import SEEK_END, BytesIO
from pathlib import Path
from typing import BinaryIO, NamedTuple

import lz4.frame
import zstandard
from mcap.data_stream import ReadDataStream
from mcap.opcode import Opcode
from mcap.records import Channel, Message, Schema

MAGIC = b"\x89MCAP0\r\n"
_RECORD_START = struct.Struct("<BQ")  # opcode, length
_CHUNK_START = struct.Struct("<28xI")  # times, size and checksum, then the length of the compression's name


class Connection(NamedTuple):
    id: int
    topic: str
    msgtype: str
    msgcount: int


def is_truncated(path: Path) -> bool:
    with path.open("rb") as file:
        if file.read(len(MAGIC)) != MAGIC:
            return False
        file.seek(-len(MAGIC), SEEK_END)
        return file.tell() == 0 or file.read() != MAGIC


class TruncatedMcapReader:
    """Implements the interface of a rosbags reader without the index at the end of the file."""

    def __init__(self, path: Path) -> None:
        self._path = path
        types, channels, counts = {}, {}, Counter[int]()
        for record in self._read_records():
            if isinstance(record, Schema):
                types[record.id] = record.name
            elif isinstance(record, Channel):
                channels[record.id] = record
            else:
                counts[record.channel_id] += 1
        self.connections = [
            Connection(key, channel.topic, types.get(channel.schema_id, ""), counts[key])
            for key, channel in channels.items()
        ]

    def messages(self, connections: Collection[Connection]) -> Iterator[tuple[Connection, int, bytes]]:
        requested = {connection.id: connection for connection in connections}
        for record in self._read_records():
            if isinstance(record, Message) and record.channel_id in requested:
                yield requested[record.channel_id], record.log_time, record.data

    def _read_records(self) -> Iterator[Schema | Channel | Message]:
        with self._path.open("rb") as file:
            file.seek(len(MAGIC))
            yield from _read_complete_records(file, self._path.stat().st_size)


def _read_complete_records(stream: BinaryIO, end: int) -> Iterator[Schema | Channel | Message]:
    while end - stream.tell() >= _RECORD_START.size:
        opcode, length = _RECORD_START.unpack(stream.read(_RECORD_START.size))
        body = stream.read(min(length, end - stream.tell()))
        if opcode == Opcode.CHUNK:
            content = _decompress_chunk(body)
            yield from _read_complete_records(BytesIO(content), len(content))
        elif len(body) < length or opcode == 0:  # a power failure can leave zero-filled blocks
            return
        elif opcode == Opcode.SCHEMA:
            yield Schema.read(ReadDataStream(BytesIO(body)))
        elif opcode == Opcode.CHANNEL:
            yield Channel.read(ReadDataStream(BytesIO(body)))
        elif opcode == Opcode.MESSAGE:
            yield Message.read(ReadDataStream(BytesIO(body)), length)


def _decompress_chunk(body: bytes) -> bytes:
    """Decompress a possibly partial chunk. The mcap library rejects one, and a chunk can contain many frames."""
    if len(body) < _CHUNK_START.size:
        return b""
    name_end = _CHUNK_START.size + _CHUNK_START.unpack_from(body)[0]
    compression, data = body[_CHUNK_START.size : name_end], body[name_end + 8 :]
    try:
        if compression == b"zstd":
            return zstandard.ZstdDecompressor().decompressobj().decompress(data)
        return lz4.frame.LZ4FrameDecompressor().decompress(data) if compression == b"lz4" else data
    except (zstandard.ZstdError, RuntimeError):  # the data is corrupt as well as truncated
        return b""
