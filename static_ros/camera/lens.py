"""Lens distortion: the mapping from rectified to raw pixel coordinates."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from static_ros.errors import InputError

Intrinsics = tuple[float, float, float, float]  # fx, fy, cx, cy
IDENTITY_ROTATION = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0)
# The coefficient counts that OpenCV takes. Drivers also label its longer forms plumb_bob.
_COEFFICIENT_COUNTS = {"plumb_bob": (5, 8, 12, 14), "rational_polynomial": (8, 12, 14), "equidistant": (4,)}
# Synonyms in OpenCV, Kalibr and librealsense. The RealSense ROS driver reports its three models as plumb_bob.
_MODEL_SYNONYMS = {
    **dict.fromkeys(("fisheye", "equi", "kannala_brandt", "kannala_brandt4"), "equidistant"),
    **dict.fromkeys(("pinhole", "radtan", "radial_tangential", "brown_conrady"), "plumb_bob"),
    **dict.fromkeys(("modified_brown_conrady", "inverse_brown_conrady"), "plumb_bob"),
}


def make_camera_matrix(intrinsics: Intrinsics) -> np.ndarray:
    fx, fy, cx, cy = intrinsics
    return np.array([[fx, 0.0, cx], [0.0, fy, cy], [0.0, 0.0, 1.0]])


def scale_intrinsics(intrinsics: Intrinsics, x_scale: float, y_scale: float) -> Intrinsics:
    """Pixel centres lie at integers, so the fixed point of a resize is (-0.5, -0.5)."""
    fx, fy, cx, cy = intrinsics
    return fx * x_scale, fy * y_scale, cx * x_scale + (x_scale - 1) / 2, cy * y_scale + (y_scale - 1) / 2


@dataclass(frozen=True)
class Lens:
    """The calibration of the raw image: CameraInfo's K, D and R."""

    intrinsics: Intrinsics
    model: str
    coefficients: tuple[float, ...]
    rotation: tuple[float, ...] = IDENTITY_ROTATION

    @classmethod
    def parse(
        cls, intrinsics: Intrinsics, model: str, coefficients: Sequence[float], rotation: Sequence[float]
    ) -> "Lens":
        """Accept D and R as drivers fill them: empty, all zero, or padded with zeros."""
        used = [float(value) for value in np.trim_zeros(np.asarray(coefficients), "b")]
        model = re.sub(r"[ -]", "_", model.strip().lower())
        model = _MODEL_SYNONYMS.get(model, model)
        if not model and len(coefficients) != 4:  # only a count of four fits two models
            model = "plumb_bob"
        if not used and model != "equidistant":  # an equidistant lens distorts even with zero coefficients
            model = "plumb_bob"
        if model not in _COEFFICIENT_COUNTS:
            raise InputError(f"distortion model {model!r} is not one of {', '.join(_COEFFICIENT_COUNTS)}")
        count = next((count for count in _COEFFICIENT_COUNTS[model] if count >= len(used)), None)
        if count is None:
            raise InputError(f"{len(used)} distortion coefficients are too many for the {model} model")
        matrix = np.reshape(rotation if any(rotation) else IDENTITY_ROTATION, (3, 3))
        if not np.allclose(matrix @ matrix.T, np.eye(3), atol=0.01):
            raise InputError("the rectification matrix R is not a rotation")
        return cls(intrinsics, model, (*used, *[0.0] * (count - len(used))), tuple(matrix.ravel().tolist()))

    @property
    def is_distorting(self) -> bool:
        return self.model == "equidistant" or any(self.coefficients) or self.rotation != IDENTITY_ROTATION

    def compute_source_pixels(self, view: Intrinsics, size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        """The raw x and y of each pixel of a rectified view."""
        build = cv2.fisheye.initUndistortRectifyMap if self.model == "equidistant" else cv2.initUndistortRectifyMap
        rotation = np.reshape(self.rotation, (3, 3))
        return build(
            make_camera_matrix(self.intrinsics),
            np.array(self.coefficients),
            rotation,
            make_camera_matrix(view),
            size,
            cv2.CV_32F,
        )
