"""A bounded buffer of TF's tree. Transforms are 4x4 matrices.

Validation and interpolation follow tf2. Unlike tf2 it extrapolates briefly, so that no image waits for TF.
"""

import math
from bisect import bisect_left
from contextlib import suppress
from functools import lru_cache
from itertools import takewhile
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from static_ros.errors import InputError
from static_ros.geometry.se3 import IDENTITY, invert_transform, make_transform, to_rotation_vector

CACHE_DURATION_S = 10.0  # as in tf2
MAX_SAMPLE_COUNT = 2000  # of one link
MAX_LINK_COUNT = 1000  # marker detectors can create an unbounded number of frames
CLOCK_JUMP_S = 0.5  # a stamp further in the past clears a link's history, as when a bag loops
MAX_GAP_S = 1.0  # between two samples of a moving link
MAX_EXTRAPOLATION_S = 0.1
_MIN_VELOCITY_INTERVAL_S = 0.04  # over a shorter interval, stamp jitter dominates the velocity
_QUATERNION_TOLERANCE = 0.01  # of the squared length, as in tf2

Pose = tuple[float, ...]
"""x, y, z, and the quaternion's x, y, z, w."""


class TransformError(InputError):
    """A transform is malformed, or is unavailable at the requested stamp."""


class _Sample(NamedTuple):
    stamp: float
    pose: Pose


class _Link(NamedTuple):
    parent: str
    is_static: bool
    samples: list[_Sample]


_STAMP = attrgetter("stamp")


def normalize_frame_id(frame_id: str) -> str:
    """Remove the leading slash that ROS 1 allowed. tf2 rejects it."""
    return frame_id.lstrip("/")


def to_pose(position: Any, orientation: Any) -> Pose:
    return position.x, position.y, position.z, orientation.x, orientation.y, orientation.z, orientation.w


class TransformBuffer:
    def __init__(self) -> None:
        self._links: dict[str, _Link] = {}
        self._resolved_frames: dict[tuple[str, str], str] = {}

    def __len__(self) -> int:
        return len(self._links)

    def add_transform(self, parent: str, child: str, pose: Pose, stamp: float | None = None) -> None:
        """Add the child's pose in its parent. Without a stamp the transform is static."""
        parent, child = normalize_frame_id(parent), normalize_frame_id(child)
        if not parent or not child or parent == child:
            raise TransformError(f"a transform needs two different frames, not {parent!r} and {child!r}")
        if not (all(map(math.isfinite, pose)) and abs(sum(q * q for q in pose[3:]) - 1) < _QUATERNION_TOLERANCE):
            raise TransformError(f"the transform of frame {child!r} is not a pose with a unit quaternion: {pose}")
        link = self._links.pop(child, None)  # reinserted last, which orders the links by age
        if link is None or link.parent != parent:
            self._resolved_frames.clear()
        if link is None or stamp is None or not _is_continuation(link, parent, stamp):
            link = _Link(parent, stamp is None, [])
        _insert_sample(link.samples, _Sample(stamp or 0.0, pose))
        self._links[child] = link
        if len(self._links) > MAX_LINK_COUNT:
            del self._links[min(self._links, key=lambda frame: self._links[frame].is_static)]

    def are_connected(self, first: str, second: str) -> bool:
        return not set(self._list_ancestors(first)).isdisjoint(self._list_ancestors(second))

    def resolve_frame(self, name: str, reference: str) -> str:
        """Return the frame `name` of the robot that has the frame `reference`, such as robot1/odom for odom.

        Robots may share one tree, so the match with the lowest common ancestor wins. Returns `name` if none matches.
        """
        if (name, reference) not in self._resolved_frames:
            ranks: dict[str, tuple[bool, int, int]] = {}
            with suppress(TransformError):  # lookups report a loop
                ancestors = self._list_ancestors(reference)
                for frame in {*self._links, ancestors[-1]}:
                    if frame == name or frame.endswith((f"/{name}", f"_{name}")):
                        common = [ancestors.index(each) for each in self._list_ancestors(frame) if each in ancestors]
                        if common:  # a name such as arm_base_link need not have a robot's prefix, so it ranks last
                            ranks[frame] = frame.endswith(f"_{name}"), common[0], len(frame)
            self._resolved_frames[name, reference] = min(sorted(ranks), key=ranks.__getitem__, default=name)
        return self._resolved_frames[name, reference]

    def lookup_transform(self, target: str, source: str, stamp: float) -> np.ndarray:
        """Return the transform that takes points from `source` to `target`."""
        up, down = self._list_ancestors(source), self._list_ancestors(target)
        common = next((frame for frame in up if frame in down), None)
        if common is None:
            raise TransformError(f"TF does not join {source!r} to {target!r}")
        from_source = self._compose_links(up[: up.index(common)], stamp)
        if common == target:
            return from_source
        return invert_transform(self._compose_links(down[: down.index(common)], stamp)) @ from_source

    def get_latest_stamp(self, ancestor: str, frame: str) -> float | None:
        """Return the latest stamp that all dynamic links from `frame` up to `ancestor` cover, or None if none exist."""
        children = takewhile(ancestor.__ne__, self._list_ancestors(frame)[:-1])
        links = (self._links[child] for child in children)
        return min((link.samples[-1].stamp for link in links if not link.is_static), default=None)

    def _list_ancestors(self, frame: str) -> list[str]:
        frames = [frame]
        while link := self._links.get(frames[-1]):
            if link.parent in frames:
                raise TransformError(f"TF has a loop through {link.parent!r}")
            frames.append(link.parent)
        return frames

    def _compose_links(self, children: list[str], stamp: float) -> np.ndarray:
        matrix = IDENTITY
        for child in children:
            link = self._links[child]
            try:
                matrix = (
                    _to_matrix(link.samples[0].pose) if link.is_static else _sample_link(link.samples, stamp)
                ) @ matrix
            except TransformError as error:
                raise TransformError(f"the transform from {child!r} to {link.parent!r} {error}") from None
        return matrix


