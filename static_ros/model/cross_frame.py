"""The layers that SNS and MS share: cross-frame attention, and a gate on its result."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from static_ros.model.context import FREE, LOG_DEPTH
from static_ros.model.layers import channels_first, channels_last, conv3, zero_initialised
from static_ros.model.windows import WindowAttention


class GatedFeatures(NamedTuple):
    features: Tensor  # zero outside the module's area
    history_weight: Tensor  # the other frame's weight in `features`


class CrossFrameAttention(nn.Module):
    """Values are not projected, so that the result is the other frame's context, moved."""

    def __init__(self, inputs: int, width: int, window: int, centre_bias: float) -> None:
        super().__init__()
        self.query, self.key = nn.Linear(inputs, width, bias=False), nn.Linear(inputs, width, bias=False)
        self.key.weight.data.copy_(self.query.weight)
        self.attention = WindowAttention(window, centre_bias=centre_bias)

    def forward(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        query, key = self.query(channels_last(query)), self.key(channels_last(key))
        with torch.autocast(value.device.type, enabled=False):
            return channels_first(self.attention(query.float(), key.float(), channels_last(value)))


class Refinement(nn.Module):
    """The convolutions that join aligned features with the frame's own, as a gated step from one to the other."""

    def __init__(self, context_width: int, feature_width: int, width: int, initial_keep_logit: float) -> None:
        super().__init__()
        self.reduce = nn.Conv2d(2 * context_width + feature_width, width, 1)
        self.spread = conv3(width, width)
        self.keep = zero_initialised(nn.Conv2d(width, 1, 1), initial_keep_logit)
        self.correct = zero_initialised(nn.Conv2d(width, context_width - FREE.start, 1))

    def forward(
        self, context: Tensor, aligned: Tensor, area: Tensor, change_features: Tensor, limit: Tensor
    ) -> GatedFeatures:
        step = aligned - context
        depth_step = torch.tanh(8 * step[:, LOG_DEPTH])
        hidden = F.relu(self.reduce(torch.cat([depth_step, step.abs(), context[:, 1:] * area, change_features], 1)))
        hidden = hidden + F.relu(self.spread(hidden))
        keep = limit * torch.sigmoid(self.keep(hidden).float())
        step = step + F.pad(0.1 * torch.tanh(self.correct(hidden)).float(), (0, 0, 0, 0, FREE.start, 0))
        return GatedFeatures(area * (context + keep * step), area * keep)
