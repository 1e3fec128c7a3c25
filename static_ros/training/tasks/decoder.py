"""The `decoder` task: many epochs over a fixed set of views, whose encoder outputs are cached on disk.

The encoder is frozen, so a cached view costs about a fifteenth of a view in the `frames` task with `base`.
"""

from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from static_ros.errors import InputError
from static_ros.model.camera_encoding import encode_camera
from static_ros.model.dinov2 import PATCH, Dinov2Encoder
from static_ros.model.network import StaticNetwork
from static_ros.model.storage import save_tensors
from static_ros.training.datasets.samples import Sample
from static_ros.training.datasets.sources import MixedDataset
from static_ros.training.recipe import Stage
from static_ros.training.tasks.frames import FrameTask
from static_ros.training.tasks.task import Task, ValidationResult

FROZEN_PREFIXES = ("temporal.", "encoder.blocks.", "encoder.viewpoint_")


class EncodedBatch(NamedTuple):
    sample: Sample
    taps: list[Tensor]
    dropout_seed: int


class DecoderTask(Task):
    def __init__(
        self, network: StaticNetwork, stage: Stage, dataset: MixedDataset, seed: int, cache_directory: Path
    ) -> None:
        super().__init__(network, stage, dataset, seed)
        if not isinstance(network.encoder, Dinov2Encoder):
            raise InputError(f"Stage {stage.name}: the decoder task needs a DINOv2 encoder")
        self.encoder, self.frames = network.encoder, FrameTask(network, stage, dataset, seed)
        self.cache_directory = self.create_cache_directory(cache_directory, stage.model_dump_json())

    def is_trainable(self, parameter_name: str) -> bool:
        return not parameter_name.startswith(FROZEN_PREFIXES)

    def __getitem__(self, number: int) -> EncodedBatch:
        epoch, position = divmod(number, self.stage.cached_batches)
        index = int(self.make_rng(epoch, 3).permutation(self.stage.cached_batches)[position])
        path = self.cache_directory / f"{index}.pt"
        if not path.exists():
            sample = self.frames[index]
            save_tensors({"sample": sample._asdict(), "taps": self._compute_taps(sample)}, path)
        stored = torch.load(path, "cpu", weights_only=True)
        return EncodedBatch(Sample(**stored["sample"]), stored["taps"], number)

    def forward(self, batch: EncodedBatch) -> dict[str, Tensor]:
        rows, columns = (side // PATCH for side in batch.sample.image.shape[1:3])
        with self.frames.apply_dropout(batch.dropout_seed):
            features = self.encoder.project_taps([tap.float() for tap in batch.taps], rows, columns)
        return self.frames.compute_losses(batch.sample, features)

    def validate(self, network: StaticNetwork) -> ValidationResult:
        return self.frames.validate(network)

    @torch.no_grad()
    def _compute_taps(self, sample: Sample) -> list[Tensor]:
        device, cell = self.network.mean.device, self.network.config.encoder.cell
        image = self.network.normalise(sample.image.to(device))
        camera = encode_camera(sample.controls.to(device), image.shape[2] // cell, image.shape[3] // cell, cell)
        return [tap.half() for tap in self.encoder.compute_taps(image, camera.features)]
