"""Appearance changes that leave depth unchanged: floor materials, markings, light patches, reflections and posters."""

from dataclasses import replace

import cv2
import numpy as np

from static_ros.training.synthesis.props import sample_log_uniform
from static_ros.training.synthesis.textures import Rng, Texture, Textures, sample_smooth_noise
from static_ros.training.synthesis.view import SKY_DEPTH, RgbdView, back_project, rotation

MIN_FLOOR_FRACTION = 0.02
PLANE_ATTEMPTS, PLANE_TOLERANCE = 4, 0.025
MARKING_COLOURS = np.array([(235, 200, 40), (235, 235, 235), (25, 25, 25), (200, 40, 35), (40, 80, 190)], np.float32)


def paint_floor_regions(view: RgbdView, rng: Rng, textures: Textures) -> RgbdView:
    """Half-planes, rugs, stripes and discs of another colour or texture."""
    floor = view.compute_floor_mask()
    if floor.mean() < MIN_FLOOR_FRACTION:
        return view
    positions, depth = view.compute_world_points()[floor][:, ::2], view.depth[floor]
    colours, shading = view.rgb[floor].astype(np.float32), _compute_shading(view, floor)
    for _ in range(rng.integers(1, 4)):
        uv, extent = _sample_floor_frame(positions, depth, rng)
        half_size = extent * np.exp(rng.uniform(-2.2, -0.4, 2))
        shape = rng.choice(["half_plane", "rectangle", "stripe", "disc"], p=[0.3, 0.45, 0.15, 0.1])
        if shape == "half_plane":
            inside = uv[:, 0] > 0
        elif shape == "disc":
            inside = np.hypot(*uv.T) < half_size[0]
        else:
            inside = (np.abs(uv[:, 0]) < half_size[0]) & ((np.abs(uv[:, 1]) < half_size[1]) | (shape == "stripe"))
        tint = (sample_log_uniform(rng, 0.3, 1.4) * np.exp(rng.normal(0, rng.uniform(0, 0.55), 3))).astype(np.float32)
        if rng.random() < 0.3:
            colours[inside] *= tint
        elif inside.any():
            collection = textures.materials if rng.random() < 0.75 else [*textures.images, *textures.packages]
            repeat_m, distance = sample_log_uniform(rng, 0.3, 2.5), depth[inside]
            footprint = distance * np.sqrt(1 + distance / view.pose.height) / (view.camera.fx * repeat_m)
            texels = collection[rng.integers(len(collection))].sample(uv[inside] / repeat_m, footprint)
            colours[inside] = texels * tint * shading[inside]
    return _replace_pixels(view, floor, colours)


def paint_floor_lines(view: RgbdView, rng: Rng) -> RgbdView:
    """Tape and lane markings, solid or dashed."""
    floor = view.compute_floor_mask()
    if floor.mean() < MIN_FLOOR_FRACTION:
        return view
    positions, depth = view.compute_world_points()[floor][:, ::2], view.depth[floor]
    colours, shading = view.rgb[floor].astype(np.float32), _compute_shading(view, floor)
    for _ in range(rng.integers(1, 4)):
        uv, extent = _sample_floor_frame(positions, depth, rng)
        spacing = rng.uniform(0.2, 1) * extent if rng.random() < 0.4 else 1000
        inside = uv[:, 0] % spacing < sample_log_uniform(rng, 0.03, 0.2)
        if rng.random() < 0.25:
            inside &= uv[:, 1] / rng.uniform(0.2, 1.5) % 1 < 0.6
        colours[inside] = MARKING_COLOURS[rng.integers(len(MARKING_COLOURS))] * rng.uniform(0.6, 1) * shading[inside]
    return _replace_pixels(view, floor, colours)


def cast_light_pattern(view: RgbdView, rng: Rng, gain: float) -> RgbdView:
    """Projects a window or an irregular outline along a light direction. `gain` < 1 is a shadow, > 1 a sun patch."""
    light_axes = rotation(rng.uniform(30, 85), rng.uniform(0, 360))[:, :2].T
    uv = cv2.transform(view.compute_world_points(), light_axes)
    row, column = (rng.uniform((0.55, 0), (1, 1)) * view.depth.shape).astype(int)
    half_size = min(float(view.depth[row, column]), 15) * np.exp(rng.uniform(-2.3, -0.7, 2))
    u, v = (np.clip((uv[..., axis] - uv[row, column, axis]) / np.float32(half_size[axis]), -9, 9) for axis in (0, 1))
    if rng.random() < 0.6:
        panes = rng.integers(1, 4, 2) / 2
        inside = (np.abs(u) < 1) & (np.abs(v) < 1) & ((u + 1) * panes[0] % 1 > 0.1) & ((v + 1) * panes[1] % 1 > 0.1)
    else:
        noise = sample_smooth_noise(rng, (128, 128), (10, 10)) + 0.4 * sample_smooth_noise(rng, (128, 128), (40, 40))
        inside = cv2.remap(noise, 64 + 12 * u, 64 + 12 * v, cv2.INTER_LINEAR) > rng.uniform(0.1, 0.8)
    coverage = cv2.GaussianBlur((inside & (view.depth < SKY_DEPTH / 2)).astype(np.float32), (0, 0), rng.uniform(0.5, 2))
    gains = cv2.merge([1 + coverage * np.float32(gain ** (1 + warmth) - 1) for warmth in (0.1, 0, -0.1)])
    return replace(view, rgb=cv2.multiply(view.rgb, gains, dtype=cv2.CV_8U))


