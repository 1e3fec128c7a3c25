"""Geometric augmentation: crops, other lenses, other mounts and inserted obstacles."""

import math
from dataclasses import replace

import numpy as np

from static_ros.camera import Camera, Mount, Size
from static_ros.training.recipe import Augmentation
from static_ros.training.synthesis import insertion
from static_ros.training.synthesis.props import AssetSampler, sample_log_uniform
from static_ros.training.synthesis.reprojection import pad_view, reproject_view, rotate_view
from static_ros.training.synthesis.scenes import sample_mount, sample_roll
from static_ros.training.synthesis.textures import Rng, Textures
from static_ros.training.synthesis.view import Pose, RgbdView, rotation

KEEP_FLOOR_PROBABILITY = 0.65
CLOSE_UP_ZOOM = (1.5, 3.4)


def sample_camera(size: Size, rng: Rng, typical: float = 55, maximum: float = 110) -> Camera:
    """Fields of view are in degrees. Pixels are slightly non-square, because inference stretches its input."""
    degrees = rng.triangular(typical - 25, typical, maximum + 5)
    focal = max(size) / 2 / math.tan(math.radians(degrees) / 2)
    cx, cy = (np.array(size) - 1) * rng.normal(0.5, 0.02, 2)
    return Camera.pinhole(*size, focal, focal * math.exp(rng.normal(0, 0.04)), cx, cy)


def augment(source_view: RgbdView, size: Size, settings: Augmentation, rng: Rng, assets: AssetSampler) -> RgbdView:
    if rng.random() < settings.keep_border:
        view = crop_view(source_view, size, rng, rng.uniform(1, 1.05), 0)
    else:
        source_view = source_view.crop_border(settings.border)
        if rng.random() < settings.close_up:
            view = crop_close_up(source_view, size, rng)
        elif source_view.has_floor and rng.random() < settings.other_mount:
            view = reproject_to_mount(source_view, size, rng, assets.textures)
        elif rng.random() < settings.other_lens:
            view = change_lens(source_view, size, rng, assets.textures)
        else:
            view = crop_view(
                source_view, size, rng, sample_log_uniform(rng, 1, settings.zoom), rng.uniform(-1, 1) * settings.roll
            )
    if rng.random() < settings.obstacles * (1 if view.has_floor else 0.3):
        view = add_obstacles(view, rng, assets)
    return view.flip_horizontally() if rng.random() < settings.flip else view


def resize_view(source_view: RgbdView, size: Size) -> RgbdView:
    return rotate_view(source_view, source_view.camera.resized(*size), source_view.pose.rotation)


def crop_view(source_view: RgbdView, size: Size, rng: Rng, zoom: float, roll: float) -> RgbdView:
    """A random crop. A `zoom` of 1 is the largest crop with the aspect ratio of `size`."""
    source = source_view.camera
    focal = zoom * source.fx * max(size[0] / source.width, size[1] / source.height)
    stretch = math.exp(rng.normal(0, 0.03))
    room = np.array(source.size) - np.array(size) * source.fx / focal
    aim = (np.array(source.size) - 1) / 2 + rng.uniform(-0.5, 0.5, 2) * np.maximum(room, 0)
    yaw, pitch = np.degrees(np.arctan((aim - (source.cx, source.cy)) / (source.fx, source.fy)))
    camera = Camera.pinhole(
        *size, focal / stretch, focal * stretch, *((np.array(size) - 1) * rng.normal(0.5, 0.015, 2))
    )
    return rotate_view(source_view, camera, source_view.pose.rotation @ rotation(pitch, yaw, roll))


def change_lens(source_view: RgbdView, size: Size, rng: Rng, textures: Textures) -> RgbdView:
    zoom = float(rng.choice([sample_log_uniform(rng, 0.42, 1), sample_log_uniform(rng, 1.2, 2.1)]))
    view = crop_view(source_view, size, rng, zoom, sample_roll(rng))
    return (
        insertion.retexture_floor(view, textures, rng)
        if view.has_floor and _is_wider(view.camera, source_view.camera)
        else view
    )


