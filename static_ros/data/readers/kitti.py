"""KITTI raw: `DATE/DRIVE_sync/image_02/data/N.png`, with its lidar scans or the annotated depth maps."""

import re
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np

from static_ros.camera import Camera
from static_ros.data.readers.options import DatasetOptions, read_rows
from static_ros.data.scene import OUTDOOR_RANGE, FrameFiles, Scene
from static_ros.errors import InputError
from static_ros.geometry.point_cloud import points_to_depth
from static_ros.io.images import read_depth_png

FPS = 10.0
UNITS_PER_METRE = 256
GARG_CROP = (0.40810811, 0.99189189, 0.03594771, 0.96405229)
CAMERAS = "calib_cam_to_cam.txt"

# "DATE/DRIVE/image_02/data/N.png DEPTH FOCAL" as in BTS's lists, or "DATE/DRIVE N l" as in Monodepth2's.
_SPLIT_LINE = re.compile(r"/?([^/ ]+/[^/ ]+)(?:/image_0([23])/data/(\d+)\.\w+( None)?| (\d+) ([lr])$)")

Listing = dict[tuple[Path, str], dict[int, bool]]
"""For each drive and camera: the frame numbers, and whether each should have a reference."""


def find_scenes(root: Path, options: DatasetOptions) -> list[Scene]:
    """`root` is a drive, a date, the directory of dates, or its parent."""
    root = root.resolve()
    patterns = ("image_02", "*/image_02", "*/*/image_02", "*/*/*/image_02")
    found = (images.parent for pattern in patterns for images in root.glob(pattern) if (images / "data").is_dir())
    drives = sorted(found)
    if not drives:
        return []
    dates = drives[0].parents[1]
    annotated = _find_annotated_directory(dates, options)
    listing = (
        _read_split(dates, options.split, annotated is not None) if options.split else _list_frames(drives, annotated)
    )
    lead_in = options.lead_in if options.split else 0
    return [_read_scene(*key, frames, annotated, lead_in) for key, frames in sorted(listing.items()) if frames]


def read_scan(path: Path, camera: Camera, transform: np.ndarray) -> np.ndarray:
    """A scan holds x, y, z and reflectance as float32."""
    if not path.is_file():
        raise InputError(f"{path} is missing.")
    data = path.read_bytes()
    if not data or len(data) % 16:
        raise InputError(f"{path} is corrupt, or not a Velodyne scan.")
    return points_to_depth(np.frombuffer(data, "<f4").reshape(-1, 4)[:, :3], camera, transform)


def _find_annotated_directory(dates: Path, options: DatasetOptions) -> Path | None:
    if options.kitti_depth == "lidar":
        return None
    default_paths = [dates / "data_depth_annotated", dates.parent / "data_depth_annotated", dates]
    candidates = [options.kitti_annotated] if options.kitti_annotated else default_paths
    for directory in candidates:
        if any(directory.glob("*/proj_depth")) or any(directory.glob("*/*/proj_depth")):
            return directory
    if options.kitti_depth == "annotated" or options.kitti_annotated:
        raise InputError(f"KITTI's annotated depth maps are not in {' or '.join(map(str, candidates))}.")
    return None


def _read_split(dates: Path, split: Path, is_annotated: bool) -> Listing:
    listing: Listing = defaultdict(dict)
    for line in map(" ".join, read_rows(split)):
        match = _SPLIT_LINE.match(line)
        if not match:
            raise InputError(f"{split} is not a KITTI split list: cannot read the line {line!r}")
        drive, camera, number, unannotated, short_number, side = match.groups()
        key = dates / drive, f"0{camera or (2 if side == 'l' else 3)}"
        listing[key][int(number or short_number)] = not (is_annotated and unannotated)
    return listing


def _list_frames(drives: list[Path], annotated: Path | None) -> Listing:
    """Some frames have no scan, and the first and last five of a drive no annotated map."""
    listing: Listing = {}
    for drive in drives:
        numbers = [int(image.stem) for image in drive.glob("image_02/data/*.png") if image.stem.isdecimal()]
        listing[drive, "02"] = {number: _get_depth_path(drive, "02", number, annotated).is_file() for number in numbers}
    return listing


def _get_depth_path(drive: Path, camera: str, number: int, annotated: Path | None) -> Path:
    if annotated is None:
        return drive / f"velodyne_points/data/{number:010d}.bin"
    # The download divides the drives between train and val; the usual split lists expect them merged.
    directories = [annotated / part / drive.name for part in ("train", "val", "")]
    directory = next(filter(Path.is_dir, directories), directories[-1])
    return directory / f"proj_depth/groundtruth/image_{camera}/{number:010d}.png"


def _read_scene(drive: Path, index: str, frames: dict[int, bool], annotated: Path | None, lead_in: int) -> Scene:
    def image(number: int) -> Path:
        return drive / f"image_{index}/data/{number:010d}.png"

    earlier = {number - back for number in frames for back in range(1, lead_in + 1)}
    frames = {number: False for number in earlier if image(number).is_file()} | frames
    projection = _read_numbers(drive.parent / CAMERAS, f"P_rect_{index}", 12).reshape(3, 4)
    width, height = _read_numbers(drive.parent / CAMERAS, f"S_rect_{index}", 2)
    camera = Camera.pinhole(width, height, projection[0, 0], projection[1, 1], projection[0, 2], projection[1, 2])
    files = [
        FrameFiles(
            image(number), camera, number / FPS, _get_depth_path(drive, index, number, annotated) if scored else None
        )
        for number, scored in sorted(frames.items())
    ]
    read_depth = (
        partial(read_depth_png, units_per_metre=UNITS_PER_METRE)
        if annotated
        else partial(read_scan, camera=camera, transform=_read_lidar_to_camera(drive.parent, projection))
    )
    name = drive.name if index == "02" else f"{drive.name}_right"
    return Scene(name, files, read_depth, FPS, OUTDOOR_RANGE, GARG_CROP)


def _read_lidar_to_camera(date: Path, projection: np.ndarray) -> np.ndarray:
    """Into camera 0, through its rectification, then along the baseline that the projection matrix holds."""
    rectify = _read_numbers(date / CAMERAS, "R_rect_00", 9).reshape(3, 3)
    lidar = date / "calib_velo_to_cam.txt"
    transform = np.eye(4)
    transform[:3, :3] = rectify @ _read_numbers(lidar, "R", 9).reshape(3, 3)
    transform[:3, 3] = rectify @ _read_numbers(lidar, "T", 3) + np.linalg.solve(projection[:, :3], projection[:, 3])
    return transform


def _read_numbers(path: Path, key: str, count: int) -> np.ndarray:
    tokens = next((row[1:] for row in read_rows(path) if row[0] == f"{key}:"), [])
    try:
        return np.array(tokens, float).reshape(count)
    except ValueError as error:
        raise InputError(f"{path} needs {count} numbers for {key}.") from error