def _is_continuation(link: _Link, parent: str, stamp: float) -> bool:
    return not link.is_static and link.parent == parent and stamp >= link.samples[-1].stamp - CLOCK_JUMP_S


def _insert_sample(samples: list[_Sample], sample: _Sample) -> None:
    index = bisect_left(samples, sample.stamp, key=_STAMP)
    is_repeat = index < len(samples) and samples[index].stamp == sample.stamp
    samples[index : index + is_repeat] = [sample]
    expired = bisect_left(samples, samples[-1].stamp - CACHE_DURATION_S, key=_STAMP)
    del samples[: max(expired, len(samples) - MAX_SAMPLE_COUNT)]


def _sample_link(samples: list[_Sample], stamp: float) -> np.ndarray:
    first, last = samples[0], samples[-1]
    if stamp <= first.stamp:
        if first.stamp - stamp > MAX_EXTRAPOLATION_S:
            raise TransformError(f"begins {first.stamp - stamp:.2f} s after the requested time")
        return _to_matrix(first.pose)
    if stamp > last.stamp:
        before = samples[max(bisect_left(samples, last.stamp - _MIN_VELOCITY_INTERVAL_S, key=_STAMP) - 1, 0)]
        interval_s = last.stamp - before.stamp
        # Some drivers repeat a fixed transform on /tf, as seldom as once a second.
        timeout_s = MAX_EXTRAPOLATION_S + (min(interval_s, 2 * MAX_GAP_S) if before.pose == last.pose else 0)
        if stamp - last.stamp > timeout_s:
            raise TransformError(f"ends {stamp - last.stamp:.2f} s before the requested time")
        return (
            _interpolate_pose(before, last, stamp) if interval_s >= _MIN_VELOCITY_INTERVAL_S else _to_matrix(last.pose)
        )
    index = bisect_left(samples, stamp, key=_STAMP)
    before, after = samples[index - 1], samples[index]
    is_in_gap = min(stamp - before.stamp, after.stamp - stamp) > MAX_EXTRAPOLATION_S
    if is_in_gap and after.stamp - before.stamp > MAX_GAP_S and before.pose != after.pose:
        raise TransformError(f"has a gap of {after.stamp - before.stamp:.2f} s")
    return _interpolate_pose(before, after, stamp)


def _interpolate_pose(before: _Sample, after: _Sample, stamp: float) -> np.ndarray:
    """Interpolate or extrapolate at constant linear and angular velocity."""
    if before.pose == after.pose or stamp == after.stamp:
        return _to_matrix(after.pose)
    fraction = (stamp - before.stamp) / (after.stamp - before.stamp)
    start, end = _to_matrix(before.pose), _to_matrix(after.pose)
    rotation_vector = to_rotation_vector(end[:3, :3] @ start[:3, :3].T)
    matrix = make_transform(fraction * rotation_vector, start[:3, 3] + fraction * (end[:3, 3] - start[:3, 3]))
    matrix[:3, :3] = matrix[:3, :3] @ start[:3, :3]
    return matrix


@lru_cache(maxsize=256)
def _to_matrix(pose: Pose) -> np.ndarray:
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = Rotation.from_quat(pose[3:]).as_matrix(), pose[:3]
    matrix.flags.writeable = False
    return matrix
