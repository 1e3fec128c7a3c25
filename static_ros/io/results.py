"""The files that `static-ros run` writes."""

import csv
from collections.abc import Callable, Collection
from decimal import Decimal
from io import BytesIO
from pathlib import Path
from typing import Protocol

import numpy as np

from static_ros.camera import Camera
from static_ros.files import escape_spreadsheet_cell, report_disk_full_errors, write_atomically
from static_ros.io.encodings import encode_depth
from static_ros.io.images import write_png
from static_ros.io.messages import FrameMaps, compute_point_cloud
from static_ros.io.previews import Preview, PreviewVideo
from static_ros.io.result_directory import ResultDirectory

INDEX, CAMERAS, BAG, FOXGLOVE_LAYOUT = "frames.csv", "cameras/", "bag/", "foxglove_layout.json"
PREVIEW_VIDEO, PREVIEW_IMAGE, PREVIEWS = "preview.mp4", "preview.png", "previews/"
BAG_FILES = ("bag/bag.mcap", "bag/metadata.yaml")
_COLUMNS = ("name", "stamp", "camera", "key_frame", "scale_source", "scale_correction", "blind")

_PLY_VERTEX = np.dtype([("xyz", "<f4", 3), ("rgb", "u1", 3)])
_PLY_HEADER = """ply
format binary_little_endian 1.0
element vertex {}
property float x
property float y
property float z
property uchar red
property uchar green
property uchar blue
end_header
"""


class Result(FrameMaps, Protocol):
    """What the index reads of a DepthResult, besides its maps."""

    @property
    def key_frame(self) -> bool: ...
    @property
    def scale_source(self) -> str: ...
    @property
    def scale_correction(self) -> float: ...


def write_ply(path: Path, maps: FrameMaps) -> None:
    points, colors = compute_point_cloud(maps)
    vertices = np.empty(len(points), _PLY_VERTEX)
    vertices["xyz"], vertices["rgb"] = points, colors
    write_atomically(path, _PLY_HEADER.format(len(points)).encode() + vertices.tobytes())


def write_npy(path: Path, values: np.ndarray) -> None:
    content = BytesIO()  # NumPy's own writing does not say that the disk is full
    np.save(content, values)
    write_atomically(path, content.getvalue())


# A directory for each kind of map: its file suffix and its writer.
MAP_DIRECTORIES: dict[str, tuple[str, Callable[[Path, FrameMaps], None]]] = {
    "depth/": (".npy", lambda path, maps: write_npy(path, maps.depth)),
    "depth_png/": (".png", lambda path, maps: write_png(path, encode_depth(maps.depth, "16UC1"))),
    "uncertainty/": (".npy", lambda path, maps: write_npy(path, maps.uncertainty)),
    "normals/": (".npy", lambda path, maps: write_npy(path, maps.normals)),
    "masks/": (".png", lambda path, maps: write_png(path, maps.mask * np.uint8(255))),
    "clouds/": (".ply", write_ply),
    PREVIEWS: (".png", lambda path, maps: write_png(path, Preview().render_image(maps))),
}


class ResultWriter:
    """Prepares `directory`. Writes INDEX, CAMERAS, and the MAP_DIRECTORIES and previews that are in `names`."""

    def __init__(self, directory: ResultDirectory, names: Collection[str], fps: float | None) -> None:
        self._directory, self._names = directory, names
        self._maps = {name: kind for name, kind in MAP_DIRECTORIES.items() if name in names}
        self._cameras: dict[Camera, str] = {}
        path = directory.prepare_directory()
        for name in (*self._maps, CAMERAS):
            (path / name).mkdir(exist_ok=True)
        self._add_row(_COLUMNS)
        self._video = PreviewVideo(path / PREVIEW_VIDEO, fps) if fps and PREVIEW_VIDEO in names else None

    def add(self, name: str, stamp_ns: int, result: Result) -> None:
        for directory, (suffix, write) in self._maps.items():
            write(self._directory.register_file(f"{directory}{name}{suffix}"), result)
        if self._video:
            self._video.add(result)
        if PREVIEW_IMAGE in self._names:
            write_png(self._directory.path / PREVIEW_IMAGE, Preview().render_image(result))
        frame = (
            escape_spreadsheet_cell(name),
            f"{Decimal(stamp_ns).scaleb(-9):f}",
            self._write_camera_file(result.camera),
        )
        scale = result.scale_source, f"{result.scale_correction:.4f}"
        self._add_row((*frame, int(result.key_frame), *scale, result.blind or ""))

    def close(self) -> None:
        if self._video:
            self._video.close()

    def _add_row(self, cells: Collection[object]) -> None:
        path = self._directory.path / INDEX
        with report_disk_full_errors(path), path.open("a", encoding="utf-8", errors="replace", newline="") as index:
            csv.writer(index).writerow(cells)

    def _write_camera_file(self, camera: Camera) -> str:
        if camera not in self._cameras:
            self._cameras[camera] = f"{CAMERAS}{len(self._cameras)}.yaml"
            camera.to_yaml(self._directory.register_file(self._cameras[camera]))
        return self._cameras[camera]
