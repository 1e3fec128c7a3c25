"""A camera that moves through a drawn room, with exact depth."""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from static_ros.camera import Camera
from static_ros.geometry.se3 import make_transform

CAMERA = Camera.from_hfov(280, 224, 66)
HEIGHT_M, PITCH_DEG = 0.5, 5.0


@cache
def make_texture(seed):
    """Zero mean and unit standard deviation, with detail at every scale."""
    rng = np.random.default_rng(seed)
    sides = (12, 32, 80, 200)
    values = sum(cv2.resize(rng.standard_normal((side, side), np.float32), (512, 512), None, 0, 0, 2) for side in sides)
    return values / values.std()


@dataclass(frozen=True)
class Panel:
    """A rectangle in a world with x right, y down and z forward, whose floor is y = 0."""

    centre: tuple
    size: tuple
    rotation: tuple = (0, 0, 0)
    color: tuple = (150, 130, 110)
    contrast: float = 25
    texture_size_m: float = 6
    seed: int = 0

    def sample_color(self, u, v):
        x, y = (256 + values * np.float32(512 / self.texture_size_m) for values in (u, v))
        texture = cv2.remap(make_texture(self.seed), x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
        return cv2.merge([self.contrast * texture + level for level in self.color]).astype(np.float32)


ROOM = (
    Panel((0, 0, 0), (30, 30), (np.pi / 2, 0, 0), (110, 100, 90), 18, 10, 1),
    Panel((0, 0, 5), (30, 30), (0, 0, 0), (120, 140, 170), 25, 12, 2),
    Panel((-2, 0, 0), (30, 30), (0, np.pi / 2, 0), (170, 160, 120), 25, 12, 3),
    Panel((2.5, 0, 0), (30, 30), (0, np.pi / 2, 0), (90, 140, 110), 25, 12, 4),
)


def make_obstacle(distance, width, height, x=0.0, bottom=0.0, contrast=25, **appearance):
    appearance = {"color": (190, 90, 70), "texture_size_m": 2, "seed": 5} | appearance
    return Panel((x, -bottom - height / 2, distance), (width, height), contrast=contrast, **appearance)


def make_pose(z=0.0, x=0.0, yaw=0.0, pitch=PITCH_DEG):
    tilt = make_transform(np.radians([-pitch, 0.0, 0]), (0, 0, 0))
    return make_transform(np.array([0.0, yaw, 0]), (x, -HEIGHT_M, z)) @ tilt


def cast_rays(panels, pose, rays):
    """For each panel in turn: where it is the nearest so far, its coordinates, and the depth so far."""
    depth = np.full(rays.shape[:2], 50, np.float32)
    for panel in panels:
        local = np.linalg.inv(make_transform(np.array(panel.rotation, float), panel.centre)) @ pose
        (x, y, z), (x0, y0, z0) = cv2.split(cv2.transform(rays, local[:3, :3])), local[:3, 3].tolist()
        distance = (-z0 / (z + 1e-9)).clip(-1, 60)
        u, v = x0 + distance * x, y0 + distance * y
        mask = (distance > 0) & (distance < depth) & (2 * abs(u) < panel.size[0]) & (2 * abs(v) < panel.size[1])
        np.copyto(depth, distance, where=mask)
        yield mask, u, v, depth


def render_view(panels, pose, rng, camera=CAMERA, noise=1.0):
    """The image, its depth, and the index of the panel at each pixel."""
    rgb, indices = np.zeros((*camera.size[::-1], 3), np.float32), np.full(camera.size[::-1], -1)
    for index, (mask, u, v, depth) in enumerate(cast_rays(panels, pose, camera.rays())):  # noqa: B007
        if mask.any():
            cv2.copyTo(panels[index].sample_color(u, v), mask.view(np.uint8), rgb)
            indices[mask] = index
    grain = cv2.merge([noise * rng.standard_normal(indices.shape, np.float32)] * 3)
    return (cv2.GaussianBlur(rgb, (0, 0), 0.7) + grain).clip(0, 255).astype(np.uint8), depth, indices


def simulate_scan(panels, pose, height_m=0.2, rotation_deg=0):
    """One return a degree in the optical frame, from a scanner below the camera whose TF is off by `rotation_deg`."""
    bearings = np.radians(np.arange(360, dtype=np.float32))
    rays = np.stack([np.sin(bearings), 0 * bearings, np.cos(bearings)], 1)[None]
    scanner = make_transform(np.zeros(3), (pose[0, 3], -height_m, pose[2, 3]))
    *_, (*_, ranges) = cast_rays(panels, scanner, rays)
    points = (np.roll(rays[0], -rotation_deg, 0) * ranges[0, :, None])[ranges[0] < 50]
    return cv2.transform(points[None], (np.linalg.inv(pose) @ scanner)[:3])[0]
