"""A worker thread with a queue of length one, in which a new item replaces the pending item."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

Item = TypeVar("Item")


class LatestItemWorker(Generic[Item]):
    """`wait_until_ready` is called before each item is taken. The item can still be replaced while it blocks."""

    def __init__(
        self, name: str, process_item: Callable[[Item], None], wait_until_ready: Callable[[], None] = lambda: None
    ) -> None:
        self._process_item, self._wait_until_ready = process_item, wait_until_ready
        self._pending_item: Item | None = None
        self._is_stopped = False
        self._condition = threading.Condition()
        threading.Thread(target=self._run, name=name, daemon=True).start()

    @property
    def has_pending_item(self) -> bool:
        return self._pending_item is not None

    def submit_item(self, item: Item | None) -> bool:
        """Return whether a pending item was discarded. None only discards."""
        with self._condition:
            is_replaced, self._pending_item = self.has_pending_item, item
            self._condition.notify()
        return is_replaced

    def stop(self) -> None:
        """Process no further items. The current item is not interrupted."""
        with self._condition:
            self._is_stopped = True
            self._condition.notify()

    def _run(self) -> None:
        while not self._is_stopped:
            with self._condition:
                self._condition.wait_for(lambda: self._is_stopped or self.has_pending_item)
            self._wait_until_ready()
            with self._condition:
                item, self._pending_item = self._pending_item, None
            if item is not None and not self._is_stopped:
                self._process_item(item)
            del item  # It may hold the last reference to a model.
