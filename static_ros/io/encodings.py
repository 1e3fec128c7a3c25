"""Decodes and encodes the pixels of Image and CompressedImage messages, from rclpy or from a bag reader."""

import struct
from contextlib import suppress
from io import BytesIO
from typing import Any

import cv2
import numpy as np
from PIL import Image

from static_ros.camera import check_image_size
from static_ros.errors import InputError
from static_ros.io.bit_depth import BitDepthConverter
from static_ros.io.images import JPEG_SIGNATURE, REDUCED_DECODE_FLAGS, DecodedImage, select_downscale_factor
from static_ros.io.rvl import decode_rvl
from static_ros.io.video_packets import VideoImage
from static_ros.io.videos import convert_video_frame

MILLIMETRES_PER_METRE = 1000

# Channels, and the conversion to RGB. OpenCV names a Bayer pattern after its second row.
_LAYOUTS = {
    "rgb": (3, None),
    "bgr": (3, cv2.COLOR_BGR2RGB),
    "rgba": (4, cv2.COLOR_RGBA2RGB),
    "bgra": (4, cv2.COLOR_BGRA2RGB),
    "mono": (1, cv2.COLOR_GRAY2RGB),
    "bayer_rggb": (1, cv2.COLOR_BayerBG2RGB),
    "bayer_bggr": (1, cv2.COLOR_BayerRG2RGB),
    "bayer_gbrg": (1, cv2.COLOR_BayerGR2RGB),
    "bayer_grbg": (1, cv2.COLOR_BayerGB2RGB),
}
_INTERLEAVED: dict[str, tuple[str, int, int | None]] = {
    **{f"{name}{bits}": (f"u{bits // 8}", *layout) for name, layout in _LAYOUTS.items() for bits in (8, 16)},
    "uyvy": ("u1", 2, cv2.COLOR_YUV2RGB_UYVY),
    "yuyv": ("u1", 2, cv2.COLOR_YUV2RGB_YUY2),
}
# Older names, and OpenCV's matrix types in OpenCV's channel order. 16UC1 is left out because it means depth.
_ALIASES = {
    "yuv422": "uyvy",
    "yuv422_yuy2": "yuyv",
    **dict.fromkeys(("mono10", "mono12", "mono14"), "mono16"),
    "8uc1": "mono8",
    "8uc3": "bgr8",
    "8uc4": "bgra8",
    "16uc3": "bgr16",
    "16uc4": "bgra16",
}
_TWO_PLANE = {"nv12": cv2.COLOR_YUV2RGB_NV12, "nv21": cv2.COLOR_YUV2RGB_NV21, "nv24": None}
# Limited-range BT.601, which OpenCV applies to the other YUV encodings.
_YUV_TO_RGB = np.array([[1.164, 0, 1.596, -222.9], [1.164, -0.391, -0.813, 135.5], [1.164, 2.018, 0, -276.9]])
_DEPTH_TYPES = {"16uc1": "u2", "mono16": "u2", "32fc1": "f4", "64fc1": "f8"}


def decode_color(message: Any, bit_depth: BitDepthConverter | None = None) -> np.ndarray:
    """As `decode_image`, at the full size."""
    return decode_image(message, bit_depth).rgb


def decode_image(message: Any, bit_depth: BitDepthConverter | None = None, min_side: int = 0) -> DecodedImage:
    """Decode to uint8 HxWx3 RGB, which may share the message's memory.

    Pass the same `bit_depth` for each image of a stream. JPEG and video are downscaled towards `min_side`.
    """
    bit_depth = bit_depth or BitDepthConverter()
    if isinstance(message, VideoImage):
        return convert_video_frame(message.frame, min_side)
    if hasattr(message, "format"):
        return _decode_compressed_color(bytes(message.data), message.format, bit_depth, min_side)
    if _contains_jpeg(message):
        return _decode_compressed_color(bytes(message.data), "jpeg", bit_depth, min_side)
    return DecodedImage(_decode_raw_color(message, bit_depth))


