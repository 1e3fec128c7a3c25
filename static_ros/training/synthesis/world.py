"""Ray casting against triangle meshes, with Embree."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from static_ros.errors import import_optional
from static_ros.training.synthesis.meshes import SceneObject


class Hits(NamedTuple):
    """One entry per ray."""

    distance: np.ndarray  # in lengths of the ray's direction; infinite for a miss
    triangle: np.ndarray
    weights: np.ndarray  # of the triangle's three corners
    normal: np.ndarray  # of the flat triangle, towards the ray's origin


class RayCaster:
    def __init__(self, objects: Sequence[SceneObject]) -> None:
        parts = [part.moved(scene_object.pose) for scene_object in objects for part in scene_object.parts]
        self.materials = [part.material for part in parts]
        self.object_of_part = np.repeat(np.arange(len(objects)), [len(scene_object.parts) for scene_object in objects])
        self.part_of_triangle = np.repeat(np.arange(len(parts)), [len(part.corners) for part in parts])
        self.normals = np.concatenate([part.normals for part in parts])
        self.uv = np.concatenate([part.uv for part in parts])
        self._scene = import_optional("embreex.rtcore_scene", "train").EmbreeScene()
        corners = np.concatenate([part.corners for part in parts], dtype=np.float32)
        import_optional("embreex.mesh_construction", "train").TriangleMesh(self._scene, corners)

    def cast(self, origins: np.ndarray, directions: np.ndarray) -> Hits:
        found = self._scene.run(*_broadcast_rays(origins, directions), output=True)
        normal = unit(found["Ng"])
        normal *= -np.sign(dot(normal, directions))[:, None]
        weights = np.stack([1 - found["u"] - found["v"], found["u"], found["v"]], 1)
        return Hits(np.where(found["primID"] < 0, np.float32(np.inf), found["tfar"]), found["primID"], weights, normal)

    def is_occluded(self, origins: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Whether anything lies between each origin and the end of its step."""
        return (
            self._scene.run(*_broadcast_rays(origins, steps), dists=np.ones(len(steps), np.float32), query="OCCLUDED")
            >= 0
        )


def dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("...i,...i->...", first, second)


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.sqrt(dot(vectors, vectors) + np.float32(1e-30))[..., None]


def _broadcast_rays(origins: np.ndarray, directions: np.ndarray) -> list[np.ndarray]:
    return [np.ascontiguousarray(each, np.float32) for each in np.broadcast_arrays(origins, directions)]
