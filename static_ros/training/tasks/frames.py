"""The `frames` task: trains everything but the temporal modules on single views."""

import copy
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from static_ros.camera import Mount, Size
from static_ros.model.network import Prediction, StaticNetwork
from static_ros.training.datasets.augmentation import augment, crop_close_up, crop_view, sample_measured_mount
from static_ros.training.datasets.close_range import sample_close_range_view
from static_ros.training.datasets.failure_modes import apply_failure_modes
from static_ros.training.datasets.samples import Sample, make_sample, stack
from static_ros.training.datasets.sources import MixedDataset, SourceDataset
from static_ros.training.recipe import Stage
from static_ros.training.synthesis.sensor import CameraSensorModel
from static_ros.training.synthesis.view import RgbdView
from static_ros.training.tasks.dropout import drop_channels
from static_ros.training.tasks.frame_validation import validate_frames
from static_ros.training.tasks.losses import flip_consistency_loss, frame_losses, near_anchor_loss
from static_ros.training.tasks.task import Task, ValidationResult

RENDERED_MOUNT_PROBABILITY, RENDERED_RESCALE_PROBABILITY, RENDERED_SENSOR_STRENGTH = 0.45, 0.3, 1.2
FLIPPED_SENSOR_STRENGTH = 1.6
NO_SYNTHESIS = dict.fromkeys(("close_up", "other_mount", "other_lens", "obstacles"), 0.0)


class ViewSetup(NamedTuple):
    """A view before sensor simulation. `sensor` is the simulation's strength."""

    view: RgbdView
    mount: Mount | None
    sensor: float

    def flip(self) -> "ViewSetup":
        """The mirrored view, with stronger sensor noise."""
        return self._replace(view=self.view.flip_horizontally(), sensor=FLIPPED_SENSOR_STRENGTH * self.sensor)


