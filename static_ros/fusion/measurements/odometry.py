"""The gates on odometry: its steps must agree with the images, and its scale with the other sources."""

import math

import numpy as np

from static_ros.fusion.config import OdometryConfig
from static_ros.geometry.se3 import to_rotation_vector

SMOOTHING_WEIGHT, MIN_REPORTED_COUNT = 0.2, 5
# Translation, over the scene's depth, that the images may fail to resolve.
TRANSLATION_RESOLUTION = 0.005
ROTATION_ERROR = "odometry is not used: its rotation disagrees with the image's. Check the camera's TF and its clock"
TRANSLATION_ERROR = "odometry is not used: its translation disagrees with the image's, as when wheels slip"


class OdometryMonitor:
    def __init__(self, config: OdometryConfig) -> None:
        self._config = config
        self._failure_rate, self._step_error = 0.0, ""
        self._disagreement, self._scale_count, self._scale_error = 0.0, 0, ""
        self._gate_timeout_s = 0.0

    @property
    def error(self) -> str | None:
        if self._failure_rate > 0.5:
            return self._step_error
        return self._scale_error if self._scale_error and self._scale_count >= MIN_REPORTED_COUNT else None

    def find_step_error(self, visual: np.ndarray, odometry: np.ndarray, inverse_depth: float) -> str:
        """Compares two transforms between the same frames. Empty if they agree."""
        config = self._config
        rotations = to_rotation_vector(visual), to_rotation_vector(odometry)
        seen, reported = (math.hypot(*each[:3, 3]) * inverse_depth for each in (visual, odometry))
        # The images confuse rotation with lateral translation.
        gate = config.rotation_gate_rad + config.relative_rotation_gate * (math.hypot(*rotations[1]) + reported)
        if math.dist(*rotations) > gate:
            return ROTATION_ERROR
        resolution = TRANSLATION_RESOLUTION + config.relative_rotation_gate * math.hypot(*rotations[1])
        slip_ratio = config.slip_ratio if self._gate_timeout_s > 0 else config.initial_slip_ratio
        is_slip = max(seen, reported) > slip_ratio * min(seen, reported) + resolution
        return TRANSLATION_ERROR if is_slip else ""

    def record_step(self, error: str, elapsed_s: float) -> None:
        self._gate_timeout_s -= elapsed_s * bool(error)
        self._failure_rate += SMOOTHING_WEIGHT * (bool(error) - self._failure_rate)
        self._step_error = error or self._step_error

    def passes_scale_gate(self, log_scale: float, sensor_log_scale: float | None, elapsed_s: float) -> bool:
        """`sensor_log_scale` is what the range sensor measures; without one the reference is the network.

        A wrong wheel radius is constant while the network's error changes with the view, so the long-run mean decides.
        """
        config = self._config
        limit = config.max_network_disagreement if sensor_log_scale is None else config.max_sensor_disagreement
        self._scale_count += 1
        weight = max(1 / self._scale_count, elapsed_s / config.scale_time_constant_s)
        self._disagreement += min(weight, 1) * (log_scale - (sensor_log_scale or 0.0) - self._disagreement)
        self._scale_error = ""
        if abs(self._disagreement) > limit:
            source = "the image" if sensor_log_scale is None else "the range sensor"
            self._scale_error = (
                f"odometry is not used: its distances are {math.exp(self._disagreement):.1f} times those of {source}. "
                "Check the wheel radius"
            )
        elif self._failure_rate <= 0.5:
            self._gate_timeout_s = min(max(self._gate_timeout_s, 0) + elapsed_s, config.gate_timeout_s)
            return True
        return False
