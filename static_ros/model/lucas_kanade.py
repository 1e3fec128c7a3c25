"""Pyramidal Lucas-Kanade flow in operators that export, for `network_motion`. Flow points back in time."""

import torch
from torch import Tensor

from static_ros.model.flow import compute_gradients, high_pass, upsample_flow, warp
from static_ros.model.layers import image_mean, local_mean

# How strongly a window without texture keeps the flow that it was given.
DAMPING = 2e-5
# Weight of the whole image's normal equations in each window, which moves untextured regions with the rest.
GLOBAL_WEIGHT = 0.02


class Level:
    """One scale of a pair of images."""

    def __init__(self, pair: Tensor) -> None:
        self.current, self.previous = high_pass(pair).chunk(2, 1)
        slope = compute_gradients(self.current)
        self.x_slope, self.y_slope = slope.chunk(2, 1)
        self.texture = self.x_slope.square() + self.y_slope.square()
        # The normal equations need five sums over each window: yy, xx, xy, xt and yt, of the two slopes and a target.
        term = torch.arange(5, device=pair.device)
        self.factors = slope.index_select(1, ((term == 0) | (term == 4)).long())
        self.cofactors = slope.index_select(1, (term != 1).long())
        self.has_target = (term >= 3)[:, None, None]
        self.damping = DAMPING * (term < 2).to(pair.dtype)[:, None, None]

    def mismatch(self, flow: Tensor) -> Tensor:
        return warp(self.previous, flow) - self.current

    def refine(self, flow: Tensor, prior: Tensor, global_weight: float = GLOBAL_WEIGHT) -> Tensor:
        """One Gauss-Newton step from `flow`. Without texture, the result is `prior`."""
        mismatch = self.mismatch(flow)
        target = -mismatch
        if prior is not flow:
            x_offset, y_offset = (flow - prior).chunk(2, 1)
            target = self.x_slope * x_offset + self.y_slope * y_offset - mismatch
        robust_divisor = 1 + 50 * (self.texture + mismatch.square())
        sums = self.factors * torch.where(self.has_target, target, self.cofactors) / robust_divisor
        means = local_mean(sums, 5) + self.damping
        if global_weight:
            means = means + global_weight * image_mean(sums)
        diagonal, xy, targets = means.split([2, 1, 2], 1)
        (yy, xx), (xt, yt) = diagonal.chunk(2, 1), targets.chunk(2, 1)
        return prior + (diagonal * targets - xy * torch.cat([yt, xt], 1)) / (xx * yy - xy * xy)


def build_pyramid(current: Tensor, previous: Tensor) -> list[Level]:
    """Four levels, finest first."""
    pairs = [torch.cat([current, previous], 1)]
    for _ in range(3):
        pairs.append(local_mean(pairs[-1], 4, stride=2))
    return [Level(pair) for pair in pairs]


def estimate_coarse_flow(levels: list[Level]) -> Tensor:
    """Flow on the grid of `levels[1]`, which is the feature grid."""
    flow = torch.zeros_like(levels[-1].current).repeat(1, 2, 1, 1)
    for share in (10.0, 1.0):
        flow = levels[-1].refine(flow, flow, share)
    for level in (levels[2], levels[1]):
        flow = upsample_flow(flow, level.current)
        for _ in range(2):
            flow = level.refine(flow, local_mean(flow, 5))
    return flow
