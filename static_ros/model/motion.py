"""The motion between two frames, as the temporal modules read it. It has no weights."""

from typing import NamedTuple

import torch
from torch import Tensor

from static_ros.model.flow import compute_gradients, high_pass, pool_texture, upsample_flow, warp
from static_ros.model.layers import local_mean, squared_length


class Motion(NamedTuple):
    """Maps on the feature grid."""

    flow: Tensor  # cells, from the current frame back to the previous one
    log_depth_change: Tensor  # since the previous frame
    independent_flow: Tensor  # the part of `flow` that camera motion does not explain
    mismatch: Tensor  # photometric residual of `flow`
    rigid_mismatch: Tensor  # photometric residual of camera motion alone
    texture: Tensor


def add_photometric_residuals(tracker_motion: Tensor, grey: Tensor, previous_grey: Tensor) -> Motion:
    """`tracker_motion` is [B, MOTION_CHANNELS, h, w]: the first three fields of `Motion`."""
    flow, log_depth_change, independent_flow = tracker_motion.split([2, 1, 2], 1)
    current, previous = high_pass(torch.cat([grey, previous_grey], 1)).chunk(2, 1)
    residuals = [warp(previous, upsample_flow(each, grey)) - current for each in (flow, flow - independent_flow)]
    mismatch, rigid_mismatch = local_mean(torch.cat(residuals, 1).abs(), 2, stride=2).chunk(2, 1)
    texture = pool_texture(squared_length(compute_gradients(current)))
    return Motion(flow, log_depth_change, independent_flow, mismatch, rigid_mismatch, texture)


def assume_no_motion(grey: Tensor, previous_grey: Tensor) -> Motion:
    """As in the paper, which does not compensate motion."""
    mismatch = local_mean((grey - previous_grey).abs(), 2, stride=2)
    zero = torch.zeros_like(mismatch)
    zero_flow = torch.cat([zero, zero], 1)
    return Motion(zero_flow, zero, zero_flow, mismatch, mismatch, zero)
