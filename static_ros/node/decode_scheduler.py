"""Avoids decoding frames that would be dropped during a long inference."""

import threading
import time
from collections import deque

_HISTORY_LENGTH = 5
_DECODE_MARGIN = 2.0  # multiplies the decode time, because a late frame costs more than a redundant decode


class DecodeScheduler:
    """Predicts the end of the current estimate, assuming a keyframe. Times are by time.perf_counter."""

    def __init__(self) -> None:
        self.decode_duration_s = 0.0
        self._keyframe_durations_s: deque[float] = deque(maxlen=_HISTORY_LENGTH)
        self._predicted_end_time = 0.0
        self._estimate_finished = threading.Event()

    def start_estimate(self, start_time: float) -> None:
        self._predicted_end_time = start_time + min(self._keyframe_durations_s, default=0.0)
        self._estimate_finished.clear()

    def finish_estimate(self, keyframe_duration_s: float | None) -> None:
        if keyframe_duration_s is not None:
            self._keyframe_durations_s.append(keyframe_duration_s)
        self._estimate_finished.set()

    def compute_delay_s(self, now: float) -> float:
        """Return how long decoding can be deferred and still finish before the estimate does."""
        return max(self._predicted_end_time - _DECODE_MARGIN * self.decode_duration_s - now, 0.0)

    def wait_until_due(self) -> None:
        self._estimate_finished.wait(self.compute_delay_s(time.perf_counter()))
