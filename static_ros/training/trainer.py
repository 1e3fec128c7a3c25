"""Runs a recipe's stages in order. Each saves usable weights, and a finished stage is skipped."""

import shutil
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import torch
from accelerate import Accelerator

from static_ros.data.recording import BagOptions
from static_ros.errors import InputError
from static_ros.io.bags import is_bag
from static_ros.model.checkpoint import resolve_model_path
from static_ros.model.network import StaticNetwork
from static_ros.model.storage import create_network, get_checkpoint_tensors, load_network, save_network
from static_ros.training.activation_ranges import calibrate_activation_ranges
from static_ros.training.bag_scene import extract_bag
from static_ros.training.datasets.samples import Sample
from static_ros.training.datasets.sources import MixedDataset
from static_ros.training.depth_calibration import calibrate_depth
from static_ros.training.logger import TrainingLogger
from static_ros.training.loop import StageLoop
from static_ros.training.near_regression import check_near_regression
from static_ros.training.precision import select_mixed_precision
from static_ros.training.recipe import INITIAL_WEIGHTS, Recipe, Stage
from static_ros.training.run_directory import RunDirectory
from static_ros.training.tasks.clips import ClipTask
from static_ros.training.tasks.decoder import DecoderTask
from static_ros.training.tasks.frame_validation import validate_frames
from static_ros.training.tasks.frames import FrameTask
from static_ros.training.tasks.pairs import PairTask
from static_ros.training.tasks.task import Task
from static_ros.training.uncertainty import calibrate_uncertainty
from static_ros.training.weight_transfer import transfer_weights

RANGE_BATCHES, TRANSFER_BATCHES = 48, 80
# Independent of the stage's batch size: more views would find rarer extremes, and make INT8 coarser.
CALIBRATION_BATCH_SIZE = 4


@dataclass(frozen=True)
class Inputs:
    data: Path
    """The directory of the recipe's sources, or a bag, video or directory of images."""
    weights: Path | None = None
    """Initial weights; None is the shipped model. A recipe with its own `model` transfers from these, if given."""
    bag: BagOptions = field(default_factory=BagOptions)
    encoder_folder: Path | None = None


