"""The benchmark's input clips. The keyframe rate depends on the content, so a real recording is preferable."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import cycle, islice
from pathlib import Path

import cv2
import numpy as np

from static_ros.camera import Camera, Mount, Size
from static_ros.data.inputs import InputOptions, open_input
from static_ros.data.scene import Frame
from static_ros.errors import InputError
from static_ros.runtime.reference import CAMERA_HEIGHT_M, compute_plane_inverse_depths, render_corridor

FRAME_SIZE = (640, 480)
FPS = 30
WALK_FRAME_COUNT, WALK_STEP_M, WALK_HFOV = 60, 0.02, 65
RENDERED_WIDTH = 320
FRAMES_PER_SCAN, SCAN_BEAM_COUNT, SCAN_HEIGHT_M = 3, 360, 0.2


def read_clip(path: Path, options: InputOptions, max_frame_count: int) -> list[Frame]:
    """The first frames, decoded beforehand, without their reference depth."""
    with open_input(path, options) as inputs:
        if len(inputs) > 1:
            raise InputError(f"{path} holds {len(inputs)} scenes. Name one of them.")
        if inputs[0].fps is None:
            raise InputError(f"{path} holds stills, and the benchmark needs video.", "For a video's frames give {fps}.")
        return [replace(frame, depth=None) for frame in islice(inputs[0].frames, max_frame_count)]


def generate_walk(size: Size = FRAME_SIZE, mount: Mount | None = None) -> Iterator[Frame]:
    """An endless loop of a walk down a rendered corridor, with a mount, odometry and a 2D scan."""
    camera, mount = Camera.from_hfov(*size, WALK_HFOV), mount or Mount(CAMERA_HEIGHT_M, 0.0)
    for index in cycle(range(WALK_FRAME_COUNT)):
        pose = np.array([[0, 0, 1, WALK_STEP_M * index], [-1, 0, 0, 0], [0, -1, 0, CAMERA_HEIGHT_M], [0, 0, 0, 1]])
        points = None if index % FRAMES_PER_SCAN else _render_scan(index)
        rgb = cv2.resize(_render_frame(camera, index), size)
        yield Frame(str(index), rgb, camera, index / FPS, mount=mount, pose=pose, points=points)


def _render_scan(index: int) -> np.ndarray:
    """The forward half of a horizontal sweep, in the optical frame."""
    angles = np.linspace(-np.pi / 2, np.pi / 2, SCAN_BEAM_COUNT)
    rays = np.stack([np.sin(angles), np.zeros_like(angles), np.cos(angles)], 1)
    inverse_ranges = compute_plane_inverse_depths(rays, CAMERA_HEIGHT_M, WALK_STEP_M * index).max(0)
    return rays / inverse_ranges[:, None] + (0, CAMERA_HEIGHT_M - SCAN_HEIGHT_M, 0)


@cache
def _render_frame(camera: Camera, index: int) -> np.ndarray:
    small = camera.resized(RENDERED_WIDTH, round(RENDERED_WIDTH * camera.height / camera.width))
    return render_corridor(small, CAMERA_HEIGHT_M, WALK_STEP_M * index)
