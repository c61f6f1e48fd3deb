"""Running kernels side by side. They release the GIL, so plain threads do."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
POOL = ThreadPoolExecutor(thread_name_prefix="clickwise")


def together(tasks: Sequence[Callable[[], T]]) -> list[T]:
    """Run the tasks at once, and give their results in order."""
    others = [POOL.submit(task) for task in tasks[1:]]
    try:
        first = [task() for task in tasks[:1]]
    finally:
        rest = [future.result() for future in others]
    return first + rest


def ahead(items: Iterator[T]) -> Iterator[T]:
    """Prepare each item on another thread while the caller works on the one before."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, items, None)
            yield item
