"""Procedural rooms, corridors, halls and yards, and camera poses in them."""

from dataclasses import dataclass, replace

import numpy as np

from static_ros.camera import Camera
from static_ros.training.synthesis.meshes import Material, SceneObject, make_primitive
from static_ros.training.synthesis.props import AssetSampler, sample_log_uniform
from static_ros.training.synthesis.render import Light, render_objects, render_sky
from static_ros.training.synthesis.textures import Rng
from static_ros.training.synthesis.view import Pose, RgbdView, rotation
from static_ros.training.synthesis.world import RayCaster

DOWN = np.array([0, 1, 0], np.float32)
# Minimum distance from the camera to any visible surface.
MIN_CLEARANCE_M = 0.11


@dataclass(frozen=True, eq=False)
class ProceduralScene:
    ray_caster: RayCaster
    light: Light
    half_extent: np.ndarray
    """Bounds of the camera position along x and z."""
    standing: list[SceneObject]
    small: list[SceneObject]
    sky_seed: int

    def view(self, camera: Camera, pose: Pose) -> RgbdView:
        return render_objects(
            render_sky(camera, pose, np.random.default_rng(self.sky_seed)), self.ray_caster, self.light
        )[0]

    def sample_pose(self, camera: Camera, rng: Rng) -> Pose:
        """An overview, approach or close-up pose, by rejection sampling outside all objects."""
        kinds = [self._sample_overview_pose, self._sample_approach_pose, self._sample_close_up_pose]
        kind = kinds[rng.choice(3, p=[0.32, 0.35, 0.33] if self.small else [0.6, 0.4, 0])]
        rays = camera.resized(16, 12).rays().reshape(-1, 3)
        for attempt in range(200):
            pose = kind(rng) if attempt < 100 else self._sample_overview_pose(rng)
            distances = self.ray_caster.cast(pose.position, rays @ pose.rotation.T).distance
            around = self.ray_caster.cast(pose.position, np.r_[np.eye(3), -np.eye(3)]).distance
            inside = (np.abs(pose.position[::2]) < self.half_extent).all() and pose.height > 0.08
            wanted = 1.2 if kind == self._sample_overview_pose else MIN_CLEARANCE_M
            if inside and distances.min() > MIN_CLEARANCE_M and np.median(distances) > wanted and around.max() > 1.3:
                break
        return pose

    def _sample_overview_pose(self, rng: Rng) -> Pose:
        x, z = rng.uniform(-1, 1, 2) * self.half_extent
        yaw = np.degrees(np.arctan2(-x, -z)) + rng.normal(0, 25)
        return sample_mount(rng, yaw).translate(np.array([x, 0, z]))

    def _sample_approach_pose(self, rng: Rng) -> Pose:
        height, start = sample_log_uniform(rng, 0.15, 1.3), rng.uniform(-1, 1, 2) * self.half_extent
        target = self.standing[rng.integers(len(self.standing))].pose.position[::2] + rng.normal(0, 0.15, 2)
        yaw = np.degrees(np.arctan2(*(target - start))) if rng.random() < 0.85 else rng.uniform(0, 360)
        pose = Pose.above_floor(height, rng.normal(3 + 8 * height, 6), yaw + rng.normal(0, 8), sample_roll(rng))
        origin, ahead = np.array([start[0], -height * rng.uniform(0.3, 1), start[1]]), rotation(yaw=yaw)[:, 2]
        travel = min(self.ray_caster.cast(origin, ahead[None]).distance[0], 100) - sample_log_uniform(rng, 0.17, 1.8)
        return pose.translate(origin * (1, 0, 1) + travel * ahead)

    def _sample_close_up_pose(self, rng: Rng) -> Pose:
        scene_object, turn = (
            self.small[rng.integers(len(self.small))],
            rotation(rng.uniform(0, 60), rng.uniform(0, 360)),
        )
        position = (
            scene_object.pose.position
            - 0.5 * scene_object.size[1] * DOWN
            - sample_log_uniform(rng, 0.25, 1.3) * turn[:, 2]
        )
        return Pose(turn @ rotation(rng.normal(0, 6), rng.normal(0, 6), sample_roll(rng)), position.astype(np.float32))


