"""Composites rendered objects and floor materials into RGB-D images."""

from dataclasses import replace

import cv2
import numpy as np

from static_ros.training.synthesis.meshes import SceneObject
from static_ros.training.synthesis.props import AssetSampler, sample_log_uniform
from static_ros.training.synthesis.render import Light, render_objects
from static_ros.training.synthesis.textures import Rng, Textures
from static_ros.training.synthesis.view import (
    MAX_CONFIDENCE,
    Pose,
    RgbdView,
    back_project,
    compute_floor_depth,
    rotation,
)
from static_ros.training.synthesis.world import RayCaster


def insert(view: RgbdView, objects: list[SceneObject], rng: Rng) -> RgbdView:
    return render_objects(view, RayCaster(objects), sample_matching_light(view, rng))[0] if objects else view


def sample_matching_light(view: RgbdView, rng: Rng) -> Light:
    """A light that matches the image's mean brightness and colour."""
    mean = np.array(cv2.mean(view.rgb)[:3]) + 5
    return replace(Light.sun(rng), direct_fraction=rng.uniform(0.1, 0.5), tint=tuple((mean / 125) ** 0.6))


def sample_floor_objects(view: RgbdView, assets: AssetSampler, rng: Rng, count: int) -> list[SceneObject]:
    positions = view.compute_world_points()[view.compute_floor_mask() & (view.depth > 0.5) & (view.depth < 20)]
    if not len(positions):
        return []
    # Weighted by distance, because near floor fills most of the pixels.
    probabilities = np.square(positions[:, ::2] - view.pose.position[::2], dtype=float).sum(1)
    chosen = rng.choice(positions, count, p=probabilities / probabilities.sum())
    return [assets.standing(rng).at(x, z, rng.uniform(0, 360)) for x, _, z in chosen]


def sample_near_obstacle(view: RgbdView, assets: AssetSampler, rng: Rng) -> list[SceneObject]:
    """An obstacle directly ahead. Its ground contact may be below the image."""
    return [place_ahead(view, assets.obstacle(rng), (0.18, 1.6), rng)]


def place_ahead(view: RgbdView, scene_object: SceneObject, gap_range: tuple[float, float], rng: Rng) -> SceneObject:
    """`scene_object` on the floor in front of the camera. `gap_range` bounds the clearance, in metres."""
    ahead = view.pose.rotation[:, 2]
    heading = float(np.degrees(np.arctan2(ahead[0], ahead[2])))
    gap, yaw = min(sample_log_uniform(rng, *gap_range), 0.6 * float(np.median(view.depth[::8, ::8]))), rng.normal(0, 18)
    reach = np.abs(rotation(yaw=yaw)[2]) @ scene_object.size / 2
    offset = np.array([rng.normal(0, 0.2 * gap + 0.15 * scene_object.size[0]), 0, max(gap, 0.15) + reach])
    x, _, z = view.pose.position + rotation(yaw=heading) @ offset
    return scene_object.at(x, z, heading + yaw)


def sample_floating_object(view: RgbdView, assets: AssetSampler, rng: Rng) -> list[SceneObject]:
    """A small floating object, well in front of the background."""
    scene_object, (row, column) = assets.small(rng), (rng.uniform(0.25, 0.9, 2) * view.depth.shape).astype(int)
    point = back_project(view.depth, view.camera)[row, column]
    point *= (min(sample_log_uniform(rng, 0.2, 0.9), 0.6 * point[2]) + scene_object.size.max() / 2) / point[2]
    pose = Pose(view.pose.rotation @ rotation(*rng.normal(0, (15, 40, 10))), view.pose.position)
    return [SceneObject(scene_object.parts, pose.translate(view.pose.rotation @ point))]


def retexture_floor(view: RgbdView, textures: Textures, rng: Rng, only_unseen: bool = False) -> RgbdView:
    """Replaces the floor's texture, and keeps its shading."""
    floor = view.compute_floor_mask()
    depth = np.where(floor, np.minimum(compute_floor_depth(view.camera, view.pose), 1.2 * view.depth), view.depth)
    metres, texture = rng.uniform(0.5, 2.5), textures.materials[rng.integers(len(textures.materials))]
    uv = cv2.transform(
        replace(view, depth=depth).compute_world_points(), rotation(yaw=rng.uniform(0, 180))[::2] / metres
    )
    footprint = depth * np.sqrt(1 + depth / view.pose.height) / (view.camera.fx * metres)
    material = texture.sample(uv.reshape(-1, 2), footprint.ravel()).reshape(view.rgb.shape).astype(np.float32)

    floor_weight = floor.astype(np.float32)
    lit = cv2.blur(cv2.multiply(view.rgb, cv2.merge([floor_weight] * 3), dtype=cv2.CV_32F), (9, 5))
    lit = cv2.divide(lit, cv2.merge([cv2.blur(floor_weight, (9, 5)) + 1e-4] * 3))
    own, new = (np.array(cv2.mean(each, floor.view(np.uint8))[:3]) + 1 for each in (lit, material))
    gain = (new / own) ** (0 if only_unseen else rng.uniform(0, 1)) / new
    if only_unseen:
        material = 0.4 * material + (0.6 * new).astype(np.float32)
    rgb = cv2.convertScaleAbs(cv2.transform(lit * material, np.diag(gain)))
    covered = floor & (view.confidence == 0) if only_unseen else floor
    rgb = cv2.copyTo(rgb, covered.view(np.uint8), view.rgb.copy())
    return replace(
        view, rgb=rgb, depth=depth, confidence=np.where(floor, np.uint8(MAX_CONFIDENCE // 2), view.confidence)
    )