def reproject_to_mount(
    source_view: RgbdView, size: Size, rng: Rng, textures: Textures, pose: Pose | None = None
) -> RgbdView:
    """Requires `source_view.has_floor`. `pose` defaults to a random mount."""
    camera, pose = sample_camera(size, rng, maximum=90), pose or sample_mount(rng)
    depths, keeps_floor = source_view.depth[::8, ::8], rng.random() < KEEP_FLOOR_PROBABILITY
    back = rng.uniform(-0.1, 0.35) * min(float(np.median(depths)), 6)
    if keeps_floor:
        # Keep the real floor in view; otherwise real floor texture would correlate with an eye-level camera.
        back = _compute_nearest_floor_distance(camera, pose) - rng.uniform(0.9, 1.3) * _compute_nearest_floor_distance(
            source_view.camera, source_view.pose
        )
        back = float(np.clip(back, -0.45 * np.percentile(depths, 8), 1))
    pose = Pose(rotation(yaw=rng.normal(0, 4)) @ pose.rotation, pose.position).translate(np.array([0, 0, -back]))
    view = reproject_view(
        pad_view(
            source_view, min(camera.fx * (1.3 if back < 0 else 1), source_view.camera.fx), 0.1 if back < 0 else 0.3
        ),
        camera,
        pose,
    )
    return insertion.retexture_floor(view, textures, rng, only_unseen=keeps_floor)


def crop_close_up(source_view: RgbdView, size: Size, rng: Rng, zooms: tuple[float, float] = CLOSE_UP_ZOOM) -> RgbdView:
    """A zoomed crop relabelled with a typical focal length and proportionally less depth. Object widths are kept."""
    view = crop_view(source_view, size, rng, sample_log_uniform(rng, *zooms), sample_roll(rng))
    usable = view.depth[view.confidence > 0]
    if not usable.size:
        return view
    nearer = sample_camera(size, rng, typical=62, maximum=80).fx / view.camera.fx
    nearer = min(1.0, max(nearer, 0.2 / float(np.percentile(usable[::7], 2))))
    camera = replace(view.camera, fx=nearer * view.camera.fx, fy=nearer * view.camera.fy)
    # Scaling depth alone tilts the floor plane, so no mount applies.
    return replace(view.scale_world(nearer), camera=camera, pose=Pose(view.pose.rotation), has_floor=False)


def add_obstacles(view: RgbdView, rng: Rng, assets: AssetSampler) -> RgbdView:
    if not view.has_floor:
        return insertion.insert(view, insertion.sample_floating_object(view, assets, rng), rng)
    if rng.random() < 0.6:
        return insertion.insert(view, insertion.sample_near_obstacle(view, assets, rng), rng)
    return insertion.insert(view, insertion.sample_floor_objects(view, assets, rng, int(rng.integers(1, 4))), rng)


def sample_measured_mount(view: RgbdView, rng: Rng, rescale: float) -> tuple[RgbdView, Mount]:
    """The mount with measurement noise.

    With probability `rescale`, a scene with visible floor is rescaled, so that the mount overrides size priors.
    """
    if not view.has_floor:
        view = replace(view, pose=view.pose.translate(np.array([0, -rng.uniform(0.05, 0.9), 0])))
    elif view.compute_floor_mask().mean() > 0.12 and rng.random() < rescale:
        factor = np.clip(math.exp(rng.normal(-0.1, 0.35)), 0.15 / view.pose.height, 3 / view.pose.height)
        view = view.scale_world(float(factor))
    height = min(view.pose.height * math.exp(rng.normal(0, 0.015)), 10)
    # Pitch is less accurate than height, because of sloping ground and flexing brackets.
    pitch = view.pose.pitch + rng.normal(0, 2 if rng.random() < 0.3 else 0.5)
    return view, Mount(height, float(np.clip(pitch, -90, 90)))


def _compute_nearest_floor_distance(camera: Camera, pose: Pose) -> float:
    """Horizontal distance at which the bottom image row intersects the floor."""
    dip = math.radians(pose.pitch) + math.atan((camera.height - camera.cy) / camera.fy)
    return pose.height / math.tan(min(max(dip, 0.1), 1.5))


def _is_wider(camera: Camera, other: Camera) -> bool:
    return camera.height / camera.fy > 1.1 * other.height / other.fy