class FrameTask(Task):
    def __init__(self, network: StaticNetwork, stage: Stage, dataset: MixedDataset, seed: int) -> None:
        super().__init__(network, stage, dataset, seed)
        self.anchor = copy.deepcopy(network).requires_grad_(False) if stage.losses.near_anchor else None

    def is_trainable(self, parameter_name: str) -> bool:
        return not parameter_name.startswith("temporal.")

    def __getitem__(self, number: int) -> Sample:
        rng = self.make_rng(number)
        dataset = self.dataset.sample_source(rng)
        size = self.sample_size(dataset, number)
        twins = self.stage.batch_size // 2 if self.stage.losses.twins else 0
        # Sources are mixed within a batch. Street images are much wider than the rest, so they stay apart.
        setups = [
            self.sample_setup(self.dataset.sample_source(rng, dataset.source.outdoor), size, rng)
            for _ in range(self.stage.batch_size - twins)
        ]
        setups += [setup.flip() for setup in setups[:twins]]
        # A recording holds few near surfaces, so unlabelled close-range crops give the anchor some to act on.
        for _ in range(0 if self.anchor is None else -(-self.stage.batch_size // 2)):
            crop = crop_close_up(dataset.get_view(int(rng.choice(dataset.training))), size, rng)
            setups.append(
                ViewSetup(crop.flip_horizontally() if rng.random() < 0.5 else crop, None, FLIPPED_SENSOR_STRENGTH)
            )
        return stack([self.capture_sample(setup, rng) for setup in setups])

    def forward(self, batch: Sample) -> dict[str, Tensor]:
        with self.apply_dropout(int(batch.image.sum())):  # Seeded by the batch, for reproducible resuming.
            return self.compute_losses(batch)

    def apply_dropout(self, seed: int) -> AbstractContextManager[None]:
        return drop_channels(self.network, self.stage.dropout, seed) if self.stage.dropout else nullcontext()

    def compute_losses(self, batch: Sample, features: list[Tensor] | None = None) -> dict[str, Tensor]:
        """`features`, if given, replace the encoder's output."""
        image, weights = self.network.normalise(batch.image), self.stage.losses
        frame = self.network.encode(image, batch.controls, features)
        prediction = self.network.decode(frame, image)
        labelled = slice(self.stage.batch_size)
        losses = frame_losses(
            Prediction._make(maps if maps is None else maps[labelled] for maps in prediction),
            frame.context[labelled],
            Sample._make(maps[labelled] for maps in batch),
            weights,
        )
        if weights.twins and self.stage.batch_size > 1:
            losses["twins"] = weights.twins * flip_consistency_loss(prediction.log_depth[labelled], 1 - batch.sky)
        if self.anchor is not None:
            # Measured depth overrides the anchor; model-made labels do not.
            anchored = slice(0 if self.dataset.is_model_labelled else self.stage.batch_size, None)
            with torch.no_grad():
                target = self.anchor.decode(
                    self.anchor.encode(image[anchored], batch.controls[anchored]), image[anchored]
                )
            losses["near_anchor"] = weights.near_anchor * near_anchor_loss(
                prediction.log_depth[anchored], target.log_depth
            )
        return losses

    def validate(self, network: StaticNetwork) -> ValidationResult:
        return validate_frames(network, self.dataset, self.stage.rendered_share > 0, self.stage.failure_modes)

    def sample_size(self, dataset: SourceDataset, number: int) -> Size:
        """The batches of one step use the same scale, which balances the load across processes."""
        config, rng = self.network.config, self.make_rng(number, 1)
        shape = dataset.sample_image_size(rng)
        if rng.random() < self.stage.other_shapes:
            shapes = [(round(1000 * ratio), 1000) for ratio in self.stage.aspect_ratios] or config.input_sizes
            shape = shapes[rng.integers(len(shapes))]
        scale = self.make_rng(number // self.stage.batches_per_step, 2).choice(self.stage.sizes)
        return config.input_size(*shape, scale=float(scale))

    def sample_setup(self, dataset: SourceDataset, size: Size, rng: np.random.Generator) -> ViewSetup:
        probability = rng.random()
        if probability < self.stage.rendered_share:
            return self.sample_rendered_setup(size, rng)
        if probability < self.stage.rendered_share + self.stage.arms_length_share:
            return ViewSetup(sample_close_range_view(self.dataset, size, rng), None, dataset.source.augmentation.sensor)
        plain = probability > 1 - self.stage.plain_share
        return self.sample_real_setup(dataset, int(rng.choice(dataset.training)), size, rng, plain)

    def sample_real_setup(
        self, dataset: SourceDataset, index: int, size: Size, rng: np.random.Generator, plain: bool = False
    ) -> ViewSetup:
        """A `plain` view is only cropped and flipped."""
        settings = dataset.source.augmentation
        if plain:
            settings = settings.model_copy(update=NO_SYNTHESIS)
        view = augment(dataset.get_view(index), size, settings, rng, self.dataset.assets)
        view = apply_failure_modes(view, {} if plain else self.stage.failure_modes, rng, self.dataset.assets)
        # Without a floor, the pose's height is that of the lowest point, or 0 if unknown.
        probability = settings.give_mount if view.has_floor else settings.invent_mount * (view.pose.height > 0)
        view, mount = (
            sample_measured_mount(view, rng, settings.rescale_with_mount)
            if rng.random() < probability
            else (view, None)
        )
        return ViewSetup(view, mount, settings.sensor)

    def sample_rendered_setup(self, size: Size, rng: np.random.Generator) -> ViewSetup:
        view = crop_view(
            self.dataset.rendered.sample_view(self.stage.rendered_places, rng), size, rng, rng.uniform(1, 1.2), 0
        )
        view = view.flip_horizontally() if rng.random() < 0.5 else view
        view = apply_failure_modes(view, self.stage.failure_modes, rng, self.dataset.assets)
        mounted = rng.random() < RENDERED_MOUNT_PROBABILITY
        view, mount = sample_measured_mount(view, rng, RENDERED_RESCALE_PROBABILITY) if mounted else (view, None)
        return ViewSetup(view, mount, RENDERED_SENSOR_STRENGTH)

    def capture_sample(self, setup: ViewSetup, rng: np.random.Generator, interval: float = 0.0) -> Sample:
        motion_blur = rng.normal(0, 2.5, 2) if rng.random() < 0.12 * setup.sensor else None
        view = replace(
            setup.view,
            rgb=CameraSensorModel.random(rng, setup.sensor).capture(setup.view.rgb, rng, motion_blur=motion_blur),
        )
        return make_sample(view, self.network.config.encoder.cell, setup.mount, interval)