def _contains_jpeg(message: Any) -> bool:
    """usb_cam's raw_mjpeg mode publishes a padded JPEG file in an Image with a YUV encoding."""
    if bytes(message.data[: len(JPEG_SIGNATURE)]) == JPEG_SIGNATURE:
        # Bright pixels can equal the signature, but not a complete header.
        with suppress(OSError, ValueError, Image.DecompressionBombError), Image.open(BytesIO(message.data)):
            return True
    return False


def _decode_raw_color(message: Any, bit_depth: BitDepthConverter) -> np.ndarray:
    encoding = _normalize_encoding(message.encoding)
    if encoding in _TWO_PLANE:
        return _decode_two_planes(message, encoding)
    if encoding not in _INTERLEAVED:
        raise InputError(f"cannot read encoding {message.encoding!r} as a colour, mono, Bayer or YUV image")
    sample_type, channels, _ = _INTERLEAVED[encoding]
    return _convert_to_rgb(_read_pixels(message, sample_type, channels), encoding, bit_depth)


def decode_depth(message: Any) -> np.ndarray:
    """float32 HxW metres, with 0 wherever there is no finite measurement."""
    if hasattr(message, "format"):
        stored = _decode_compressed_depth(message)
    elif message.encoding.lower() in _DEPTH_TYPES:
        stored = _read_pixels(message, _DEPTH_TYPES[message.encoding.lower()], 1)[..., 0]
    else:
        raise InputError(f"cannot read encoding {message.encoding!r} as depth: expected 16UC1 or 32FC1")
    metres = stored / MILLIMETRES_PER_METRE if stored.dtype == np.uint16 else stored
    return np.where(np.isfinite(metres) & (metres > 0), metres, 0).astype(np.float32)


def encode_depth(depth: np.ndarray, encoding: str) -> np.ndarray:
    """REP 118: 32FC1 holds metres. 16UC1 holds millimetres, and 0 for whatever does not fit."""
    if encoding == "32FC1":
        return depth.astype(np.float32, copy=False)
    if encoding != "16UC1":
        raise InputError(f"the depth encoding must be 32FC1 or 16UC1, not {encoding!r}")
    millimetres = np.rint(depth * MILLIMETRES_PER_METRE)
    return np.where((millimetres > 0) & (millimetres < 2**16), millimetres, 0).astype(np.uint16)


def colorize_normals(normals: np.ndarray) -> np.ndarray:
    """RGB = (1 - normal) / 2: a wall ahead is blue, and the floor green."""
    return cv2.convertScaleAbs(normals, alpha=-127.5, beta=127.5)


def _normalize_encoding(encoding: str) -> str:
    name = encoding.strip().lower()
    return _ALIASES.get(name, name)


def _read_rows(data: Any, count: int, step: int, row_bytes: int, offset: int = 0) -> np.ndarray:
    """`count` rows of bytes, `step` apart, without their padding."""
    buffer = np.frombuffer(data, np.uint8)
    if step < row_bytes:
        raise InputError(f"the image's step is {step} bytes, but a row needs {row_bytes}")
    if buffer.size < offset + count * step:
        raise InputError(f"the image is truncated: {buffer.size} bytes of {offset + count * step}")
    return buffer[offset : offset + count * step].reshape(count, step)[:, :row_bytes]


def _read_pixels(message: Any, sample_type: str, channels: int) -> np.ndarray:
    check_image_size(message.width, message.height)
    stored = np.dtype((">" if message.is_bigendian else "<") + sample_type)
    rows = _read_rows(message.data, message.height, message.step, message.width * channels * stored.itemsize)
    samples = np.ascontiguousarray(rows).view(stored).astype(sample_type, copy=False)
    return samples.reshape(message.height, message.width, channels)


def _convert_to_rgb(pixels: np.ndarray, encoding: str, bit_depth: BitDepthConverter) -> np.ndarray:
    _, channels, conversion = _INTERLEAVED[encoding]
    if channels == 2 and pixels.shape[1] % 2:
        raise InputError(f"a {encoding} image needs an even width, not {pixels.shape[1]}")
    pixels = bit_depth.convert_to_8_bits(pixels)
    return pixels if conversion is None else cv2.cvtColor(pixels, conversion)


