"""The interface between a stage and the training loop."""

import hashlib
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from static_ros.model.network import StaticNetwork
from static_ros.model.storage import get_checkpoint_tensors
from static_ros.training.datasets.sources import MixedDataset
from static_ros.training.recipe import Stage


class ValidationResult(NamedTuple):
    metrics: dict[str, float]
    preview: np.ndarray | None


class Task(nn.Module):
    """A batch depends only on its number, so a run is reproducible after resuming and for any process count."""

    def __init__(self, network: StaticNetwork, stage: Stage, dataset: MixedDataset, seed: int) -> None:
        super().__init__()
        self.network, self.stage, self.dataset, self.seed = network, stage, dataset, seed

    def make_rng(self, *numbers: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, zlib.crc32(self.stage.name.encode()), *numbers])

    def create_cache_directory(self, parent: Path, *settings: object) -> Path:
        """For features that depend only on `settings`, the seed and the frozen weights."""
        identity = hashlib.sha256(repr((self.seed, *settings)).encode())
        for name, tensor in get_checkpoint_tensors(self.network).items():
            identity.update(b"" if self.is_trainable(name) else tensor.cpu().numpy().tobytes())
        directory = parent / identity.hexdigest()[:16]
        directory.mkdir(parents=True, exist_ok=True)
        return directory

    def is_trainable(self, parameter_name: str) -> bool:
        raise NotImplementedError

    def __getitem__(self, number: int) -> Any:
        raise NotImplementedError

    def forward(self, batch: Any) -> dict[str, Tensor]:
        """Weighted losses by name."""
        raise NotImplementedError

    def validate(self, network: StaticNetwork) -> ValidationResult:
        raise NotImplementedError
