"""Corrects the scale bias that a network shows on held-out scenes, without moving near surfaces."""

import math

from torch import Tensor

# The correction is zero up to the first depth, in metres, and complete from the second. The first is the
# `near_too_far` threshold for a surface at 1 m.
CALIBRATION_DEPTH_RANGE = (1.25, 2.0)


def apply_depth_calibration(log_depth: Tensor, log_scale: Tensor | float) -> Tensor:
    start, end = map(math.log, CALIBRATION_DEPTH_RANGE)
    return log_depth + (log_depth.clamp(start, end) - start) * (log_scale / (end - start))
