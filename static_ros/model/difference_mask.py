"""The difference mask (STATIC, section 3.3): which cells changed by more than camera motion explains."""

import torch
from torch import Tensor, nn

from static_ros.model.layers import conv3, image_mean, zero_initialised

# The threshold stays in this range, so that the mask can collapse neither to empty nor to full.
MIN_THRESHOLD, MAX_THRESHOLD = 0.002, 0.1


def compute_directional_variance(normals: Tensor, other: Tensor) -> Tensor:
    """Equation 1 for each cell: the variance of its two normals, summed over x, y and z."""
    return (normals - other).square().sum(1, keepdim=True) / 4


def estimate_camera_motion_baseline(variance: Tensor) -> Tensor:
    """The most frequent variance, by mean shift from the geometric mean: unlike a histogram, it exports well."""
    logs = torch.log(variance + 1e-5)
    mode = image_mean(logs)
    for _ in range(3):
        kernel_weights = 1 / (1 + (logs - mode).square()).square()
        mode = image_mean(kernel_weights * logs) / image_mean(kernel_weights)
    return torch.exp(mode)


class DifferenceMask(nn.Module):
    def __init__(self, feature_width: int, width: int) -> None:
        super().__init__()
        self.threshold_logit = nn.Parameter(torch.tensor(-2.0))
        self.refine = nn.Sequential(
            conv3(feature_width + 4, width),
            nn.ReLU(),
            conv3(width, width, dilation=2),
            nn.ReLU(),
            conv3(width, width, dilation=4),
            nn.ReLU(),
        )
        self.detail = nn.Conv2d(feature_width + 4, width, 1)
        self.decide = nn.Sequential(nn.ReLU(), zero_initialised(conv3(width, 1), bias=-3.0))

    @property
    def threshold(self) -> Tensor:
        """The paper's learnable alpha."""
        return MIN_THRESHOLD + (MAX_THRESHOLD - MIN_THRESHOLD) * torch.sigmoid(self.threshold_logit)

    def forward(self, normals: Tensor, other: Tensor, change_features: Tensor) -> tuple[Tensor, Tensor]:
        """Md, which is equation 2 with a steep sigmoid as its step, and the logit of the refined Ml."""
        variance = compute_directional_variance(normals, other)
        raw = torch.sigmoid(8 * ((variance - estimate_camera_motion_baseline(variance)) / self.threshold - 1))
        evidence = torch.cat([raw, normals, change_features], 1)
        return raw, self.decide(self.refine(evidence) + self.detail(evidence)).float()
