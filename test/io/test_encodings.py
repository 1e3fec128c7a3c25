import contextlib
import struct
from itertools import groupby
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from static_ros.errors import InputError
from static_ros.io.bit_depth import BitDepthConverter
from static_ros.io.encodings import decode_color, decode_depth, decode_image, encode_depth

RGB = (200, 120, 40)
Y, U, V = 132, 81, 169  # RGB in limited-range BT.601
ORDERS = {"rgb": [0, 1, 2], "bgr": [2, 1, 0], "rgba": [0, 1, 2, 0], "bgra": [2, 1, 0, 0]}


def make_raw_message(pixels, encoding, padding=0, big_endian=False, width=None, height=None):
    rows = pixels.astype(pixels.dtype.newbyteorder(">" if big_endian else "<"), order="C").reshape(len(pixels), -1)
    rows = np.pad(rows.view(np.uint8), ((0, 0), (0, padding)), constant_values=77)
    size = {"width": width or pixels.shape[1], "height": height or len(pixels)}
    return SimpleNamespace(**size, encoding=encoding, is_bigendian=big_endian, step=rows.shape[1], data=rows.tobytes())


def make_compressed_message(label, pixels, suffix=".png", header=b""):
    return SimpleNamespace(format=label, data=header + cv2.imencode(suffix, pixels)[1].tobytes())


