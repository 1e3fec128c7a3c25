"""Selects the frames and pixels that the report shows, in a single pass."""

from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np

from static_ros.evaluation.costmap_replay import CostmapSnapshot
from static_ros.evaluation.scoring import EstimatedFrame, Score
from static_ros.evaluation.variants import AS_GIVEN, TEMPORAL_OFF
from static_ros.metrics import Limits

WORST_FRAME_COUNT = 5
MAX_SLICE_FRAMES = 300


@dataclass(frozen=True)
class WorstFrame:
    input: str
    name: str
    seconds: float | None
    metric: str
    value: float
    image: np.ndarray
    depth: np.ndarray
    reference: np.ndarray | None
    limits: Limits

    @property
    def rank(self) -> tuple[bool, float]:
        return self.metric == "abs_rel", self.value


class WorstFrames:
    """By AbsRel, or by aTC where there is no reference. Each second of a video gives at most one."""

    def __init__(self) -> None:
        self.frames: list[WorstFrame] = []

    def add_candidate(
        self, input_name: str, seconds: float | None, now: EstimatedFrame, score: Score, limits: Limits
    ) -> None:
        metric = next((name for name in ("abs_rel", "atc") if name in score.metric_values), None)
        if metric is None:
            return
        maps = now.image, now.estimates[AS_GIVEN].depth, now.frame.depth
        candidate = WorstFrame(input_name, now.frame.name, seconds, metric, score.metric_values[metric], *maps, limits)
        worst = {}
        for frame in sorted([*self.frames, candidate], key=lambda frame: frame.rank):
            worst[frame.input, frame.name if frame.seconds is None else int(frame.seconds)] = frame
        self.frames = sorted(worst.values(), key=lambda frame: frame.rank, reverse=True)[:WORST_FRAME_COUNT]


class CostmapSample(NamedTuple):
    input: str
    name: str
    image: np.ndarray
    snapshot: CostmapSnapshot


class CostmapSamples:
    """The update at which the camera adds the most cells, and the one with the most false and missed cells."""

    def __init__(self) -> None:
        self.by_title: dict[str, CostmapSample] = {}
        self._cell_counts: dict[str, int] = {}

    def add_candidate(self, sample: CostmapSample) -> None:
        snapshot = sample.snapshot
        grids = {"Where the camera adds most": snapshot.depth & ~snapshot.lidar}
        if snapshot.scores:
            grids["The most false and missed cells"] = snapshot.scores.false | snapshot.scores.missed
        for title, cells in grids.items():
            if cells.sum() > self._cell_counts.get(title, -1):
                self.by_title[title], self._cell_counts[title] = sample, int(cells.sum())


@dataclass
class TemporalSlice:
    """The middle column of a video's first frames (the paper's figure 10)."""

    input: str
    image: np.ndarray
    colors: list[np.ndarray] = field(default_factory=list)
    depths: list[np.ndarray] = field(default_factory=list)
    """For each frame, one row for each temporal mode."""

    def add(self, now: EstimatedFrame) -> None:
        if len(self.colors) < MAX_SLICE_FRAMES:
            self.colors.append(self._middle(now.image))
            modes = (now.estimates[name] for name in (AS_GIVEN, TEMPORAL_OFF) if name in now.estimates)
            self.depths.append(np.array([self._middle(estimate.depth) for estimate in modes]))

    def _middle(self, image: np.ndarray) -> np.ndarray:
        column = image[:, image.shape[1] // 2, None]
        return cv2.resize(column, (1, self.image.shape[0]), interpolation=cv2.INTER_NEAREST)[:, 0]
