"""The backend interface: the streaming step at one size, with its recurrent state."""

from collections.abc import Callable, Mapping
from importlib import import_module
from types import ModuleType
from typing import NamedTuple, Protocol

import numpy as np

from static_ros.errors import StaticRosError

Progress = Callable[[str], None]


class BackendError(StaticRosError):
    """A backend cannot be built or run here, or its output is wrong."""


class BackendValidationError(BackendError):
    """A deterministic failure, which the cache stores so that the build is not repeated."""


class UnavailableError(BackendError):
    """The device cannot be initialized, or memory ran out. This may be transient, so it is not cached."""


def describe_error(error: Exception) -> str:
    return str(error) if isinstance(error, StaticRosError) else " ".join(f"{type(error).__name__}: {error}".split())


class Outputs(NamedTuple):
    """One step's results, without a batch axis. The caller owns the arrays."""

    inverse_depth: np.ndarray
    normals: np.ndarray
    mask: np.ndarray
    state_level: np.ndarray
    """The state's mean magnitude, which exposes a NaN in the state without a download from the device."""
    uncertainty: np.ndarray | None = None
    """One standard deviation of log depth, on the grid of `mask`. None for a model that has none."""

    def get_arrays(self) -> dict[str, np.ndarray]:
        """The outputs that this model has, by name."""
        return {name: values for name, values in self._asdict().items() if values is not None}

    def is_finite(self) -> bool:
        return all(np.isfinite(values).all() for values in self.get_arrays().values())

    @classmethod
    def from_batch(cls, batches: Mapping[str, np.ndarray], index: int = 0) -> "Outputs":
        """Copies from arrays that have a batch axis. Names that are not outputs are ignored."""
        return cls(**{name: batches[name][index].copy() for name in cls._fields if name in batches})


class Backend(Protocol):
    """The streaming step. An instance serves one stream, from one thread at a time."""

    def start_step(self, image: np.ndarray, controls: np.ndarray, motion: np.ndarray | None = None) -> None:
        """Copy the inputs and submit one uint8 HxWx3 frame. On a GPU, this returns while the device runs.

        `motion` is [MOTION_CHANNELS, h, w], and None means zero. A graph without that input ignores it.
        If the previous step was not finished, it still advances the state, and its outputs are discarded.
        """

    def finish_step(self) -> Outputs:
        """Block until the step from `start_step` has run. A CPU backend runs it in this call."""

    def step(self, image: np.ndarray, controls: np.ndarray, motion: np.ndarray | None = None) -> Outputs:
        self.start_step(image, controls, motion)
        return self.finish_step()

    def reset(self) -> None:
        """Zero the state, and discard any unfinished step."""

    def clone(self) -> "Backend":
        """A backend with its own buffers and a zero state, which shares the weights and may run in another thread."""


def import_library(name: str, hint: str) -> ModuleType:
    """A missing or broken library raises BackendError, so that `auto` falls back to the next backend."""
    try:
        return import_module(name)
    except Exception as error:  # Native libraries also fail with OSError, AttributeError and more.
        raise BackendError(f"cannot import {name} ({error}): {hint}") from error
