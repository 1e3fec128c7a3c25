"""Accuracy, temporal consistency and mask quality on held-out clips, on the feature grid."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from accelerate.utils import send_to_device
from torch import Tensor

from static_ros.model.context import LOG_DEPTH
from static_ros.model.flow import warp
from static_ros.model.network import StaticNetwork
from static_ros.model.temporal import Fused
from static_ros.training.tasks.clip_features import ClipFeatures, roll_out
from static_ros.training.tasks.task import ValidationResult


def compute_clip_metrics(
    log_depths: Iterable[Tensor], batches: Sequence[ClipFeatures], max_depth: float
) -> dict[str, float]:
    """Each log depth is [B, time, 1, h, w]. Each metric is a mean over the cells that it applies to.

    `changed` is AbsRel on newly visible surfaces. `lag` is the distance from the per-frame log depth.
    `atc_moving` is aTC inside moving objects.
    """
    sums: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(2))
    for clips, log_depth in zip(batches, log_depths, strict=True):
        now, before = log_depth[:, 1:].flatten(0, 1), log_depth[:, :-1].flatten(0, 1)
        truth = ClipFeatures._make(each[:, 1:].flatten(0, 1) if each.ndim == 5 else each for each in clips)
        in_range = truth.log_depth < np.log(max_depth)
        error, change = (now - truth.log_depth).expm1().abs(), (warp(before, truth.flow) - now).expm1().abs()
        for name, values, weight in (
            ("abs_rel", error, truth.weight),
            ("changed", error, truth.weight * (1 - truth.tracked)),
            ("lag", (now - truth.own_log_depth).abs(), 1),
            ("atc", change, truth.tracked > 0.9),
            ("atc_moving", change, (truth.tracked > 0.9) & (truth.changed > 0.9)),
        ):
            sums[name] += (values * weight * in_range).sum().item(), (weight * in_range).sum().item()
    return {name: total / max(count, 1e-6) for name, (total, count) in sums.items()}


@torch.no_grad()
def validate_clips(network: StaticNetwork, batches: Sequence[ClipFeatures]) -> ValidationResult:
    if not batches:
        return ValidationResult({}, None)

    def fused(clips: ClipFeatures, carry: bool) -> list[Fused]:
        with torch.autocast(network.mean.device.type, enabled=False):
            steps = roll_out(network.temporal, send_to_device(clips, network.mean.device), torch.tensor(carry))
            return send_to_device(list(steps), "cpu")

    def log_depth(clips: ClipFeatures, steps: list[Fused]) -> Tensor:
        return torch.stack([clips.context[:, 0], *(each.video for each in steps)], 1)[:, :, LOG_DEPTH]

    carried = [fused(clips, carry=True) for clips in batches]
    estimates = {
        "off": (clips.context[:, :, LOG_DEPTH] for clips in batches),
        "pair": (log_depth(clips, fused(clips, carry=False)) for clips in batches),
        "carried": map(log_depth, batches, carried),
    }
    metrics = {
        f"{mode}/{name}": value
        for mode, log_depths in estimates.items()
        for name, value in compute_clip_metrics(log_depths, batches, network.config.max_depth).items()
    }
    previews, counts = [], np.zeros(4)
    for clips, steps in zip(batches, carried, strict=True):
        known, truth = clips.changes_known > 0, clips.changed[:, 1:] > 0.5
        mask = torch.stack([each.mask_logit > 0 for each in steps], 1)
        quiet = known & ~truth.flatten(1).any(1)
        overlaps = (mask & truth)[known & ~quiet], (mask | truth)[known & ~quiet], mask[quiet]
        counts += [*(each.sum().item() for each in overlaps), mask[quiet].numel()]
        previews.append(torch.cat([truth[0, -1, 0], mask[0, -1, 0]]).numpy())
    metrics["mask/iou"], metrics["mask/share_when_nothing_moves"] = counts[::2] / np.maximum(counts[1::2], 1)
    preview = np.hstack([each for each in previews if each.shape == previews[0].shape])
    return ValidationResult(metrics, np.dstack([preview * np.uint8(255)] * 3))
