"""Low-rank adapters (LoRA, Hu and others, 2021) on frozen linear layers."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class LoRALinear(nn.Linear):
    """A frozen layer, plus a trained low-rank term where `rank` is not 0.

    `input_min` and `input_max` hold the range of each input channel, from which INT8 is derived.
    """

    row_scale: Tensor
    input_min: Tensor
    input_max: Tensor

    def __init__(self, in_features: int, out_features: int, rank: int) -> None:
        super().__init__(in_features, out_features)
        self.requires_grad_(False)
        self.rank = rank
        if rank:
            self.down = nn.Parameter(torch.randn(rank, in_features) * in_features**-0.5)
            self.up = nn.Parameter(torch.zeros(out_features, rank))
        self.register_buffer("row_scale", torch.ones(out_features, 1), persistent=False)
        self.register_buffer("input_min", torch.zeros(in_features))
        self.register_buffer("input_max", torch.zeros(in_features))

    def forward(self, input: Tensor) -> Tensor:
        output = F.linear(input, self.weight, self.bias)
        return output + F.linear(F.linear(input, self.down), self.row_scale * self.up) if self.rank else output

    def match_scale(self) -> None:
        """Make the adapter relative to the frozen rows, whose sizes differ a hundredfold between layers."""
        self.row_scale = self.weight.norm(dim=1, keepdim=True)

    @torch.no_grad()
    def merge(self) -> None:
        """Fold the adapter into the weight, so that it costs nothing at inference."""
        if self.rank:
            self.weight += self.row_scale * self.up @ self.down
            self.rank = 0
            del self.up, self.down
