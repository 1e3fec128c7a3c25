"""Ablates parts of the temporal modules, and compares the variants on the held-out clips.

python -m static_ros.training.ablation CONFIG WEIGHTS --data PATH --out DIR
"""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor

from static_ros.model.context import LOG_DEPTH
from static_ros.model.flow import warp, warp_with_error_correction
from static_ros.model.network import StaticNetwork
from static_ros.model.storage import load_network
from static_ros.training.datasets.sources import MixedDataset
from static_ros.training.logger import TrainingLogger
from static_ros.training.loop import StageLoop
from static_ros.training.precision import select_mixed_precision
from static_ros.training.recipe import read_recipe
from static_ros.training.run_directory import RunDirectory
from static_ros.training.tasks.clip_features import ClipFeatures, get_motion
from static_ros.training.tasks.clip_validation import compute_clip_metrics
from static_ros.training.tasks.clips import ClipTask

VARIANTS = {
    "MS alone": {"use_sns": False},
    "SNS alone": {"use_ms": False},
    "MS and SNS without the warp": {"compensate_motion": False},
}
METRIC_NAMES = ("abs_rel", "changed", "lag", "atc", "atc_moving")


def apply_variant(network: StaticNetwork, changes: dict[str, bool]) -> StaticNetwork:
    temporal = network.config.temporal.model_copy(update=changes)
    network.config = network.temporal.config = network.config.model_copy(update={"temporal": temporal})
    return network


def filter_with_fixed_gate(clips: ClipFeatures, keep: float) -> Tensor:
    """Baseline: warps the state as the network does, and blends it with the constant weight `keep`."""
    depths = [clips.context[:, 0, LOG_DEPTH]]
    for time in range(1, clips.context.shape[1]):
        motion, own = get_motion(clips, time), clips.context[:, time, LOG_DEPTH]
        in_view = warp(torch.ones_like(own), motion.flow, padding="zeros")
        depths.append(
            own.lerp(warp_with_error_correction(depths[-1], motion.flow) + motion.log_depth_change, keep * in_view)
        )
    return torch.stack(depths, 1)


def interpolate_at_lag(compute_metrics: Callable[[float], dict[str, float]], lag: float) -> dict[str, float]:
    """The baseline's metrics, interpolated at `lag`. Lag increases monotonically with the blend weight."""
    sweep: Sequence[dict[str, float]] = [compute_metrics(keep) for keep in np.linspace(0, 0.9, 19)]
    lags = [each["lag"] for each in sweep]
    return {name: float(np.interp(lag, lags, [each[name] for each in sweep])) for name in METRIC_NAMES}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe", metavar="CONFIG", help="its last `clips` stage is the one repeated")
    parser.add_argument("weights", type=Path)
    parser.add_argument("--data", type=Path, default=Path())
    parser.add_argument("--out", type=Path, required=True, help="where encoded clips are cached")
    parser.add_argument("--steps", type=int, default=100, help="for which each variant adapts, from WEIGHTS")
    parser.add_argument("--clips", type=int, default=200)
    args = parser.parse_args()
    recipe, directory = read_recipe(args.recipe), RunDirectory(args.out)
    stage = [each for each in recipe.stages if each.task == "clips"][-1]
    stage = stage.model_copy(update={"steps": args.steps, "clips": args.clips, "batches_per_step": 1})
    accelerator = Accelerator(cpu=not torch.cuda.is_available(), mixed_precision=select_mixed_precision(recipe))
    dataset = MixedDataset(recipe, args.data, directory)

    def create_task(changes: dict[str, bool]) -> ClipTask:
        network = apply_variant(load_network(args.weights).to(accelerator.device), changes)
        return ClipTask(
            network, stage, dataset, recipe.seed, directory.feature_cache, accelerator.mixed_precision == "bf16"
        )

    def row(metrics: dict[str, float], mode: str = "carried") -> dict[str, float]:
        return {name: metrics[f"{mode}/{name}"] for name in METRIC_NAMES}

    whole = create_task({})
    metrics, batches = whole.validate(whole.network).metrics, whole.load_validation_batches()
    rows = {"Each frame alone": row(metrics, "off"), "All": row(metrics), "All, two frames": row(metrics, "pair")}
    rows["Warp with a fixed gate, at the lag of All"] = interpolate_at_lag(
        lambda keep: compute_clip_metrics(
            (filter_with_fixed_gate(clips, keep) for clips in batches), batches, whole.network.config.max_depth
        ),
        rows["All"]["lag"],
    )
    for name, changes in VARIANTS.items():
        task = create_task(changes)
        with TemporaryDirectory() as scratch:  # Prevents resuming from another variant's checkpoint.
            network = StageLoop(task, accelerator, Path(scratch) / "resume", TrainingLogger(None)).run(0)
        rows[name] = row(task.validate(network).metrics)
    print(f"| Modules | {' | '.join(METRIC_NAMES)} |\n|{'---|' * (len(METRIC_NAMES) + 1)}")
    for name, values in rows.items():
        print(f"| {name} | {' | '.join(f'{value:.4f}' for value in values.values())} |")


if __name__ == "__main__":
    main()