def add_floor_reflection(view: RgbdView, rng: Rng) -> RgbdView:
    """Mirrors each column about the row where the floor begins, which is exact for a level camera and upright walls."""
    floor = view.compute_floor_mask()
    if floor.mean() < MIN_FLOOR_FRACTION:
        return view
    columns, rows = np.meshgrid(*(np.arange(side, dtype=np.float32) for side in view.camera.size))
    contact_rows = cv2.blur(np.maximum.accumulate(np.where(floor, np.float32(0), rows), 0), (5, 1))
    mirrored = cv2.remap(view.rgb, columns, 2 * contact_rows - rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    roughness = int(rng.integers(4))
    reflection = cv2.blur(mirrored, (1 + 2 * roughness, 1 + 6 * roughness))[floor].astype(np.float32)
    reflectance = rng.uniform(0.15, 0.5)
    highlights = rng.uniform(0, 2) * np.maximum(reflection - 215, 0)
    return _replace_pixels(view, floor, (1 - reflectance) * view.rgb[floor] + reflectance * reflection + highlights)


def paint_poster(view: RgbdView, rng: Rng, texture: Texture, screen: bool) -> RgbdView:
    """Puts `texture` on a planar, upright surface. A `screen` has a black bezel, and is bright or switched off."""
    points = back_project(view.depth, view.camera)
    for _ in range(PLANE_ATTEMPTS):
        row, column = (rng.uniform(0.15, (0.7, 0.85)) * view.depth.shape).astype(int)
        radius = len(points) // 10
        patch = points[row - radius : row + radius : 3, max(column - radius, 0) : column + radius : 3].reshape(-1, 3)
        plane = np.linalg.lstsq(patch, np.ones(len(patch), np.float32), rcond=None)[0]
        right = np.cross(view.pose.rotation[1], plane / np.linalg.norm(plane))
        centre = points[row, column]
        if np.abs(patch @ plane - 1).mean() < PLANE_TOLERANCE / 2 and np.linalg.norm(right) > 0.9 and centre[2] < 20:
            break
    else:
        return view
    width_m = min(sample_log_uniform(rng, 0.4, 2.2), float(centre[2]))
    axes = np.stack([right / width_m, view.pose.rotation[1] / (width_m * rng.uniform(0.55, 0.8 if screen else 1.4))])
    u, v, offset = cv2.split(cv2.transform(points, np.c_[np.r_[axes, plane[None]], [*(-axes @ centre), -1]]))
    edge_distance = np.maximum(np.abs(u), np.abs(v))
    inside = (edge_distance < 0.5) & (np.abs(offset) < PLANE_TOLERANCE)
    if not inside.any():
        return view
    uv, footprint = np.c_[u[inside], v[inside]] + 0.5, view.depth[inside] / (view.camera.fx * width_m)
    gain = rng.choice([0.08, 1.0, 1.3]) if screen else (view.rgb[inside].mean() / 170) ** 0.6
    colours = texture.sample(uv, footprint) * np.float32(gain)
    colours[edge_distance[inside] > rng.uniform(0.45, 0.48 if screen else 0.54)] = 15 if screen else rng.uniform(0, 230)
    return _replace_pixels(view, inside, colours)


def add_flicker_bands(view: RgbdView, rng: Rng) -> RgbdView:
    """Horizontal brightness bands, as a rolling shutter records mains-powered lamps."""
    phase = np.linspace(0, 2 * np.pi * sample_log_uniform(rng, 1.2, 12), len(view.rgb)) + rng.uniform(0, 2 * np.pi)
    gains = 1 + rng.uniform(0.05, 0.35) * np.tanh(rng.uniform(0.8, 3) * np.sin(phase))
    return replace(view, rgb=cv2.convertScaleAbs(view.rgb * gains.astype(np.float32)[:, None, None]))


def _sample_floor_frame(positions: np.ndarray, depth: np.ndarray, rng: Rng) -> tuple[np.ndarray, float]:
    """Floor `positions` in a random frame centred on one of them, and a length scale in metres for that point."""
    index = rng.integers(len(positions))
    axes = rotation(yaw=rng.uniform(0, 360))[::2, ::2]
    return (positions - positions[index]) @ axes, float(np.clip(depth[index], 1, 10))


def _compute_shading(view: RgbdView, floor: np.ndarray) -> np.ndarray:
    """Nx1 low-pass brightness of the `floor` pixels relative to their mean. It preserves contact shadows."""
    weight = floor.astype(np.float32)
    brightness = cv2.blur(view.rgb[..., 1] * weight, (15, 9))[floor] / cv2.blur(weight, (15, 9))[floor] + 5
    return (brightness / brightness.mean()).clip(0.3, 1.4)[:, None]


def _replace_pixels(view: RgbdView, mask: np.ndarray, colours: np.ndarray) -> RgbdView:
    rgb = view.rgb.copy()
    rgb[mask] = colours.clip(0, 255)
    return replace(view, rgb=rgb)
