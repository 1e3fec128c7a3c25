"""A model of Nav2's VoxelLayer, and of the costmap that config/nav2_costmap.yaml builds from such layers.

Points are Nx3 metres in the costmap's frame, whose z is up and 0 on the floor. Unknown space is not modelled.
"""

from dataclasses import dataclass

import numpy as np

RESOLUTION_M = 0.05
UPDATE_PERIOD_S = 0.2
"""Of Nav2's stock local costmap, which uses only the newest message of each source."""


@dataclass(frozen=True)
class LayerSettings:
    """Nav2's parameters of the same names."""

    origin_z: float
    z_resolution: float
    z_voxels: int
    min_obstacle_height: float
    max_obstacle_height: float
    obstacle_max_range: float
    raytrace_max_range: float


DEPTH_LAYER = LayerSettings(-0.25, 0.125, 16, -0.25, 1.75, 2.5, 3.5)
# A scan marks and clears within one plane, so one voxel per cell is equivalent to Nav2's stock layer.
LIDAR_LAYER = LayerSettings(-1.0, 2.0, 1, -1.0, 1.0, 2.5, 3.0)


class VoxelLayer:
    """A square window of `cell_count` cells a side. Arrays are indexed by x, then y."""

    def __init__(self, settings: LayerSettings, cell_count: int) -> None:
        self.settings = settings
        self.voxels = np.zeros((cell_count, cell_count, settings.z_voxels), bool)
        self.lethal = np.zeros((cell_count, cell_count), bool)
        self.first_cell = np.full(2, -(cell_count // 2))
        self._voxel_size = np.array([RESOLUTION_M, RESOLUTION_M, settings.z_resolution])

    def reset(self) -> None:
        self.voxels[:], self.lethal[:] = False, False

    def recenter(self, position: np.ndarray) -> None:
        """Move the window to the robot's xy `position`. Cells that leave it are lost."""
        shift = np.floor(position / RESOLUTION_M).astype(int) - len(self.lethal) // 2 - self.first_cell
        source, target = (tuple(slice(max(step, 0), min(step, 0) or None) for step in each) for each in (shift, -shift))
        voxels, lethal = np.zeros_like(self.voxels), np.zeros_like(self.lethal)
        voxels[target], lethal[target] = self.voxels[source], self.lethal[source]
        self.voxels, self.lethal, self.first_cell = voxels, lethal, self.first_cell + shift

    def update(self, origin: np.ndarray, marks: np.ndarray, ray_ends: np.ndarray) -> None:
        """Clear along the rays from the sensor's `origin`, then mark, in Nav2's order."""
        self._clear_rays(origin, ray_ends)
        settings, heights = self.settings, marks[:, 2]
        keep = (heights >= settings.min_obstacle_height) & (heights <= settings.max_obstacle_height)
        keep &= np.linalg.norm(marks - origin, axis=1) < settings.obstacle_max_range
        coordinates = self._to_grid(marks[keep])
        x, y, z = coordinates[self._is_inside(coordinates)].astype(np.intp).T
        self.voxels[x, y, z] = self.lethal[x, y] = True

    def clear_footprint(self, position: np.ndarray, radius: float) -> None:
        """As in Nav2, the cells are freed but their voxels stay marked."""
        x, y = np.nonzero(self.lethal)
        is_inside = np.linalg.norm(self.get_lethal_positions() - position, axis=1) < radius
        self.lethal[x[is_inside], y[is_inside]] = False

    def get_lethal_positions(self) -> np.ndarray:
        """Nx2 centres of the lethal cells."""
        return (np.argwhere(self.lethal) + self.first_cell + 0.5) * RESOLUTION_M

    def _clear_rays(self, origin: np.ndarray, ray_ends: np.ndarray) -> None:
        start = self._to_grid(origin)
        if not len(ray_ends) or not self._is_inside(start):
            return
        # Nav2 shortens each ray by two cells, and then clips it at the centres of the grid's last voxels.
        lengths = np.maximum(np.linalg.norm(ray_ends - origin, axis=1, keepdims=True), 1e-9)
        rays = (self._to_grid(ray_ends) - start) * np.maximum(1 - 2 * RESOLUTION_M / lengths, 0)
        bounds = np.where(rays > 0, np.array(self.voxels.shape) - 0.5, 1e-3) - start
        rays *= np.divide(bounds, rays, out=np.ones_like(rays), where=rays != 0).min(axis=1, keepdims=True).clip(0, 1)
        steps = (start + rays).astype(np.int32) - start.astype(np.int32)
        major_steps = np.abs(steps).max(axis=1)
        # Nav2 measures the range limit in voxels, whatever their height.
        max_length = np.ceil(self.settings.raytrace_max_range / RESOLUTION_M)
        counts = (np.minimum(max_length / np.maximum(np.linalg.norm(rays, axis=1), 1e-9), 1) * major_steps).astype(int)
        # Bresenham's line in closed form, for all rays at once.
        ray = np.repeat(np.arange(len(rays)), counts + 1)
        index = (np.arange(len(ray)) - (np.cumsum(counts + 1) - counts - 1)[ray]).astype(np.int32)
        major = np.maximum(major_steps, 1)[ray]
        x, y, z = (
            int(first) + np.sign(step)[ray] * ((major // 2 + index * np.abs(step)[ray]) // major)
            for first, step in zip(start, steps.T, strict=True)
        )
        self.voxels[x, y, z] = False
        self.lethal[self.lethal] = self.voxels[self.lethal].any(axis=1)

    def _to_grid(self, points: np.ndarray) -> np.ndarray:
        return (points - (*self.first_cell * RESOLUTION_M, self.settings.origin_z)) / self._voxel_size

    def _is_inside(self, coordinates: np.ndarray) -> np.ndarray:
        return ((coordinates >= 0) & (coordinates < self.voxels.shape)).all(axis=-1)


class Costmap:
    """The lidar's layer and the camera's. Neither clears the other, and a cell is lethal if it is in either."""

    def __init__(self, size_m: float) -> None:
        cell_count = round(size_m / RESOLUTION_M)
        self.lidar, self.depth = VoxelLayer(LIDAR_LAYER, cell_count), VoxelLayer(DEPTH_LAYER, cell_count)
        self.layers = self.lidar, self.depth

    @property
    def lethal(self) -> np.ndarray:
        return self.lidar.lethal | self.depth.lethal

    def add_scan(self, position: np.ndarray, returns: np.ndarray) -> None:
        """The scanner's xy `position`, and its Nx2 returns."""
        points = np.c_[returns, np.zeros(len(returns))]
        self.lidar.update(np.append(position, 0), points, points)

    def add_obstacles(self, optical_to_map: np.ndarray, obstacles: np.ndarray, clearing: np.ndarray) -> None:
        """`depth/obstacles` and `depth/clearing`, in the optical frame."""
        rotation, origin = optical_to_map[:3, :3], optical_to_map[:3, 3]
        self.depth.update(origin, obstacles @ rotation.T + origin, clearing @ rotation.T + origin)