def _decode_two_planes(message: Any, encoding: str) -> np.ndarray:
    width, height, step, conversion = message.width, message.height, message.step, _TWO_PLANE[encoding]
    check_image_size(width, height)
    bytes_per_pixel = 3 if conversion is None else 1.5
    # Some drivers give the luma plane's stride as the step; others keep to size = step * height.
    if len(message.data) == step * height and step >= width * bytes_per_pixel:
        step = int(step / bytes_per_pixel)
    if conversion is None:
        luma = _read_rows(message.data, height, step, width)
        chroma = _read_rows(message.data, height, 2 * step, 2 * width, offset=height * step)
        return cv2.transform(np.dstack([luma, chroma.reshape(height, width, 2)]), _YUV_TO_RGB)
    if width % 2 or height % 2:
        raise InputError(f"an {encoding} image needs an even size, not {width}x{height}")
    return cv2.cvtColor(_read_rows(message.data, height * 3 // 2, step, width), conversion)


def _decompress(data: bytes, label: str, min_side: int = 0) -> tuple[np.ndarray, int]:
    """Return the pixels, in OpenCV's channel order, and the factor by which they are downscaled."""
    try:
        with Image.open(BytesIO(data), formats=("JPEG", "PNG", "TIFF", "WEBP", "BMP")) as header:
            size, is_jpeg = header.size, header.format == "JPEG"
            # A single-channel JPEG may be a Bayer mosaic, which downscaling would destroy.
            factor = select_downscale_factor(size, min_side) if is_jpeg and header.mode == "RGB" else 1
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read the {label!r} image as JPEG, PNG or TIFF: {error}") from error
    check_image_size(*size)
    # OpenCV 4 fills in the rest of a JPEG whose last scan has no end marker.
    is_truncated = is_jpeg and data.rfind(b"\xff\xd9") < data.rfind(b"\xff\xda")
    flags = REDUCED_DECODE_FLAGS[factor] | cv2.IMREAD_IGNORE_ORIENTATION if factor > 1 else cv2.IMREAD_UNCHANGED
    pixels = None if is_truncated else cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    if pixels is None:
        raise InputError(f"the {label!r} image is truncated or corrupt")
    return pixels, factor


def _decode_compressed_color(data: bytes, label: str, bit_depth: BitDepthConverter, min_side: int) -> DecodedImage:
    """image_transport's format is "ORIGINAL; CODEC compressed STORED", without STORED where nothing was converted."""
    original, _, transport = label.partition(";")
    if "compressedDepth" in transport or original.strip().upper() in ("16UC1", "32FC1"):
        raise InputError(f"format {label!r} holds depth, not a colour image")
    pixels, factor = _decompress(data, label, min_side)
    pixels = np.atleast_3d(pixels)
    if pixels.dtype not in (np.uint8, np.uint16):
        raise InputError(f"cannot read the {pixels.dtype} samples of a {label!r} image as colour")
    encoding = _normalize_encoding(transport.partition("compressed")[2].strip() or original) if transport else ""
    if encoding not in _INTERLEAVED or _INTERLEAVED[encoding][1] != pixels.shape[2]:
        encoding = {1: "mono8", 3: "bgr8", 4: "bgra8"}[pixels.shape[2]]
    return DecodedImage(_convert_to_rgb(pixels, encoding, bit_depth), factor)


def _decode_compressed_depth(message: Any) -> np.ndarray:
    data = bytes(message.data)
    # The plain compressed transport can carry depth too. Only compressedDepth puts a header before the image.
    has_header = "compressedDepth" in message.format or data.startswith(b"\x89PNG", 12)
    payload = data[12:] if has_header else data
    stored = decode_rvl(payload) if message.format.endswith("rvl") else _decompress(payload, message.format)[0]
    if stored.ndim != 2 or stored.dtype not in (np.uint16, np.float32):
        raise InputError(f"the {message.format!r} image is not depth: it needs one 16-bit or float channel")
    if not (has_header and message.format.startswith("32FC1")):
        return stored
    scale, shift = struct.unpack_from("<ff", data, 4)
    return np.divide(scale, stored - shift, out=np.zeros(stored.shape), where=stored > max(shift, 0))
