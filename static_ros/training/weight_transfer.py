"""Initialises a network from a trained one, even if their encoders differ."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from static_ros.model.controls import HEIGHT
from static_ros.model.network import StaticNetwork
from static_ros.model.storage import get_checkpoint_tensors
from static_ros.training.datasets.samples import Sample

# The layers between a DINOv2 encoder's tokens and the decoder.
NECKS = ("coarse", "middle", "fine")
RIDGE = 0.01


def transfer_weights(network: StaticNetwork, parent: StaticNetwork, batches: Iterable[Sample]) -> None:
    """Copies every tensor of matching name and shape. `batches` are read only if the encoders differ."""
    same_encoder = network.config.encoder == parent.config.encoder
    own = get_checkpoint_tensors(network)
    fitting = {
        name: tensor
        for name, tensor in get_checkpoint_tensors(parent).items()
        if name in own and own[name].shape == tensor.shape and (same_encoder or not name.startswith("encoder."))
    }
    network.load_state_dict(fitting, strict=False)
    if not same_encoder and all(hasattr(each.encoder, name) for each in (network, parent) for name in NECKS):
        _fit_necks(network, parent, batches)


@torch.no_grad()
def _fit_necks(network: StaticNetwork, parent: StaticNetwork, batches: Iterable[Sample]) -> None:
    """Ridge regression from the new encoder's tokens to the parent's neck outputs, which the copied decoder reads."""
    pairs = [(network.encoder.get_submodule(name), parent.encoder.get_submodule(name)) for name in NECKS]
    seen: dict[nn.Module, tuple[Tensor, Tensor]] = {}

    def record(layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        seen[layer] = inputs[0].flatten(0, -2).float(), output.flatten(0, -2).float()

    hooks = [layer.register_forward_hook(record) for pair in pairs for layer in pair]
    sums: dict[nn.Module, Tensor] = {}
    device = network.mean.device
    for batch in batches:
        controls = batch.controls.to(device).clone()
        controls[:, HEIGHT] = 0  # The new encoder ignores the mount, so the parent must not use it either.
        for each in (network, parent):
            each.encode(each.normalise(batch.image.to(device)), controls)
        for ours, theirs in pairs:
            inputs = nn.functional.pad(seen[ours][0], (0, 1), value=1.0)
            with torch.autocast(device.type, enabled=False):
                sums[ours] = sums.get(ours, 0) + inputs.T @ torch.cat([inputs, seen[theirs][1]], 1)
    for hook in hooks:
        hook.remove()
    for layer, total in sums.items():
        gram, targets = (total / total[-1, len(total) - 1]).double().tensor_split([len(total)], 1)
        solution = torch.linalg.solve(gram + RIDGE * torch.eye(len(gram), device=device), targets)
        if solution.shape[1] == layer.get_parameter("bias").numel():
            layer.load_state_dict({"weight": solution[:-1].T, "bias": solution[-1]})
