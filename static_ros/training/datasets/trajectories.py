"""Camera and object trajectories for synthetic training clips."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from static_ros.camera import Size
from static_ros.training.datasets.augmentation import crop_view, sample_camera
from static_ros.training.synthesis import insertion
from static_ros.training.synthesis.clips import ClipFrame, SceneState, capture, render_clip
from static_ros.training.synthesis.meshes import SceneObject, make_primitive
from static_ros.training.synthesis.props import AssetSampler, sample_log_uniform, sample_shape
from static_ros.training.synthesis.reprojection import pad_view, reproject_view, rotate_view
from static_ros.training.synthesis.scenes import build_room, build_yard
from static_ros.training.synthesis.sensor import CameraSensorModel
from static_ros.training.synthesis.textures import Rng
from static_ros.training.synthesis.view import Pose, RgbdView, back_project, rotation

Background = Callable[[Pose], RgbdView]
DRIVING_DEPTH = 8.0


def sample_interval(rng: Rng, outdoor: bool) -> float:
    """Long intervals are frequent, because the network runs only on keyframes."""
    return 1 / rng.choice([10, 10, 10, 30, 15, 5] if outdoor else [30, 30, 15, 15, 10, 10, 7.5, 6, 5, 4, 3.3])


def make_image_background(source_view: RgbdView, size: Size, rng: Rng) -> tuple[Background, Pose]:
    start = crop_view(source_view, size, rng, sample_log_uniform(rng, 1.0, 1.3), rng.normal(0, 1))
    source = pad_view(source_view, min(1.3 * start.camera.fx, source_view.camera.fx), 0.1)

    def background(pose: Pose) -> RgbdView:
        stays = np.array_equal(pose.position, source.pose.position)
        return rotate_view(source, start.camera, pose.rotation) if stays else reproject_view(source, start.camera, pose)

    return background, start.pose


def make_rendered_background(size: Size, outdoor: bool, rng: Rng, assets: AssetSampler) -> tuple[Background, Pose]:
    scene, camera = (build_yard if outdoor else build_room)(assets, rng), sample_camera(size, rng)
    return partial(scene.view, camera), scene.sample_pose(camera, rng)


def sample_trajectory(middle: RgbdView, times: np.ndarray, rng: Rng) -> list[Pose]:
    """A fixed, hand-held or wheeled trajectory. Translation is bounded, because only `middle` has been observed."""
    kind, duration = rng.choice(["fixed", "hand", "wheels"], p=[0.15, 0.45, 0.4]), times[-1] - times[0]
    if kind == "fixed":
        return [middle.pose] * len(times)
    near = float(np.percentile(middle.depth[::6, ::6], 25))
    if kind == "hand":
        intensity = sample_log_uniform(rng, 0.2, 2)
        velocity, spin, shake = (
            rng.normal(0, 0.2 * intensity, 3),
            rng.normal(0, intensity * np.array([8, 14, 4])),
            0.1 * intensity,
        )
    else:
        ahead = middle.pose.rotation[:, 2] * (1, 0, 1)
        speed = rng.uniform(0, 14 if near > DRIVING_DEPTH else 1.5) * (1 if rng.random() < 0.85 else -0.5)
        velocity, spin, shake = ahead * speed, rng.normal(0, (0.5, 8, 0.5)), rng.uniform(0, 0.1)
    velocity *= min(1, (0.9 if kind == "wheels" else 0.4) * near / (duration * np.linalg.norm(velocity) + 1e-6))
    velocity[1] *= middle.pose.height > 0.5
    spin *= min(1, 18 / (duration * np.linalg.norm(spin)))
    angles = times[:, None] * spin + np.cumsum(rng.normal(0, shake, (len(times), 3)), 0)
    return [
        Pose(middle.pose.rotation @ rotation(*angle), middle.pose.position).translate(time * velocity)
        for time, angle in zip(times, angles, strict=True)
    ]


def sample_moving_object(
    view: RgbdView, duration: float, rng: Rng, assets: AssetSampler
) -> tuple[SceneObject, np.ndarray]:
    """A standing or floating object, and its velocity in m/s."""
    standing = insertion.sample_floor_objects(view, assets, rng, 1) if view.has_floor and rng.random() < 0.6 else []
    if standing:
        scene_object = SceneObject(assets.person(rng).parts, standing[0].pose) if rng.random() < 0.5 else standing[0]
    else:
        row, column = (rng.uniform((0.3, 0.15), (0.95, 0.85)) * view.depth.shape).astype(int)
        point = back_project(np.minimum(view.depth, 25), view.camera)[row, column] * rng.uniform(0.25, 0.85)
        size = point[2] * view.camera.height / view.camera.fy * rng.uniform(0.14, 0.5, 3)
        pose = Pose(rotation(*rng.normal(0, 30, 3)) if rng.random() < 0.7 else view.pose.rotation)
        part = make_primitive(assets.material(rng, 0.6, 0.3), tuple(size), shape=sample_shape(rng, 3))
        scene_object = SceneObject([part], pose.translate(view.pose.to_world() @ np.append(point, 1)))
    direction = rng.normal(0, (1, 0 if standing else 0.4, 0.8))
    distance = float(np.linalg.norm(scene_object.pose.position - view.pose.position))
    speed = distance * min(sample_log_uniform(rng, 0.12, 0.8), 0.8 / duration)
    return scene_object, speed * direction / np.linalg.norm(direction)


def synthesise_clip(
    background: Background, pose: Pose, length: int, interval: float, rng: Rng, assets: AssetSampler
) -> list[ClipFrame]:
    times, middle = (np.arange(length) - 0.4 * length) * interval, background(pose)
    tracks: list[list[SceneObject | None]] = []
    for _ in range(rng.choice([0, 0, 1, 1, 2])):
        scene_object, velocity = sample_moving_object(middle, length * interval, rng, assets)
        present = np.ones(length, bool)
        if rng.random() < 0.25:
            velocity, present = 0 * velocity, (np.arange(length) < rng.integers(1, length)) ^ (rng.random() < 0.5)
        instances = (replace(scene_object, pose=scene_object.pose.translate(time * velocity)) for time in times)
        tracks.append([each if shown else None for each, shown in zip(instances, present, strict=True)])
    states = [
        SceneState(each, [track[i] for track in tracks]) for i, each in enumerate(sample_trajectory(middle, times, rng))
    ]

    sensor, shutter = (
        replace(CameraSensorModel.random(rng), noise=rng.uniform(0.3, 4)),
        rng.uniform(0, 0.025) / interval,
    )
    exposures = np.exp(
        np.cumsum(rng.normal(0, 0.01, length) + rng.normal(0, 0.12, length) * (rng.random(length) < 0.06))
    )
    clip_frames = render_clip(background, states, insertion.sample_matching_light(middle, rng))
    return [
        capture(clip_frame, sensor, gain, min(shutter, 1), rng)
        for clip_frame, gain in zip(clip_frames, exposures, strict=True)
    ]
