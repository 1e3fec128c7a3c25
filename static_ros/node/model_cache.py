"""Shares one loaded model between the camera nodes of a process."""

from collections.abc import Callable
from typing import NamedTuple

from static_ros.estimator import DepthEstimator
from static_ros.node.settings import NodeSettings

Progress = Callable[[str], None]


class _Entry(NamedTuple):
    prototype: DepthEstimator
    listeners: list[Progress]


class ModelCache:
    """Nodes with equal `NodeSettings.MODEL_PARAMETERS` share a model. Call it from the executor's thread only."""

    def __init__(self) -> None:
        self._entries: dict[tuple[object, ...], _Entry] = {}

    def acquire_estimator(self, settings: NodeSettings, on_progress: Progress) -> DepthEstimator:
        """Return an estimator with its own state. `on_progress` also identifies the caller for `release_estimator`."""
        key = tuple(getattr(settings, name) for name in NodeSettings.MODEL_PARAMETERS)
        entry = self._entries.get(key) or _load_model(settings)
        estimator = entry.prototype.clone(image_mask=settings.image_mask or None)
        entry.listeners.append(on_progress)
        self._entries[key] = entry
        return estimator

    def release_estimator(self, on_progress: Progress) -> None:
        """The model is unloaded when its last user releases it."""
        for entry in self._entries.values():
            if on_progress in entry.listeners:
                entry.listeners.remove(on_progress)
        self._entries = {key: entry for key, entry in self._entries.items() if entry.listeners}


def _load_model(settings: NodeSettings) -> _Entry:
    listeners: list[Progress] = []

    def broadcast_progress(text: str) -> None:
        for listener in tuple(listeners):
            listener(text)

    prototype = DepthEstimator(
        settings.model or None,
        settings.backend,
        precision=settings.precision,
        size=settings.size,
        encoder_folder=settings.encoder_folder or None,
        threads=settings.threads,
        prior_model=settings.prior_model or None,
        progress=broadcast_progress,
    )
    return _Entry(prototype, listeners)
