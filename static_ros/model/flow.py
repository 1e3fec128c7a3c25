"""Resampling of feature maps along optical flow, in operators that export. Flow points back in time."""

import torch
import torch.nn.functional as F
from torch import Tensor

from static_ros.model.layers import as_planes, channels_last, image_mean, local_mean, resize_like

KERNEL_RADIUS_SAMPLES = 1.2


def make_downsampling_matrix(sample_count: int, length: int, like: Tensor) -> Tensor:
    """A [sample_count, length] triangle filter along one axis. OpenVINO's Resize is several times slower."""
    positions = (torch.arange(length, device=like.device, dtype=like.dtype) + 0.5) * (sample_count / length) - 0.5
    centres = torch.arange(sample_count, device=like.device)[:, None].to(like.dtype)
    weights = F.relu(KERNEL_RADIUS_SAMPLES - (positions - centres).abs())
    return weights / weights.sum(1, keepdim=True)


def downsample_to_grey(image: Tensor, rows: int, columns: int) -> Tensor:
    """Intensity of a [B, 3, H, W] image in 0..1, at two samples per cell side, divided by its mean."""
    vertical = make_downsampling_matrix(2 * rows, image.shape[2], image)
    horizontal = make_downsampling_matrix(2 * columns, image.shape[3], image)
    with torch.autocast(image.device.type, enabled=False):
        grey = vertical @ image.mean(1, keepdim=True) @ horizontal.T
    return grey / (image_mean(grey) + 0.02)


def warp(features: Tensor, flow: Tensor, padding: str = "border") -> Tensor:
    """Sample `features` at each position plus `flow`, which is in their own pixels."""
    rows, columns = flow.shape[2:]
    x, y = (torch.arange(length, device=flow.device, dtype=flow.dtype) + 0.5 for length in (columns, rows))
    to_unit = torch.cat([x.new_full((1, 1, 1), 2 / length) for length in (columns, rows)])
    centres = torch.stack([x.expand(rows, columns), y[:, None].expand(rows, columns)]) * to_unit - 1
    grid = channels_last(flow * to_unit + centres)
    return F.grid_sample(features, grid, padding_mode=padding, align_corners=False)


def warp_with_error_correction(features: Tensor, flow: Tensor) -> Tensor:
    """Warp with MacCormack's correction of the interpolation blur, which accumulates in a recurrent state."""
    return warp(1.5 * features - 0.5 * warp(warp(features, flow), -flow), flow)


def upsample_flow(flow: Tensor, like: Tensor) -> Tensor:
    """Flow on the grid of `like`, which is twice as fine."""
    return 2 * resize_like(as_planes(flow), like).reshape(-1, 2, *like.shape[2:])


def high_pass(grey: Tensor) -> Tensor:
    return grey - 0.8 * local_mean(grey, 5)


def compute_gradients(grey: Tensor) -> Tensor:
    """Central differences along x and y, as two channels, with the border replicated."""

    def make_difference_matrix(length: int) -> Tensor:
        indices = torch.arange(length, device=grey.device)
        after, before = ((indices[:, None] + step).clamp(0, length - 1) == indices for step in (1, -1))
        return 0.5 * (after.to(grey.dtype) - before.to(grey.dtype))

    rows, columns = grey.shape[2:]
    return torch.cat([grey @ make_difference_matrix(columns).T, make_difference_matrix(rows) @ grey], 1)


def pool_texture(squared_gradient: Tensor) -> Tensor:
    """A saturating measure of texture on the feature grid, from squared gradients at twice its resolution."""
    pooled = local_mean(squared_gradient, 2, stride=2)
    return local_mean(pooled / (pooled + 1e-3), 3)
