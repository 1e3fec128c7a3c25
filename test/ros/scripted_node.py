"""The installed depth_node over a backend that the image controls: red / 40 is the depth, and green a command."""

import os
import sys
import time
from pathlib import Path

import numpy as np

import static_ros.estimator.network
from static_ros.node import depth_node, pipeline, sensor_inputs
from static_ros.node.main import main
from static_ros.runtime.backend import Backend, BackendError, Outputs

THROW, NAN, HOLD = 1, 2, 3
UNCERTAINTY = 0.1


def block_on_gate(text):
    """Blocks for as long as the test's gate file exists."""
    print(text, flush=True)
    while Path(os.environ["GATE"]).exists():
        time.sleep(0.02)


class ScriptedBackend(Backend):
    motion_shape = None

    def start_step(self, image, controls, motion=None):
        self._image = image.copy()

    def clone(self):
        return ScriptedBackend()

    def finish_step(self):
        image = self._image
        time.sleep(0.005)  # Keyframe selection is disabled for a faster network.
        command = image[0, 0, 1]
        if command == THROW:
            raise RuntimeError("the GPU fell off the bus")
        if command == HOLD:
            block_on_gate("holding a frame")
        inverse = 40 / np.maximum(image[..., 0], 1).astype(np.float32)
        inverse[image[..., 0] == 255] = 0
        if command == NAN:
            inverse[3, 3] = np.nan
        normals = np.zeros(image.shape, np.float32)
        normals[..., 2] = -1
        mask = image[..., 2] / np.float32(255)
        return Outputs(inverse, normals, mask, np.zeros(1), np.full_like(mask, UNCERTAINTY))

    def reset(self):
        print("state cleared", flush=True)


def open_backend(targets, source, size, progress):
    print("opening the backend", flush=True)
    progress("Compiling the script")
    if "FAIL_COMPILATION" in os.environ:
        print("compilation failed", flush=True)
        raise BackendError("the script does not compile")
    if "HOLD_COMPILATION" in os.environ:
        block_on_gate("holding the compilation")
    return ScriptedBackend(), "scripted", []


if __name__ == "__main__":
    static_ros.estimator.network.open_backend = open_backend
    depth_node.REPORT_PERIOD_S = pipeline.IDLE_PERIOD_S = 0.2  # Tests wait for these periods.
    depth_node.INPUT_TIMEOUT_S = sensor_inputs.INPUT_TIMEOUT_S = float(os.environ.get("INPUT_TIMEOUT_S", 5))
    sys.exit(main("depth_node"))
