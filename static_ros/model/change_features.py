"""Features that indicate change between two frames. Normals alone cannot see a box before a parallel wall."""

from typing import NamedTuple

import torch
from torch import Tensor

from static_ros.model.context import FREE, LOG_DEPTH
from static_ros.model.layers import image_mean, local_mean, squared_length
from static_ros.model.motion import Motion
from static_ros.model.recurrent_state import RecurrentState, compute_max_history_weight

# The noise level of each quantity. Features are logarithms of multiples of these.
DEPTH_UNIT, BRIGHTNESS_UNIT, FEATURE_UNIT, APPROACH_UNIT = 0.02, 0.01, 0.03, 0.005
FLOW_UNIT, INDEPENDENT_FLOW_UNIT = 0.2, 0.03  # cells
# Differences of log depth at which a signed feature starts to saturate.
STEP_RANGE, RELIEF_RANGE, DEPTH_RANGE = 0.2, 0.25, 1 / 1.5
NOMINAL_INTERVAL_S = 1 / 30


class ChangeFeatures(NamedTuple):
    """Each is one channel of about unit size."""

    own_depth_step: Tensor
    mismatch: Tensor
    rigid_mismatch: Tensor
    speed: Tensor
    mean_own_depth_step: Tensor
    mean_mismatch: Tensor
    mean_rigid_mismatch: Tensor
    mean_speed: Tensor
    signed_depth_step: Tensor
    common_depth_step: Tensor
    feature_step: Tensor
    independent_speed: Tensor
    approach: Tensor
    texture: Tensor
    # An untextured object shows motion only at its boundary; relative depth gives its extent.
    relief: Tensor
    relative_depth: Tensor
    earlier_mask: Tensor
    max_history_weight: Tensor
    log_interval: Tensor


CHANGE_FEATURE_WIDTH = len(ChangeFeatures._fields)


def compute_change_features(context: Tensor, memory: RecurrentState, motion: Motion, interval: Tensor) -> Tensor:
    """`memory` has been warped to the new frame, whose Zd is `context`."""
    step, log_depth = context - memory.context, context[:, LOG_DEPTH]
    depth_step = step[:, LOG_DEPTH]
    common = image_mean(depth_step)
    multiples = [
        (depth_step - common) / DEPTH_UNIT,
        motion.mismatch / BRIGHTNESS_UNIT,
        motion.rigid_mismatch / BRIGHTNESS_UNIT,
        _compute_length(motion.flow) / FLOW_UNIT,
        common.expand_as(depth_step) / DEPTH_UNIT,
        step[:, FREE].abs().mean(1, keepdim=True) / FEATURE_UNIT,
        _compute_length(motion.independent_flow) / INDEPENDENT_FLOW_UNIT,
        local_mean(motion.log_depth_change, 3) / APPROACH_UNIT,
    ]
    with_means, others = (0.5 * torch.log(1 + torch.cat(multiples, 1).abs())).chunk(2, 1)
    change_features = ChangeFeatures._make(
        [
            *with_means.split(1, 1),
            *image_mean(with_means).expand_as(with_means).split(1, 1),
            torch.tanh(depth_step / STEP_RANGE),
            *others.split(1, 1),
            motion.texture,
            torch.tanh((log_depth - local_mean(log_depth, 7)) / RELIEF_RANGE),
            torch.tanh((log_depth - image_mean(log_depth)) / DEPTH_RANGE),
            memory.mask,
            compute_max_history_weight(memory.age),
            (0.5 * torch.log(interval.clamp(0.01, 1.0) / NOMINAL_INTERVAL_S)).expand_as(depth_step),
        ]
    )
    return torch.cat(tuple(change_features), 1).detach()


def _compute_length(vectors: Tensor) -> Tensor:
    return (squared_length(vectors) + 1e-8).sqrt()
