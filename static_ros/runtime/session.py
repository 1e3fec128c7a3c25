"""The interface that each inference library implements, and the streaming backend on top of it."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np

from static_ros.runtime.backend import Backend, Outputs


class Session(Protocol):
    """One execution context of a graph with fixed shapes. Use it from one thread at a time.

    If the graph has a `state` input, each run copies the `next_state` output into it on the device.
    """

    @property
    def arrays(self) -> Mapping[str, np.ndarray]:
        """Host buffers by tensor name. Write inputs before `start_run`, and read outputs after `finish_run`."""

    def start_run(self) -> None: ...

    def finish_run(self) -> None: ...

    def reset_state(self) -> None: ...

    def clone(self) -> "Session":
        """A context with its own buffers and a zero state, which shares the weights."""


class SessionBackend(Backend):
    def __init__(self, session: Session) -> None:
        self.session = session
        self._is_step_pending = False

    @property
    def motion_shape(self) -> tuple[int, ...] | None:
        """The shape of `motion`, or None if the graph has no such input."""
        motion = self.session.arrays.get("motion")
        return None if motion is None else motion.shape[1:]

    def start_step(self, image: np.ndarray, controls: np.ndarray, motion: np.ndarray | None = None) -> None:
        self._finish_pending_run()  # The device may still be reading the input buffers.
        arrays = self.session.arrays
        arrays["image"][0], arrays["controls"][0] = image, controls
        if "motion" in arrays:
            arrays["motion"][0] = 0 if motion is None else motion
        self.session.start_run()
        self._is_step_pending = True

    def finish_step(self) -> Outputs:
        if not self._is_step_pending:
            raise RuntimeError("finish_step() requires a preceding start_step()")
        self._finish_pending_run()
        return Outputs.from_batch(self.session.arrays)

    def reset(self) -> None:
        self._finish_pending_run()
        self.session.reset_state()

    def clone(self) -> "SessionBackend":
        return SessionBackend(self.session.clone())

    def _finish_pending_run(self) -> None:
        if self._is_step_pending:
            self._is_step_pending = False
            self.session.finish_run()
