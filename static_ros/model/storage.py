"""Builds networks: new ones, and those that checkpoints hold. `checkpoint.py` is the file format."""

from io import BytesIO
from pathlib import Path

import torch

from static_ros.errors import InputError
from static_ros.files import write_atomically
from static_ros.model.checkpoint import Checkpoint, read_checkpoint, write_checkpoint
from static_ros.model.config import ModelConfig
from static_ros.model.network import StaticNetwork


def create_network(config: ModelConfig, encoder_directory: Path | str | None = None) -> StaticNetwork:
    """The start of training: a pretrained encoder, and random weights behind it."""
    network = StaticNetwork(config)
    network.encoder.load_pretrained(encoder_directory)
    return network


def get_checkpoint_tensors(network: StaticNetwork) -> dict[str, torch.Tensor]:
    """All but the frozen tensors that come from the encoder's own file."""
    published = {f"encoder.{name}" for name in network.encoder.get_pretrained_names()}
    return {name: tensor for name, tensor in network.state_dict().items() if name not in published}


def save_network(network: StaticNetwork, path: Path) -> None:
    tensors = {name: tensor.cpu().contiguous().numpy() for name, tensor in get_checkpoint_tensors(network).items()}
    write_checkpoint(path, Checkpoint(network.config, tensors))


def save_tensors(tensors: object, path: Path) -> None:
    """For `torch.load`. They pass through memory because torch's own error would not name a full disk."""
    file = BytesIO()
    torch.save(tensors, file)
    write_atomically(path, file.getbuffer())


def load_network(path: Path | str, encoder_directory: Path | str | None = None) -> StaticNetwork:
    config, arrays = read_checkpoint(path)
    network = StaticNetwork(config)
    if network.encoder.get_pretrained_names():
        network.encoder.load_pretrained(encoder_directory)
    tensors, expected = {name: torch.tensor(values) for name, values in arrays.items()}, get_checkpoint_tensors(network)
    shapes = [{(name, tensor.shape) for name, tensor in each.items()} for each in (tensors, expected)]
    if names := sorted({name for name, _ in shapes[0] ^ shapes[1]}):
        raise InputError(f"{path} does not fit its own configuration: {len(names)} tensors differ, first {names[0]}")
    network.load_state_dict(tensors, strict=False)
    return network.eval()
