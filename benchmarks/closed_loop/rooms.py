"""Seeded furnished rooms, and what a camera and a lidar measure in them.

The map frame has x ahead, y left and z up, with its origin on the floor at the room's centre. The renderer's frame is
the optical frame of a level camera there.
"""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from scipy import ndimage

from static_ros.camera import Camera
from static_ros.evaluation.demo_clip import load_demo_view
from static_ros.sensors.optical import OPTICAL_TO_BODY
from static_ros.training.synthesis.catalogue import read_catalogue
from static_ros.training.synthesis.meshes import Material, SceneObject, make_primitive
from static_ros.training.synthesis.props import AssetSampler
from static_ros.training.synthesis.render import Light, render_objects, render_sky
from static_ros.training.synthesis.textures import Textures
from static_ros.training.synthesis.view import Pose
from static_ros.training.synthesis.world import RayCaster

HALF_LENGTH_M, HALF_WIDTH_M, CEILING_M = 3.1, 2.3, 2.6
START, GOAL = np.array([-2.4, 0.0]), np.array([2.0, 0.0])
ROBOT_RADIUS_M, ROBOT_HEIGHT_M = 0.22, 1.0
# A room is accepted if a robot with this much more radius has a path, so that every goal can be reached.
MIN_PATH_MARGIN_M = 0.2
LOW_BOX_HEIGHTS_M, RUG_HEIGHT_M = (0.10, 0.17), 0.006
PERSON_RADIUS_M, PERSON_SPEED_M_S, PERSON_YIELD_DISTANCE_M = 0.25, 0.5, 0.9
TRUTH_RESOLUTION_M = 0.02
RENDER_TO_MAP = OPTICAL_TO_BODY[:3, :3]
# Distinguishes these rooms' random streams from those of training, which builds its rooms by other code too.
SEED_PREFIX = 19_000


def load_assets(catalogue_directory: Path) -> AssetSampler:
    """The textures come from the demo's image, which training does not use."""
    textures = Textures([load_demo_view().rgb] * 4, np.random.default_rng(SEED_PREFIX))
    return AssetSampler(textures, read_catalogue(catalogue_directory))


class Room:
    """Furniture along the walls; a table, two low boxes and two rugs near the path; and a person who crosses it."""

    def __init__(self, assets: AssetSampler, seed: int) -> None:
        rng = np.random.default_rng([SEED_PREFIX, seed])
        shell, furniture = _build_shell(assets, rng), _sample_furniture(assets, rng)
        fixed_occupancy = _rasterize(furniture)
        while True:
            obstacles = _sample_obstacles(assets, rng)
            self._clearance = TRUTH_RESOLUTION_M * ndimage.distance_transform_edt(
                ~(fixed_occupancy | _rasterize(obstacles))
            )
            regions = ndimage.label(self._clearance > ROBOT_RADIUS_M + MIN_PATH_MARGIN_M)[0]
            # The person walks to and fro along y, on a line that is free across the middle of the room.
            line = np.c_[np.full(27, rng.uniform(-1.3, 1.4)), np.linspace(-1.3, 1.3, 27)]
            is_line_free = self._clearance[_to_cell(line)].min() > PERSON_RADIUS_M
            if is_line_free and regions[_to_cell(START)] == regions[_to_cell(GOAL)] != 0:
                break
        self._objects = [shell, *furniture, *obstacles, *(_sample_rug(assets, rng) for _ in range(2))]
        lamp = np.array([rng.uniform(-1.5, 1.5), 0.3 - CEILING_M, rng.uniform(-2, 2)])
        self._light = Light(lamp, rng.uniform(0.05, 0.25), rng.uniform(0.2, 0.6))
        self._person = assets.person(rng)
        while not (self._person.size[1] > 1.4 and self._person.size[::2].max() < 0.75):
            self._person = assets.person(rng)
        self.person_position = rng.choice(line)
        self._person_direction = rng.choice([-1, 1])
        self._static_world, self._person_world = RayCaster(self._objects), RayCaster([self._person.at(0, 0, 90)])

    def move_person(self, duration_s: float, robot_position: np.ndarray) -> None:
        """The person turns back before furniture and before the robot, and so never causes a collision."""
        for direction in (self._person_direction, -self._person_direction):
            position = self.person_position + np.array([0, direction * PERSON_SPEED_M_S * duration_s])
            before, after = (np.linalg.norm(each - robot_position) for each in (self.person_position, position))
            if self._clearance[_to_cell(position)] > PERSON_RADIUS_M and after > min(before, PERSON_YIELD_DISTANCE_M):
                self.person_position, self._person_direction = position, direction
                return

    def is_collision(self, position: np.ndarray) -> bool:
        person_clearance = np.linalg.norm(position - self.person_position) - PERSON_RADIUS_M
        return bool(min(self._clearance[_to_cell(position)], person_clearance) < ROBOT_RADIUS_M)

    def cast_rays(self, sensor_to_map: np.ndarray, rays: np.ndarray) -> np.ndarray:
        """The distance to the first surface along each of ...x3 `rays` in the sensor's frame, in ray lengths."""
        rotation, origin = RENDER_TO_MAP.T @ sensor_to_map[:3, :3], RENDER_TO_MAP.T @ sensor_to_map[:3, 3]
        directions = rays.reshape(-1, 3) @ rotation.T
        static = self._static_world.cast(origin, directions)
        person = self._person_world.cast(origin - RENDER_TO_MAP.T @ np.append(self.person_position, 0), directions)
        return np.minimum(static.distance, person.distance).reshape(rays.shape[:-1])

    def render_image(self, camera: Camera, optical_to_map: np.ndarray) -> np.ndarray:
        to_render = (RENDER_TO_MAP.T @ optical_to_map[:3]).astype(np.float32)
        background = render_sky(camera, Pose(to_render[:, :3], to_render[:, 3]), np.random.default_rng(0))
        world = RayCaster([*self._objects, _position_object(self._person, *self.person_position, yaw=90)])
        return render_objects(background, world, self._light)[0].rgb


