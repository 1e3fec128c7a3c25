"""The surface normal decoder (STATIC, section 3.2)."""

import torch.nn.functional as F
from torch import Tensor, nn

from static_ros.model.layers import conv3, resize_like, unit


class NormalDecoder(nn.Module):
    def __init__(self, input_widths: list[int], width: int) -> None:
        super().__init__()
        self.laterals = nn.ModuleList(nn.Conv2d(inputs, 2 * width, 1) for inputs in input_widths)
        self.blend = conv3(2 * width, width)
        self.direction = conv3(width, 3)
        self.direction.state_dict()["bias"][2] = -1.0

    def forward(self, levels: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Unit normals N and the multi-scale features Zn, on the grid of the last level."""
        merged = self.laterals[0](levels[0])
        for lateral, level in zip(list(self.laterals)[1:], levels[1:], strict=True):
            merged = resize_like(merged, level) + lateral(level)
        features = F.gelu(self.blend(F.gelu(merged)))
        return unit(self.direction(features).float()), features.float()
