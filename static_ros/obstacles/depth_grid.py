"""One frame's depth on a coarse grid, in a level frame at the camera, classified against the ground plane."""

import math
from functools import cached_property, lru_cache
from typing import Any

import cv2
import numpy as np

from static_ros.camera import Camera, Mount
from static_ros.geometry.ground_plane import GroundPlane, estimate_ground_plane
from static_ros.geometry.point_cloud import detect_flying_pixels
from static_ros.obstacles.limits import RobotLimits

GRID_SIDE = 160
# A horizontal surface is floor unless it exceeds `min_height` by these fractions of the camera height and the range.
TOLERANCE_PER_HEIGHT, TOLERANCE_PER_RANGE = 0.08, 0.015
STEEP_COSINE = math.cos(math.radians(40))
# A mark is confident if it is still above `min_height` when its depth is this many sigmas larger.
CONFIDENCE_SIGMAS = 2.5
# Within this many sigmas of the floor, a mark is ambiguous, and parallax may reject it.
AMBIGUITY_SIGMAS = 3.5
# A mark is imminent within this range, or on a ray with this fraction of the lowest ray's downward slope.
IMMINENT_RANGE_M, IMMINENT_SLOPE_RATIO = 0.7, 0.75
# This part of sigma is common to a pixel and the floor around it, so it does not affect the pixel's height.
COMMON_SIGMA = 0.05
# For a model that predicts no uncertainty.
DEFAULT_SIGMA = 0.15
MAX_DEPTH_M = 1e4
KERNEL_3X3 = np.ones((3, 3), np.uint8)


class DepthGrid:
    """Each grid pixel has the minimum depth of its block of pixels, so that no thin obstacle is skipped.

    The level frame has its origin at the camera, z up, and x along the camera's heading. A block with a NaN pixel has
    NaN depth, for which every comparison is false, so it is neither an obstacle nor free.
    """

    def __init__(self, result: Any, limits: RobotLimits) -> None:
        self.limits, self.min_depth = limits, result.min_depth
        block = math.ceil(max(result.camera.size) / GRID_SIDE)
        self.camera, self.rays = _make_grid_camera(result.camera)
        self.depth = np.clip(_min_pool(result.depth, self.camera, block), self.min_depth, MAX_DEPTH_M)
        self.sigma = cv2.patchNaNs(_sample(result.uncertainty, self.camera), DEFAULT_SIGMA)
        self.ground_plane = estimate_ground_plane(self.depth, self.camera, result.mount)
        mount = result.mount or Mount()
        down = self.ground_plane.down if self.ground_plane else Mount(None, mount.pitch or 0.0, mount.roll).down
        self.measured_plane = self.ground_plane
        """The floor for measurements in true metres: the mount's if known, since depth errors bias the fitted one."""
        if mount.height and mount.has_height_and_pitch:
            self.measured_plane = GroundPlane(mount.down, mount.height)
        self.level_to_optical = compute_level_rotation(down)
        self.camera_height = self.ground_plane.height if self.ground_plane else math.inf
        # Without a ground plane, the camera may be at the very bottom of the robot.
        self.overhead_clearance = limits.robot_height - (self.camera_height if self.ground_plane else 0.0)
        # The components of each ray in the level frame, per metre of depth.
        self.ray_x, self.ray_y, self.ray_z = cv2.split(cv2.transform(self.rays, self.level_to_optical.T))
        self.range_per_depth = np.maximum(cv2.magnitude(self.ray_x, self.ray_y), 1e-3)
        self.range = self.depth * self.range_per_depth
        self.z = self.depth * self.ray_z

    @cached_property
    def candidate_mask(self) -> np.ndarray:
        """The pixels between the floor and the robot's height, within `max_range`."""
        in_volume = (self.range <= self.limits.max_range) & (self.z <= self.overhead_clearance)
        if self.ground_plane is None:
            return in_volume
        excess = self.z + (self.camera_height - self.limits.min_height)
        tolerance = TOLERANCE_PER_HEIGHT * self.camera_height + TOLERANCE_PER_RANGE * self.range
        # Depth errors lift the floor but leave it horizontal, whereas the face of a low box is steep.
        is_raised = (excess > tolerance) | ((excess > 0) & self.steep_mask)
        return in_volume & (is_raised | (self.depth <= self.min_depth))

    @cached_property
    def confident_mask(self) -> np.ndarray:
        """The pixels that the depth's uncertainty cannot explain as floor."""
        lowest_z = self.z * (1 + CONFIDENCE_SIGMAS * np.maximum(self.sigma - COMMON_SIGMA, 0))
        return (lowest_z > self.limits.min_height - self.camera_height) | (self.depth <= self.min_depth)

    @cached_property
    def ambiguous_mask(self) -> np.ndarray:
        is_near_floor = self.depth * np.exp(AMBIGUITY_SIGMAS * self.sigma) > self.floor_depth
        return self.candidate_mask & is_near_floor & (self.depth > self.min_depth)

    @cached_property
    def imminent_mask(self) -> np.ndarray:
        """The pixels that the robot is about to reach, or to lose below the view."""
        slope = -self.ray_z / self.range_per_depth
        return (self.range < IMMINENT_RANGE_M) | (
            slope > IMMINENT_SLOPE_RATIO * slope.max(where=self.depth > 0, initial=0)
        )

    @cached_property
    def flying_mask(self) -> np.ndarray:
        return detect_flying_pixels(self._inverse_depth, self.camera.fx, self.camera.fy)

    @cached_property
    def sigma_factor(self) -> np.ndarray:
        """The depth ratio of one sigma."""
        return np.exp(self.sigma)

    @cached_property
    def uncertain_mask(self) -> np.ndarray:
        """The pixels that must not clear. Those over three sigmas beyond `max_range`, such as sky, may."""
        in_range = self.range < self.limits.max_range * self.sigma_factor * np.square(self.sigma_factor)
        return (self.sigma > self.limits.max_uncertainty) & in_range

    @cached_property
    def floor_depth(self) -> np.ndarray:
        """The depth at which each ray meets the ground plane."""
        return np.float32(self.camera_height) / np.maximum(-self.ray_z, 1e-9)

    def set_floor(self, mask: np.ndarray) -> None:
        """Move these candidates onto the ground plane, so that they clear and do not mark."""
        if not mask.any():
            return
        _ = self.flying_mask  # of the original depth, which has no step at the boundary of `mask`
        self.candidate_mask[mask] = False
        self.depth[mask], self.sigma[mask] = self.floor_depth[mask], COMMON_SIGMA
        self.range, self.z = self.depth * self.range_per_depth, self.depth * self.ray_z

    def compute_clearing_points(self) -> np.ndarray:
        """Nx3 ends of free rays in the optical frame: on the floor, or one sigma before any other surface."""
        # Only a ray that reaches the floor crosses a costmap's lowest voxels.
        on_floor = ~self.candidate_mask & (self.depth * self.sigma_factor >= self.floor_depth)
        ends = np.where(on_floor, self.floor_depth, np.minimum(self.depth / self.sigma_factor, self.floor_depth))
        ends = np.minimum(ends, self.limits.max_range / self.range_per_depth)
        ends[self.uncertain_mask | ~(self.depth > self.min_depth)] = 0
        # A costmap's voxels are higher than wide, so rays are thinned vertically. Each is as short as its neighbours.
        up_x, up_y = np.abs(self.level_to_optical[:2, 2])
        window = np.s_[1::3, :] if up_y >= up_x else np.s_[:, 1::3]
        ends = cv2.erode(ends, KERNEL_3X3)[window]
        points = (self.rays[window] * cv2.merge([ends] * 3)).reshape(-1, 3)
        return points.compress(ends.ravel() > 0, axis=0)

    @cached_property
    def _inverse_depth(self) -> np.ndarray:
        return cv2.patchNaNs(1 / self.depth, 0)

    @cached_property
    def steep_mask(self) -> np.ndarray:
        """From the gradient of inverse depth, which is the unnormalized normal. False next to NaN pixels."""
        inverse_depth = 1 / self.depth
        x, y = np.zeros((2, *inverse_depth.shape), np.float32)
        for gradient, values, focal in ((x.T, inverse_depth.T, self.camera.fx), (y, inverse_depth, self.camera.fy)):
            gradient[1:-1] = (values[2:] - values[:-2]) * (focal / 2)
            gradient[0], gradient[-1] = gradient[1], gradient[-2]
        z = inverse_depth - x * self.rays[0, :, 0] - y * self.rays[:, :1, 1]
        up_x, up_y, up_z = self.level_to_optical[:, 2]
        return -(x * up_x + y * up_y + z * up_z) < STEEP_COSINE * np.sqrt(x * x + y * y + z * z)


