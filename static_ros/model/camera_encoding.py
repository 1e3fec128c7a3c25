"""The lens and the mount as maps over a feature grid. The floor as an input follows GEDepth."""

from typing import NamedTuple

import torch
from torch import Tensor

from static_ros.model.controls import CX, CY, FX, FY, HEIGHT, PITCH

# The network predicts the depth that a lens of this focal length, in pixels, would imply.
REFERENCE_FOCAL = 280.0
# Rays closer to the horizon meet the floor too far away for the mount to give their depth.
MIN_RAY_DOT_GRAVITY = 0.02
VIEWPOINT_CHANNELS = 7


class CameraEncoding(NamedTuple):
    """Maps are [B, 1, h, w]."""

    x: Tensor
    y: Tensor
    log_focal: Tensor
    log_floor_depth: Tensor
    mount_known: Tensor  # [B, 1, 1, 1]
    floor_known: Tensor
    features: Tensor


def control(controls: Tensor, index: int) -> Tensor:
    """One control as [B, 1, 1, 1]."""
    return controls[:, index].reshape(-1, 1, 1, 1)


def encode_camera(controls: Tensor, rows: int, columns: int, cell: int) -> CameraEncoding:
    def centres(count: int) -> Tensor:
        return (torch.arange(count, device=controls.device, dtype=controls.dtype) + 0.5) * cell - 0.5

    fx, fy, height, pitch = (control(controls, index) for index in (FX, FY, HEIGHT, PITCH))
    # Most terms are one number an image, or one a row, until they are spread over the grid.
    x = (centres(columns) - control(controls, CX)) / fx
    y = (centres(rows)[:, None] - control(controls, CY)) / fy
    log_focal = 0.5 * torch.log(fx * fy / REFERENCE_FOCAL**2)
    is_known = (height > 0).to(controls.dtype)
    ray_dot_gravity = y * torch.cos(pitch) + torch.sin(pitch)
    log_height = torch.log(height.clamp(min=0.01))
    log_floor_depth = log_height - torch.log(ray_dot_gravity.clamp(min=MIN_RAY_DOT_GRAVITY))
    mount = [
        is_known,
        2 * ray_dot_gravity * is_known,
        log_height * is_known,
        (log_floor_depth - log_focal - 1.5) * is_known,
    ]
    floor_known = is_known * (ray_dot_gravity > MIN_RAY_DOT_GRAVITY).to(controls.dtype)
    grid = controls.new_zeros(rows, columns)
    x, y, log_focal, log_floor_depth, floor_known, *mount = (
        term + grid for term in (x, y, log_focal, log_floor_depth, floor_known, *mount)
    )
    features = torch.cat([x, y, log_focal, *mount], 1)
    return CameraEncoding(x, y, log_focal, log_floor_depth, is_known, floor_known, features)
