"""Overlaps decoding with the processing of earlier frames."""

from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")

# Decoding takes longer than a propagated frame, so it must get ahead during a keyframe.
PREFETCH_COUNT = 4


def prefetch_items(items: Iterable[Item]) -> Generator[Item, None, None]:
    """Yield `items`, computed on a thread up to PREFETCH_COUNT ahead of the caller. No item may be None.

    An exception is raised at its position in the sequence. Close the generator before closing what `items` reads.
    """
    iterator = iter(items)
    executor = ThreadPoolExecutor(1, "prefetch")
    try:
        futures = deque(executor.submit(next, iterator, None) for _ in range(PREFETCH_COUNT))
        while (item := futures.popleft().result()) is not None:
            futures.append(executor.submit(next, iterator, None))
            yield item
    finally:
        executor.shutdown(cancel_futures=True)
