"""Renders objects into a view, over an image or an empty sky, with soft shadows."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from static_ros.camera import Camera
from static_ros.training.synthesis.textures import Rng, Texture, sample_smooth_noise
from static_ros.training.synthesis.view import MAX_CONFIDENCE, SKY_DEPTH, Pose, RgbdView
from static_ros.training.synthesis.world import Hits, RayCaster, dot, unit

# Shadow rays use interleaved sampling: every second pixel, one direction per pixel of a 4x4 block, then a blur.
SHADOW_STRIDE, BLOCK = 2, 4
# Side of the detail texture, which is visible only at close range.
GRAIN_METRES = 0.25
_fixed = np.random.default_rng(0)
SAMPLE_DIRECTIONS = unit(_fixed.standard_normal((2, BLOCK, BLOCK, 3), np.float32))
OCCLUSION_RADII = (
    np.geomspace(0.08, 1.2, 2 * BLOCK * BLOCK, dtype=np.float32).reshape(BLOCK, BLOCK, 2).transpose(2, 0, 1)
)
_grain = np.sum([sample_smooth_noise(_fixed, (256, 256), (cells, cells)) for cells in (16, 64, 200)], 0)
GRAIN = Texture(cv2.merge([cv2.convertScaleAbs(128 + 3 * _grain)] * 3))


@dataclass(frozen=True, eq=False)
class Light:
    lamp: np.ndarray
    """World position; the sun is a distant lamp."""
    softness: float = 0.1
    """The lamp's radius over its distance."""
    direct_fraction: float = 0.4
    """Direct light as a fraction of the total; the rest is ambient."""
    tint: tuple[float, ...] = (1.0, 1.0, 1.0)

    @classmethod
    def sun(cls, rng: Rng) -> "Light":
        lamp = 300 * unit(rng.normal((0, -1, -0.2), (0.7, 0.2, 0.7)))
        return cls(lamp, rng.uniform(0.01, 0.3), rng.uniform(0.15, 0.7))


def render_sky(camera: Camera, pose: Pose, rng: Rng) -> RgbdView:
    clear = rng.uniform((70, 130, 205), (160, 195, 255))
    cloud = rng.uniform(170, 270) * np.array([0.97, 0.99, 1.0])
    rays = cv2.transform(camera.rays(), pose.rotation)
    azimuth, rise = np.arctan2(rays[..., 0], rays[..., 2]), -rays[..., 1].clip(-2, 0)
    pattern = sample_smooth_noise(rng, (256, 128), (24, 16)) + 0.4 * sample_smooth_noise(rng, (256, 128), (80, 60))
    cover = cv2.remap(pattern, 128 + 40 * azimuth, 60 * rise, cv2.INTER_LINEAR) * rng.uniform(0, 0.5)
    cover = (cover + rng.uniform(0, 1.3) - 0.6 * rise).clip(0, 1)
    rgb = cv2.convertScaleAbs(cv2.merge([float(a) + cover * float(b - a) for a, b in zip(clear, cloud, strict=True)]))
    return RgbdView(
        rgb, np.full_like(cover, SKY_DEPTH), np.full(cover.shape, MAX_CONFIDENCE, np.uint8), camera, pose, True
    )


