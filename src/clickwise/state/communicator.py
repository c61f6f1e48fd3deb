"""The shards that work on one log together. Each runs the same code on its own users, and they meet here."""

import logging
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from clickwise.kernels.threads import together, waiting
from clickwise.system.progress import logger


class Communicator:
    """A shard alone. All shards make the same calls in the same order, and change no value that they have shared."""

    rank, size = 0, 1

    def gather[T](self, value: T) -> list[T]:
        """Every shard's value, in order of rank."""
        return [value]

    def collect[T](self, value: T) -> list[T]:
        """As `gather` for the first shard. The others receive nothing."""
        return self.gather(value)[: 0 if self.rank else None]

    def total(self, value: Any) -> Any:
        """The sum of a number or an array over all shards."""
        first, *others = self.gather(value)
        return sum(others, first)

    def pooled[Table: (np.ndarray, pl.DataFrame)](self, rows: Table) -> Table:
        """All shards' rows, one shard after another."""
        return joined(self.gather(rows))

    def on_first[T](self, compute: Callable[..., T], *tables: Any) -> T:
        """What the first shard computes from these tables, each with the rows of all shards."""
        parts = self.collect(tables) if tables else [()]
        return self.gather(None if self.rank else compute(*map(joined, zip(*parts, strict=True))))[0]  # type: ignore[return-value]

    def share(self, count: int) -> int:
        """This shard's share of so many rows."""
        return -(-count // self.size)


def joined(parts: Sequence[Any]) -> Any:
    return parts[0] if len(parts) == 1 else (pl.concat if isinstance(parts[0], pl.DataFrame) else np.concatenate)(parts)


ALONE = Communicator()


class ThreadCommunicator(Communicator):
    def __init__(self, rank: int, barrier: threading.Barrier, brought: list[Any]) -> None:
        self.rank, self.size, self._barrier, self._brought = rank, barrier.parties, barrier, brought

    def gather[T](self, value: T) -> list[T]:
        self._brought[self.rank] = value
        with waiting():
            self._barrier.wait()
            values = list(self._brought)
            self._barrier.wait()
        self._brought[self.rank] = None
        return values


def on_threads[T](jobs: Sequence[Callable[[Communicator], T]]) -> list[T]:
    """Run each job as a shard. If one fails they all stop, with its error. Only the first tells its progress."""
    if len(jobs) == 1:
        return [jobs[0](ALONE)]
    barrier, brought, silent = threading.Barrier(len(jobs)), [None] * len(jobs), set[int]()

    def run(rank: int) -> Any:
        silent.update([threading.get_ident()] if rank else ())
        try:
            return jobs[rank](ThreadCommunicator(rank, barrier, brought))
        except threading.BrokenBarrierError:  # Another has failed.
            return None
        except BaseException:
            barrier.abort()
            raise
        finally:
            silent.discard(threading.get_ident())

    def is_told(record: logging.LogRecord) -> bool:
        return record.thread not in silent

    logger.addFilter(is_told)
    try:
        return together([partial(run, rank) for rank in range(len(jobs))])
    finally:
        logger.removeFilter(is_told)
