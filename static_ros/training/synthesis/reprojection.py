"""Reprojects an RGB-D view to another camera."""

from dataclasses import replace

import cv2
import numpy as np

from static_ros.camera import Camera, resize_image
from static_ros.geometry.point_cloud import points_to_depth
from static_ros.training.synthesis.fill import fill_from_background, fill_smoothly
from static_ros.training.synthesis.view import SKY_DEPTH, Pose, RgbdView, back_project, compute_floor_depth, project

# A pixel is occluded in the source if the source's depth is below this fraction of the expected depth.
OCCLUSION_RATIO = 0.9


def rotate_view(view: RgbdView, camera: Camera, rotation: np.ndarray) -> RgbdView:
    """Pure rotation. The source is mirrored beyond its borders, which preserves planes and object sizes."""
    pose = Pose(rotation, view.pose.position)
    x, y, z = project(cv2.transform(camera.rays(), pose.to(view.pose)), view.camera)
    depth = _sample_nearest(view.depth, x, y)
    depth = np.where(depth < SKY_DEPTH / 2, np.minimum(depth / np.maximum(z, 0.1), SKY_DEPTH / 3), depth)
    return RgbdView(
        _sample_colour(view, camera, x, y), depth, _sample_nearest(view.confidence, x, y), camera, pose, view.has_floor
    )


def reproject_view(view: RgbdView, camera: Camera, pose: Pose) -> RgbdView:
    """Rotation and translation. Disoccluded pixels are inpainted and get zero confidence."""
    points = back_project(view.depth, view.camera)
    if view.has_floor:
        points = np.concatenate([points, _extrude_to_floor(view, points[-1])])
    guess = _splat(cv2.transform(points, view.pose.to(pose)), camera)
    if view.has_floor:
        guess = np.minimum(guess, compute_floor_depth(camera, pose))

    x, y, expected = project(cv2.transform(back_project(guess, camera), pose.to(view.pose)), view.camera)
    found = _sample_nearest(view.depth, x, y)
    inside = (x > -1) & (x < view.camera.width) & (y > -1) & (y < view.camera.height)
    # The splat is coarse at edges, so correct it with the source depth at the sampled pixel.
    depth = np.where(inside, np.maximum(guess + found - expected, 0.5 * guess), guess)
    hidden = inside & (found < OCCLUSION_RATIO * expected) & (found < SKY_DEPTH / 2)
    depth = np.where(hidden, guess, np.where(inside & (found > SKY_DEPTH / 2), np.float32(SKY_DEPTH), depth))
    if view.has_floor:
        hidden |= ~inside & (guess >= compute_floor_depth(camera, pose))

    rgb = fill_smoothly(_sample_colour(view, camera, x, y).astype(np.float32), ~hidden).astype(np.uint8)
    confidence = _sample_nearest(view.confidence, x, y)
    confidence = np.where(inside, confidence, confidence // 8) * ~hidden
    return RgbdView(rgb, depth, confidence, camera, pose, view.has_floor)


def pad_view(view: RgbdView, focal: float, margin: float) -> RgbdView:
    """At another resolution, and mirrored outwards by `margin` of its width at the sides and the top."""
    width, height = (round(side * focal / view.camera.fx) for side in view.camera.size)
    camera, pad = view.camera.resized(width, height), round(margin * width)
    camera = replace(
        camera, width=width + 2 * pad, height=height + pad // 2, cx=camera.cx + pad, cy=camera.cy + pad // 2
    )
    return rotate_view(view, camera, view.pose.rotation)


def _extrude_to_floor(view: RgbdView, bottom_row: np.ndarray) -> np.ndarray:
    """Extrudes the bottom row down to the floor, so that furniture cut by the image border does not float."""
    down = view.pose.rotation[1]
    drop = np.maximum(view.pose.height - bottom_row @ down, 0)
    return bottom_row + np.linspace(0, 1, 96, dtype=np.float32)[:, None, None] * drop[:, None] * down


def _splat(points: np.ndarray, camera: Camera) -> np.ndarray:
    nearest = points_to_depth(points.reshape(-1, 3), camera)
    nearest[nearest < 0.05] = 2 * SKY_DEPTH
    # Close the gaps between splatted points.
    depth = cv2.erode(nearest, np.ones((2, 2), np.uint8))
    depth = cv2.morphologyEx(depth, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    return np.minimum(fill_from_background(depth, depth < 2 * SKY_DEPTH), SKY_DEPTH)


def _sample_nearest(values: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return cv2.remap(
        values, _clip_coordinates(x), _clip_coordinates(y), cv2.INTER_NEAREST, borderMode=cv2.BORDER_REFLECT
    )


def _sample_colour(view: RgbdView, camera: Camera, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Shrinks the source first, so that sampling does not alias."""
    shrink = 1.3 * camera.fx / view.camera.fx
    rgb = view.rgb
    if shrink < 0.9:
        rgb = resize_image(rgb, (round(view.camera.width * shrink), round(view.camera.height * shrink)))
        x = (x + 0.5) * (rgb.shape[1] / view.camera.width) - 0.5
        y = (y + 0.5) * (rgb.shape[0] / view.camera.height) - 0.5
    return cv2.remap(rgb, _clip_coordinates(x), _clip_coordinates(y), cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)


def _clip_coordinates(coordinates: np.ndarray) -> np.ndarray:
    """OpenCV's border reflection takes time proportional to the distance outside the image."""
    return coordinates.clip(-4000, 8000)
