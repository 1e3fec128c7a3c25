"""AdamW, or Muon for the weight matrices with AdamW for the rest, on a linear schedule."""

from contextlib import nullcontext
from typing import Any

import torch
from torch import nn

from static_ros.errors import MissingDependencyError
from static_ros.training.precision import ProductsInFloat32, cpu_has_bfloat16
from static_ros.training.recipe import Stage

# Narrower matrices are output layers and filters on pixels, which orthogonal updates do not suit.
MIN_MUON_SIDE = 12


def compute_learning_rate(stage: Stage, step: int) -> float:
    rate = stage.learning_rate + (stage.final_learning_rate - stage.learning_rate) * step / stage.steps
    return rate * min(1.0, (step + 1) / (stage.warmup_steps + 1))


class Optimiser:
    def __init__(self, parameters: dict[str, nn.Parameter], stage: Stage) -> None:
        self._stage = stage
        # Muon accepts only matrices, so each convolution kernel is passed as a flat view of the same memory.
        self._flat: dict[nn.Parameter, torch.Tensor] = {}
        matrices = []
        # Grouped by hyperparameters, because each group costs separate GPU kernel launches.
        others: dict[tuple[bool, bool], dict[str, Any]] = {}
        for name, parameter in parameters.items():
            in_encoder = name.startswith(("encoder.blocks.", "encoder.backbone."))
            is_matrix = parameter.ndim > 1 and "position" not in name
            group = {
                "lr_factor": stage.encoder_rate if in_encoder else 1.0,
                "weight_decay": stage.weight_decay * is_matrix,
            }
            if stage.optimiser == "muon" and is_matrix and min(parameter.flatten(1).shape) >= MIN_MUON_SIDE:
                self._flat[parameter] = parameter.detach().view(len(parameter), -1)
                matrices.append({"params": [self._flat[parameter]], **group})
            else:
                others.setdefault((in_encoder, is_matrix), {"params": [], **group})["params"].append(parameter)
        self._parts: list[torch.optim.Optimizer] = [torch.optim.AdamW(list(others.values()), fused=True)]
        if matrices:
            if not hasattr(torch.optim, "Muon"):
                raise MissingDependencyError("The muon optimiser needs torch 2.9 or newer: pip install 'torch>=2.9'")
            self._parts.append(torch.optim.Muon(matrices, adjust_lr_fn="match_rms_adamw"))

    def step(self, step: int) -> None:
        for parameter, flat in self._flat.items():
            flat.data = parameter.detach().view(flat.shape)  # Moving a model to its device replaces its memory.
            flat.grad = None if parameter.grad is None else parameter.grad.flatten(1)
        emulated = any(flat.is_cpu for flat in self._flat.values()) and not cpu_has_bfloat16()
        for part in self._parts:
            for group in part.param_groups:
                group["lr"] = compute_learning_rate(self._stage, step) * group["lr_factor"]
            with ProductsInFloat32() if emulated else nullcontext():
                part.step()

    def state_dict(self) -> list[dict[str, Any]]:
        return [part.state_dict() for part in self._parts]

    def load_state_dict(self, states: list[dict[str, Any]]) -> None:
        for part, state in zip(self._parts, states, strict=True):
            part.load_state_dict(state)
