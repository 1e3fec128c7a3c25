"""Densifies sparse lidar as in the paper: a monocular depth model's output, fitted to the measurements."""

import hashlib
from pathlib import Path

import cv2
import numpy as np
import torch

from static_ros.io.results import write_npy
from static_ros.model.hub_model import load_depth_model
from static_ros.training.synthesis.fill import fill_smoothly
from static_ros.training.synthesis.view import SKY_DEPTH


class DepthAnythingDensifier:
    def __init__(self, source: str, cache: Path) -> None:
        """`source` is a hub id or a directory. Predictions are cached in `cache` by image hash."""
        self._source, self._cache = source, cache
        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        self._model = load_depth_model(source).to(self._device)
        cache.mkdir(parents=True, exist_ok=True)

    def __call__(self, rgb: np.ndarray, depth: np.ndarray) -> np.ndarray:
        path = self._cache / f"{hashlib.sha256(self._source.encode() + rgb.tobytes()).hexdigest()[:24]}.npy"
        if not path.exists():
            write_npy(path, self._predict_disparity(rgb))
        return fit_to_measurements(cv2.resize(np.load(path).astype(np.float32), depth.shape[::-1]), depth)

    @torch.no_grad()
    def _predict_disparity(self, rgb: np.ndarray) -> np.ndarray:
        predicted = self._model(torch.tensor(rgb, device=self._device)[None])[0].cpu().numpy()
        return (predicted / (np.abs(predicted).max() + 1e-30)).astype(np.float16)


def fit_to_measurements(disparity: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """Dense depth from a disparity of unknown scale and shift. The fit's residual is interpolated and added."""
    measured = depth > 0
    inverse_depth = 1 / np.where(measured, depth, np.float32(1))
    system = np.c_[disparity[measured], np.ones(measured.sum())]
    scale, shift = np.linalg.lstsq(system, inverse_depth[measured], rcond=None)[0].tolist()
    fitted = scale * disparity + shift
    return 1 / np.maximum(fitted + fill_smoothly(inverse_depth - fitted, measured), 3 / SKY_DEPTH)
