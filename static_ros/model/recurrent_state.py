"""The recurrent state: its layout, its warp to a new frame, and its process noise."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from static_ros.model.config import ModelConfig, TemporalConfig
from static_ros.model.context import LOG_DEPTH
from static_ros.model.flow import warp, warp_with_error_correction
from static_ros.model.frame import FrameFeatures
from static_ros.model.layers import local_mean, squared_length
from static_ros.model.motion import Motion

# The largest effective frame count, so that every error decays.
MAX_AGE = 12.0
# An image with less flow per frame counts as stationary.
STATIONARY_FLOW_CELLS = 0.05
# Differences of log depth at which the state counts as one frame at most: over a patch, and in a single cell.
PATCH_NEARER, PATCH_FARTHER, CELL_STEP = 0.06, 0.08, 0.1


class RecurrentState(NamedTuple):
    """Maps on the feature grid. The state is these, joined in this order."""

    context: Tensor
    normal_features: Tensor
    mask: Tensor
    age: Tensor  # the effective frame count of each cell
    grey: Tensor  # a cell's four samples, as channels

    @staticmethod
    def widths(config: ModelConfig) -> list[int]:
        return [config.context_width, config.normal_width, 1, 1, 4]

    @classmethod
    def of(cls, frame: FrameFeatures) -> "RecurrentState":
        """The state after a frame without history."""
        one = torch.ones_like(frame.context[:, LOG_DEPTH])
        return cls(frame.context, frame.normal_features, 0 * one, one, F.pixel_unshuffle(frame.grey, 2))

    def state(self) -> Tensor:
        return torch.cat(tuple(self), 1)

    def moved(self, motion: Motion) -> "RecurrentState":
        """Warped to the new frame. Cells that have just come into view have an age of 0."""
        depth = warp_with_error_correction(self.context[:, LOG_DEPTH], motion.flow) + motion.log_depth_change
        others = [self.context[:, 1:], self.normal_features, self.mask]
        context, *moved = warp(torch.cat(others, 1), motion.flow).split([each.shape[1] for each in others], 1)
        age = warp(self.age, motion.flow, padding="zeros")
        return RecurrentState(torch.cat([depth, context], 1), moved[0], moved[1], age, self.grey)


def compute_process_noise(depth_step: Tensor, motion: Motion, interval: Tensor, config: TemporalConfig) -> Tensor:
    """As a Kalman filter's process noise over the variance of one frame.

    It holds whatever the modules have learnt, so an obstacle cannot stay much farther than the new frame puts it.
    """
    speed = local_mean(squared_length(motion.flow), 5)
    # Objects also approach in ways that the motion estimate misses.
    elapsed = (interval / config.memory_s).square() * speed / (speed + STATIONARY_FLOW_CELLS**2)
    step = depth_step / config.surprise_allowance
    patch = local_mean(step, 5)
    innovation = torch.maximum(patch / PATCH_FARTHER, -patch / PATCH_NEARER).square() + (step / CELL_STEP).square()
    return elapsed + innovation.clamp(max=10).square()


def compute_max_history_weight(age: Tensor) -> Tensor:
    """An optimal running estimate gives n earlier frames the weight n / (n + 1)."""
    return age / (age + 1)


def update_effective_frame_count(age: Tensor, history_weight: Tensor) -> Tensor:
    """The number of frames whose mean has the variance of a blend with `history_weight`."""
    return (1 / (history_weight.square() / (age + 1e-3) + (1 - history_weight).square())).clamp(max=MAX_AGE)
