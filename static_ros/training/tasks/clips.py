"""The `clips` task: trains only the temporal modules, on cached features."""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.data import default_collate

from static_ros.model.context import LOG_DEPTH, NORMALS
from static_ros.model.flow import warp
from static_ros.model.network import StaticNetwork
from static_ros.model.storage import save_tensors
from static_ros.training.datasets.clips import Clip, load_recorded_clip, make_synthetic_clip
from static_ros.training.datasets.sources import MixedDataset, SourceDataset
from static_ros.training.recipe import Stage
from static_ros.training.tasks.clip_features import ClipFeatures, encode_clip, roll_out
from static_ros.training.tasks.clip_validation import validate_clips
from static_ros.training.tasks.losses import absolute_loss, mask_loss, true_mask_loss, weighted_mean
from static_ros.training.tasks.task import Task, ValidationResult

PAIR_PROBABILITY, RECORDED_PROBABILITY, MAX_FLICKER = 0.15, 0.3, 0.03
# The fused log depth may differ from the per-frame one by this much without a ghosting penalty.
GHOSTING_DEAD_ZONE = 0.04
# Moving objects cover few cells, and are the only training signal for SNS.
MOVING_WEIGHT = 4
VALIDATION_CLIPS = 64


class ClipTask(Task):
    def __init__(
        self, network: StaticNetwork, stage: Stage, dataset: MixedDataset, seed: int, cache: Path, bfloat16: bool
    ) -> None:
        super().__init__(network, stage, dataset, seed)
        self.encodes_in_bfloat16 = bfloat16
        self.cache = self.create_cache_directory(cache, stage.batch_size, stage.clip_length, stage.rendered_share)

    def is_trainable(self, parameter_name: str) -> bool:
        return parameter_name.startswith("temporal.")

    def __getitem__(self, number: int) -> tuple[ClipFeatures, Tensor]:
        count = -(-self.stage.clips // self.stage.batch_size)
        clips = self.load_batch(
            int(self.make_rng(number // count, 1).permutation(count)[number % count]), held_out=False
        )
        return clips, torch.from_numpy(self.make_rng(number).random(self.stage.batch_size) > PAIR_PROBABILITY)

    def forward(self, batch: tuple[ClipFeatures, Tensor]) -> dict[str, Tensor]:
        (clips, carry), weights = batch, self.stage.losses
        with torch.autocast(carry.device.type, enabled=False):
            fused = list(roll_out(self.network.temporal, clips, carry))
        videos = torch.stack([clips.context[:, 0], *(each.video for each in fused)], 1)
        video, before = videos[:, 1:].flatten(0, 1), videos[:, :-1].flatten(0, 1)
        now = ClipFeatures._make(each[:, 1:].flatten(0, 1) if each.ndim == 5 else each for each in clips)
        raw_mask, logit = (
            torch.stack(maps, 1) for maps in zip(*((f.raw_mask, f.mask_logit) for f in fused), strict=True)
        )

        log_depth, own = video[:, LOG_DEPTH], now.own_log_depth
        drift = video - warp(before, now.flow)
        consistency_weight = (
            (1 + MOVING_WEIGHT * now.changed) * now.tracked**2 * (own < np.log(self.network.config.max_depth))
        )
        departure = F.softshrink(log_depth - own, GHOSTING_DEAD_ZONE)
        lag = (log_depth - own).reshape(len(carry), -1).mean(1).abs().mean()
        # The head also reads the other channels, so they get consistency and lag terms too.
        others = drift[:, 1:].abs().mean(1, keepdim=True) * consistency_weight + (video - now.context)[
            :, 1:
        ].square().mean(1, True)
        return {
            "absolute": weights.absolute * absolute_loss(log_depth - now.log_depth, now.weight),
            "ghosts": weights.ghosts * (absolute_loss(departure, 1 + 4 * (1 - now.tracked)) + 0.5 * lag),
            "steadiness": weights.steadiness
            * (
                weighted_mean((drift[:, LOG_DEPTH] - now.log_depth_change).abs(), consistency_weight).mean()
                + 0.05 * others.mean()
            ),
            "normals": weights.normals * F.mse_loss(video[:, NORMALS], now.context[:, NORMALS]),
            "mask": weights.mask * mask_loss(raw_mask, logit),
            "true_mask": weights.true_mask * true_mask_loss(logit, clips.changed[:, 1:], clips.changes_known),
        }

    def validate(self, network: StaticNetwork) -> ValidationResult:
        return validate_clips(network, self.load_validation_batches())

    def load_validation_batches(self) -> list[ClipFeatures]:
        has_any = any(each.validation for each in self.dataset.sources)
        count = -(-min(VALIDATION_CLIPS, self.stage.clips) // self.stage.batch_size)
        return [self.load_batch(number, held_out=True) for number in range(count * has_any)]

    def load_batch(self, number: int, held_out: bool) -> ClipFeatures:
        path = self.cache / f"{'validation' if held_out else 'training'}_{number}.pt"
        if not path.exists():
            save_tensors(
                tuple(self._encode_batch(np.random.default_rng([self.seed, number, held_out]), held_out)), path
            )
        return ClipFeatures(*torch.load(path, weights_only=True))

    def _encode_batch(self, rng: np.random.Generator, held_out: bool) -> ClipFeatures:
        def frames(dataset: SourceDataset) -> range:
            return dataset.validation if held_out else dataset.training

        candidates = [each for each in self.dataset.sources if frames(each)]
        videos = [each for each in candidates if each.scenes[0].fps]
        from_video = bool(videos) and rng.random() < RECORDED_PROBABILITY
        candidates = videos if from_video else candidates
        # The fourth root keeps small sources from being outweighed by large ones.
        probabilities = np.array(
            [len(frames(each)) ** 0.25 * (each.source.share > 0 or held_out) for each in candidates]
        )
        dataset = candidates[rng.choice(len(candidates), p=(probabilities + 1e-9) / (probabilities + 1e-9).sum())]
        clips = []
        for _ in range(self.stage.batch_size):
            clip = self._sample_clip(dataset, frames(dataset), from_video, held_out, rng)
            flicker = 0.0 if held_out else MAX_FLICKER * rng.random() ** 1.5
            with torch.autocast(self.network.mean.device.type, torch.bfloat16, self.encodes_in_bfloat16):
                clips.append(encode_clip(self.network, clip, flicker, rng))
        return default_collate(clips)

    def _sample_clip(
        self, dataset: SourceDataset, frames: range, from_video: bool, held_out: bool, rng: np.random.Generator
    ) -> Clip:
        size, length = self.network.config.input_size(*dataset.scenes[0].files[0].camera.size), self.stage.clip_length
        for _ in range(8 * from_video):
            indices = frames[rng.integers(len(frames)) :: rng.choice([1, 1, 2, 3, 4, 6, 9])][:length]
            if len(indices) == length and (clip := load_recorded_clip(dataset, indices, size, rng)):
                return clip
        index = None if not held_out and rng.random() < self.stage.rendered_share else int(rng.choice(frames))
        return make_synthetic_clip(dataset, index, size, length, rng, self.dataset.assets)
