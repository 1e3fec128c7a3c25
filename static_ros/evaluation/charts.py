"""The report's charts, as SVG."""

from collections.abc import Sequence
from io import BytesIO
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from static_ros.evaluation.evaluate import InputScores
from static_ros.evaluation.metric_definitions import METRICS_BY_NAME
from static_ros.evaluation.variants import AS_GIVEN, TEMPORAL_OFF

MAX_PLOT_POINTS = 600
COLORS = ("#0b62c4", "#e08a1e")


def plot_over_time(inputs: Sequence[InputScores], labels: Sequence[str]) -> bytes | None:
    """Error, scale and flicker of each frame. `labels` name the temporal modes to draw."""

    def get_column(name: str, mode: int) -> np.ndarray:
        return np.concatenate(
            [scores.accumulators[(AS_GIVEN, TEMPORAL_OFF)[mode]].get_column(name) for scores in inputs]
        )

    names = [name for name in ("abs_rel", "scale", "atc") if not np.isnan(get_column(name, 0)).all()]
    if not names:
        return None
    stamps = np.array(inputs[0].excluded_frames.stamps)
    in_seconds = len(inputs) == 1 and inputs[0].stream.fps is not None and (np.diff(stamps) >= 0).all()
    x = stamps - stamps[0] if in_seconds else np.arange(len(get_column("scale", 0)))
    figure = Figure((10, 0.8 + 1.6 * len(names)))
    figure.subplots_adjust(0.075, 0.5 / figure.get_figheight(), 0.99, 1 - 0.35 / figure.get_figheight(), hspace=0.12)
    panels = figure.subplots(len(names), sharex=True, squeeze=False)[:, 0]
    for axes, name in zip(panels, names, strict=True):
        for mode, label in enumerate(labels):
            points = _decimate_series(x, get_column(name, mode))
            style = "-" if inputs[0].stream.fps and len(points[0]) > 1 else "."
            axes.plot(*points, style, color=COLORS[mode], label=label, linewidth=1.2, zorder=3 - mode)
        if name == "scale":
            axes.axhline(1, color="grey", linewidth=0.8)
        else:
            axes.set_ylim(bottom=0)
        _style_axes(axes, METRICS_BY_NAME[name].label)
    panels[0].legend(loc="lower right", bbox_to_anchor=(1, 0.97), ncols=2, frameon=False)
    panels[-1].set_xlabel("seconds" if in_seconds else "frame, through all inputs in order")
    return _encode_svg(figure)


def plot_by_distance(modes: Sequence[Sequence[dict[str, Any]]], labels: Sequence[str]) -> bytes | None:
    if not modes[0]:
        return None
    figure = Figure((10, 3))
    figure.subplots_adjust(0.075, 0.22, 0.99, 0.88, wspace=0.2)
    positions, width = np.arange(len(modes[0])), 0.8 / len(labels)
    names = [f"{band['from']:g}-{band['to']:g}" if band["to"] else f"{band['from']:g}+" for band in modes[0]]
    panels = {"abs_rel": "AbsRel", "too_far": "Fraction that reads too far"}
    for axes, (name, title) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        for mode, label in enumerate(labels):
            heights = [band[name] for band in modes[mode]]
            axes.bar(positions - 0.4 + (mode + 0.5) * width, heights, width, color=COLORS[mode], label=label, zorder=3)
        axes.set_xticks(positions, names, rotation=30)
        axes.set_xlabel("true distance, m")
        axes.set_ylim(bottom=0)
        _style_axes(axes, title)
    axes.legend(loc="lower right", bbox_to_anchor=(1, 0.97), ncols=2, frameon=False)
    return _encode_svg(figure)


def plot_by_uncertainty(groups: Sequence[dict[str, float]]) -> bytes | None:
    """Predicted sigma and actual error, from the most confident pixels to the most uncertain."""
    if not groups:
        return None
    figure = Figure((10, 3))
    figure.subplots_adjust(0.075, 0.17, 0.99, 0.88, wspace=0.2)
    errors, coverage = figure.subplots(1, 2)
    deciles = np.arange(1, len(groups) + 1)
    for name, label, color in (("log_rmse", "actual", COLORS[0]), ("sigma", "predicted", COLORS[1])):
        errors.plot(deciles, [group[name] for group in groups], "o-", color=color, label=label)
    errors.legend(loc="lower right", bbox_to_anchor=(1, 0.97), ncols=2, frameon=False)
    coverage.bar(deciles, [group["coverage"] for group in groups], color=COLORS[0], zorder=3)
    coverage.axhline(0.95, color=COLORS[1], zorder=4)
    for axes, title in ((errors, "Deviation of log depth"), (coverage, METRICS_BY_NAME["uncertainty_coverage"].label)):
        axes.set_xticks(deciles)
        axes.set_xlabel("uncertainty decile")
        axes.set_ylim(bottom=0)
        _style_axes(axes, title)
    return _encode_svg(figure)


def _decimate_series(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The non-NaN points, averaged in runs down to MAX_PLOT_POINTS."""
    x, y = x[~np.isnan(y)], y[~np.isnan(y)]
    run = np.arange(len(y)) // -(-max(len(y), 1) // MAX_PLOT_POINTS)
    return np.bincount(run, x) / np.bincount(run), np.bincount(run, y) / np.bincount(run)


def _style_axes(axes: Any, label: str) -> None:
    axes.set_ylabel(label)
    axes.grid(axis="y", color="#e4e7eb")
    axes.spines[["top", "right"]].set_visible(False)


def _encode_svg(figure: Figure) -> bytes:
    buffer = BytesIO()
    figure.savefig(buffer, format="svg")
    return buffer.getvalue()
