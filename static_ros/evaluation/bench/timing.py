"""Timing and table formatting for the benchmark."""

import math
import time
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np

from static_ros.data.scene import Frame
from static_ros.estimator import DepthEstimator

# Keyword arguments of DepthEstimator.
Options = dict[str, Any]
Name = TypeVar("Name", bound=Hashable)

FRAMES_PER_ROUND = 10
MAX_BASELINE_ROUND_S = 0.6


@dataclass(frozen=True)
class FrameTiming:
    """The seconds that one frame took."""

    total: float
    key_frame: bool = True
    stages: dict[str, float] = field(default_factory=dict)


# Each call processes one frame and times itself, which excludes fetching the frame.
TimedCallable = Callable[[], FrameTiming]


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]

    def format_markdown(self) -> str:
        lines = [self.header, ["---"] * len(self.header), *self.rows]
        return "\n".join([self.title, "", *(f"| {' | '.join(map(_escape_cell, line))} |" for line in lines)])


def _escape_cell(text: str) -> str:
    return " ".join(text.split()).replace("|", r"\|")


def format_mean_ms(seconds: list[float]) -> str:
    """The mean, as a table's cell."""
    return f"{1000 * np.mean(seconds):.1f}" if seconds else "none"


class FrameTimings(list[FrameTiming]):
    HEADER = ("Keyframes", "Mean ms", "95th percentile ms")

    @property
    def totals(self) -> list[float]:
        return [timing.total for timing in self]

    def filter_by_kind(self, key_frame: bool) -> "FrameTimings":
        return FrameTimings(timing for timing in self if timing.key_frame == key_frame)

    def format_cells(self) -> list[str]:
        """Under `HEADER`."""
        keyframe_fraction = len(self.filter_by_kind(key_frame=True)) / len(self)
        return [f"{keyframe_fraction:.0%}", format_mean_ms(self.totals), f"{1000 * np.percentile(self.totals, 95):.1f}"]


def time_interleaved(
    cases: Mapping[Name, TimedCallable], frames: int, baselines: Mapping[Name, TimedCallable] | None = None
) -> dict[Name, FrameTimings]:
    """Time `cases` in round-robin order, so that background load affects them equally.

    A baseline has a constant cost per frame, so its round ends after MAX_BASELINE_ROUND_S.
    """
    callables = {**cases, **(baselines or {})}
    timings = {name: FrameTimings() for name in callables}
    for done in range(0, frames, FRAMES_PER_ROUND):
        for name, run_frame in callables.items():
            run_frame()  # Untimed: the previous case has evicted this one from the CPU caches.
            remaining_s = math.inf if name in cases else MAX_BASELINE_ROUND_S
            for _ in range(min(FRAMES_PER_ROUND, frames - done)):
                timings[name].append(run_frame())
                if (remaining_s := remaining_s - timings[name][-1].total) <= 0:
                    break
    return timings


def time_calls(function: Callable[[], object]) -> TimedCallable:
    def run_frame() -> FrameTiming:
        started = time.perf_counter()
        function()
        return FrameTiming(time.perf_counter() - started)

    return run_frame


def create_estimator_callable(estimator: DepthEstimator, frames: Iterator[Frame]) -> TimedCallable:
    """A uint8 frame in; depth, normals, uncertainty and mask out."""

    def run_frame() -> FrameTiming:
        frame = next(frames)
        started = time.perf_counter()
        result = frame.through(estimator)
        estimated = time.perf_counter()
        _ = result.depth, result.normals, result.uncertainty, result.mask  # Each is computed when first read.
        finished = time.perf_counter()
        stages = {
            "Resizing the frame": result.preprocess_s,
            "Network, tracking and fusion": estimated - started - result.preprocess_s,
            "Full-size maps": finished - estimated,
        }
        return FrameTiming(finished - started, result.key_frame, stages)

    return run_frame
