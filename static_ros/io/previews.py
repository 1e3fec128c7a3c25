"""Visualizations of the estimator's output. All are uint8 RGB."""

import math
from pathlib import Path

import cv2
import numpy as np

from static_ros.camera import Size, resize_image
from static_ros.io.colormap import colorize_depth, compute_depth_range
from static_ros.io.encodings import colorize_normals
from static_ros.io.messages import FrameMaps
from static_ros.io.videos import VideoWriter

TILE_PIXELS = 320 * 240


def compute_tile_size(width: int, height: int) -> Size:
    """Even sides, as video codecs need."""
    scale = math.sqrt(TILE_PIXELS / (width * height))
    return 2 * max(round(width * scale / 2), 1), 2 * max(round(height * scale / 2), 1)


def draw_label(image: np.ndarray, label: str) -> np.ndarray:
    """Draws along the top of `image`, in place."""
    image[:18] //= 3
    return cv2.putText(image, label, (4, 13), cv2.FONT_HERSHEY_SIMPLEX, 0.42, (255, 255, 255), 1, cv2.LINE_AA)


class Preview:
    """Image, depth, normals and mask, two by two. The depth colours' range only ever widens, so flicker shows."""

    def __init__(self) -> None:
        self._limits = math.inf, 0.0

    def render_image(self, maps: FrameMaps) -> np.ndarray:
        size = compute_tile_size(*maps.camera.size)
        depth, normals, mask = (
            cv2.resize(values, size, interpolation=cv2.INTER_NEAREST)
            for values in (maps.depth, maps.normals, maps.mask.view(np.uint8))
        )
        near, far = compute_depth_range(depth)
        near, far = min(near, self._limits[0]), max(far, self._limits[1])
        if np.isfinite(depth).any():
            self._limits = near, far
        color = resize_image(maps.color, size).copy()
        masked = color // 3
        masked[mask > 0] = 255
        tiles = {
            "image": color,
            f"depth: red {near:g} m, blue {far:g} m": colorize_depth(depth, (near, far)),
            "normals": colorize_normals(normals),
            "mask": masked,
        }
        images = [draw_label(tile, label) for label, tile in tiles.items()]
        return np.vstack([np.hstack(images[:2]), np.hstack(images[2:])])


class PreviewVideo:
    """A video at the size of its first image."""

    def __init__(self, path: Path, fps: float) -> None:
        self._path, self._fps = path, min(max(fps, 1), 60)
        self._preview = Preview()
        self._writer: VideoWriter | None = None

    def add(self, maps: FrameMaps) -> None:
        image = self._preview.render_image(maps)
        if self._writer is None:
            self._size = image.shape[1], image.shape[0]
            self._writer = VideoWriter(self._path, self._fps, self._size)
        self._writer.add(_letterbox(image, self._size))

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()


def _letterbox(image: np.ndarray, size: Size) -> np.ndarray:
    height, width = image.shape[:2]
    if (width, height) == size:
        return image
    scale = min(size[0] / width, size[1] / height)
    fitted = resize_image(image, (max(int(width * scale), 1), max(int(height * scale), 1)))
    return np.pad(fitted, ((0, size[1] - fitted.shape[0]), (0, size[0] - fitted.shape[1]), (0, 0)))
