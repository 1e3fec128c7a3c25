"""An RGB-D image with its camera and pose. World y points down, and the floor is at y = 0."""

import math
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from static_ros.camera import Camera, Mount

# Finite, so that the sky moves with rotation like any far surface.
SKY_DEPTH = 400.0
MAX_CONFIDENCE = 255


def rotation(pitch: float = 0.0, yaw: float = 0.0, roll: float = 0.0) -> np.ndarray:
    """World from camera. Degrees; pitch is positive looking down, and yaw looking right."""
    about_x, about_y, about_z = (cv2.Rodrigues(axis)[0] for axis in np.diag(np.radians([-pitch, yaw, roll])))
    return (about_y @ about_x @ about_z).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Pose:
    rotation: np.ndarray = field(default_factory=rotation)
    position: np.ndarray = field(default_factory=lambda: np.zeros(3, np.float32))

    @classmethod
    def above_floor(cls, height: float, pitch: float, yaw: float = 0.0, roll: float = 0.0) -> "Pose":
        return cls(rotation(pitch, yaw, roll), np.array([0, -height, 0], np.float32))

    @property
    def height(self) -> float:
        return -float(self.position[1])

    @property
    def pitch(self) -> float:
        return math.degrees(math.asin(np.clip(self.rotation[1, 2], -1, 1)))

    @property
    def mount(self) -> Mount:
        return Mount(self.height, self.pitch)

    def translate(self, offset: np.ndarray) -> "Pose":
        return Pose(self.rotation, (self.position + offset).astype(np.float32))

    def to_world(self) -> np.ndarray:
        """3x4, for `cv2.transform`."""
        return np.c_[self.rotation, self.position]

    def to(self, other: "Pose") -> np.ndarray:
        """3x4: points in this frame to points in the other."""
        return other.rotation.T @ np.c_[self.rotation, self.position - other.position]


def back_project(depth: np.ndarray, camera: Camera) -> np.ndarray:
    x = (np.arange(camera.width, dtype=np.float32) - np.float32(camera.cx)) / np.float32(camera.fx)
    y = (np.arange(camera.height, dtype=np.float32) - np.float32(camera.cy)) / np.float32(camera.fy)
    return cv2.merge([depth * x, depth * y[:, None], depth])


def project(points: np.ndarray, camera: Camera) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Column, row and depth of HxWx3 points. Those behind the camera land far outside the image."""
    x, y, z = cv2.split(points)
    inverse = 1 / np.maximum(z, 1e-3)
    return x * inverse * camera.fx + camera.cx, y * inverse * camera.fy + camera.cy, z


def compute_floor_depth(camera: Camera, pose: Pose) -> np.ndarray:
    """The depth at which each ray meets the floor, or SKY_DEPTH."""
    dip = cv2.transform(camera.rays(), pose.rotation[1:2])
    return pose.height / np.maximum(dip, np.float32(pose.height / SKY_DEPTH))


@dataclass(frozen=True, eq=False)
class RgbdView:
    rgb: np.ndarray
    depth: np.ndarray
    """float32 metres, positive everywhere."""
    confidence: np.ndarray
    """uint8: label confidence, from 0 to MAX_CONFIDENCE."""
    camera: Camera
    pose: Pose = field(default_factory=Pose)
    has_floor: bool = False
    """Whether the pose's height was measured against a real floor."""

    def compute_world_points(self) -> np.ndarray:
        return cv2.transform(back_project(self.depth, self.camera), self.pose.to_world())

    def compute_floor_mask(self) -> np.ndarray:
        below = cv2.transform(back_project(self.depth, self.camera), self.pose.to_world()[1:2])
        return (below > -0.03 - 0.008 * self.depth) & (self.depth < SKY_DEPTH / 2) & self.has_floor

    def crop_border(self, fraction: float) -> "RgbdView":
        left, top = (round(fraction * side) for side in self.camera.size)
        width, height = self.camera.width - 2 * left, self.camera.height - 2 * top
        window = np.s_[top : top + height, left : left + width]
        camera = replace(self.camera, width=width, height=height, cx=self.camera.cx - left, cy=self.camera.cy - top)
        return replace(
            self, rgb=self.rgb[window], depth=self.depth[window], confidence=self.confidence[window], camera=camera
        )

    def flip_horizontally(self) -> "RgbdView":
        mirror = np.array([-1, 1, 1], np.float32)
        pose = Pose(self.pose.rotation * mirror * mirror[:, None], self.pose.position * mirror)
        camera = replace(self.camera, cx=self.camera.width - 1 - self.camera.cx)
        rgb, depth, confidence = (cv2.flip(each, 1) for each in (self.rgb, self.depth, self.confidence))
        return RgbdView(rgb, depth, confidence, camera, pose, self.has_floor)

    def scale_world(self, factor: float) -> "RgbdView":
        """The same image with the scene scaled by `factor`."""
        depth = np.where(self.depth < SKY_DEPTH / 2, np.minimum(self.depth * factor, SKY_DEPTH / 3), self.depth)
        return replace(self, depth=depth, pose=Pose(self.pose.rotation, self.pose.position * factor))
