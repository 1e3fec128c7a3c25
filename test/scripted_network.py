"""The real estimator on drawn scenes, with a backend that returns the depth that each test chooses."""

import cv2
import numpy as np
from drives import CAMERA, ROOM, make_pose, render_view

from static_ros.estimator import DepthEstimator, network
from static_ros.geometry.normals import compute_surface_normals
from static_ros.model.controls import CARRY, INTERVAL
from static_ros.runtime.backend import Outputs

GRID_SIZE = (40, 32)


class Harness:
    def __init__(self, weights, monkeypatch):
        monkeypatch.setattr(network, "open_backend", lambda *_: (self, "scripted", []))
        monkeypatch.setattr(network, "WARP_DURATION_S", 0)
        self.estimator, self.rng = DepthEstimator(weights, "torch"), np.random.default_rng(0)
        self.estimator.config = self.estimator.config.model_copy(update={"input_sizes": (CAMERA.size,)})
        self.stamp, self.rate_hz, self.camera, self.calls = 0.0, 30, CAMERA, []

    def process_frame(self, panels=(), at=None, predict=lambda depth, _: depth, edit=lambda rgb: rgb, **sensors):
        """Returns the result, the true depth, and the mask of the first of `panels`."""
        rgb, truth, indices = render_view((*ROOM, *panels), make_pose() if at is None else at, self.rng)
        self.predicted, self.stamp = predict(truth, indices == len(ROOM)), self.stamp + 1 / self.rate_hz
        self.result = self.estimator.process(edit(rgb), self.camera, self.stamp, **sensors)
        return self.result, truth, indices == len(ROOM)

    def drive_path(self, path, odometry=None, scale=1.0, **sensors):
        """The median of depth over true depth at each (z, x, yaw). Each of `sensors` is a function of the pose."""
        ratios = []
        for position, reported in zip(path, odometry or path, strict=True):
            at, pose = make_pose(*position), reported and make_pose(*reported)
            inputs = {name: measure(at) for name, measure in sensors.items()}
            result, truth, _ = self.process_frame([], at, lambda depth, _: scale * depth, pose=pose, **inputs)
            ratios.append(np.median(result.depth / truth))
        return np.array(ratios)

    def start_step(self, _image, controls, motion=None):
        self.calls.append((controls[INTERVAL], controls[CARRY], motion))

    def finish_step(self):
        inverse_depth, zeros = 1 / self.predicted.astype(np.float32), np.zeros(GRID_SIZE[::-1], np.float32)
        normals = compute_surface_normals(cv2.resize(inverse_depth, GRID_SIZE), CAMERA)
        return Outputs(inverse_depth, normals, zeros, np.ones(1), zeros + 0.1)

    def reset(self):
        pass


def compute_error(result, truth):
    return np.abs(result.depth / truth - 1)
