"""A progress bar over frames. SIGINT and SIGTERM stop the loop between frames, so no file is left partial."""

import signal
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import TypeVar

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

T = TypeVar("T")


class Progress:
    """Leaving the context after a signal raises KeyboardInterrupt. A second signal does so at once."""

    def __init__(self, total: int) -> None:
        self.interrupted = False
        self._total = total

    def __enter__(self) -> "Progress":
        self._bar = tqdm(total=self._total or None, unit="frame", disable=None)  # None: only on a terminal.
        self._logging = logging_redirect_tqdm()
        self._logging.__enter__()
        self._handlers = {number: signal.signal(number, self._stop) for number in (signal.SIGINT, signal.SIGTERM)}
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        self._logging.__exit__(None, None, None)
        self._bar.close()
        if self.interrupted and error_type is None:
            raise KeyboardInterrupt

    def track(self, frames: Iterable[T]) -> Iterator[T]:
        for frame in frames:
            if self.interrupted:
                return
            yield frame
            self._bar.update()

    def _stop(self, _number: int, _frame: FrameType | None) -> None:
        if self.interrupted:
            raise KeyboardInterrupt
        self.interrupted = True
