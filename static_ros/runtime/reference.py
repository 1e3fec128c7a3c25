"""Golden outputs of a short clip, against which each newly compiled model is validated on the user's device."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from static_ros.camera import Camera, Mount, Size
from static_ros.model.controls import controls
from static_ros.runtime.backend import Backend, BackendValidationError, Outputs
from static_ros.runtime.session import SessionBackend

FRAME_COUNT = 4
HFOV_DEG, CAMERA_HEIGHT_M, STEP_M, INTERVAL_S = 65, 1.2, 0.1, 0.1
# The maximum of `compute_differences` in any frame.
TOLERANCES = {"fp32": 0.01, "fp16": 0.03, "int8": 0.06}


@dataclass(frozen=True)
class GoldenOutputs:
    inputs: dict[str, Any]
    """The `images`, the `controls` and, for a graph with that input, the `motion` of every frame."""
    outputs: list[Outputs]

    @classmethod
    def record(cls, backend: SessionBackend, size: Size) -> "GoldenOutputs":
        camera, mount = Camera.from_hfov(*size, HFOV_DEG), Mount(CAMERA_HEIGHT_M, pitch=0.0)
        distances_m = STEP_M * np.arange(FRAME_COUNT)
        inputs = {
            "images": np.stack([render_corridor(camera, CAMERA_HEIGHT_M, distance_m) for distance_m in distances_m]),
            "controls": np.stack(
                [controls(camera, mount, INTERVAL_S if index else 0.0) for index in range(FRAME_COUNT)]
            ),
        }
        if backend.motion_shape:
            grid_camera = camera.resized(*backend.motion_shape[:0:-1])
            inputs["motion"] = np.stack([compute_motion(grid_camera, distance_m) for distance_m in distances_m])
        return cls(inputs, _run_clip(backend, inputs))

    @classmethod
    def load(cls, path: Path) -> "GoldenOutputs":
        with np.load(path) as stored:
            clip = dict(stored)
        inputs = {name: clip[name] for name in ("images", "controls", "motion") if name in clip}
        return cls(inputs, [Outputs.from_batch(clip, frame) for frame in range(FRAME_COUNT)])

    def save(self, path: Path) -> None:
        arrays: dict[str, Any] = {
            name: [getattr(frame, name) for frame in self.outputs] for name in self.outputs[0].get_arrays()
        }
        np.savez_compressed(path, **self.inputs, **arrays)

    def validate(self, backend: Backend, precision: str) -> dict[str, float]:
        """The maximum difference of each output. Raises BackendValidationError above the tolerance of `precision`."""
        tolerance, max_differences = TOLERANCES[precision], dict[str, float]()
        actual_outputs = _run_clip(backend, self.inputs)
        for frame, (actual, expected) in enumerate(zip(actual_outputs, self.outputs, strict=True), 1):
            if not actual.is_finite():
                raise BackendValidationError(f"it gives NaN or infinity in check frame {frame}")
            for name, difference in compute_differences(actual, expected).items():
                if not difference <= tolerance:
                    raise BackendValidationError(
                        f"its {name} differs from the reference by {difference:.3f} in check frame {frame}, "
                        f"and the limit is {tolerance}"
                    )
                max_differences[name] = max(difference, max_differences.get(name, 0.0))
        return max_differences


def compute_differences(actual: Outputs, expected: Outputs) -> dict[str, float]:
    """Means over the frame, each about 1 for an unrelated output. Rounding may flip single pixels to sky."""

    def relative(first: np.ndarray, second: np.ndarray) -> float:
        return float(np.mean(np.abs(first - second) / np.maximum(np.maximum(first, second), 1e-6)))

    means = {
        "depth": relative(actual.inverse_depth, expected.inverse_depth),
        "normal map": float(np.linalg.norm(actual.normals - expected.normals, axis=-1).mean()),
        "mask": float(np.abs(actual.mask - expected.mask).mean()),
        "state": relative(actual.state_level, expected.state_level),
    }
    if expected.uncertainty is not None:
        means["uncertainty"] = 1.0 if actual.uncertainty is None else relative(actual.uncertainty, expected.uncertainty)
    return means


def _run_clip(backend: Backend, inputs: dict[str, np.ndarray]) -> list[Outputs]:
    backend.reset()
    outputs = [backend.step(*frame) for frame in zip(*inputs.values(), strict=True)]
    backend.reset()
    return outputs


def render_corridor(camera: Camera, height: float, distance_m: float) -> np.ndarray:
    """A tiled corridor. On a noise image the output is ill-conditioned, and rounding errors would dominate."""
    rays = camera.resized(2 * camera.width, 2 * camera.height).rays()
    inverse_depths = compute_plane_inverse_depths(rays, height, distance_m)
    points = rays / inverse_depths.max(0)[..., None] + (0.0, 0.0, distance_m)
    colours = np.array([(150, 110, 80), (225, 225, 215), (190, 200, 180), (200, 175, 160), (120, 140, 170)])
    tiles = np.floor(2 * points + 0.25).astype(int) @ (1, 3, 5) % 7
    shade = (1.05 - 0.04 * points[..., 2]) * (0.7 + 0.05 * tiles)
    image = (colours[inverse_depths.argmax(0)] * shade[..., None]).astype(np.uint8)
    return cv2.resize(image, camera.size, interpolation=cv2.INTER_AREA)


def compute_motion(grid_camera: Camera, distance_m: float) -> np.ndarray:
    """The `motion` input after a step along the corridor. The left third also gets independent flow."""
    rays = grid_camera.rays()
    depth_ratio = 1 / (1 + STEP_M * compute_plane_inverse_depths(rays, CAMERA_HEIGHT_M, distance_m).max(0))
    flow = np.stack([grid_camera.fx * rays[..., 0], grid_camera.fy * rays[..., 1]]) * (depth_ratio - 1)
    independent_flow = np.zeros_like(flow)
    independent_flow[:, :, : grid_camera.width // 3] = [[[1.5]], [[-0.5]]]
    return np.concatenate([flow + independent_flow, np.log(depth_ratio)[None], independent_flow]).astype(np.float32)


def compute_plane_inverse_depths(rays: np.ndarray, height_m: float, distance_m: float) -> np.ndarray:
    """Inverse depth of the floor, the ceiling, the two side walls and the end wall along each ray."""
    x, y = rays[..., 0], rays[..., 1]
    return np.stack([y / height_m, -y / 1.4, x / 1.1, -x / 1.6, rays[..., 2] / (5.9 - distance_m)])
