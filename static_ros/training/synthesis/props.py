"""Samples scene assets: the catalogue's meshes, and the plain or thin shapes that it lacks."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from static_ros.training.synthesis.catalogue import Entry
from static_ros.training.synthesis.meshes import Material, Part, SceneObject, Shape, apply_box_mapping, make_primitive
from static_ros.training.synthesis.textures import Rng, Textures
from static_ros.training.synthesis.view import Pose, rotation

ROOM_KINDS = ("Living room", "Office", "Kitchen", "Bedroom", "Bathroom", "Miscellaneous", "Lights")
# Objects up to this size can stand on a table.
MAX_SMALL_OBJECT_SIZE_M = 0.5
CARDBOARD = np.array([0.72, 0.56, 0.38])


def sample_log_uniform(rng: Rng, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


class AssetSampler:
    """With an empty catalogue, only primitives are sampled."""

    def __init__(self, textures: Textures, catalogue: Sequence[Entry] = ()) -> None:
        self.textures = textures

        def filter_entries(predicate: Callable[[Entry], bool]) -> list[Entry]:
            return [entry for entry in catalogue if predicate(entry)]

        indoor = filter_entries(lambda e: e.category in ROOM_KINDS and e.size[1] < 2.4 and e.size.max() < 3)
        self._small = [e for e in indoor if 0.07 < e.size.max() <= MAX_SMALL_OBJECT_SIZE_M and e.size.min() > 0.012]
        self._standing = [
            e for e in indoor if e.size.max() > MAX_SMALL_OBJECT_SIZE_M and not e.elevation and e.size[1] > 0.1
        ]
        self._hanging = [e for e in indoor if e.elevation > 0.2 and e.size[2] < 0.7]
        self._openings = filter_entries(
            lambda e: e.category == "Doors and windows" and e.size[2] < 0.5 and e.size[1] < 2.4
        )
        self._people = filter_entries(lambda e: e.category == "Characters")
        self._vehicles = filter_entries(lambda e: e.category == "Vehicles")
        self._outdoor = filter_entries(lambda e: e.category == "Exterior" and e.size[1] > 0.2 and not e.elevation)

    def material(self, rng: Rng, image_probability: float = 0.1, colourful: float = 0.15) -> Material:
        collection = self.textures.images if rng.random() < image_probability else self.textures.materials
        tint = rng.uniform(0.65, 1.15) * np.exp(rng.normal(0, colourful * rng.random(), 3))
        return Material(
            tint, collection[rng.integers(len(collection))], sample_log_uniform(rng, 0.35, 2.2), rng.random() ** 3
        )

    def small(self, rng: Rng) -> SceneObject:
        return self._sample_mesh_or_primitive(rng, 0.65, self._small, [self._build_package])

    def standing(self, rng: Rng) -> SceneObject:
        if rng.random() < 0.08:
            return self.person(rng)
        built = [
            self.table,
            self.shelves,
            self._build_cartons,
            self._build_cartons,
            self._build_panel,
            self._build_panel,
            self._build_primitive,
        ]
        return self._sample_mesh_or_primitive(
            rng, 0.62, self._standing, [*built, self.pole, self.pole, self._build_tripod, self.railing]
        )

    def obstacle(self, rng: Rng) -> SceneObject:
        """A floor-standing obstacle. Flat surfaces are oversampled, because their depth is the hardest to infer."""
        return self._sample_mesh_or_primitive(
            rng, 0.0, [], [self.standing, self.standing, self._build_cartons, self._build_panel, self.pole]
        )

    def person(self, rng: Rng) -> SceneObject:
        return self._sample_mesh_or_primitive(rng, 1.0, self._people, [self._build_primitive])

    def outdoor(self, rng: Rng) -> SceneObject:
        if rng.random() < 0.25:
            return self._sample_mesh_or_primitive(rng, 1.0, self._vehicles, [self._build_cartons])
        return self._sample_mesh_or_primitive(
            rng, 0.6, self._outdoor, [self.pole, self.railing, self.person, self.obstacle]
        )

    def sample_wall_object(self, rng: Rng) -> tuple[SceneObject, float]:
        """A door, window, cupboard or picture, and the height of its underside."""
        entries = self._openings if rng.random() < 0.55 else self._hanging
        if entries and rng.random() < 0.75:
            entry = entries[rng.integers(len(entries))]
            return self._randomise_materials(entry.scene_object, rng), entry.elevation
        size = rng.uniform(0.4, 1.4, 2)
        surface = replace(self.material(rng, 0.9, 0.05), metres=size.max(), glow=float(rng.random() < 0.2))
        return SceneObject([make_primitive(surface, (*size, 0.05))]), rng.uniform(0.8, 1.3)

    def table(self, rng: Rng) -> SceneObject:
        width, height, depth = rng.uniform((0.8, 0.68, 0.6), (2.0, 0.78, 1.1))
        top = make_primitive(self.material(rng, 0.03), (width, 0.035, depth), base=height)
        return SceneObject([*self._build_legs(rng, width, height, depth), top])

    def shelves(self, rng: Rng) -> SceneObject:
        surface, (width, height, depth) = self.material(rng, 0), rng.uniform((0.7, 1.0, 0.3), (1.6, 2.1, 0.55))
        parts = self._build_legs(rng, width, height, depth)
        if rng.random() < 0.6:
            parts.append(make_primitive(surface, (width, height, 0.01), z=depth / 2))
        for base in np.arange(0.08, height, rng.uniform(0.33, 0.5)):
            parts.append(make_primitive(surface, (width, 0.025, depth), base=base))
            x = -width / 2 + 0.1
            while x < width / 2 - 0.15:
                goods = self._build_package(rng)
                for _ in range(rng.integers(1, 4)):
                    pose = goods.at(x, rng.uniform(-0.25, 0.1) * depth, rng.normal(0, 8), base + 0.025).pose
                    parts += [part.moved(pose) for part in goods.parts if x < width / 2 - 0.08]
                    x += goods.size[0] + rng.exponential(0.03)
        return SceneObject(parts)

    def pole(self, rng: Rng) -> SceneObject:
        side, surface = sample_log_uniform(rng, 0.02, 0.45), self.material(rng, 0.05, 0.3)
        parts = [make_primitive(surface, (side, rng.uniform(0.9, 4.0), side), shape=sample_shape(rng, 2))]
        return SceneObject(
            [*parts, make_primitive(surface, (0.35, 0.04, 0.35), shape="cylinder")] if rng.random() < 0.3 else parts
        )

    def railing(self, rng: Rng) -> SceneObject:
        surface, (width, height, side) = self.material(rng, 0, 0.3), rng.uniform((1, 0.8, 0.015), (3, 1.2, 0.05))
        posts = np.linspace(-width / 2, width / 2, rng.integers(2, 16))
        rails = [
            make_primitive(surface, (width, 0.04, 0.04), base=base)
            for base in np.linspace(height, 0.15, rng.integers(1, 4))
        ]
        return SceneObject([*rails, *(make_primitive(surface, (side, height, side), x) for x in posts)])

    def _sample_mesh_or_primitive(
        self, rng: Rng, probability: float, entries: list[Entry], built: list[Callable[[Rng], SceneObject]]
    ) -> SceneObject:
        if entries and rng.random() < probability:
            return self._randomise_materials(entries[rng.integers(len(entries))].scene_object, rng)
        return built[rng.integers(len(built))](rng)

    def _randomise_materials(self, scene_object: SceneObject, rng: Rng) -> SceneObject:
        """Many meshes have flat colours, which are unrealistic."""
        tint, surface, parts = np.exp(rng.normal(0, 0.05, 3)), self.material(rng, 0.05, 0.25), []
        for part in scene_object.parts:
            if part.material.texture is None and rng.random() < 0.35:
                parts.append(
                    apply_box_mapping(part.corners, part.normals, replace(surface, metres=0.5 * surface.metres))
                )
            else:
                colour = tint * (0.06 + 0.85 * part.material.colour)
                parts.append(replace(part, material=replace(part.material, colour=colour, gloss=rng.random() ** 2)))
        return SceneObject(parts)

    def _build_legs(self, rng: Rng, width: float, height: float, depth: float) -> list[Part]:
        surface, side = self.material(rng, 0), rng.uniform(0.02, 0.06)
        corners = [(x * (width - side) / 2, z * (depth - side) / 2) for x in (-1, 1) for z in (-1, 1)]
        return [make_primitive(surface, (side, height, side), x, 0, z) for x, z in corners]

    def _build_package(self, rng: Rng) -> SceneObject:
        shape, size = sample_shape(rng, 2), rng.uniform((0.06, 0.08, 0.03), (0.2, 0.28, 0.09))
        if shape == "cylinder":
            size[[0, 2]] = rng.uniform(0.055, 0.11)
        printed = self.textures.packages[rng.integers(len(self.textures.packages))]
        surface = Material(np.ones(3), printed, size.max(), rng.random())
        parts = [make_primitive(surface, tuple(size), shape=shape)]
        if shape == "cylinder" and rng.random() < 0.4:
            parts.append(make_primitive(Material(rng.random(3)), (0.03, 0.05, 0.03), base=size[1], shape=shape))
        return SceneObject(parts)

    def _build_cartons(self, rng: Rng) -> SceneObject:
        size, surface = rng.uniform(0.12, 0.7, 3), self.material(rng, 0.25)
        if rng.random() < 0.4:
            surface = Material(CARDBOARD * rng.uniform(0.7, 1.2))
        label = Material(np.ones(3), self.textures.packages[rng.integers(len(self.textures.packages))], 0.15)
        parts = []
        for level in range(rng.choice([1, 1, 2, 3])):
            carton = [make_primitive(surface, tuple(size), base=level * size[1])]
            if rng.random() < 0.4:
                carton.append(make_primitive(label, (0.11, 0.08, size[2] + 0.002), base=(level + 0.3) * size[1]))
            parts += [part.moved(Pose(rotation(yaw=rng.normal(0, 8)))) for part in carton]
        return SceneObject(parts)

    def _build_panel(self, rng: Rng) -> SceneObject:
        """A cabinet, counter or partition; on posts, a sign or a bench that a low robot could drive under."""
        width, height, depth = (
            sample_log_uniform(rng, 0.4, 3.5),
            sample_log_uniform(rng, 0.25, 2.2),
            sample_log_uniform(rng, 0.03, 0.7),
        )
        base = rng.uniform(0.2, 1.0) * (rng.random() < 0.25)
        legs = self._build_legs(rng, width, base, depth) if base else []
        return SceneObject([*legs, make_primitive(self.material(rng, 0.2), (width, height, depth), base=base)])

    def _build_primitive(self, rng: Rng) -> SceneObject:
        side, shape = rng.uniform(0.15, 0.6), sample_shape(rng, 3)
        return SceneObject(
            [make_primitive(self.material(rng, 0.3, 0.4), (side, side * rng.uniform(0.9, 1.6), side), shape=shape)]
        )

    def _build_tripod(self, rng: Rng) -> SceneObject:
        surface, length, side = Material(np.full(3, rng.random() ** 2)), rng.uniform(0.8, 1.7), rng.uniform(0.015, 0.04)
        leg = make_primitive(surface, (side, length, side), base=-length, shape="cylinder")
        top = np.array([0, -length * np.cos(np.radians(20)), 0], np.float32)
        legs = [leg.moved(Pose(rotation(20, yaw), top)) for yaw in (0, 120, 240)]
        return SceneObject([*legs, make_primitive(surface, (0.13, 0.1, 0.1), base=-top[1])])


def sample_shape(rng: Rng, among_first: int) -> Shape:
    shapes: tuple[Shape, ...] = ("box", "cylinder", "ball")
    return shapes[rng.integers(among_first)]
