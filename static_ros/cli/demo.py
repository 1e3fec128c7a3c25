"""`static-ros demo`: run the model on an animated image, and print its speed and what a robot's sensors add."""

import argparse
import time
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

import numpy as np

from static_ros import metrics
from static_ros.cli import options
from static_ros.cli.progress import Progress
from static_ros.data.scene import INDOOR_RANGE, Frame
from static_ros.errors import InputError
from static_ros.estimator import DepthEstimator, DepthResult
from static_ros.evaluation import top_view
from static_ros.evaluation.costmap_replay import CostmapReplay
from static_ros.evaluation.demo_clip import DEMO_MOUNT, make_demo_frames
from static_ros.io.colormap import colorize_depth, compute_depth_range
from static_ros.io.images import write_png
from static_ros.io.previews import PreviewVideo, draw_label
from static_ros.io.result_directory import ResultDirectory
from static_ros.io.results import PREVIEW_VIDEO
from static_ros.obstacles import ObstacleDetector

LIMITS = metrics.Limits(INDOOR_RANGE)
OVERVIEW_IMAGE = "overview.png"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, default=Path("demo_output"), metavar="DIR", help="default: %(default)s")
    options.add_estimator_arguments(parser)


def run(args: argparse.Namespace) -> int:
    # The demo writes the same files each time, so replacing its own loses nothing.
    directory = ResultDirectory(args.out, "demo", [PREVIEW_VIDEO, OVERVIEW_IMAGE], overwrite=True)
    frames = make_demo_frames()
    estimator = options.make_estimator(args)
    setups = {
        "the image alone": (None, False),
        "the camera's height and pitch": (estimator.mount or DEMO_MOUNT, False),
        "those and a 2D laser scan, simulated from the true depth": (estimator.mount or DEMO_MOUNT, True),
    }
    camera, depths = frames[0].camera, {}
    estimator.prepare(camera)
    with Progress(len(setups) * len(frames)) as progress:
        for name, (mount, with_scan) in setups.items():
            estimator.mount = mount
            results, seconds = _process_clip(estimator, progress.track(frames), with_scan)
            depths[name] = [result.depth for result in results]
    path = directory.prepare_directory() / PREVIEW_VIDEO
    with closing(PreviewVideo(path, 1 / (frames[1].stamp - frames[0].stamp))) as video:
        for result in results:
            video.add(result)
    write_png(directory.path / OVERVIEW_IMAGE, _render_overview(frames, results))

    flicker = metrics.compute_video_atc((frame.rgb for frame in frames), [result.depth for result in results], LIMITS)
    print(f"Clip:      {len(frames)} frames of {camera.width}x{camera.height}, animated from one image with true depth")
    print(f"Speed:     {1000 * seconds:.1f} ms a frame ({1 / seconds:.0f} fps) on {estimator.backend_name}")
    print(
        "Error:     " + "\n           ".join(f"{_format_accuracy(depths[name], frames)} from {name}" for name in setups)
    )
    print(f"Flicker:   {flicker:.2%} of depth a frame (aTC {flicker:.4f})")
    print(f"Preview:   {path}")
    print(f"Costmap:   {directory.path / OVERVIEW_IMAGE}")
    return 0


def _process_clip(
    estimator: DepthEstimator, frames: Iterable[Frame], with_scan: bool
) -> tuple[list[DepthResult], float]:
    """The results, and the mean seconds of a frame: a median would leave out the frames that run the network."""
    estimator.reset()
    results, seconds = [], []
    for frame in frames:
        started = time.perf_counter()
        result = estimator.process(frame.rgb, frame.camera, frame.stamp, points=frame.points if with_scan else None)
        _ = result.depth, result.normals, result.uncertainty, result.mask  # They are computed when first read.
        seconds.append(time.perf_counter() - started)
        results.append(result)
    return results, float(np.mean(seconds))


def _render_overview(frames: list[Frame], results: list[DepthResult]) -> np.ndarray:
    """The image, the depth and the costmap from above, at the last costmap update."""
    detector, replay, tiles = ObstacleDetector(), CostmapReplay(has_dense_reference=False), {}
    for frame, result in zip(frames, results, strict=True):
        if not result.blind and (snapshot := replay.add(frame, detector.update(result))):
            near, far = compute_depth_range(result.depth)
            tiles = {
                "image": result.color.copy(),
                f"depth: red {near:g} m, blue {far:g} m": colorize_depth(result.depth, (near, far)),
                "costmap: lidar black, camera orange; 1 m rings": top_view.draw_all_cells(
                    snapshot, (result.camera.height,) * 2
                ),
            }
    if not tiles:
        raise InputError("the demo has no costmap: every frame was blind, or showed no floor")
    return np.hstack([draw_label(tile, label) for label, tile in tiles.items()])


def _format_accuracy(depths: list[np.ndarray], frames: list[Frame]) -> str:
    pairs = zip(depths, frames, strict=True)
    scores = [metrics.accuracy(depth, frame.depth, LIMITS) for depth, frame in pairs if frame.depth is not None]
    abs_rel, delta1 = (np.mean([score[name] for score in scores]) for name in ("abs_rel", "delta1"))
    return f"{abs_rel:5.1%} of depth (AbsRel {abs_rel:.3f}, delta1 {delta1:.3f})"
