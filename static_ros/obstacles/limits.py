"""The robot's dimensions, which decide what is an obstacle."""

import math
from dataclasses import dataclass

from static_ros.errors import InputError


@dataclass(frozen=True)
class RobotLimits:
    robot_height: float = 1.5
    """Metres. The robot passes under anything higher."""
    min_height: float = 0.05
    """Metres. The robot drives over anything lower."""
    max_range: float = 5.0
    """Horizontal metres from the camera."""
    max_uncertainty: float = 0.3
    """A pixel with a larger uncertainty may mark, but never clears."""

    def __post_init__(self) -> None:
        if not 0 <= self.min_height < self.robot_height < math.inf:
            raise InputError(
                f"robot_height ({self.robot_height}) must be finite and above the minimum obstacle height "
                f"({self.min_height}), which must be 0 or more"
            )
        if not 0 < self.max_range < math.inf:
            raise InputError(f"the maximum obstacle range must be finite and above 0, not {self.max_range}")
        if not self.max_uncertainty > 0:
            raise InputError(f"the maximum uncertainty for clearing must be above 0, not {self.max_uncertainty}")


DEFAULT_LIMITS = RobotLimits()
