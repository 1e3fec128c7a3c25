"""The one form in which a sparse source reaches both filters."""

from typing import NamedTuple

import numpy as np

NETWORK, GROUND_PLANE, ODOMETRY, RANGE = "video", "floor", "odometry", "range"


class Samples(NamedTuple):
    coordinates: np.ndarray
    """Nx3: x and y over z, and the network's log depth."""
    residuals: np.ndarray
    """Measured log depth minus the network's."""
    sigmas: np.ndarray

    def select(self, indices: np.ndarray) -> "Samples":
        return Samples(self.coordinates[indices], self.residuals[indices], self.sigmas[indices])


class Trend(NamedTuple):
    """A residual that is linear in the samples' coordinates, and zero at `centre`."""

    slopes: np.ndarray
    centre: np.ndarray


class Measurement(NamedTuple):
    source: str
    log_scale: float
    """The residual that is common to the whole image."""
    scale_sigma: float
    samples: Samples
    is_relative: bool = False
    """Whether the samples measure shape only, and take the filtered scale in place of `log_scale`."""
    trend: Trend | None = None
    """Where `log_scale` was fitted together with one, it holds only at that trend's centre."""
