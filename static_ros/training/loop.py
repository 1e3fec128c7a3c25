"""The optimisation loop of one stage, with atomic checkpoints."""

import copy
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import cv2
import torch
from accelerate import Accelerator
from accelerate.utils import send_to_device
from torch.optim.swa_utils import get_ema_multi_avg_fn
from torch.utils.data import DataLoader
from tqdm import tqdm

from static_ros.errors import InputError, StaticRosError
from static_ros.model.network import StaticNetwork
from static_ros.model.storage import save_tensors
from static_ros.training.compilation import compile_encoder, optimise_encoder_for_gpu
from static_ros.training.logger import TrainingLogger
from static_ros.training.optimiser import Optimiser
from static_ros.training.tasks.task import Task

MAX_GRADIENT_NORM = 10.0


class StageLoop:
    def __init__(self, task: Task, accelerator: Accelerator, checkpoint: Path, logger: TrainingLogger) -> None:
        self.task, self.stage, self.accelerator = task, task.stage, accelerator
        self.checkpoint, self.logger = checkpoint, logger
        if self.stage.batches_per_step % accelerator.num_processes:
            raise InputError(
                f"Stage {self.stage.name} has {self.stage.batches_per_step} batches a step, which "
                f"{accelerator.num_processes} processes cannot divide evenly: change batches_per_step"
            )
        self.average = copy.deepcopy(task.network).eval()
        for name, parameter in task.network.named_parameters():
            parameter.requires_grad &= task.is_trainable(name)
        self.trained = {name: each for name, each in task.network.named_parameters() if each.requires_grad}
        self.averaged = {name: each for name, each in self.average.named_parameters() if name in self.trained}
        self.optimiser = Optimiser(self.trained, self.stage)
        self.step = 0
        if checkpoint.exists():
            self._restore_checkpoint()

    def run(self, loader_workers: int) -> StaticNetwork:
        """Returns the exponential moving average of the weights."""
        accelerator, stage = self.accelerator, self.stage
        bfloat16 = accelerator.mixed_precision == "bf16"
        if accelerator.device.type == "cuda":
            optimise_encoder_for_gpu(self.task.network, bfloat16)
        if stage.compile:
            compile_encoder(self.task.network, bfloat16)
        model = accelerator.prepare(self.task.train())
        first, end = self.step * stage.batches_per_step, stage.steps * stage.batches_per_step
        numbers = range(first + accelerator.process_index, end, accelerator.num_processes)
        batches = self._load_batches(numbers, loader_workers)
        count = stage.batches_per_step // accelerator.num_processes
        # None shows the bar only on a terminal.
        bar = tqdm(None, stage.name, stage.steps, initial=self.step, disable=not accelerator.is_main_process or None)
        while self.step < stage.steps:
            totals: dict[str, float] = {}
            for index in range(count):
                with accelerator.no_sync(model) if index < count - 1 else nullcontext():
                    losses = model(send_to_device(next(batches), accelerator.device))
                    accelerator.backward(sum(losses.values()) / count)
                totals = {name: totals.get(name, 0) + loss.item() / count for name, loss in losses.items()}
            totals["gradient"] = self._update_weights()
            self.logger.record(f"{stage.name}_training", totals, self.step)
            bar.set_postfix(loss=f"{sum(totals.values()) - totals['gradient']:.3f}", refresh=False)
            bar.update()
            if accelerator.is_main_process:
                self._save_and_validate()
        bar.close()
        accelerator.free_memory()
        return self.average

    def _load_batches(self, numbers: range, workers: int) -> Iterator[Any]:
        if not workers:
            return map(self.task.__getitem__, numbers)
        loader: DataLoader[Any] = DataLoader(
            self.task,  # type: ignore[arg-type]
            batch_size=None,
            sampler=numbers,
            num_workers=workers,
            worker_init_fn=lambda _: cv2.setNumThreads(0),
            pin_memory=self.accelerator.device.type == "cuda",
            # Python 3.14's default start method would pickle the task, with its open archives and cached frames.
            multiprocessing_context="fork",
        )
        return iter(loader)

    @torch.no_grad()
    def _update_weights(self) -> float:
        norm = torch.nn.utils.clip_grad_norm_(self.trained.values(), MAX_GRADIENT_NORM).item()
        if not norm < float("inf"):
            raise StaticRosError(
                f"Stage {self.stage.name} diverged at step {self.step}; the last checkpoint is intact. "
                "Lower its learning_rate."
            )
        self.optimiser.step(self.step)
        self.task.zero_grad()
        self.step += 1
        update_weight = max(1 - self.stage.averaging, min(1.0, 8 / self.step))
        get_ema_multi_avg_fn(1 - update_weight)(list(self.averaged.values()), list(self.trained.values()), self.step)
        return norm

    def _save_and_validate(self) -> None:
        last = self.step == self.stage.steps
        if last or self.step % self.stage.save_every == 0:
            self._save_checkpoint()
        if last or self.step % self.stage.validate_every == 0:
            with self.accelerator.autocast():
                self.logger.log_validation(self.stage.name, self.task.validate(self.average), self.step)

    def _save_checkpoint(self) -> None:
        state = {"trained": self.trained, "averaged": self.averaged, "optimiser": self.optimiser.state_dict()}
        save_tensors({**state, "step": self.step}, self.checkpoint)

    @torch.no_grad()
    def _restore_checkpoint(self) -> None:
        state = torch.load(self.checkpoint, "cpu", weights_only=True)
        for name in self.trained:
            self.trained[name].copy_(state["trained"][name])
            self.averaged[name].copy_(state["averaged"][name])
        self.optimiser.load_state_dict(state["optimiser"])
        self.step = state["step"]
