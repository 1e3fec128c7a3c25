"""The benchmark's suites. Each produces one table."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from static_ros.camera import Size
from static_ros.data.scene import Frame
from static_ros.estimator import SIZE_RANGE, DepthEstimator, print_progress
from static_ros.evaluation.bench import baseline
from static_ros.evaluation.bench.clips import generate_walk
from static_ros.evaluation.bench.interfaces import create_node_callable, time_command_s
from static_ros.evaluation.bench.kernels import count_kernels
from static_ros.evaluation.bench.startup import measure_startup
from static_ros.evaluation.bench.timing import (
    FrameTimings,
    Options,
    Table,
    TimedCallable,
    create_estimator_callable,
    format_mean_ms,
    time_interleaved,
)
from static_ros.runtime.graph import format_size
from static_ros.runtime.sources import open_model

SIZE_SETTINGS = (SIZE_RANGE[0], 1.0, SIZE_RANGE[1])
FRAME_SIZES = ((320, 240), (640, 480), (1280, 720), (1920, 1080), (3840, 2160), (1080, 1920))


class BenchmarkCase(NamedTuple):
    estimator: DepthEstimator
    size: Size
    run_frame: TimedCallable

    @property
    def network(self) -> str:
        return f"{self.estimator.backend_name} at {format_size(self.size)}"

    @property
    def precision(self) -> str:
        return self.estimator.backend_name.rpartition("-")[2]


@dataclass(frozen=True)
class Plan:
    options: Options
    frame_count: int
    """The number of timed frames in each row. A shorter clip repeats."""
    clips: dict[str, list[Frame]]

    def create_case(self, clip: str, **changes: Any) -> BenchmarkCase:
        frames = self.clips[clip]
        estimator = DepthEstimator(mount=frames[0].mount, **(self.options | changes))
        return BenchmarkCase(
            estimator, estimator.prepare(frames[0].camera), create_estimator_callable(estimator, cycle(frames))
        )

    def time_frames(self, run_frame: TimedCallable) -> FrameTimings:
        return time_interleaved({"": run_frame}, self.frame_count)[""]


def time_frames(plan: Plan) -> Table:
    rows = []
    for clip in plan.clips:
        requested, every_frame = plan.create_case(clip), plan.create_case(clip, key_frames=False)
        timings = time_interleaved(
            {"requested": requested.run_frame, "every_frame": every_frame.run_frame}, plan.frame_count
        )
        kinds = (
            timings["requested"].filter_by_kind(key_frame=True),
            timings["requested"].filter_by_kind(key_frame=False),
            timings["every_frame"],
        )
        rows.append(
            [
                clip,
                requested.network,
                *timings["requested"].format_cells(),
                *(format_mean_ms(kind.totals) for kind in kinds),
            ]
        )
    header = ["Clip", "Network", *FrameTimings.HEADER, "Keyframe ms", "Other frame ms", "Without keyframes, ms"]
    return Table("A frame in, and every map out", header, rows)


def time_stages(plan: Plan) -> Table:
    case = plan.create_case(clip := next(iter(plan.clips)))
    timings = plan.time_frames(case.run_frame)
    kinds = timings.filter_by_kind(key_frame=True), timings.filter_by_kind(key_frame=False)
    rows = [
        [stage, *(format_mean_ms([timing.stages[stage] for timing in kind]) for kind in kinds)]
        for stage in timings[0].stages
    ]
    rows.append(["Total", *(format_mean_ms(kind.totals) for kind in kinds)])
    return Table(f"A frame of {clip} through {case.network}", ["Stage", "Keyframe ms", "Other frame ms"], rows)


def compare_with_baseline(plan: Plan) -> Table:
    cases = {}
    for clip in plan.clips:
        cases[clip, "requested"] = requested = plan.create_case(clip)
        if requested.precision != "fp32" and plan.options.get("precision", "auto") == "auto":
            cases[clip, "fp32"] = plan.create_case(clip, precision="fp32")
    variant, backend_name = baseline.select_variant(requested.estimator.config), requested.estimator.backend_name
    default = baseline.DEFAULT_SIZE, "fp16" if backend_name.startswith(("tensorrt", "torch-cuda")) else "fp32"
    threads = plan.options.get("threads", 0)
    baselines: dict[Any, TimedCallable] = {
        (size, precision): baseline.open_baseline(variant, size, backend_name, precision, threads, print_progress)
        for size, precision in sorted({default, *((case.size, case.precision) for case in cases.values())})
    }
    timings = time_interleaved({name: case.run_frame for name, case in cases.items()}, plan.frame_count, baselines)

    rows = []
    for name, case in cases.items():
        rows.append([name[0], case.network, *timings[name].format_cells()])
        for key in ((case.size, case.precision), default):
            speedup = np.mean(timings[key].totals) / np.mean(timings[name].totals)
            rows[-1] += [format_mean_ms(timings[key].totals), f"{speedup:.2f}x"]
    default_header = f"Peer, {default[1]} at {format_size(default[0])}, ms"
    header = [*FrameTimings.HEADER, "Peer at our size and precision, ms", "Speedup", default_header, "Speedup"]
    title = f"The whole estimator against the bare network of Depth Anything V2 {variant}"
    return Table(title, ["Clip", "Network", *header], rows)


def count_step_kernels(plan: Plan) -> Table:
    case = plan.create_case(next(iter(plan.clips)))
    source = open_model(plan.options.get("model"), plan.options.get("encoder_folder"))
    name, count = count_kernels(source, case.size, case.estimator.backend_name, print_progress)
    return Table(
        "One step of the network", ["Network", "Kernels"], [[f"{name} at {format_size(case.size)}", str(count)]]
    )


def time_sizes(plan: Plan) -> Table:
    clip = next(iter(plan.clips))
    cases = {size: plan.create_case(clip, size=size) for size in SIZE_SETTINGS}
    timings = time_interleaved({size: each.run_frame for size, each in cases.items()}, plan.frame_count)
    rows = [[str(size), each.network, *timings[size].format_cells()] for size, each in cases.items()]
    return Table(f"The size setting, on {clip}", ["Size", "Network", *FrameTimings.HEADER], rows)


def time_warm_start(plan: Plan) -> Table:
    DepthEstimator(**plan.options).prepare(next(generate_walk()).camera)  # Fills the cache.
    return _tabulate_startup("Warm start", plan)


def time_first_start(plan: Plan) -> Table:
    with TemporaryDirectory() as empty:
        return _tabulate_startup("First start, with an empty cache", plan, STATIC_ROS_CACHE=empty)


def _tabulate_startup(title: str, plan: Plan, **environment: str) -> Table:
    seconds, megabytes = measure_startup(plan.options, plan.frame_count, **environment)
    header = ["Launch to first depth, s", f"Resident after {plan.frame_count} frames, MB"]
    return Table(title, header, [[f"{seconds:.2f}", f"{megabytes:.0f}"]])


def time_node(plan: Plan) -> Table:
    estimator = DepthEstimator(**plan.options)
    rows = [
        [format_size(size), *plan.time_frames(create_node_callable(estimator, size)).format_cells()]
        for size in FRAME_SIZES
    ]
    return Table("The node's work for a bgr8 frame, without transport", ["Frame", *FrameTimings.HEADER], rows)


def time_command(name: str, plan: Plan) -> Table:
    rows, estimator = [], DepthEstimator(**plan.options)
    for size in FRAME_SIZES:
        estimator.prepare(next(generate_walk(size)).camera)  # Fills the cache.
        rows.append([format_size(size), f"{1000 * time_command_s(name, plan.options, size, plan.frame_count):.0f}"])
    return Table(f"`static-ros {name}` on a directory of JPEGs, without its start-up", ["Frame", "Mean ms"], rows)


SUITES: dict[str, Callable[[Plan], Table]] = {
    "frames": time_frames,
    "stages": time_stages,
    "start": time_warm_start,
    "first-start": time_first_start,
    "node": time_node,
    "run": partial(time_command, "run"),
    "eval": partial(time_command, "eval"),
    "sizes": time_sizes,
    "kernels": count_step_kernels,
    "peers": compare_with_baseline,
}
