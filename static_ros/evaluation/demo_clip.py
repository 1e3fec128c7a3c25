"""The demo clip: a camera circles in front of a real RGB-D image while a ball swings through it.

The image is "Motorcycle" from the Middlebury 2014 stereo set; demo_data/README.md has the credit.
"""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from static_ros.camera import Camera, Mount
from static_ros.data.scene import Frame
from static_ros.io.images import read_rgb
from static_ros.training.synthesis.fill import fill_from_background
from static_ros.training.synthesis.reprojection import reproject_view
from static_ros.training.synthesis.sensor import CameraSensorModel
from static_ros.training.synthesis.view import MAX_CONFIDENCE, Pose, RgbdView, back_project, rotation

FPS, FRAMES = 30, 60
DATA_DIRECTORY = Path(__file__).parent / "demo_data"
# The image's calibration, in pixels.
FOCAL, CENTRE = 994.978, (311.193, 254.877)
# From a plane fitted to the floor in the ground-truth depth.
DEMO_MOUNT = Mount(height=1.08, pitch=15.0)
BALL_RADIUS, TOWARDS_LIGHT = 0.11, np.array([0.4, -0.8, -0.4])
# A 10 Hz scanner, 0.3 m above the floor. Its drop from the camera and its noise are in metres.
FRAMES_PER_SCAN, SCANNER_DROP, SCAN_NOISE = 3, 0.78, 0.015


def load_demo_view() -> RgbdView:
    rgb = read_rgb(DATA_DIRECTORY / "motorcycle.jpg")
    with Image.open(DATA_DIRECTORY / "motorcycle_depth.png") as millimetres:
        depth = np.asarray(millimetres) / 1000
    measured = depth > 0
    camera = Camera.pinhole(rgb.shape[1], rgb.shape[0], FOCAL, FOCAL, *CENTRE)
    return RgbdView(
        rgb, fill_from_background(depth.astype(np.float32), measured), measured * np.uint8(MAX_CONFIDENCE), camera
    )


def make_demo_frames() -> list[Frame]:
    """One loop, whose last frame leads into its first. Its poses are exact, and its scans simulated."""
    source_view, rng = load_demo_view(), np.random.default_rng(0)
    # Cropped, so that the moving camera stays within the image.
    camera = source_view.crop_border(0.04).camera.resized(560, 378)
    frames = []
    for index in range(FRAMES):
        sin, cos = math.sin(2 * math.pi * index / FRAMES), math.cos(2 * math.pi * index / FRAMES)
        pose = Pose(rotation(0.3 * cos, -0.8 * sin), np.array([0.05 * sin, -0.015 * cos, 0.04 * (1 - cos)], np.float32))
        view = _draw_ball(
            reproject_view(source_view, camera, pose), np.array([0.1 + 0.4 * sin, 0.18 + 0.08 * cos, 1.85])
        )
        rgb, depth = (
            CameraSensorModel(noise=2.0).capture(view.rgb, rng),
            view.depth * (view.confidence == MAX_CONFIDENCE),
        )
        points = None if index % FRAMES_PER_SCAN else _simulate_scan(view, rng)
        to_world = np.vstack([pose.to_world(), (0, 0, 0, 1)])
        frames.append(Frame(f"{index:03}", rgb, camera, index / FPS, depth, pose=to_world, points=points))
    return frames


def _draw_ball(view: RgbdView, centre: np.ndarray) -> RgbdView:
    rays, centre = view.camera.rays(), (centre - view.pose.position) @ view.pose.rotation
    along, squared_length = rays @ centre, np.square(rays).sum(2)
    discriminant = along**2 - squared_length * (centre @ centre - BALL_RADIUS**2)
    hit = discriminant > 0
    rgb, depth, confidence = view.rgb.copy(), view.depth.copy(), view.confidence.copy()
    depth[hit], confidence[hit] = (along[hit] - np.sqrt(discriminant[hit])) / squared_length[hit], MAX_CONFIDENCE
    normals = (rays[hit] * depth[hit, None] - centre) / BALL_RADIUS
    panels = np.sin(6 * normals).prod(1, keepdims=True) > 0
    rgb[hit] = np.where(panels, (30, 90, 210), (190, 205, 225)) * (0.75 + 0.3 * normals @ TOWARDS_LIGHT)[:, None]
    return replace(view, rgb=rgb, depth=depth, confidence=confidence)


def _simulate_scan(view: RgbdView, rng: np.random.Generator) -> np.ndarray:
    """What a level scanner under the camera would return, with one beam a degree, in the optical frame."""
    points = back_project(view.depth, view.camera)[view.confidence == MAX_CONFIDENCE]
    points = points[np.abs(points @ DEMO_MOUNT.down - SCANNER_DROP) < 0.01]
    points = points[np.argsort(points[:, 2])]
    nearest = points[np.unique(np.degrees(np.arctan2(points[:, 0], points[:, 2])).round(), return_index=True)[1]]
    return nearest * (1 + rng.normal(0, SCAN_NOISE, (len(nearest), 1)) / nearest[:, 2:])
