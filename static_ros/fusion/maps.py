"""The dense maps of one frame."""

from typing import NamedTuple

import cv2
import numpy as np

from static_ros.camera import Camera

# The inverse depth at which the sky enters logarithms.
MIN_INVERSE_DEPTH = 1e-3


class DenseMaps(NamedTuple):
    """Each covers the whole view, at a size of its own. None is modified in place."""

    inverse_depth: np.ndarray
    """At the size of the network's input."""
    normals: np.ndarray
    mask: np.ndarray
    """The probability that the scene changed."""
    uncertainty: np.ndarray | None
    """One standard deviation of log depth, if the model has that output."""


class Prediction(NamedTuple):
    """The network's maps, and its log depth at the depth filter's size."""

    maps: DenseMaps
    log_depth: np.ndarray
    camera: Camera
    """Of `log_depth`."""
    valid_mask: np.ndarray
    """Of `log_depth`: neither sky nor an ignored region."""

    @classmethod
    def from_maps(cls, maps: DenseMaps, camera: Camera, ignored_mask: np.ndarray | None = None) -> "Prediction":
        inverse_depth = cv2.resize(maps.inverse_depth, camera.size)
        valid_mask = inverse_depth > 10 * MIN_INVERSE_DEPTH
        if ignored_mask is not None:
            valid_mask &= ~ignored_mask
        return cls(maps, -np.log(np.maximum(inverse_depth, MIN_INVERSE_DEPTH)), camera, valid_mask)