class Trainer:
    def __init__(self, recipe: Recipe, inputs: Inputs, out: Path) -> None:
        if not inputs.data.exists():
            raise InputError(f"{inputs.data} does not exist")
        self.recipe, self.inputs, self.directory = recipe, inputs, RunDirectory(out)
        self.initial_weights = None if recipe.model else inputs.weights or resolve_model_path(None)
        self.accelerator = Accelerator(
            cpu=not torch.cuda.is_available(), mixed_precision=select_mixed_precision(recipe)
        )
        from_bag = is_bag(inputs.data) and not any(source.teachers for source in recipe.sources)
        with self.accelerator.main_process_first():
            if self.accelerator.is_main_process:
                self.directory.initialise(recipe, f"{inputs.data.resolve()} {inputs.weights} {inputs.bag}")
                if from_bag and not self.directory.bag_frames.exists():
                    extract_bag(
                        inputs.data, inputs.bag, self.directory.bag_frames, inputs.weights, inputs.encoder_folder
                    )
            # A bag's extracted frames are upright, and stored with their mount.
            root, options = (self.directory.bag_frames, None) if from_bag else (inputs.data, inputs.bag)
            self.dataset = MixedDataset(recipe, root, self.directory, options, inputs.weights, inputs.encoder_folder)

    def run(self) -> Path:
        """Returns the last stage's weights."""
        weights = self.initial_weights
        with closing(
            TrainingLogger(self.directory.tensorboard if self.accelerator.is_main_process else None)
        ) as logger:
            for stage in self.recipe.stages:
                if not self.directory.get_weights_path(stage).exists():
                    self._run_stage(stage, self._load_network(weights), logger)
                weights = self.directory.get_weights_path(stage)
        return self.directory.get_weights_path(self.recipe.stages[-1])

    def accuracy(self, weights: Path) -> dict[str, float]:
        """Per-frame metrics on the held-out frames."""
        with self.accelerator.autocast():
            return validate_frames(self._load_network(weights), self.dataset).metrics

    def _load_network(self, weights: Path | None) -> StaticNetwork:
        torch.manual_seed(self.recipe.seed)
        if weights:
            return load_network(weights, self.inputs.encoder_folder).to(self.accelerator.device)
        assert self.recipe.model
        network = create_network(self.recipe.model, self.inputs.encoder_folder).to(self.accelerator.device)
        if self.inputs.weights:
            with self.accelerator.autocast():
                first = self.recipe.stages[0]
                # A resume checkpoint already holds the result of the fit.
                batches = self._generate_batches(
                    network, first, 0 if self.directory.get_checkpoint_path(first).exists() else TRANSFER_BATCHES
                )
                transfer_weights(network, load_network(self.inputs.weights).to(self.accelerator.device), batches)
        return network

    def _generate_batches(self, network: StaticNetwork, stage: Stage, batches: int) -> Iterator[Sample]:
        stage = stage.model_copy(update={"batch_size": min(stage.batch_size, CALIBRATION_BATCH_SIZE)})
        frames = FrameTask(network, stage, self.dataset, self.recipe.seed)
        return (frames[number] for number in range(min(batches, stage.steps)))

    def _create_task(self, stage: Stage, network: StaticNetwork) -> Task:
        if stage.task == "clips":
            bfloat16 = self.accelerator.mixed_precision == "bf16"
            return ClipTask(network, stage, self.dataset, self.recipe.seed, self.directory.feature_cache, bfloat16)
        if stage.task == "decoder":
            return DecoderTask(network, stage, self.dataset, self.recipe.seed, self.directory.feature_cache)
        return (FrameTask if stage.task == "frames" else PairTask)(network, stage, self.dataset, self.recipe.seed)

    def _run_stage(self, stage: Stage, network: StaticNetwork, logger: TrainingLogger) -> None:
        loop = StageLoop(
            self._create_task(stage, network), self.accelerator, self.directory.get_checkpoint_path(stage), logger
        )
        # Cached features come from the network itself, which a loader process cannot use.
        network = loop.run(0 if stage.task in ("clips", "decoder") else self.recipe.loader_workers)
        self.accelerator.wait_for_everyone()
        if self.accelerator.is_main_process:
            self._finish_stage(stage, network)
            self.directory.get_checkpoint_path(stage).unlink()
            shutil.rmtree(self.directory.feature_cache, ignore_errors=True)
        self.accelerator.wait_for_everyone()

    def _finish_stage(self, stage: Stage, network: StaticNetwork) -> None:
        if stage.averaged_with:
            # For None, `_load_network` rebuilds the recipe's own model as it started.
            paths = {INITIAL_WEIGHTS: self.initial_weights}
            paths |= {each.name: self.directory.get_weights_path(each) for each in self.recipe.stages}
            earlier = get_checkpoint_tensors(self._load_network(paths[stage.averaged_with]))
            for name, tensor in get_checkpoint_tensors(network).items():
                tensor.lerp_(earlier[name], 0.5)
        if stage.calibrate_depth:
            with self.accelerator.autocast():
                calibrate_depth(network, self.dataset)
        if stage.task != "clips":
            with self.accelerator.autocast():
                calibrate_activation_ranges(
                    network, self._generate_batches(network, stage, RANGE_BATCHES), reset=not self.initial_weights
                )
                # Fine-tuning validates on the scene that it trains on, which would underestimate the uncertainty.
                if not self.initial_weights:
                    calibrate_uncertainty(network, self.dataset)
                else:
                    initial = self._load_network(self.initial_weights)
                    check_near_regression(initial, network, self.dataset, stage.max_near_regression)
        save_network(network, self.directory.get_weights_path(stage))