def sample_roll(rng: Rng) -> float:
    return rng.normal(0, 12 if rng.random() < 0.15 else 1.5)


def sample_mount(rng: Rng, yaw: float = 0.0) -> Pose:
    """A pose above the origin. Mean pitch increases with height."""
    height = sample_log_uniform(rng, 0.2, 2.2) if rng.random() < 0.7 else rng.uniform(0.3, 1.1)
    return Pose.above_floor(height, rng.normal(4 + 6 * height, 7), yaw, sample_roll(rng))


def sample_scene(assets: AssetSampler, rng: Rng) -> ProceduralScene:
    return build_yard(assets, rng) if rng.random() < 0.17 else build_room(assets, rng)


def build_room(assets: AssetSampler, rng: Rng) -> ProceduralScene:
    half = np.array([sample_log_uniform(rng, 0.9, 7), sample_log_uniform(rng, 1.8, 12)])
    height, paint = 2.45 + rng.uniform(0, 0.55) * half.min(), _sample_wall_material(assets, rng)
    floor, ceiling = (
        assets.material(rng, 0, 0.05),
        replace(_sample_wall_material(assets, rng), glow=rng.uniform(0.3, 0.6)),
    )
    shell = [make_primitive(surface, (40, 0.2, 40), base=base) for surface, base in ((floor, -0.2), (ceiling, height))]
    lamps = [(x, z) for x in np.arange(-half[0] + 1, half[0], 2.4) for z in np.arange(-half[1] + 1, half[1], 2.4)]
    if rng.random() < 0.5:
        shell += [make_primitive(Material(np.ones(3), glow=1), (0.3, 0.04, 1.2), x, height - 0.04, z) for x, z in lamps]
    fixed, standing = [SceneObject(shell)], list[SceneObject]()
    for yaw, (length, distance) in zip((0, 90, 180, 270), (half, half[::-1]) * 2, strict=True):
        surface = paint if rng.random() < 0.75 else _sample_wall_material(assets, rng)
        wall, furniture = _build_wall(assets, rng, surface, (length, height, distance), 0.75 * (distance > 1.2) + 0.15)
        fixed += _rotate_objects(wall, yaw)
        standing += _rotate_objects(furniture, yaw)
    loose = [
        assets.table(rng),
        *(assets.standing(rng) for _ in range(min(14, 1 + int(rng.uniform(0.2, 1) * half.prod())))),
    ]
    standing += _scatter_objects(loose, standing, half, rng) or [assets.pole(rng)]
    small = _add_clutter(assets, RayCaster(fixed + standing), standing, rng)
    lamp = np.array(
        [rng.uniform(-0.8, 0.8) * half[0], -height + rng.uniform(0.15, 0.6), rng.uniform(-0.7, 0.7) * half[1]]
    )
    light = Light(lamp, rng.uniform(0.03, 0.25), rng.uniform(0.2, 0.65))
    return ProceduralScene(RayCaster(fixed + standing + small), light, half - 0.15, standing, small, 0)


def build_yard(assets: AssetSampler, rng: Rng) -> ProceduralScene:
    half = np.array([sample_log_uniform(rng, 5, 20), sample_log_uniform(rng, 10, 40)])
    fixed = [SceneObject([make_primitive(assets.material(rng, 0, 0.08), (300, 0.2, 300), base=-0.2)])]
    for yaw, (length, distance) in zip((0, 90, 180, 270), (half, half[::-1]) * 2, strict=True):
        for x in rng.uniform(-length, length, 2 + int(length / 8)):
            size, z = rng.uniform((4, 2.5, 4), (16, 13, 12)), distance + rng.exponential(4)
            building = [
                SceneObject([make_primitive(assets.material(rng, 0.2, 0.08), tuple(size), x, 0, z + size[2] / 2)])
            ]
            window = SceneObject(
                [make_primitive(replace(assets.material(rng, 0.5), colour=np.full(3, 0.4)), (1.1, 1.4, 0.1))]
            )
            columns, storeys = np.arange(1.2, size[0] - 1, 2.5) - size[0] / 2, np.arange(0.9, size[1] - 1.5, 3)
            building += [window.at(x + along, z, 0, base) for along in columns for base in storeys]
            fixed += _rotate_objects(building, yaw)
    if rng.random() < 0.25:
        bridge = make_primitive(assets.material(rng, 0), (4 * half[0], 1, rng.uniform(2, 10)), base=rng.uniform(2.5, 5))
        fixed.append(SceneObject([bridge]).at(0, rng.uniform(-1, 1) * half[1]))
    standing = _scatter_objects([assets.outdoor(rng) for _ in range(rng.integers(15, 35))], [], half, rng)
    return ProceduralScene(RayCaster(fixed + standing), Light.sun(rng), half, standing, [], int(rng.integers(2**31)))


