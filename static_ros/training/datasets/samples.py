"""Converts a view to the input and target tensors of the network."""

from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from static_ros.camera import Mount
from static_ros.geometry.normals import compute_surface_normals
from static_ros.model.controls import controls
from static_ros.training.labels.dense import EXTRAPOLATED_CONFIDENCE
from static_ros.training.synthesis.view import MAX_CONFIDENCE, SKY_DEPTH, RgbdView

# Sky pixels also get a depth target beyond the range limit, in case the sky logit is wrong.
SKY_LABEL_DEPTH, SKY_DEPTH_WEIGHT = 120.0, 0.1
# Thin structures cover few pixels, so their loss weight is raised.
THIN_WEIGHT, THIN_LOG_STEP = np.float32(3), 0.15


class Sample(NamedTuple):
    """Maps are [C, H, W], or [C, h, w] on the feature grid; a batch adds a first axis."""

    image: Tensor
    controls: Tensor
    log_depth: Tensor
    weight: Tensor
    sky: Tensor
    sky_weight: Tensor
    cell_log_depth: Tensor
    cell_weight: Tensor
    normals: Tensor
    normal_weight: Tensor


def make_sample(view: RgbdView, cell: int, mount: Mount | None = None, interval: float = 0.0) -> Sample:
    grid = view.camera.width // cell, view.camera.height // cell

    def pooled(values: np.ndarray) -> np.ndarray:
        return cv2.resize(values, grid, interpolation=cv2.INTER_AREA)

    sky = (view.depth > SKY_DEPTH / 2).astype(np.float32)
    log_depth = np.log(view.depth.clip(0.05, SKY_LABEL_DEPTH))
    weight = view.confidence * np.float32(1 / MAX_CONFIDENCE) * (1 - (1 - SKY_DEPTH_WEIGHT) * sky)
    cell_log_depth, cell_weight = pooled(log_depth), pooled(weight)
    roughness = np.abs(cv2.Laplacian(cell_log_depth, -1, borderType=cv2.BORDER_REPLICATE))
    spread = np.maximum(pooled(log_depth * log_depth) - cell_log_depth**2, 0)
    maps = {
        "log_depth": log_depth,
        "weight": weight * (1 + THIN_WEIGHT * _is_thin(log_depth, cell)),
        "sky": sky,
        "sky_weight": np.where(view.confidence > EXTRAPOLATED_CONFIDENCE, np.float32(1), np.float32(0.3)),
        "cell_log_depth": cell_log_depth,
        # A cell that spans a depth edge has an ambiguous depth and normal.
        "cell_weight": cell_weight / (1 + spread / 0.1**2),
        "normal_weight": cell_weight * (1 - pooled(sky)) / (1 + (roughness / 0.1) ** 2),
    }
    normals = compute_surface_normals(pooled(1 / view.depth), view.camera)
    return Sample(
        image=torch.from_numpy(np.ascontiguousarray(view.rgb)),
        controls=torch.from_numpy(controls(view.camera, mount, interval, carry=False)),
        normals=torch.from_numpy(normals).float().permute(2, 0, 1),
        **{name: torch.from_numpy(values).float()[None] for name, values in maps.items()},
    )


def _is_thin(log_depth: np.ndarray, cell: int) -> np.ndarray:
    """Pixels nearer than their surroundings on both sides, within two cells."""
    kernel = np.ones((2 * cell + 1, 2 * cell + 1), np.uint8)
    return cv2.morphologyEx(log_depth, cv2.MORPH_BLACKHAT, kernel) > THIN_LOG_STEP


def stack(samples: list[Sample]) -> Sample:
    return default_collate(samples)
