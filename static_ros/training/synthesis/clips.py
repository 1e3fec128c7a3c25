"""Renders video from one RGB-D image or one procedural scene, with exact depth, flow and masks."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from static_ros.tracking.optical_flow import make_pixel_grid
from static_ros.training.synthesis.meshes import SceneObject
from static_ros.training.synthesis.render import Light, render_objects
from static_ros.training.synthesis.sensor import CameraSensorModel
from static_ros.training.synthesis.view import Pose, RgbdView, project
from static_ros.training.synthesis.world import RayCaster


@dataclass(frozen=True, eq=False)
class ClipFrame:
    """One frame of a clip. Its maps are relative to the previous frame."""

    view: RgbdView
    flow: np.ndarray
    """HxWx2 backward flow in pixels."""
    log_depth_change: np.ndarray
    tracked: np.ndarray
    """True where the same surface was visible in the previous frame."""
    changed: np.ndarray
    """True where an object moved, appeared or disappeared."""

    @classmethod
    def first(cls, view: RgbdView) -> "ClipFrame":
        zero, nowhere = np.zeros_like(view.depth), np.zeros(view.depth.shape, bool)
        return cls(view, np.dstack([zero, zero]), zero, nowhere, nowhere)


@dataclass(frozen=True, eq=False)
class SceneState:
    pose: Pose
    objects: Sequence[SceneObject | None]
    """The same objects in the same order in every state; None while one is absent."""


def render_clip(
    background: Callable[[Pose], RgbdView], states: Sequence[SceneState], light: Light
) -> Iterator[ClipFrame]:
    before: tuple[SceneState, RgbdView, np.ndarray] | None = None
    for state in states:
        view, present = background(state.pose), {index: each for index, each in enumerate(state.objects) if each}
        instance_ids = np.full(view.depth.shape, -1)
        if present:
            view, drawn = render_objects(view, RayCaster(list(present.values())), light)
            instance_ids = np.array([*present, -1])[drawn]
        yield _compute_clip_frame(state, view, instance_ids, *before) if before else ClipFrame.first(view)
        before = state, view, instance_ids


def capture(
    clip_frame: ClipFrame, sensor: CameraSensorModel, exposure: float, shutter: float, rng: np.random.Generator
) -> ClipFrame:
    """`shutter` is the exposure time as a fraction of the frame interval."""
    motion_blur = shutter * np.median(clip_frame.flow[::8, ::8], (0, 1))
    return replace(
        clip_frame, view=replace(clip_frame.view, rgb=sensor.capture(clip_frame.view.rgb, rng, exposure, motion_blur))
    )


def _compute_clip_frame(
    now: SceneState,
    view: RgbdView,
    instance_ids: np.ndarray,
    then: SceneState,
    last: RgbdView,
    previous_instance_ids: np.ndarray,
) -> ClipFrame:
    # The last entry of each table stands for the background, whose index is -1.
    pairs = list(zip(now.objects, then.objects, strict=True))
    steps = np.array([*(a.pose.position - b.pose.position if a and b else (0, 0, 0) for a, b in pairs), (0, 0, 0)])
    switched = np.array([*((a is None) != (b is None) for a, b in pairs), False])

    earlier = view.compute_world_points() - steps.astype(np.float32)[instance_ids]
    x, y, z = project(cv2.transform(earlier, Pose().to(last.pose)), last.camera)
    z = np.maximum(z, 0.01)
    seen = cv2.remap(last.depth, x, y, cv2.INTER_NEAREST)
    covered_by = cv2.remap((previous_instance_ids + 1).astype(np.uint16), x, y, cv2.INTER_NEAREST).astype(np.intp) - 1
    changed = (steps.any(1) | switched)[instance_ids] | switched[covered_by]
    flow = np.dstack([x, y]) - make_pixel_grid(*z.shape)
    return ClipFrame(view, flow.clip(-200, 200), np.log(view.depth / z), np.abs(seen - z) < 0.08 * z, changed)
