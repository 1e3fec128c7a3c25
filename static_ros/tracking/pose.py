"""Pose from 2D-3D correspondences, by RANSAC and iteratively reweighted least squares.

A point is (x, y, 1, inverse depth), so that points at infinity need no special case. A transform takes points from the
earlier optical frame to the later one.
"""

from dataclasses import dataclass

import numpy as np

from static_ros.camera import Camera
from static_ros.geometry.se3 import make_transform

# At a flat wall, lateral translation and rotation are ambiguous. Damping prefers rotation, which changes depth less.
ROTATION_DAMPING, TRANSLATION_DAMPING = 0.05, 1e-4
FULL_POSE, TRANSLATION_ONLY = slice(0, 6), slice(3, 6)
# No point's depth falls below this fraction of its value in one step.
MIN_DEPTH_RATIO = 0.2


def make_points(pixels: np.ndarray, inverse_depths: np.ndarray, camera: Camera) -> np.ndarray:
    points = np.ones((len(pixels), 4))
    points[:, :2], points[:, 3] = (pixels - (camera.cx, camera.cy)) / (camera.fx, camera.fy), inverse_depths
    return points


def project_points(points: np.ndarray, transform: np.ndarray, camera: Camera) -> np.ndarray:
    """Nx2 pixels of Nx4 `points` after `transform`."""
    moved = points @ transform[:3].T
    return moved[:, :2] / np.maximum(moved[:, 2:], MIN_DEPTH_RATIO) * (camera.fx, camera.fy) + (camera.cx, camera.cy)


@dataclass(frozen=True)
class Correspondences:
    """Points of the earlier frame, and the pixels of `camera` at which they were observed in the later one."""

    points: np.ndarray
    pixels: np.ndarray
    camera: Camera

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, mask: np.ndarray | slice) -> "Correspondences":
        return Correspondences(self.points[mask], self.pixels[mask], self.camera)

    def compute_reprojection_errors(self, transform: np.ndarray) -> np.ndarray:
        return np.hypot(*(project_points(self.points, transform, self.camera) - self.pixels).T)

    def estimate_pose(
        self, initial: np.ndarray, threshold_px: float, samples: np.ndarray | None = None, free: slice = FULL_POSE
    ) -> np.ndarray:
        """Refine `initial` under a Geman-McClure kernel of scale `threshold_px`.

        Each row of `samples` indexes one minimal set for RANSAC, whose best hypothesis starts the refinement.
        """
        jacobian, residuals = self._linearize(initial)
        jacobian = jacobian[free] / threshold_px
        parameter_count = len(jacobian)
        pixels_per_metre = self.camera.fx * (self.points[:, 3].sum() / len(self) + 1e-3)
        damping = np.diag(([ROTATION_DAMPING] * 3 + [TRANSLATION_DAMPING * pixels_per_metre**2] * 3)[free])
        damping /= threshold_px**2
        rows, targets = jacobian.reshape(parameter_count, -1), residuals.ravel() / -threshold_px
        step = np.zeros(parameter_count)
        if samples is not None:
            indices = np.concatenate([samples, samples + len(self)], 1)
            subsets = rows[:, indices].swapaxes(0, 1)
            steps = np.linalg.solve(subsets @ subsets.swapaxes(1, 2) + damping, subsets @ targets[indices][..., None])
            steps[0] = 0  # `initial` is a hypothesis too.
            squares = np.square(steps[..., 0] @ rows - targets).reshape(len(steps), 2, -1)
            step = steps[np.minimum(squares[:, 0] + squares[:, 1], 1).sum(1).argmin(), :, 0]
        for _ in range(2):
            x_squares, y_squares = np.square(step @ rows - targets).reshape(2, -1)
            weighted = (jacobian / np.square(1 + x_squares + y_squares)).reshape(parameter_count, -1)
            step = np.linalg.solve(weighted @ rows.T + damping, weighted @ targets)
        twist = np.zeros(6)
        twist[free] = step
        return make_transform(twist[:3], twist[3:]) @ initial

    def _linearize(self, transform: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The 6x2xN Jacobian by a further rotation and translation, and the 2xN residuals, in pixels."""
        camera, (x, y, z), inverse_depth = self.camera, transform[:3] @ self.points.T, self.points[:, 3]
        u, v = (self.pixels[:, 0] - camera.cx) / camera.fx, (self.pixels[:, 1] - camera.cy) / camera.fy
        zero = np.zeros(len(self))
        table = np.array(
            [
                *((-u * y, -z - v * y), (z + u * x, v * x), (-y, x)),
                *((inverse_depth, zero), (zero, inverse_depth), (-u * inverse_depth, -v * inverse_depth)),
                (x - u * z, y - v * z),
            ]
        )
        table *= np.array([[camera.fx], [camera.fy]]) / np.maximum(z, MIN_DEPTH_RATIO)
        return table[:6], table[6]