def _sample_wall_material(assets: AssetSampler, rng: Rng) -> Material:
    if rng.random() < 0.55:
        return assets.material(rng, 0.03, 0.05)
    return Material(rng.uniform(0.6, 0.9) * np.exp(rng.normal(0, 0.04, 3)))


def _build_wall(
    assets: AssetSampler, rng: Rng, surface: Material, extent: tuple[float, float, float], fullness: float
) -> tuple[list[SceneObject], list[SceneObject]]:
    """The wall at +z with its fixtures, and the furniture along it. `extent` is its half length, height and z."""
    length, height, z = extent
    parts = [make_primitive(surface, (2 * length, height, 0.2), z=z + 0.1)]
    if rng.random() < 0.7:
        parts.append(make_primitive(_sample_wall_material(assets, rng), (2 * length, 0.1, 0.03), z=z))
    fixed, standing, x = [SceneObject(parts)], list[SceneObject](), -length
    for along in np.arange(-length + 0.8, length - 0.5, rng.uniform(1.4, 3)):
        scene_object, base = assets.sample_wall_object(rng)
        fixed.append(scene_object.at(along, z - scene_object.size[2] / 2, 0, base))
    while len(standing) < 7:
        scene_object = assets.standing(rng)
        x += scene_object.size[0] + rng.exponential(0.06 * length)
        if x > length:
            break
        if rng.random() < fullness:
            standing.append(scene_object.at(x - scene_object.size[0] / 2, z - scene_object.size[2] / 2 - 0.03))
    return fixed, standing


def _rotate_objects(objects: list[SceneObject], yaw: float) -> list[SceneObject]:
    turn = rotation(yaw=yaw)
    return [SceneObject(each.parts, Pose(turn @ each.pose.rotation, turn @ each.pose.position)) for each in objects]


def _scatter_objects(
    objects: list[SceneObject], present: list[SceneObject], half: np.ndarray, rng: Rng
) -> list[SceneObject]:
    """Positions `objects` without overlap, and drops those that do not fit."""
    taken, placed = [(each.pose.position[::2], each.size[::2].mean() / 2) for each in present], []
    for scene_object in objects:
        radius = scene_object.size[::2].mean() / 2
        for spot in rng.uniform(-1, 1, (6, 2)) * np.maximum(half - radius, 0):
            if all(np.linalg.norm(spot - other) > radius + reach for other, reach in taken):
                taken.append((spot, radius))
                placed.append(scene_object.at(spot[0], spot[1], float(rng.choice([0, 90, 180, rng.uniform(0, 360)]))))
                break
    return placed


def _add_clutter(
    assets: AssetSampler, ray_caster: RayCaster, standing: list[SceneObject], rng: Rng
) -> list[SceneObject]:
    """Groups of small objects, on top of furniture and on the floor beside it."""
    tables = sorted(standing, key=lambda each: rng.random() - (0.4 < each.size[1] < 1.1 and each.size[::2].min() > 0.4))
    small: list[SceneObject] = []
    for table in tables[:4]:
        objects = [assets.small(rng) for _ in range(rng.integers(3, 11))]
        for scene_object in _scatter_objects(objects, [], np.maximum(table.size[::2] / 2, 0.35), rng):
            above = table.pose.rotation @ scene_object.pose.position + table.pose.position - 1.3 * DOWN
            hit = ray_caster.cast(above, DOWN[None])
            if hit.normal[0, 1] < -0.9 and hit.distance[0] < 1.4:
                small.append(
                    SceneObject(scene_object.parts, Pose(scene_object.pose.rotation, above + hit.distance[0] * DOWN))
                )
    return small