def encode_rvl(depth):
    """Wilson's encoder, one number at a time."""
    numbers, previous = [], 0
    runs = [list(run) for _, run in groupby(depth.ravel().tolist(), bool)]
    runs = [[], *runs] if runs[0][0] else runs
    for zeros, values in zip(runs[::2], [*runs[1::2], []], strict=False):
        numbers += [len(zeros), len(values)]
        for value in values:
            numbers.append(((value - previous) << 1) ^ ((value - previous) >> 31))
            previous = value
    nibbles = ""
    for number in numbers:
        digits = [int(digit) for digit in reversed(f"{number:o}")]
        nibbles += "".join(f"{digit + 8:x}" for digit in digits[:-1]) + str(digits[-1])
    words = np.frombuffer(bytes.fromhex(nibbles + "0" * (-len(nibbles) % 8)), ">u4").astype("<u4")
    data = bytes(12) + struct.pack("<II", *depth.shape[::-1]) + words.tobytes()
    return SimpleNamespace(format="16UC1; compressedDepth rvl", data=data)


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("layout", [*ORDERS, "mono"])
def test_any_size_padding_and_byte_order(layout, bits):
    rng = np.random.default_rng(bits)
    for _ in range(10):
        rgb = rng.integers(0, 256, (*rng.integers(1, 20, 2), 3), np.uint8)
        stored = rgb[..., ORDERS.get(layout, [0])]
        if bits == 16:  # Unequal bytes, so that a wrong byte order shows.
            stored = np.clip(stored.astype(int) * 257 + rng.integers(-99, 99, stored.shape), 0, 65535).astype(np.uint16)
        decoded = decode_color(make_raw_message(stored, f"{layout}{bits}", rng.integers(8), rng.random() < 0.5))
        np.testing.assert_array_equal(decoded, rgb[..., [0, 0, 0]] if layout == "mono" else rgb)


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
def test_low_bits_read_like_8_bits_despite_a_hot_pixel_and_a_dark_frame(bits):
    grey, stream = np.random.default_rng(0).integers(0, 256, (40, 60)), BitDepthConverter()
    grey[0, 0] = 255
    for image in (grey, grey // 20):
        stored = np.rint(image / 255 * (2**bits - 1)).astype(np.uint16)
        stored[0, 0] = 65535
        decoded = decode_color(make_raw_message(stored, "mono16"), stream)
        np.testing.assert_array_equal(decoded[1:, :, 0], image[1:])


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("pattern", ["rggb", "bggr", "gbrg", "grbg"])
def test_bayer(pattern, bits):
    cell = np.reshape([RGB["rgb".index(letter)] for letter in pattern], (2, 2)) * (257 if bits == 16 else 1)
    mosaic = np.tile(cell.astype(f"u{bits // 8}"), (4, 5))
    assert (decode_color(make_raw_message(mosaic, f"bayer_{pattern}{bits}", padding=2)) == RGB).all()


@pytest.mark.parametrize(
    ("encoding", "rows"),
    [
        ("uyvy", [[U, Y, V, Y] * 3] * 4),
        ("yuv422", [[U, Y, V, Y] * 3] * 4),
        ("yuyv", [[Y, U, Y, V] * 3] * 4),
        ("yuv422_yuy2", [[Y, U, Y, V] * 3] * 4),
        ("nv12", [[Y] * 6] * 4 + [[U, V] * 3] * 2),
        ("nv21", [[Y] * 6] * 4 + [[V, U] * 3] * 2),
        ("nv24", [[Y] * 6] * 4 + [[U, V] * 3] * 8),
    ],
)
def test_yuv(encoding, rows):
    message = make_raw_message(np.uint8(rows), encoding, 0 if encoding == "nv24" else 2, width=6, height=4)
    np.testing.assert_allclose(decode_color(message), np.full((4, 6, 3), RGB), atol=3)


@pytest.mark.parametrize(
    ("label", "stored", "suffix"),
    [
        ("jpeg", RGB[::-1], ".jpg"),
        ("rgb8; jpeg compressed bgr8", RGB[::-1], ".jpg"),
        ("rgba8; png compressed bgr8", RGB[::-1], ".png"),
        ("rgb8; jpeg compressed rgb8", RGB, ".jpg"),
        ("rgb8; tiff compressed ", RGB, ".tiff"),
    ],
)
def test_image_transports_compressed_formats(label, stored, suffix):
    decoded = decode_color(make_compressed_message(label, np.full((8, 8, 3), stored, np.uint8), suffix))
    np.testing.assert_allclose(decoded, np.full((8, 8, 3), RGB), atol=3)


@pytest.mark.parametrize("encoding", ["yuv422", "yuv422_yuy2", "rgb8"])
def test_padded_jpeg_in_raw_image_is_decoded(encoding):
    jpeg = cv2.imencode(".jpg", np.full((40, 60, 3), RGB[::-1], np.uint8))[1].ravel()
    message = make_raw_message(np.pad(jpeg, (0, 40 * 60 * 2 - jpeg.size)).reshape(40, 60, 2), encoding)
    np.testing.assert_allclose(decode_color(message), np.full((40, 60, 3), RGB), atol=3)


def test_pixels_that_equal_jpeg_signature_are_not_decoded_as_jpeg():
    rgb = np.random.default_rng(0).integers(0, 256, (40, 60, 3), np.uint8)
    rgb[0, 0] = 0xFF, 0xD8, 0xFF
    np.testing.assert_array_equal(decode_color(make_raw_message(rgb, "rgb8")), rgb)


def test_colour_jpeg_is_decoded_at_reduced_size_and_bayer_jpeg_is_not():
    message = make_compressed_message("jpeg", np.full((240, 320, 3), RGB[::-1], np.uint8), ".jpg")
    decoded = decode_image(message, min_side=70)
    np.testing.assert_allclose(decoded.rgb, np.full((60, 80, 3), RGB), atol=3)
    assert decoded.stored_size == (320, 240)
    mosaic = make_compressed_message("bayer_rggb8; jpeg compressed ", np.zeros((240, 320), np.uint8), ".jpg")
    assert decode_image(mosaic, min_side=70).rgb.shape == (240, 320, 3)


def test_compressed_bayer():
    mosaic = np.tile(np.uint8([[200, 120], [120, 40]]), (4, 4))
    assert (decode_color(make_compressed_message("bayer_rggb8; png compressed ", mosaic)) == RGB).all()


def test_depth_in_every_form():
    millimetres = np.uint16([[0, 500], [2500, 40000]])
    metres = millimetres / np.float32(1000)
    inverse = np.uint16([[0, 20050], [4050, 300]])  # 10000 / metres + 50
    for message in (
        make_raw_message(millimetres, "16UC1", padding=3, big_endian=True),
        make_raw_message(np.where(metres > 0, metres, np.float32("nan")), "32FC1"),
        make_compressed_message("16UC1; compressedDepth png", millimetres, header=bytes(12)),
        make_compressed_message("16UC1; png compressed ", millimetres),
        make_compressed_message("32FC1; compressedDepth", inverse, header=struct.pack("<iff", 0, 10000, 50)),
    ):
        np.testing.assert_allclose(decode_depth(message), metres, rtol=1e-6)


@pytest.mark.parametrize("seed", range(10))
def test_rvl(seed):
    rng = np.random.default_rng(seed)
    depth = rng.integers(1, 65536, rng.integers(1, 30, 2)).astype(np.uint16)
    depth[rng.random(depth.shape) < seed / 9] = 0
    np.testing.assert_allclose(decode_depth(encode_rvl(depth)), depth / 1000, rtol=1e-6)


def test_16uc1_holds_zero_for_what_does_not_fit():
    depth = np.float32([2.5, 65.535, 70, np.inf, -np.inf, np.nan])
    assert encode_depth(depth, "16UC1").tolist() == [2500, 65535, 0, 0, 0, 0]


def test_truncated_messages_are_rejected_and_corrupt_messages_never_crash():
    rng = np.random.default_rng(0)
    rgb, depth = rng.integers(0, 256, (16, 16, 3), np.uint8), rng.integers(1, 5000, (16, 16), np.uint16)
    for decode, message in (
        (decode_color, make_raw_message(rgb, "rgb8")),
        (decode_color, make_compressed_message("jpeg", rgb, ".jpg")),
        (decode_color, make_compressed_message("png", rgb)),
        (decode_depth, make_compressed_message("16UC1; compressedDepth png", depth, header=bytes(12))),
        (decode_depth, encode_rvl(depth)),
    ):
        complete_data = message.data
        for _ in range(40):
            message.data = complete_data[: rng.integers(len(complete_data) - 16)]
            with pytest.raises(InputError):
                decode(message)
            message.data = bytearray(complete_data)
            message.data[rng.integers(len(complete_data))] = rng.integers(256)
            with contextlib.suppress(InputError):
                assert decode(message).size


@pytest.mark.parametrize(
    ("message", "expected_message"),
    [
        (make_raw_message(np.zeros((2, 2), np.float32), "32FC1"), "32FC1"),
        (make_raw_message(np.zeros((2, 3, 2), np.uint8), "yuyv"), "even width"),
        (make_compressed_message("png", np.zeros((1, 9000), np.uint8)), "limit"),
        (make_compressed_message("16UC1; compressedDepth png", np.zeros((2, 2), np.uint16)), "holds depth"),
        (SimpleNamespace(format="h264", data=bytes(99)), "h264"),
    ],
)
def test_unsupported_image_error_names_reason(message, expected_message):
    with pytest.raises(InputError, match=expected_message):
        decode_color(message)
