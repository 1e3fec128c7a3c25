"""Furniture, goods, people and vehicles at their true sizes, from Sweet Home 3D's libraries (`.sh3f`)."""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from io import BytesIO
from pathlib import Path, PurePosixPath
from typing import Any
from zipfile import ZipFile

import numpy as np

from static_ros.errors import InputError, import_optional
from static_ros.training.synthesis.meshes import Material, Part, SceneObject
from static_ros.training.synthesis.textures import Texture

# Larger meshes are slow to parse, and their detail is below the network's resolution.
MAX_MESH_BYTES = 1_500_000
# In the libraries, y points up and objects face +z.
TO_OUR_AXES = np.diag([1.0, -1.0, -1.0])


@dataclass(frozen=True, eq=False)
class Entry:
    archive: ZipFile
    fields: dict[str, str]

    @property
    def category(self) -> str:
        return self.fields["category"]

    @property
    def size(self) -> np.ndarray:
        """Width, height and depth in metres."""
        return np.array([float(self.fields[side]) for side in ("width", "height", "depth")]) / 100

    @property
    def elevation(self) -> float:
        """Default height of its underside above the floor, in metres."""
        return float(self.fields.get("elevation", 0)) / 100

    @cached_property
    def scene_object(self) -> SceneObject:
        path = PurePosixPath(self.fields["model"].lstrip("/"))
        names = [name for name in self.archive.namelist() if name.startswith(f"{path.parent}/")]
        files = {PurePosixPath(name).name: BytesIO(self.archive.read(name)) for name in names}
        trimesh = import_optional("trimesh", "train")
        scene = trimesh.load_scene(files[path.name], "obj", trimesh.resolvers.ZipResolver(files), process=False)
        meshes = [mesh for mesh in scene.geometry.values() if len(getattr(mesh, "faces", ()))]
        turn = TO_OUR_AXES @ np.array(self.fields.get("modelRotation", "1 0 0 0 1 0 0 0 1").split(), float).reshape(
            3, 3
        )
        points = np.concatenate([mesh.vertices for mesh in meshes]) @ turn.T
        origin = (points.min(0) + points.max(0)) / 2
        origin[1] = points[:, 1].max()
        stretch = self.size / np.maximum(np.ptp(points, axis=0), 1e-6)
        return SceneObject([_convert_mesh(mesh, (mesh.vertices @ turn.T - origin) * stretch, turn) for mesh in meshes])


def read_catalogue(directory: Path) -> list[Entry]:
    entries = []
    for path in sorted(directory.glob("*.sh3f")):
        archive, numbered = ZipFile(BytesIO(path.read_bytes())), defaultdict[str, dict[str, str]](dict)
        text = archive.read("PluginFurnitureCatalog.properties").decode("latin-1")
        for key, number, value in re.findall(r"^(\w+)#(\d+)=(.*?)\r?$", text, re.MULTILINE):
            numbered[number][key] = value
        entries += [
            Entry(archive, fields)
            for fields in numbered.values()
            if archive.getinfo(fields["model"].lstrip("/")).file_size < MAX_MESH_BYTES
        ]
    if not entries:
        raise InputError(
            f"{directory} holds no .sh3f library of meshes: `apt install sweethome3d-furniture` brings five"
        )
    return entries


def _convert_mesh(mesh: Any, vertices: np.ndarray, turn: np.ndarray) -> Part:
    look, uv = getattr(mesh.visual, "material", None), getattr(mesh.visual, "uv", None)
    corners, normals = (each.astype(np.float32)[mesh.faces] for each in (vertices, mesh.vertex_normals @ turn.T))
    if look is None or look.image is None or uv is None:
        colour = np.full(3, 0.7) if look is None else look.diffuse[:3] / 255
        return Part(corners, normals, np.zeros((len(corners), 3, 2), np.float32), Material(colour))
    uv = (uv * (1, -1)).astype(np.float32)[mesh.faces]
    metres = np.linalg.norm(np.diff(corners, axis=1), axis=2).sum() / (
        np.linalg.norm(np.diff(uv, axis=1), axis=2).sum() + 1e-6
    )
    return Part(corners, normals, uv, Material(np.ones(3), Texture(np.asarray(look.image.convert("RGB"))), metres))
