"""Logs metrics and previews to TensorBoard, and validation metrics to the terminal."""

from pathlib import Path

from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from static_ros.training.tasks.task import ValidationResult


class TrainingLogger:
    """Writes nothing if `directory` is None, as on every process but the main one."""

    def __init__(self, directory: Path | None) -> None:
        self._writer = SummaryWriter(str(directory)) if directory else None

    def record(self, group: str, metrics: dict[str, float], step: int) -> None:
        if self._writer:
            for name, value in metrics.items():
                self._writer.add_scalar(f"{group}/{name}", value, step)

    def log_validation(self, stage: str, result: ValidationResult, step: int) -> None:
        self.record(f"{stage}_validation", result.metrics, step)
        if self._writer and result.preview is not None:
            self._writer.add_image(stage, result.preview, step, dataformats="HWC")
        if result.metrics:
            tqdm.write(f"{stage}, step {step}, on held-out frames:\n{format_metrics(result.metrics)}")

    def close(self) -> None:
        if self._writer:
            self._writer.close()


def format_metrics(metrics: dict[str, float]) -> str:
    """Formats metrics named GROUP/METRIC, one line per group."""
    lines: dict[str, str] = {}
    for name, value in metrics.items():
        group, _, figure = name.rpartition("/")
        lines[group] = f"{lines.get(group, f'  {group:28}')}  {figure} {value:.4f}"
    return "\n".join(lines.values())
