"""The network as the estimator uses it: loaded once for each input size, with a recurrent state for each stream."""

import math
import threading
import time

import numpy as np

from static_ros.camera import Camera, Mount, Size
from static_ros.fusion.maps import DenseMaps
from static_ros.model.controls import controls
from static_ros.runtime.backend import Backend, BackendError, Progress
from static_ros.runtime.selection import find_backend_factories, open_backend
from static_ros.runtime.sources import Source

# A failed compilation takes as long as a successful one, but its cause, such as a full disk, may go away.
RETRY_INTERVAL_S = 300.0
# A network this fast costs about as much as warping its maps.
WARP_DURATION_S = 0.002


class LoadedModel:
    """Shared by an estimator and its clones."""

    def __init__(self, source: Source, backend: str, precision: str, threads: int, progress: Progress) -> None:
        self._source, self._progress = source, progress
        self._factories = find_backend_factories(backend, precision, source, threads)
        self._backends: dict[Size, Backend] = {}
        self._failures: dict[Size, tuple[float, Exception]] = {}
        self._locks: dict[Size, threading.Lock] = {}
        self.config, self.backend_name = source.config, self._factories[0].name
        self.fallbacks: list[str] = []

    def create_backend(self, size: Size) -> Backend:
        """The first backend of a size is the loaded one, and later ones are its clones."""
        with self._locks.setdefault(size, threading.Lock()):
            if size in self._backends:
                return self._backends[size].clone()
            if size in self._failures:
                failure_time, error = self._failures[size]
                if time.monotonic() - failure_time < RETRY_INTERVAL_S:
                    raise error.with_traceback(None)  # Otherwise its traceback would grow with every frame.
            try:
                opened = open_backend(self._factories, self._source, size, self._progress)
            except Exception as error:
                self._failures[size] = time.monotonic(), error
                raise
            self._backends[size], self.backend_name, self.fallbacks = opened
            return self._backends[size]


class Network:
    def __init__(self, model: LoadedModel) -> None:
        self.model = model
        self._backends: dict[Size, Backend] = {}
        self._running: Backend | None = None
        self._start_time, self._min_duration_s = 0.0, math.inf

    @property
    def is_slower_than_warping(self) -> bool:
        return self._min_duration_s > WARP_DURATION_S

    def load_backend(self, size: Size) -> Backend:
        if size not in self._backends:
            self._backends[size] = self.model.create_backend(size)
        return self._backends[size]

    def get_grid_size(self, camera: Camera) -> Size:
        cell = self.model.config.encoder.cell
        return camera.width // cell, camera.height // cell

    def start_inference(
        self,
        image: np.ndarray,
        camera: Camera,
        mount: Mount | None,
        interval_s: float = 0.0,
        carry: bool = False,
        motion: np.ndarray | None = None,
    ) -> None:
        """`interval_s` is the time since the network's last frame. 0 clears its recurrent state."""
        self._running = backend = self.load_backend(camera.size)
        if not interval_s:
            backend.reset()
        self._start_time = time.perf_counter()
        backend.start_step(image, controls(camera, mount, interval_s, carry), motion)

    def finish_inference(self) -> DenseMaps:
        assert self._running is not None
        outputs = self._running.finish_step()
        self._min_duration_s = min(self._min_duration_s, time.perf_counter() - self._start_time)
        if not outputs.is_finite():
            raise BackendError(f"{self.model.backend_name} returned NaN or infinity; the frame is dropped")
        return DenseMaps(outputs.inverse_depth, outputs.normals, outputs.mask, outputs.uncertainty)

    def predict_single_image(self, image: np.ndarray, camera: Camera) -> DenseMaps:
        """Without a mount. It replaces the recurrent state."""
        self.start_inference(image, camera, None)
        return self.finish_inference()
