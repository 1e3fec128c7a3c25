"""depth_node with a backend that sleeps for LATENCY_MS (an environment variable), as a GPU would, and uses no CPU."""

import os
import sys
import time

import numpy as np

import static_ros.estimator.network
from static_ros.node.main import main
from static_ros.runtime.backend import Backend, Outputs


class FixedLatencyBackend(Backend):
    motion_shape = None

    def __init__(self, size: tuple[int, int]) -> None:
        self._size, self._finish_time = size, 0.0

    def start_step(self, image: np.ndarray, controls: np.ndarray, motion: np.ndarray | None = None) -> None:
        self._finish_time = time.perf_counter() + float(os.environ["LATENCY_MS"]) / 1000

    def finish_step(self) -> Outputs:
        """Return a floor that ends at a wall 4 m ahead."""
        width, height = self._size
        inverse_depth = np.tile(np.linspace(-1, 1, height, dtype=np.float32).clip(0.25)[:, None], width)
        normals = np.tile(np.float32([0, 0, -1]), (height, width, 1))
        time.sleep(max(self._finish_time - time.perf_counter(), 0))
        return Outputs(inverse_depth, normals, 0 * inverse_depth, np.zeros(1), np.full_like(inverse_depth, 0.1))

    def reset(self) -> None:
        pass

    def clone(self) -> "FixedLatencyBackend":
        return FixedLatencyBackend(self._size)


def open_backend(factories: object, source: object, size: tuple[int, int], progress: object) -> tuple:
    return FixedLatencyBackend(size), "fixed-latency", []


if __name__ == "__main__":
    static_ros.estimator.network.open_backend = open_backend
    sys.exit(main("depth_node"))
