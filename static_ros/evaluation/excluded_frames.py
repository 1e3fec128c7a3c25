"""Counts the frames that are excluded from the metrics, so that a threshold cannot pass on a small remainder."""

from array import array

import numpy as np

from static_ros.data.scene import Frame, FrameStream

MAX_REFERENCE_OFFSET_S = 0.25
"""A range sensor is slower than a camera, so a frame within this offset of a scored frame is not excluded."""


class ExcludedFrameCounter:
    """Counts for one input, of which one frame in `frame_step` is added."""

    def __init__(self, stream: FrameStream, frame_step: int) -> None:
        self._footage, self._frame_step = stream, frame_step
        self.stamps = array("d")
        self._scored_stamps, self._unmatched_stamps = array("d"), array("d")
        self._blind = self._empty = 0

    def add(self, frame: Frame, is_blind: bool, is_scored: bool) -> None:
        self.stamps.append(frame.stamp)
        if is_blind:
            self._blind += 1
        elif is_scored:
            self._scored_stamps.append(frame.stamp)
        elif frame.depth is None:
            self._unmatched_stamps.append(frame.stamp)
        else:
            self._empty += 1

    def get_counts(self, needs_reference: bool) -> dict[str, int]:
        """Excluded frame counts by reason."""
        return {
            "malformed": len(self._footage.skipped),
            "blind": self._blind,
            "unscored": (self._empty + self._count_unmatched_frames()) * needs_reference,
        }

    def _count_unmatched_frames(self) -> int:
        if not self._scored_stamps:
            return len(self._unmatched_stamps)
        if not self._footage.topics:  # a data set's unlabelled frames are lead-in frames
            return 0
        scored, unmatched = np.sort(self._scored_stamps), np.array(self._unmatched_stamps)
        max_offset_s = MAX_REFERENCE_OFFSET_S * self._frame_step
        return int(
            np.sum(
                scored.searchsorted(unmatched - max_offset_s) == scored.searchsorted(unmatched + max_offset_s, "right")
            )
        )
