"""Wilson's run-length, variable-length depth code, as compressed_depth_image_transport frames it."""

import struct

import numpy as np

from static_ros.camera import check_image_size
from static_ros.errors import InputError

_CORRUPT = "the RVL depth image is truncated or corrupt"


def decode_rvl(data: bytes) -> np.ndarray:
    """uint16 HxW. After the size come, in turn: a count of zeros, a count of values, and those values' differences."""
    if len(data) < 12 or len(data) % 4:
        raise InputError(_CORRUPT)
    width, height = struct.unpack_from("<II", data)
    check_image_size(width, height)
    numbers = _decode_numbers(np.frombuffer(data, "<u4", offset=8))
    measured = np.zeros(width * height, bool)
    is_difference = np.zeros(numbers.size, bool)
    pixel = position = 0
    while pixel < measured.size and position + 2 <= numbers.size:
        zeros, count = numbers[position : position + 2].tolist()
        pixel, position = pixel + zeros + count, position + 2 + count
        measured[pixel - count : pixel] = is_difference[position - count : position] = True
    if pixel != measured.size or position > numbers.size:
        raise InputError(_CORRUPT)
    zigzag = numbers[is_difference]
    depth = np.zeros(measured.size, np.uint16)
    depth[measured] = np.cumsum((zigzag >> 1) ^ -(zigzag & 1))
    return depth.reshape(height, width)


def _decode_numbers(words: np.ndarray) -> np.ndarray:
    """Each nibble gives three bits, lowest first. Its top bit says that another follows."""
    nibbles = (words[:, None].astype(np.int64) >> np.arange(28, -1, -4)).ravel() & 15
    is_first = np.r_[True, nibbles[:-1] < 8]
    starts = np.flatnonzero(is_first)
    nibble_index = np.arange(nibbles.size) - starts[np.cumsum(is_first) - 1]
    if nibble_index.max() > 10:
        raise InputError(_CORRUPT)
    return np.add.reduceat((nibbles & 7) << 3 * nibble_index, starts)
