"""Triangle meshes. An object's origin is the centre of its underside, and its front faces -z."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Literal

import numpy as np

from static_ros.errors import import_optional
from static_ros.training.synthesis.textures import Texture
from static_ros.training.synthesis.view import Pose, rotation

Shape = Literal["box", "cylinder", "ball"]


@dataclass(frozen=True, eq=False)
class Material:
    colour: np.ndarray
    """Multiplies the texture, or white."""
    texture: Texture | None = None
    metres: float = 1.0
    """The side of one texture repeat."""
    gloss: float = 0.0
    glow: float = 0.0


@dataclass(frozen=True, eq=False)
class Part:
    """Triangles of one material. Arrays are [triangle, corner, coordinate]."""

    corners: np.ndarray
    normals: np.ndarray
    uv: np.ndarray
    material: Material

    def moved(self, pose: Pose) -> "Part":
        corners, normals = ((each.reshape(-1, 3) @ pose.rotation.T) for each in (self.corners, self.normals))
        return replace(self, corners=(corners + pose.position).reshape(-1, 3, 3), normals=normals.reshape(-1, 3, 3))


@dataclass(frozen=True, eq=False)
class SceneObject:
    parts: Sequence[Part]
    pose: Pose = field(default_factory=Pose)

    @cached_property
    def size(self) -> np.ndarray:
        """Width, height and depth, before its pose."""
        return np.ptp(np.concatenate([part.corners.reshape(-1, 3) for part in self.parts]), axis=0)

    def at(self, x: float, z: float, yaw: float = 0.0, base: float = 0.0) -> "SceneObject":
        """`base` is the height of its underside above the floor."""
        return SceneObject(self.parts, Pose(rotation(yaw=yaw), np.array([x, -base, z], np.float32)))


def apply_box_mapping(corners: np.ndarray, normals: np.ndarray, material: Material) -> Part:
    """Box mapping: each triangle is projected along the dominant axis of its normal."""
    facing = np.abs(normals.sum(1)).argmax(1)
    axes = np.array([[2, 1], [0, 2], [0, 1]])[facing]
    return Part(corners, normals, np.take_along_axis(corners, axes[:, None], 2) / material.metres + 0.5, material)


def make_primitive(
    material: Material, size: Sequence[float], x: float = 0, base: float = 0, z: float = 0, shape: Shape = "box"
) -> Part:
    """`size` is width, height and depth; `base` is the height of its underside."""
    corners, normals = _get_unit_mesh(shape)
    part = apply_box_mapping(corners * np.array(size, np.float32), normals, material)
    return replace(part, corners=part.corners + np.array([x, -base - size[1] / 2, z], np.float32))


@cache
def _get_unit_mesh(shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    creation = import_optional("trimesh", "train").creation
    if shape == "ball":
        corners = creation.icosphere(3, 0.5).triangles.astype(np.float32)
        return corners, 2 * corners
    mesh = creation.box() if shape == "box" else creation.cylinder(0.5, segment=[[0, -0.5, 0], [0, 0.5, 0]])
    corners, normals = mesh.triangles.astype(np.float32), mesh.face_normals[:, None].repeat(3, 1).astype(np.float32)
    if shape == "cylinder":
        normals = np.where(np.abs(normals[..., 1:2]) < 0.5, corners * np.array([2, 0, 2], np.float32), normals)
    return corners, normals
