"""The paper's losses (STATIC, section 3.6), and edge, sky and anchor losses. Maps are [B, C, H, W]."""

import torch
import torch.nn.functional as F
from torch import Tensor

from static_ros.model.context import LOG_DEPTH
from static_ros.model.layers import resize_like
from static_ros.model.network import Prediction
from static_ros.training.datasets.samples import Sample
from static_ros.training.recipe import LossWeights

# Overestimated depth costs more than underestimated depth, because it causes collisions.
TOO_FAR_COST = 1.15
# The anchor has full weight up to the first depth, in metres, and none beyond the second. The first is the
# `near_too_far` threshold for a surface at 1 m.
ANCHOR_DEPTH_RANGE = (1.25, 1.75)
MIN_ANCHOR_FRACTION = 0.02


def weighted_mean(values: Tensor, weight: Tensor) -> Tensor:
    """A mean per image, so that sparse lidar counts as much as a dense map."""
    return (values * weight).sum((1, 2, 3), keepdim=True) / weight.sum((1, 2, 3), keepdim=True).clamp(min=1e-3)


def silog(error: Tensor, weight: Tensor, variance_focus: float = 0.85) -> Tensor:
    """`error` is log depth minus its label."""
    spread = weighted_mean(error.square(), weight) - variance_focus * weighted_mean(error, weight).square()
    return 10 * (spread + 1e-6).sqrt().mean()


def absolute_loss(error: Tensor, weight: Tensor, too_far_cost: Tensor | float = TOO_FAR_COST) -> Tensor:
    return weighted_mean(torch.maximum(too_far_cost * error, -error), weight).mean()


def uncertainty_loss(log_uncertainty: Tensor, error: Tensor, weight: Tensor) -> Tensor:
    """The error's negative log likelihood under a Laplace distribution of that standard deviation."""
    log_deviation = resize_like(log_uncertainty, error)
    return weighted_mean(2**0.5 * error.detach().abs() * torch.exp(-log_deviation) + log_deviation, weight).mean()


def edge_loss(error: Tensor, weight: Tensor) -> Tensor:
    """Gradient matching at three scales, as in MegaDepth."""
    total = error.new_zeros(())
    for stride in (2, 5, 14):
        coarse, confidence = error[:, :, ::stride, ::stride], weight[:, :, ::stride, ::stride]
        for axis in (2, 3):
            length = coarse.shape[axis] - 1
            both = torch.minimum(confidence.narrow(axis, 0, length), confidence.narrow(axis, 1, length))
            total = total + weighted_mean(coarse.diff(dim=axis).abs(), both).mean()
    return total


def flip_consistency_loss(log_depth: Tensor, weight: Tensor) -> Tensor:
    """The batch's second half mirrors its first. Their difference measures flicker, and needs no label."""
    count = len(log_depth) // 2
    return weighted_mean((log_depth[:count] - log_depth[-count:].flip(3)).abs(), weight[:count]).mean()


def near_anchor_loss(log_depth: Tensor, anchor_log_depth: Tensor) -> Tensor:
    """Mean excess of `log_depth` over the initial model's, where that is near. Reading nearer costs nothing."""
    full, zero = ANCHOR_DEPTH_RANGE
    weight = ((zero - anchor_log_depth.exp()) / (zero - full)).clamp(0, 1)
    return (weight * F.relu(log_depth - anchor_log_depth)).mean() / weight.mean().clamp(min=MIN_ANCHOR_FRACTION)


def normal_loss(normals: Tensor, labels: Tensor, weight: Tensor) -> Tensor:
    return weighted_mean((normals - labels).square().mean(1, keepdim=True), weight).mean()


def mask_loss(raw_mask: Tensor, mask_logit: Tensor) -> Tensor:
    """Equation 5. Md is the label here; its threshold learns through the refinement that reads it."""
    return F.mse_loss(mask_logit.sigmoid(), raw_mask.detach())


def true_mask_loss(mask_logit: Tensor, changed: Tensor, known: Tensor) -> Tensor:
    """Cross entropy and soft IoU over [B, time, 1, h, w], in the clips whose changes are `known`."""
    known = known.reshape(-1, 1, 1, 1, 1)
    mask, changed = known * mask_logit.sigmoid(), known * changed
    iou = ((mask * changed).sum() + 100) / ((mask + changed - mask * changed).sum() + 100)
    return 3 * F.binary_cross_entropy_with_logits(mask_logit, changed, known) + 0.5 * (1 - iou)


def frame_losses(prediction: Prediction, context: Tensor, sample: Sample, weights: LossWeights) -> dict[str, Tensor]:
    error = prediction.log_depth - sample.log_depth
    cell_error = context[:, LOG_DEPTH] - sample.cell_log_depth
    too_far_cost = torch.where(sample.log_depth < 0, weights.near_too_far_cost, TOO_FAR_COST)
    losses = {
        "silog": weights.silog * silog(error, sample.weight, weights.silog_lambda),
        "absolute": weights.absolute * absolute_loss(error, sample.weight, too_far_cost),
        "edges": weights.edges * edge_loss(error, sample.weight),
        "cells": weights.cells * absolute_loss(cell_error, sample.cell_weight),
        "normals": weights.normals * normal_loss(prediction.normals, sample.normals, sample.normal_weight),
        "sky": weights.sky * F.binary_cross_entropy_with_logits(prediction.sky_logit, sample.sky, sample.sky_weight),
    }
    if prediction.log_uncertainty is not None:
        losses["uncertainty"] = weights.uncertainty * uncertainty_loss(prediction.log_uncertainty, error, sample.weight)
    return losses
