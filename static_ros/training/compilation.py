"""Makes the encoder's blocks train faster, without changing what they compute. Never applied to a saved network."""

import torch
import torch.nn.functional as F
from torch import Tensor

from static_ros.model.adapters import LoRALinear
from static_ros.model.dinov2 import Block
from static_ros.model.network import StaticNetwork


class FusedAttentionBlock(Block):
    """Never materialises the attention matrix. The deployed block does, for TensorRT and for CPUs."""

    def forward(self, tokens: Tensor) -> Tensor:
        qkv = self.qkv(self.attention_norm(tokens)).unflatten(2, (3, self.heads, -1))
        attended = F.scaled_dot_product_attention(*qkv.permute(2, 0, 3, 1, 4).unbind(0))
        tokens = tokens + self.projection(attended.transpose(1, 2).flatten(2))
        return tokens + self.contract(F.gelu(self.expand(self.mlp_norm(tokens))))


def optimise_encoder_for_gpu(network: StaticNetwork, bfloat16: bool) -> None:
    for module in network.modules():
        if isinstance(module, Block):
            module.__class__ = FusedAttentionBlock
    if bfloat16:
        _cast_frozen_weights(network)


def compile_encoder(network: StaticNetwork, bfloat16: bool) -> None:
    """On a CPU it needs a C++ compiler."""
    for module in network.modules():
        if isinstance(module, Block):
            module.compile(dynamic=True)
    if bfloat16:
        _cast_frozen_weights(network)


def _cast_frozen_weights(network: StaticNetwork) -> None:
    """Autocast would otherwise cast them again for every batch."""
    for module in network.modules():
        if isinstance(module, LoRALinear):
            module.weight.data = module.weight.data.to(torch.bfloat16)
