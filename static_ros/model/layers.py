"""Small tensor helpers that several parts share.

Each operator that is not elementwise costs the deployed graph a kernel launch. So the model prefers `split`, whose
parts are views, to slices, which are copies; and one operator on stacked channels to one for each channel.
"""

import torch.nn.functional as F
from torch import Tensor, nn


def conv3(inputs: int, outputs: int, dilation: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=dilation, dilation=dilation)


def zero_initialised(layer: nn.Conv2d, bias: float = 0.0) -> nn.Conv2d:
    """Make a layer start by giving `bias` whatever its input."""
    nn.init.zeros_(layer.weight)
    if layer.bias is not None:
        nn.init.constant_(layer.bias, bias)
    return layer


def channels_last(features: Tensor) -> Tensor:
    return features.permute(0, 2, 3, 1)


def channels_first(features: Tensor) -> Tensor:
    return features.permute(0, 3, 1, 2)


def resize_like(features: Tensor, reference: Tensor) -> Tensor:
    return F.interpolate(features, reference.shape[2:], mode="bilinear", align_corners=False)


def as_planes(features: Tensor) -> Tensor:
    """Each channel as an image of its own. To pool or resize a few channels, OpenVINO would repack them twice."""
    return features.flatten(0, 1)[:, None]


def local_mean(features: Tensor, side: int, stride: int = 1) -> Tensor:
    means = F.avg_pool2d(as_planes(features), side, stride, (side - stride) // 2, count_include_pad=False)
    return means.reshape(*features.shape[:2], *means.shape[2:])


def image_mean(features: Tensor) -> Tensor:
    return features.mean((2, 3), keepdim=True)


def squared_length(vectors: Tensor) -> Tensor:
    return vectors.square().sum(1, keepdim=True)


def unit(vectors: Tensor) -> Tensor:
    return vectors / (squared_length(vectors) + 1e-6).sqrt()
