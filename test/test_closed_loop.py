"""The closed-loop benchmark's robot, in a room of exact boxes."""

import sys
from pathlib import Path

import numpy as np
import pytest
from boxes import box

sys.path.append(str(Path(__file__).parents[1]))
from benchmarks.closed_loop import simulation
from benchmarks.closed_loop.rooms import RENDER_TO_MAP, ROBOT_RADIUS_M


class BoxRoom:
    """A floor, a far wall, and one box on the straight line to the goal."""

    def __init__(self, box_height):
        self._boxes = [box(0, 0, 0.5, box_height), box(0, 3, 20, 3, 0.1), box(0, -9, 20, 1, base=-1)]

    def cast_rays(self, sensor_to_map, rays):
        to_render = RENDER_TO_MAP.T @ sensor_to_map[:3]
        directions = np.tensordot(to_render[:, :3], rays.reshape(-1, 3), (1, 1)) + 1e-12
        crossings = (np.array(self._boxes) - to_render[:, 3])[..., None] / directions
        near, far = crossings.min(axis=1).max(axis=1), crossings.max(axis=1).min(axis=1)
        return np.where((near > 0) & (near < far), near, np.inf).min(axis=0).reshape(rays.shape[:-1]).astype(np.float32)

    def is_collision(self, position):
        return np.linalg.norm(position - np.clip(position, (0, -0.25), (0.5, 0.25))) < ROBOT_RADIUS_M

    def move_person(self, *_):
        pass


@pytest.mark.parametrize(
    ("box_height", "depth_source", "expected_outcome"),
    [(0.5, None, "goal"), (0.12, None, "collision"), (0.12, simulation.render_ground_truth, "goal")],
)
def test_only_the_camera_avoids_a_box_under_the_lidar(box_height, depth_source, expected_outcome):
    assert simulation.simulate_run(BoxRoom(box_height), 0, depth_source).outcome == expected_outcome
