"""Channel dropout between the encoder and the decoder.

Each image has one global scale, which the network memorises on a small data set. Dropout forces it to infer
scale from many cues, which generalises better.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from static_ros.errors import InputError
from static_ros.model.network import StaticNetwork


@contextmanager
def drop_channels(network: StaticNetwork, probability: float, seed: int) -> Iterator[None]:
    def drop(_layer: nn.Module, _inputs: tuple[Tensor], tokens: Tensor) -> Tensor:
        kept = rng.random((len(tokens), 1, tokens.shape[2])) >= probability
        return tokens * torch.from_numpy(kept / (1 - probability)).to(tokens)

    if not network.config.encoder.has_adapters:
        raise InputError("A stage's dropout needs a DINOv2 encoder")
    rng = np.random.default_rng(seed)
    hooks = [norm.register_forward_hook(drop) for norm in network.encoder.get_submodule("tap_norms").children()]
    try:
        yield
    finally:
        for hook in hooks:
            hook.remove()
