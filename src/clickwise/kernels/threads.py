"""Running kernels side by side. They release the GIL, so plain threads do."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import polars as pl

from clickwise.errors import UserError

# Tasks wait for tasks of their own, so the pool must never be full. It starts a thread only when none is idle.
POOL = ThreadPoolExecutor(4096, thread_name_prefix="clickwise")


class Cap(threading.local):
    """Under a cap a thread works only while it has a turn, which it gives up to wait. Its tasks inherit the cap."""

    turns: threading.Semaphore | None = None
    threads: int | None = None


CAP = Cap()


def usable_threads() -> int:
    """Polars counts the cores that this process may use, within a container's quota."""
    return CAP.threads or pl.thread_pool_size()


@contextmanager
def capped(threads: int | None) -> Iterator[None]:
    """Let at most so many threads work at once on what this one starts."""
    if threads is not None and threads < 1:
        raise UserError(f"The number of threads must be 1 or more, and not {threads}.")
    with _in_turn(threads, threading.Semaphore(threads)) if threads else nullcontext():
        yield


@contextmanager
def _in_turn(threads: int | None, turns: threading.Semaphore) -> Iterator[None]:
    before, (CAP.threads, CAP.turns) = (CAP.threads, CAP.turns), (threads, turns)
    try:
        with turns:
            yield
    finally:
        CAP.threads, CAP.turns = before


@contextmanager
def waiting() -> Iterator[None]:
    """While this thread waits for others, one of them may have its turn."""
    if turns := CAP.turns:
        turns.release()
    try:
        yield
    finally:
        if turns:
            turns.acquire()


def _submit[T](task: Callable[[], T]) -> Any:
    return POOL.submit(_in_turn(CAP.threads, CAP.turns)(task) if CAP.turns else task)


def together[T](tasks: Sequence[Callable[[], T]]) -> list[T]:
    """Run the tasks at once, and give their results in order."""
    others = [_submit(task) for task in tasks[1:]]
    try:
        first = [task() for task in tasks[:1]]
    finally:
        with waiting():
            wait(others)
    return first + [future.result() for future in others]


def both[A, B](first: Callable[[], A], second: Callable[[], B]) -> tuple[A, B]:
    """As `together`. The first runs on this thread, so it alone may meet other shards."""
    tasks: list[Any] = [first, second]
    return tuple(together(tasks))


def ahead[T](items: Iterator[T]) -> Iterator[T]:
    """Prepare each item on another thread while the caller works on the one before."""
    coming = _submit(take := partial(next, items, None))
    try:
        while True:
            with waiting():
                item = coming.result()
            if item is None:
                return
            coming = _submit(take)
            yield item
    finally:
        with waiting():
            wait([coming])


def pipelined[T](items: Iterator[T], stages: Iterable[Callable[[T], T]]) -> Iterator[T]:
    """Each item goes through the stages in turn. Each stage has a thread, and takes the items in order."""
    for stage in stages:
        items = map(stage, ahead(items))
    return items
