"""Records each encoder layer's input range, so that INT8 quantisation needs no calibration data from the user."""

from collections.abc import Iterable

import torch
from torch import Tensor

from static_ros.model.adapters import LoRALinear
from static_ros.model.network import StaticNetwork
from static_ros.training.datasets.samples import Sample


@torch.no_grad()
def calibrate_activation_ranges(network: StaticNetwork, batches: Iterable[Sample], reset: bool) -> None:
    """Fine-tuning passes `reset=False`: one bag covers a narrower range than the original training data."""

    def record(layer: LoRALinear, inputs: tuple[Tensor]) -> None:
        low, high = inputs[0].flatten(0, -2).aminmax(dim=0)
        torch.minimum(layer.input_min, low.float(), out=layer.input_min)
        torch.maximum(layer.input_max, high.float(), out=layer.input_max)

    layers = [module for module in network.modules() if isinstance(module, LoRALinear)]
    if not layers:
        return
    for layer in layers if reset else []:
        layer.input_min.zero_()
        layer.input_max.zero_()
    hooks = [layer.register_forward_pre_hook(record) for layer in layers]
    device = network.mean.device
    for batch in batches:
        network.encode(network.normalise(batch.image.to(device)), batch.controls.to(device))
    for hook in hooks:
        hook.remove()
