"""One augmentation for each known failure mode. Training samples them, and validation scores each separately."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from static_ros.training.datasets.augmentation import reproject_to_mount
from static_ros.training.recipe import FailureMode
from static_ros.training.synthesis import decals, insertion
from static_ros.training.synthesis.meshes import Material, SceneObject, Shape, make_primitive
from static_ros.training.synthesis.props import AssetSampler, sample_log_uniform
from static_ros.training.synthesis.textures import Rng
from static_ros.training.synthesis.view import Pose, RgbdView

MAX_LOW_OBSTACLE_DEPTH_M = 4.0


def _lower_camera(view: RgbdView, rng: Rng, assets: AssetSampler) -> RgbdView:
    pose = Pose.above_floor(sample_log_uniform(rng, 0.12, 0.5), rng.normal(3, 5))
    return reproject_to_mount(view, view.camera.size, rng, assets.textures, pose) if view.has_floor else view


def _insert_ahead(
    view: RgbdView, scene_object: SceneObject, gap_range: tuple[float, float], base: float, rng: Rng
) -> RgbdView:
    """`base` is the height of the underside of `scene_object` above the floor."""
    placed = insertion.place_ahead(view, scene_object, gap_range, rng)
    return insertion.insert(view, [replace(placed, pose=placed.pose.translate(np.array([0, -base, 0])))], rng)


def _add_overhang(view: RgbdView, rng: Rng, assets: AssetSampler) -> RgbdView:
    """A slab at about the camera's height, with no visible support."""
    size = rng.uniform(0.5, 2.5), sample_log_uniform(rng, 0.04, 0.6), sample_log_uniform(rng, 0.05, 0.8)
    base = max(view.pose.height - size[1] / 2 + rng.normal(0, 0.12), 0.1)
    return _insert_ahead(view, SceneObject([make_primitive(assets.material(rng, 0.2), size)]), (0.25, 1.3), base, rng)


def _add_table_edge(view: RgbdView, rng: Rng, assets: AssetSampler) -> RgbdView:
    return _insert_ahead(view, assets.table(rng), (0.25, 1.5), 0, rng) if view.has_floor else view


def _add_close_person(view: RgbdView, rng: Rng, assets: AssetSampler) -> RgbdView:
    base = 0.0 if view.has_floor else view.pose.height - rng.uniform(0.4, 1.5)
    return _insert_ahead(view, assets.person(rng), (0.3, 1.5), base, rng)


def _add_plain_wall(view: RgbdView, rng: Rng, assets: AssetSampler) -> RgbdView:
    paint = Material(rng.uniform(0.45, 0.95) * np.exp(rng.normal(0, 0.06, 3)))
    wall = SceneObject([make_primitive(paint, (rng.uniform(0.9, 3), max(2.5, view.pose.height + 1), 0.1))])
    return _insert_ahead(view, wall, (0.2, 1.0), 0, rng)


def _add_low_obstacles(view: RgbdView, rng: Rng, assets: AssetSampler) -> RgbdView:
    """The counterexample to `floor_regions`, which alone teaches the network to flatten low boxes too."""
    positions = view.compute_world_points()[view.compute_floor_mask() & (view.depth < MAX_LOW_OBSTACLE_DEPTH_M)]
    if not len(positions):
        return view
    objects = []
    for x, _, z in rng.choice(positions, rng.integers(1, 4)):
        width, length = (sample_log_uniform(rng, 0.15, 0.7) for _ in range(2))
        size = width, min(sample_log_uniform(rng, 0.07, 0.35), 0.6 * view.pose.height), length
        shape: Shape = "box" if rng.random() < 0.85 else "cylinder"
        part = make_primitive(assets.material(rng, 0.2, 0.4), size, shape=shape)
        objects.append(SceneObject([part]).at(x, z, rng.uniform(0, 360)))
    return insertion.insert(view, objects, rng)


def _add_poster(view: RgbdView, rng: Rng, assets: AssetSampler, screen: bool = False) -> RgbdView:
    images = assets.textures.images
    return decals.paint_poster(view, rng, images[rng.integers(len(images))], screen)


# In order of application: geometry, materials, lighting, then the sensor. Each returns `view` if it does not apply.
AUGMENTATIONS: dict[FailureMode, Callable[[RgbdView, Rng, AssetSampler], RgbdView]] = {
    "low_camera": _lower_camera,
    "plain_wall": _add_plain_wall,
    "overhang": _add_overhang,
    "table_edge": _add_table_edge,
    "close_person": _add_close_person,
    "floor_regions": lambda view, rng, assets: decals.paint_floor_regions(view, rng, assets.textures),
    "floor_lines": lambda view, rng, _: decals.paint_floor_lines(view, rng),
    "low_obstacles": _add_low_obstacles,
    "poster": _add_poster,
    "screen": lambda view, rng, assets: _add_poster(view, rng, assets, screen=True),
    "reflection": lambda view, rng, _: decals.add_floor_reflection(view, rng),
    "shadow": lambda view, rng, _: decals.cast_light_pattern(view, rng, rng.uniform(0.3, 0.7)),
    "sun_patch": lambda view, rng, _: decals.cast_light_pattern(view, rng, rng.uniform(1.4, 3)),
    "flicker_bands": lambda view, rng, _: decals.add_flicker_bands(view, rng),
}


def apply_failure_modes(
    view: RgbdView, probabilities: Mapping[FailureMode, float], rng: Rng, assets: AssetSampler
) -> RgbdView:
    for mode, apply in AUGMENTATIONS.items():
        if mode in probabilities and rng.random() < probabilities[mode]:
            view = apply(view, rng, assets)
    return view
