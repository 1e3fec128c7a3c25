"""A second depth model, relative or metric, on the same backends and cache as the main network."""

import math
from pathlib import Path
from threading import RLock

import cv2
import numpy as np

from static_ros.camera import Size
from static_ros.errors import InputError
from static_ros.runtime.backend import BackendError, Progress
from static_ros.runtime.factory import BackendFactory
from static_ros.runtime.prior_graph import run_session
from static_ros.runtime.prior_sources import PriorSource
from static_ros.runtime.selection import find_backend_factories, open_session
from static_ros.runtime.session import Session

MIN_OUTPUT_DEPTH = 1e-3


class PriorModel:
    """Thread-safe. It compiles one graph for each aspect ratio that it is given, on first use."""

    def __init__(self, source: PriorSource, factories: list[BackendFactory], progress: Progress) -> None:
        self._source, self._factories = source, factories
        self._progress: Progress = lambda message: progress(f"Prior model: {message}")
        self._sessions: dict[Size, Session] = {}
        self._lock = RLock()
        self.description = source.description
        self.backend_name = factories[0].name
        self.fallbacks: list[str] = []

    def prepare(self, image_size: Size) -> Size:
        """Compile and load the graph for images of this (width, height). Returns the graph's input size."""
        aspect_ratio = image_size[0] / image_size[1]
        size = min(self.description.input_sizes, key=lambda s: abs(math.log(s[0] / s[1] / aspect_ratio)))
        with self._lock:
            if size not in self._sessions:
                opened = open_session(self._factories, self._source, size, self._progress)
                self._sessions[size], self.backend_name, self.fallbacks = opened
        return size

    def predict_inverse_depth(self, rgb: np.ndarray) -> np.ndarray:
        """Map a uint8 HxWx3 image to a float32 map of the same field of view, at the model's own resolution."""
        if rgb.dtype != np.uint8 or rgb.ndim != 3 or rgb.shape[2] != 3 or not rgb.size:
            raise InputError(f"rgb must be a uint8 HxWx3 array, not {rgb.dtype} with shape {rgb.shape}")
        size = self.prepare((rgb.shape[1], rgb.shape[0]))
        image = cv2.resize(rgb, size, interpolation=cv2.INTER_AREA if size[0] < rgb.shape[1] else cv2.INTER_LINEAR)
        with self._lock:
            output = run_session(self._sessions[size], image)
        if not np.isfinite(output).all():
            raise BackendError(f"the prior model returned NaN or infinity on {self.backend_name}")
        return 1 / np.maximum(output, MIN_OUTPUT_DEPTH) if self.description.outputs_depth else output


def open_prior_model(source: str | Path, backend: str, threads: int, progress: Progress) -> PriorModel:
    """`source` is a hub id, a directory or an ONNX file. A missing or unsuitable model raises InputError here."""
    prior_source = PriorSource(source, progress)
    if backend == "torch" and prior_source.is_onnx:
        backend = "auto"
    factories = find_backend_factories(backend, "auto", prior_source, threads)
    if prior_source.supports_torch:  # For a model that does not export, whichever backend was requested.
        factories += [each for each in find_backend_factories("torch", "auto", prior_source) if each not in factories]
    # FP16 in torch would need a list of the layers that tolerate it.
    factories = [each for each in factories if (each.backend, each.precision) != ("torch", "fp16")]
    return PriorModel(prior_source, factories, progress)
