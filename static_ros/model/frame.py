"""The features that depend on one frame alone."""

from typing import NamedTuple

from torch import Tensor


class FrameFeatures(NamedTuple):
    context: Tensor  # Zd
    normal_features: Tensor  # Zn
    grey: Tensor  # two samples a cell side
    log_uncertainty: Tensor | None = None
