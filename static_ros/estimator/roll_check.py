"""Detects a mount whose roll turns an upright image on its side, as when TF applies the optical rotation twice."""

import math

import numpy as np

from static_ros.camera import Camera, resize_image
from static_ros.estimator.network import Network
from static_ros.fusion.maps import DenseMaps

# A difference of `_score_orientation` that decides. Checks that do not are repeated a few times.
DECISION_THRESHOLD, MAX_CHECK_COUNT, CHECK_INTERVAL_S = 0.4, 5, 1.0


class RollCheck:
    def __init__(self) -> None:
        self._evidence, self._check_count, self._stamp = 0.0, 0, -math.inf

    @property
    def is_contradicted(self) -> bool:
        return self._evidence < -DECISION_THRESHOLD * math.sqrt(self._check_count)

    def is_due(self, stamp: float) -> bool:
        is_decided = self.is_contradicted or self._evidence > DECISION_THRESHOLD
        return not is_decided and self._check_count < MAX_CHECK_COUNT and abs(stamp - self._stamp) >= CHECK_INTERVAL_S

    def compare_orientations(
        self,
        network: Network,
        rotated: np.ndarray,
        rotated_camera: Camera,
        rgb: np.ndarray,
        camera: Camera,
        stamp: float,
    ) -> None:
        """`rotated` is the network's input under the mount's roll, and `rgb` the image as it arrived."""
        width, height = rotated_camera.size
        # A crop of the same shape needs no second compilation.
        factor = max(width / camera.width, height / camera.height)
        view = camera.resized(max(width, round(camera.width * factor)), max(height, round(camera.height * factor)))
        left, top = (view.width - width) // 2, (view.height - height) // 2
        crop = resize_image(camera.rectify(rgb), view.size)[top : top + height, left : left + width]
        crop_camera = Camera.pinhole(width, height, view.fx, view.fy, view.cx - left, view.cy - top)
        self._evidence += _score_orientation(network.predict_single_image(rotated, rotated_camera))
        self._evidence -= _score_orientation(network.predict_single_image(crop, crop_camera))
        self._check_count, self._stamp = self._check_count + 1, stamp


def _score_orientation(maps: DenseMaps) -> float:
    """The network is more certain of an upright image, and finds more surfaces that face up than down."""
    assert maps.uncertainty is not None
    y = maps.normals[..., 1]
    return float(np.mean(y < -0.8) - np.mean(y > 0.6) - np.log(maps.uncertainty).mean())