def _position_object(scene_object: SceneObject, x: float, y: float, yaw: float = 0.0) -> SceneObject:
    return scene_object.at(-y, x, yaw)


def _build_shell(assets: AssetSampler, rng: np.random.Generator) -> SceneObject:
    paint = Material(rng.uniform(0.6, 0.9) * np.exp(rng.normal(0, 0.04, 3)))
    wall = assets.material(rng, 0, 0.05) if rng.random() < 0.5 else paint
    parts = [
        make_primitive(assets.material(rng, 0, 0.05), (8, 0.2, 8), base=-0.2),
        make_primitive(replace(paint, glow=0.5), (8, 0.2, 8), base=CEILING_M),
    ]
    for side in (-1, 1):
        for material, height, thickness in ((wall, CEILING_M, 0.2), (paint, 0.1, 0.23)):
            parts.append(make_primitive(material, (thickness, height, 8), side * (HALF_WIDTH_M + 0.1)))
            parts.append(make_primitive(material, (8, height, thickness), z=side * (HALF_LENGTH_M + 0.1)))
    return SceneObject(parts)


def _sample_furniture(assets: AssetSampler, rng: np.random.Generator) -> list[SceneObject]:
    """Two pieces against each side wall, and two against the far wall, all facing the room."""
    furniture = []
    for yaw, offset in ((90, -1), (90, 1), (-90, -1), (-90, 1), (0, -1), (0, 1)):
        piece = assets.standing(rng)
        while piece.size[0] > 1.6 or piece.size[2] > 0.6:
            piece = assets.standing(rng)
        along, inset = offset * rng.uniform(0.8, 1.4), piece.size[2] / 2 + 0.03
        x, y = (along, np.sign(yaw) * (inset - HALF_WIDTH_M)) if yaw else (HALF_LENGTH_M - inset, along)
        furniture.append(_position_object(piece, x, y, yaw))
    return furniture


def _sample_obstacles(assets: AssetSampler, rng: np.random.Generator) -> list[SceneObject]:
    """They start over a metre ahead of the robot, so that its camera has had them in view."""
    obstacles = [_position_object(assets.table(rng), rng.uniform(-0.4, 0.8), rng.uniform(-0.9, 0.9), rng.normal(0, 15))]
    for _ in range(2):
        size = rng.uniform(0.2, 0.45), rng.uniform(*LOW_BOX_HEIGHTS_M), rng.uniform(0.2, 0.35)
        box = SceneObject([make_primitive(assets.material(rng, 0.25, 0.3), size)])
        obstacles.append(_position_object(box, rng.uniform(-0.7, 1.3), rng.uniform(-1.1, 1.1), rng.uniform(0, 180)))
    return obstacles


def _sample_rug(assets: AssetSampler, rng: np.random.Generator) -> SceneObject:
    size = rng.uniform(0.8, 2), rng.uniform(0.5, 1) * RUG_HEIGHT_M, rng.uniform(0.6, 1.4)
    rug = SceneObject([make_primitive(assets.material(rng, 0.2, 0.5), size)])
    return _position_object(rug, rng.uniform(-1.2, 1.8), rng.uniform(-0.8, 0.8), rng.uniform(0, 180))


def _rasterize(objects: list[SceneObject]) -> np.ndarray:
    """The cells under any triangle that reaches between 5 cm and the robot's height, and those of the walls."""
    occupancy = np.zeros(np.add(_to_cell(np.array([HALF_LENGTH_M, HALF_WIDTH_M])), 1), np.uint8)
    occupancy[[0, -1]] = occupancy[:, [0, -1]] = 1
    triangles = np.concatenate([part.moved(each.pose).corners for each in objects for part in each.parts])
    triangles = triangles @ RENDER_TO_MAP.T
    triangles = triangles[(triangles[..., 2].max(axis=1) > 0.05) & (triangles[..., 2].min(axis=1) < ROBOT_HEIGHT_M)]
    for corners in np.stack(_to_cell(triangles[..., :2])[::-1], axis=-1):
        cv2.fillConvexPoly(occupancy, corners, 1)
    return occupancy > 0


def _to_cell(positions: np.ndarray) -> tuple[np.ndarray, ...]:
    cells = np.rint((positions + np.array([HALF_LENGTH_M, HALF_WIDTH_M])) / TRUTH_RESOLUTION_M).astype(np.int32)
    return tuple(np.moveaxis(cells, -1, 0))