def render_objects(view: RgbdView, ray_caster: RayCaster, light: Light) -> tuple[RgbdView, np.ndarray]:
    """The view with the objects rendered into it, and each pixel's object index, or -1 for the background."""
    shape, rays = view.depth.shape, cv2.transform(view.camera.rays(), view.pose.rotation).reshape(-1, 3)
    hits = ray_caster.cast(view.pose.position, rays)
    drawn = hits.distance < view.depth.ravel()
    depth = np.where(drawn, hits.distance, view.depth.ravel())
    points = view.pose.position + depth[:, None] * rays
    # The background is shaded as floor, so that it receives the contact shadows that indicate an object's position.
    normals = np.where(drawn[:, None], hits.normal, np.array([0, -1, 0], np.float32))
    ambient_visibility, light_visibility = _compute_visibility(
        ray_caster, light, points.reshape(*shape, 3), normals.reshape(*shape, 3)
    )

    shown = np.flatnonzero(drawn)
    hits, rays = Hits._make(each[shown] for each in hits), rays[shown]
    part, towards = ray_caster.part_of_triangle[hits.triangle], unit(light.lamp.astype(np.float32) - points[shown])
    smooth = unit(np.einsum("nc,nci->ni", hits.weights, ray_caster.normals[hits.triangle]))
    normal = np.where(dot(smooth, hits.normal)[:, None] > 0.8, smooth, hits.normal)
    gloss, glow = np.array([(each.gloss, each.glow) for each in ray_caster.materials], np.float32)[part].T
    facing, lit = dot(normal, towards), light.direct_fraction * light_visibility[shown]
    ambient = (
        (1 - light.direct_fraction)
        * (0.25 + 0.75 * ambient_visibility[shown])
        * (0.9 - 0.15 * normal[:, 1] + 0.25 * facing)
    )
    brightness = np.maximum((ambient + 1.3 * lit * facing.clip(0)) ** 0.8, 1.5 * glow)
    highlight = 300 * gloss * lit * dot(normal, unit(towards - unit(rays))).clip(0) ** 48
    footprint = hits.distance / np.float32(view.camera.fx) / np.sqrt(np.abs(dot(hits.normal, rays)) + 1e-3)

    rgb = view.rgb.reshape(-1, 3).astype(np.float32)
    rgb *= np.where(
        depth < SKY_DEPTH / 2,
        (0.4 + 0.6 * ambient_visibility) * (1 - 0.4 * light.direct_fraction * (1 - light_visibility)),
        1,
    )[:, None]
    colour = _sample_albedo(ray_caster, hits, part, footprint) * np.array(light.tint, np.float32)
    rgb[shown] = colour * brightness[:, None] + highlight[:, None]
    instance_ids = np.full(drawn.shape, -1)
    instance_ids[shown] = ray_caster.object_of_part[part]
    image, depth, instance_ids = (
        cv2.convertScaleAbs(rgb.reshape(*shape, 3)),
        depth.reshape(shape),
        instance_ids.reshape(shape),
    )
    outline = cv2.morphologyEx((instance_ids + 1).astype(np.uint16), cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) > 0
    image = cv2.copyTo(cv2.GaussianBlur(image, (3, 3), 0.6), outline.view(np.uint8), image)
    return replace(
        view, rgb=image, depth=depth, confidence=np.where(instance_ids < 0, view.confidence, np.uint8(MAX_CONFIDENCE))
    ), instance_ids


def _sample_albedo(ray_caster: RayCaster, hits: Hits, part: np.ndarray, footprint: np.ndarray) -> np.ndarray:
    """`footprint` is each pixel's side on its surface, in metres."""
    colours = np.full((len(part), 3), 255, np.float32)
    if not len(part):
        return colours
    uv = np.einsum("nc,nci->ni", hits.weights, ray_caster.uv[hits.triangle])
    order = np.argsort(part.astype(np.uint16), kind="stable")
    for pixels in np.split(order, np.flatnonzero(np.diff(part[order])) + 1):
        material = ray_caster.materials[part[pixels[0]]]
        if material.texture:
            colours[pixels] = material.texture.sample(uv[pixels], footprint[pixels] / material.metres)
    tints, metres = (
        np.array([getattr(each, name) for each in ray_caster.materials], np.float32) for name in ("colour", "metres")
    )
    return colours * tints[part] * GRAIN.sample(uv * metres[part, None] / GRAIN_METRES, footprint / GRAIN_METRES) / 128


def _compute_visibility(
    ray_caster: RayCaster, light: Light, points: np.ndarray, normals: np.ndarray
) -> list[np.ndarray]:
    """Per pixel, the unoccluded fractions of the ambient light and of the lamp."""
    size = points.shape[1::-1]
    points, normals = points[::SHADOW_STRIDE, ::SHADOW_STRIDE], normals[::SHADOW_STRIDE, ::SHADOW_STRIDE]
    rows, columns = np.indices(points.shape[:2]) % BLOCK
    origins = points + 0.004 * normals

    def free(steps: np.ndarray) -> np.ndarray:
        return 1 - ray_caster.is_occluded(origins.reshape(-1, 3), steps.reshape(-1, 3)).reshape(rows.shape).astype(
            np.float32
        )

    scatter, reach = SAMPLE_DIRECTIONS[:, rows, columns], OCCLUSION_RADII[:, rows, columns, None]
    around = np.mean([free(steps) for steps in reach * unit(1.05 * normals + scatter)], 0)
    to_lamp = light.lamp.astype(np.float32) - origins
    lamp = free(to_lamp + light.softness * np.sqrt(dot(to_lamp, to_lamp))[..., None] * scatter[0] * (1, 0, 1))
    return [
        cv2.resize(cv2.GaussianBlur(cv2.blur(each, (BLOCK, BLOCK)), (3, 3), 0), size).ravel() for each in (around, lamp)
    ]
