"""Reads and writes image files."""

from io import BytesIO
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from natsort import natsorted, ns
from PIL import Image

from static_ros.camera import Size, check_image_size
from static_ros.errors import InputError
from static_ros.files import write_atomically
from static_ros.io.bit_depth import BitDepthConverter

IMAGE_SUFFIXES = {".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
JPEG_SIGNATURE = b"\xff\xd8\xff"
_MAX_NETWORK_SIDE_PX = 960  # exceeds the longer side of every model's input
REDUCED_DECODE_FLAGS = {8: cv2.IMREAD_REDUCED_COLOR_8, 4: cv2.IMREAD_REDUCED_COLOR_4, 2: cv2.IMREAD_REDUCED_COLOR_2}


class DecodedImage(NamedTuple):
    rgb: np.ndarray
    downscale_factor: int = 1

    @property
    def stored_size(self) -> Size:
        return self.rgb.shape[1] * self.downscale_factor, self.rgb.shape[0] * self.downscale_factor


def compute_min_decode_side(output_size: int) -> int:
    """Return the longer side at which an image is sufficient for the network and the outputs. 0 is the full size."""
    return output_size and max(output_size, _MAX_NETWORK_SIDE_PX)


def select_downscale_factor(size: Size, min_side: int) -> int:
    """Return the largest of 8, 4 and 2 that divides both sides and keeps the longer >= `min_side`, or else 1."""
    exact = (factor for factor in REDUCED_DECODE_FLAGS if size[0] % factor == size[1] % factor == 0)
    return next((factor for factor in exact if max(size) >= factor * min_side > 0), 1)


def list_images(directory: Path) -> list[Path]:
    """Return the images in natural order (2 before 10), without hidden files such as macOS's `._` files."""
    images = [
        path
        for path in directory.iterdir()
        if path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".") and not path.is_dir()
    ]
    # Names such as 1305031102.25 are timestamps, whose fractional parts must not be compared as integers.
    if all(path.stem.replace(".", "", 1).isdecimal() and "." in path.stem for path in images):
        return sorted(images, key=lambda path: float(path.stem))
    return natsorted(images, key=lambda path: path.stem, alg=ns.IGNORECASE)


def read_rgb(path: Path) -> np.ndarray:
    """uint8 HxWx3, rotated according to its EXIF orientation."""
    return read_image(path).rgb


def read_image(path: Path, min_side: int = 0, bit_depth: BitDepthConverter | None = None) -> DecodedImage:
    """As `read_rgb`, but decode a JPEG file at a reduced size whose longer side is at least `min_side`."""
    data, size = _read_file(path)
    factor = select_downscale_factor(size, min_side) if data.startswith(JPEG_SIGNATURE) else 1
    pixels = _decode_pixels(path, data, REDUCED_DECODE_FLAGS.get(factor, cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH))
    if pixels.dtype not in (np.uint8, np.uint16):
        raise InputError(f"{path} holds {pixels.dtype} samples, but 8 or 16 bits are required.")
    return DecodedImage(
        cv2.cvtColor((bit_depth or BitDepthConverter()).convert_to_8_bits(pixels), cv2.COLOR_BGR2RGB), factor
    )


def read_depth_png(path: Path, units_per_metre: float) -> np.ndarray:
    stored = _decode_pixels(path, _read_file(path)[0], cv2.IMREAD_UNCHANGED)
    if stored.dtype != np.uint16 or stored.ndim != 2:
        raise InputError(f"{path} is not a depth image: it needs one 16-bit channel.")
    return stored.astype(np.float32) / np.float32(units_per_metre)


def write_png(path: Path, pixels: np.ndarray) -> None:
    """One channel of 8 or 16 bits, or RGB."""
    stored = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR) if pixels.ndim == 3 else pixels
    write_atomically(path, cv2.imencode(".png", stored)[1].tobytes())


def _read_file(path: Path) -> tuple[bytes, Size]:
    if not path.is_file():
        raise InputError(f"{path} is missing.")
    data = path.read_bytes()
    try:
        with Image.open(BytesIO(data)) as header:  # so that a huge image is refused before it is decoded
            check_image_size(*header.size)
    except (InputError, Image.DecompressionBombError) as error:
        raise InputError(f"{path}: {error}") from error
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is corrupt, or not an image.") from error
    return data, header.size


def _decode_pixels(path: Path, data: bytes, flags: int) -> np.ndarray:
    # imread would fill a truncated JPEG with grey; imdecode rejects it.
    image = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    if image is None:
        raise InputError(f"{path} is corrupt, or not an image.")
    return image
