"""Copies a directory of images, a video or a bag into a cache, from which training reads frames in any order."""

import hashlib
import json
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from static_ros.camera import Camera
from static_ros.data.inputs import InputOptions, open_input
from static_ros.data.recording import BagOptions
from static_ros.data.scene import Frame, FrameFiles, Scene
from static_ros.errors import InputError
from static_ros.files import write_atomically
from static_ros.io.bag_topics import NO_REFERENCE
from static_ros.training.bag_scene import make_upright_view

MAX_SIDE, JPEG_QUALITY = 640, 95
# Neighbouring video frames are redundant, so a longer video is subsampled evenly to this count.
MAX_VIDEO_FRAMES = 5000


def extract_images(path: Path, options: BagOptions, cache_directory: Path) -> Scene:
    """Frames are stored rectified and upright, and named by a content hash, so their labels survive added files."""
    files = [path] if path.is_file() else sorted(path.iterdir())
    versions = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    fingerprint = hashlib.sha256(repr((path.resolve(), options, versions)).encode()).hexdigest()[:24]
    index_path = cache_directory / f"{fingerprint}.json"
    if not index_path.exists():
        cache_directory.mkdir(parents=True, exist_ok=True)
        write_atomically(index_path, json.dumps(_store_frames(path, options, cache_directory)))
    frames = [
        FrameFiles(cache_directory / name, Camera.pinhole(*camera), index)
        for index, (name, camera) in enumerate(json.loads(index_path.read_bytes()))
    ]
    if not frames:
        raise InputError(f"{path} holds no image to train on")
    return Scene(path.resolve().name, frames, np.load, fps=None, max_depth=np.inf)


def _store_frames(path: Path, options: BagOptions, directory: Path) -> list[tuple[str, list[float]]]:
    input_options = InputOptions(replace(options, reference_topic=NO_REFERENCE), min_decode_side=MAX_SIDE)
    entries = []
    with open_input(path, input_options) as streams:
        for stream in streams:
            stride = max(1, -(-stream.count // MAX_VIDEO_FRAMES)) if stream.fps else 1
            for index, frame in enumerate(tqdm(stream.frames, f"reading {stream.name}", stream.count, disable=None)):
                if index % stride == 0:
                    entries.append(_store_frame(frame, directory))
    return entries


def _store_frame(frame: Frame, directory: Path) -> tuple[str, list[float]]:
    view = make_upright_view(frame, MAX_SIDE)
    rgb, camera = (
        view.transform_image(frame.rgb, frame.camera),
        [*view.camera.size, *map(float, view.camera.intrinsics)],
    )
    path = directory / f"{hashlib.sha256(rgb.tobytes() + repr(camera).encode()).hexdigest()[:24]}.jpg"
    if not path.exists():
        bgr = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)
        write_atomically(path, cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1].tobytes())
    return path.name, camera
