"""report.html: one file, with no scripts and no outside resources."""

from base64 import b64encode
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from static_ros.evaluation import charts, top_view
from static_ros.evaluation.evaluate import Evaluation
from static_ros.evaluation.grading import SENSOR_NAMES
from static_ros.evaluation.metric_definitions import ACCURACY, HEADLINES, METRICS_BY_NAME, format_metric
from static_ros.evaluation.report_samples import CostmapSample, TemporalSlice, WorstFrame
from static_ros.io.colormap import colorize_depth, compute_depth_range

MAX_COLORIZED_ERROR = 0.5
"""The relative error at which the colour map saturates."""


def render_report(evaluation: Evaluation, summary: dict[str, Any]) -> str:
    modes = {"temporal off": summary["temporal_off"]}
    if summary["temporal"] != "off":
        modes = {f"temporal on ({summary['temporal']})": summary} | modes
    labels = list(modes)
    chart_images = {
        "over_time": charts.plot_over_time(evaluation.inputs, labels),
        "by_distance": charts.plot_by_distance([mode["by_distance"] for mode in modes.values()], labels),
        "by_uncertainty": charts.plot_by_uncertainty(summary["by_uncertainty"]),
    }
    templates = Environment(loader=FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=StrictUndefined)
    return templates.get_template("report.html.j2").render(
        summary=summary,
        modes=modes,
        metrics=METRICS_BY_NAME,
        headlines=HEADLINES,
        accuracy=ACCURACY,
        sensor_names=SENSOR_NAMES,
        show=format_metric,
        charts={name: svg and _encode_data_url("svg+xml", svg) for name, svg in chart_images.items()},
        scan=evaluation.temporal_slice and _render_temporal_slice(evaluation.temporal_slice, labels),
        costmaps=[
            (title, sample, _render_costmap_images(sample))
            for title, sample in evaluation.costmap_samples.by_title.items()
        ],
        worst=[(frame, _render_frame_images(frame)) for frame in evaluation.worst.frames],
    )


def _render_temporal_slice(line: TemporalSlice, labels: list[str]) -> dict[str, Any]:
    depths = np.stack(line.depths, axis=-1)
    limits = compute_depth_range(depths)
    marked = line.image.copy()
    marked[:, marked.shape[1] // 2 - 1 : marked.shape[1] // 2 + 1] = (255, 230, 0)
    strips = {"image": np.stack(line.colors, axis=1)}
    strips |= {label: colorize_depth(depth, limits) for label, depth in zip(labels, depths, strict=True)}
    return {
        "input": line.input,
        "frames": len(line.colors),
        "limits": limits,
        "image": _encode_image_url(marked, "jpeg"),
        "strips": {label: _encode_image_url(strip, "png") for label, strip in strips.items()},
    }


def _render_costmap_images(sample: CostmapSample) -> dict[str, str]:
    snapshot = sample.snapshot
    views = {
        "lidar alone (black)": top_view.draw_lidar_cells(snapshot),
        "with the camera (orange)": top_view.draw_all_cells(snapshot),
    }
    if snapshot.scores:
        views["reference (grey), false (blue) and missed (red) cells"] = top_view.draw_cell_errors(snapshot)
    urls = {label: _encode_image_url(view, "png") for label, view in views.items()}
    return {"image": _encode_image_url(sample.image, "jpeg"), **urls}


def _render_frame_images(frame: WorstFrame) -> dict[str, str]:
    shape = frame.image.shape[:2]
    depth, reference = frame.limits.clamp(frame.depth, shape), None
    if frame.reference is not None and frame.metric == "abs_rel":
        reference = _dilate_reference(frame.reference * frame.limits.scored(frame.reference), shape)
    near, far = limits = compute_depth_range(depth if reference is None else np.stack([depth, reference]))
    images = {"image": frame.image, f"depth: red {near:g} m, blue {far:g} m": colorize_depth(depth, limits)}
    if reference is not None:
        images["reference"] = colorize_depth(reference, limits)
        images["red reads too far, blue too near"] = _colorize_error(depth, reference)
    return {label: _encode_image_url(image, "jpeg") for label, image in images.items()}


def _dilate_reference(reference: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Dilates measurements into adjacent holes, so that sparse lidar points survive downsampling."""
    grown = np.where(reference > 0, reference, cv2.dilate(reference, np.ones((3, 3), np.uint8)))
    return cv2.resize(grown, (shape[1], shape[0]), interpolation=cv2.INTER_NEAREST)


def _colorize_error(depth: np.ndarray, reference: np.ndarray) -> np.ndarray:
    error = np.divide(depth - reference, reference, out=np.zeros_like(depth), where=reference > 0)
    channels = zip((33, 102, 172), (255, 255, 255), (200, 24, 43), strict=True)
    image = np.dstack([np.interp(error, (-MAX_COLORIZED_ERROR, 0, MAX_COLORIZED_ERROR), levels) for levels in channels])
    return (image * (reference > 0)[..., None]).astype(np.uint8)


def _encode_image_url(rgb: np.ndarray, kind: str) -> str:
    return _encode_data_url(kind, cv2.imencode(f".{kind}", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR))[1].tobytes())


def _encode_data_url(kind: str, data: bytes) -> str:
    return f"data:image/{kind};base64,{b64encode(data).decode()}"
