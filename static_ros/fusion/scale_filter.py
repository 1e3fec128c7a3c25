"""The scale filter: one log factor from the network's depth to metres.

Successive measurements of one source are correlated by an unknown amount, so each is fused with that source's earlier
information by covariance intersection: repeating a measurement never shrinks the variance. Sources are independent.
"""

import math
from collections.abc import Sequence

from static_ros.fusion.config import ScaleFilterConfig
from static_ros.fusion.measurements.measurement import NETWORK, Measurement

NO_SOURCE = "none"
MIN_REPORTED_FRACTION = 0.1


def compute_update_weight(
    view_change: float, elapsed_s: float, update_count: int, view_change_constant: float, time_constant_s: float
) -> float:
    """Covariance intersection's weight for a new measurement. The first updates form a running mean."""
    decay = math.exp(-view_change / view_change_constant - elapsed_s / time_constant_s)
    return max(1 - decay, 1 / (update_count + 1))


class ScaleFilter:
    def __init__(self, config: ScaleFilterConfig) -> None:
        self._config = config
        self.log_scale = 0.0
        self._information: dict[str, float] = {}
        self._update_count, self._gate_timeout_s, self._accepted_log_scale = 0, 0.0, 0.0

    @property
    def variance_ratio(self) -> float:
        """The scale's variance over that of the network alone."""
        return min(1.0, self._config.network_sigma**-2 / sum(self._information.values()))

    @property
    def source(self) -> str:
        """The sensors that hold a significant part of the information, joined by "+"."""
        limit = MIN_REPORTED_FRACTION * sum(self._information.values())
        sensors = sorted(name for name, value in self._information.items() if value > limit and name != NETWORK)
        return "+".join(sensors) or (NETWORK if self._update_count > 1 else NO_SOURCE)

    def get_sensor_weight(self, elapsed_s: float) -> float:
        return -math.expm1(-elapsed_s / self._config.sensor_time_constant_s)

    def update_scale(
        self, predicted: float, view_change: float, elapsed_s: float, measurements: Sequence[Measurement]
    ) -> float:
        """`predicted` aligns the network's new depth with the propagated state."""
        config = self._config
        is_accepted = self._passes_stationary_gate(predicted, view_change, elapsed_s)
        # A scale that a sensor has measured lasts longer than the network's own.
        network_fraction = self.variance_ratio if self._information else 1.0
        rate = (
            network_fraction**2 / config.view_change_constant
            + (1 - network_fraction**2) / config.sensor_view_change_constant
        )
        weight = is_accepted * compute_update_weight(
            view_change, elapsed_s, self._update_count, 1 / rate, config.time_constant_s
        )
        sensor_weight = max(weight, self.get_sensor_weight(elapsed_s))
        updates = {NETWORK: (0.0, config.network_sigma, weight)} | {
            each.source: (each.log_scale, each.scale_sigma, sensor_weight) for each in measurements
        }
        weighted_sum = 0.0
        for source in sorted(self._information | updates):
            log_scale, sigma, source_weight = updates.get(source, (0.0, math.inf, weight))
            kept, added = (1 - source_weight) * self._information.get(source, 0.0), source_weight / sigma**2
            self._information[source] = kept + added
            weighted_sum += kept * predicted + added * log_scale
        self.log_scale = weighted_sum / sum(self._information.values())
        if is_accepted:
            self._update_count, self._accepted_log_scale = self._update_count + 1, self.log_scale
        return self.log_scale

    def _passes_stationary_gate(self, predicted: float, view_change: float, elapsed_s: float) -> bool:
        """A person who enters a fixed view changes the network's scale. Such a step is rejected until it has lasted as
        long as the scale before it, so that a poor first frame is replaced at once."""
        config = self._config
        is_step = abs(predicted - self._accepted_log_scale) > config.stationary_gate
        if view_change > config.stationary_view_change or not is_step:
            self._gate_timeout_s = min(self._gate_timeout_s + elapsed_s, config.max_gate_timeout_s)
            return True
        self._gate_timeout_s -= elapsed_s
        if self._gate_timeout_s > 0:
            return False
        self._gate_timeout_s, self._update_count = 0.0, 0
        return True
