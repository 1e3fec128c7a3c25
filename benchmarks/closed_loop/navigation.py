"""A small stand-in for Nav2's planner, controller and recoveries. It reads only the costmap and the odometry."""

import math

import numpy as np
from scipy import ndimage, sparse

from static_ros.evaluation.costmap import RESOLUTION_M, Costmap

MAX_SPEED_M_S, MAX_TURN_RATE_RAD_S = 0.45, 0.8
LOOKAHEAD_M, SAFETY_MARGIN_M = 0.35, 0.05
# As Nav2's progress checker, it recovers if it has not moved this far in this time.
MIN_PROGRESS_M, PROGRESS_TIMEOUT_S = 0.1, 5.0
# Beyond this heading error the robot turns on the spot, so that it drives where its camera looks.
MAX_DRIVING_HEADING_ERROR_RAD = math.radians(30)
# Nav2's stock inflation layer, and the cost of a free cell in its NavFn planner.
INFLATION_RADIUS_M, COST_SCALING_FACTOR, MAX_COST, NEUTRAL_COST, COST_FACTOR = 0.7, 3.0, 252, 50, 0.8
# As NavFn, it plans to the nearest reachable cell within this distance of a blocked goal.
PLANNER_TOLERANCE_M = 0.5
# The recoveries after each failure to plan, in the order of Nav2's stock behaviour tree, with their durations.
RECOVERIES = (("clear", 0.0), ("spin", 2.0), ("wait", 1.0), ("back_up", 1.0))
BACK_UP_SPEED_M_S = 0.3


class Navigator:
    def __init__(self, costmap: Costmap, goal: np.ndarray, robot_radius: float, period_s: float) -> None:
        self._costmap, self._robot_radius, self._period_s = costmap, robot_radius, period_s
        self.recovery_count = 0
        self._recovery, self._recovery_time_s = "", 0.0
        self._progress_position, self._stalled_s = np.zeros(2), 0.0
        cells = np.arange(costmap.lethal.size).reshape(costmap.lethal.shape)
        offsets = np.indices(cells.shape).reshape(2, -1).T - self._to_cell(goal)
        self._goal_distances = RESOLUTION_M * np.linalg.norm(offsets, axis=1)
        neighbours = (
            (cells[1:], cells[:-1], 1.0),
            (cells[:, 1:], cells[:, :-1], 1.0),
            (cells[1:, 1:], cells[:-1, :-1], math.sqrt(2)),
            (cells[1:, :-1], cells[:-1, 1:], math.sqrt(2)),
        )
        self._sources, self._targets = (np.concatenate([each[end].ravel() for each in neighbours]) for end in (0, 1))
        self._lengths = np.concatenate([np.full(each.size, length) for each, _, length in neighbours])

    def compute_command(self, position: np.ndarray, yaw: float) -> tuple[float, float]:
        """The linear and angular velocity for the next period."""
        clearance = RESOLUTION_M * ndimage.distance_transform_edt(~self._costmap.lethal)
        if self._recovery_time_s <= 1e-6:
            target = self._plan_lookahead_point(position, clearance)
            if np.linalg.norm(position - self._progress_position) > MIN_PROGRESS_M:
                self._progress_position, self._stalled_s = position, 0.0
            self._stalled_s += self._period_s
            if target is not None and self._stalled_s < PROGRESS_TIMEOUT_S:
                return self._follow_path(position, yaw, target, clearance)
            self._recovery, self._recovery_time_s = RECOVERIES[self.recovery_count % len(RECOVERIES)]
            self.recovery_count, self._stalled_s = self.recovery_count + 1, 0.0
        self._recovery_time_s -= self._period_s
        if self._recovery == "clear":
            for layer in self._costmap.layers:
                layer.reset()
        if self._recovery == "back_up" and self._is_step_free(position, yaw, -BACK_UP_SPEED_M_S, clearance):
            return -BACK_UP_SPEED_M_S, 0.0
        return 0.0, MAX_TURN_RATE_RAD_S if self._recovery == "spin" else 0.0

    def _plan_lookahead_point(self, position: np.ndarray, clearance: np.ndarray) -> np.ndarray | None:
        """The point LOOKAHEAD_M along the cheapest path, or None if there is no path."""
        excess = np.maximum(clearance - self._robot_radius, 0)
        inflation = MAX_COST * np.exp(-COST_SCALING_FACTOR * excess) * (clearance < INFLATION_RADIUS_M)
        costs = (NEUTRAL_COST + COST_FACTOR * inflation).ravel()
        start = np.ravel_multi_index(self._to_cell(position), clearance.shape)
        # A robot that is already within the margin may leave it.
        min_clearance = min(self._robot_radius + SAFETY_MARGIN_M, max(clearance.flat[start] - 1e-6, self._robot_radius))
        is_free = (clearance > min_clearance).ravel()
        is_free[start] = True
        edges = is_free[self._sources] & is_free[self._targets]
        sources, targets = self._sources[edges], self._targets[edges]
        weights = (costs[sources] + costs[targets]) * self._lengths[edges]
        graph = sparse.csr_array((weights, (sources, targets)), shape=(costs.size, costs.size))
        path_costs, predecessors = sparse.csgraph.dijkstra(graph, False, start, return_predecessors=True)
        goal_distances = np.where(np.isfinite(path_costs), self._goal_distances, np.inf)
        path = [goal_distances.argmin()]
        if goal_distances[path[0]] > PLANNER_TOLERANCE_M:
            return None
        while path[-1] != start:
            path.append(predecessors[path[-1]])
        cell = path[max(len(path) - 1 - round(LOOKAHEAD_M / RESOLUTION_M), 0)]
        return (np.unravel_index(cell, clearance.shape) + self._costmap.depth.first_cell + 0.5) * RESOLUTION_M

    def _follow_path(
        self, position: np.ndarray, yaw: float, target: np.ndarray, clearance: np.ndarray
    ) -> tuple[float, float]:
        x, y = target - position
        heading_error = math.remainder(math.atan2(y, x) - yaw, math.tau)
        turn_rate = float(np.clip(heading_error / self._period_s, -MAX_TURN_RATE_RAD_S, MAX_TURN_RATE_RAD_S))
        if abs(heading_error) < MAX_DRIVING_HEADING_ERROR_RAD:
            for speed in (MAX_SPEED_M_S, MAX_SPEED_M_S / 3):
                if self._is_step_free(position, yaw + turn_rate * self._period_s / 2, speed, clearance):
                    return speed, turn_rate
        return 0.0, turn_rate

    def _is_step_free(self, position: np.ndarray, heading: float, speed: float, clearance: np.ndarray) -> bool:
        end = position + speed * self._period_s * np.array([math.cos(heading), math.sin(heading)])
        before, after = clearance[self._to_cell(position)], clearance[self._to_cell(end)]
        return bool(after > self._robot_radius + SAFETY_MARGIN_M or after >= before > self._robot_radius)

    def _to_cell(self, position: np.ndarray) -> tuple[int, ...]:
        return tuple(np.floor(position / RESOLUTION_M).astype(int) - self._costmap.depth.first_cell)