def compute_level_rotation(down: np.ndarray) -> np.ndarray:
    """The float32 3x3 rotation from the level frame to the optical frame, given gravity in the latter."""
    x, y, z = map(float, down)
    heading = (-x * z, -y * z, 1 - z * z) if abs(z) < 0.999 else (x * y * z, z * (y * y - 1), y * z * z)
    a, b, c = np.array(heading) / math.hypot(*heading)
    return np.array([(a, b * z - c * y, -x), (b, c * x - a * z, -y), (c, a * y - b * x, -z)], np.float32)


@lru_cache(maxsize=8)
def _make_grid_camera(camera: Camera) -> tuple[Camera, np.ndarray]:
    scale = min(GRID_SIDE / max(camera.size), 1)
    grid_camera = camera.resized(*(max(math.ceil(side * scale - 1e-6), 2) for side in camera.size))
    return grid_camera, grid_camera.rays()


def _sample(values: np.ndarray, camera: Camera) -> np.ndarray:
    return cv2.resize(values, camera.size, interpolation=cv2.INTER_NEAREST_EXACT)


def _min_pool(depth: np.ndarray, camera: Camera, block: int) -> np.ndarray:
    """The minimum of each block. NaN propagates."""
    size = camera.width * block, camera.height * block
    if depth.shape[::-1] != size:
        depth = cv2.resize(depth, size, interpolation=cv2.INTER_NEAREST_EXACT)  # only enlarges, so skips no pixel
    # Reducing over rows is vectorized, so the columns are reduced after a transposition.
    rows = depth.astype(np.float32, copy=False).reshape(camera.height, block, -1).min(axis=1)
    return cv2.transpose(cv2.transpose(rows).reshape(camera.width, block, -1).min(axis=1))
