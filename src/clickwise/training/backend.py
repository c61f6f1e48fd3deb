"""Where a log's shards run. This machine's threads are here, and `clickwise.distributed` has a Ray cluster."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from clickwise.io.reader import Log, open_log
from clickwise.io.sharding import MIN_SHARD_ROWS, by_shard
from clickwise.kernels.threads import usable_threads
from clickwise.schema.config import LogConfig
from clickwise.state.communicator import Communicator, on_threads

# Unless their number is stated, each shard gets so many rows at least.
USUAL_ROWS = 500_000
CONTAINER_LIMITS = Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")


class Shard(NamedTuple):
    """What a job is given. Its log has some users' rows, with the whole log's ROW numbers, sources and deletions."""

    log: Log
    communicator: Communicator
    tell: Callable[[Any], None]  # Passes a message to whoever started the job, at once.


class Shards:
    """A log, split by user."""

    def __init__(self, logs: Sequence[Log]) -> None:
        self._logs, self.count, self.rows = logs, len(logs), sum(log.rows for log in logs)
        self.sources, self.deletions, self.machines = logs[0].sources(), logs[0].deletions, 1

    def run[T](self, jobs: Sequence[Callable[[Shard], T]], hear: Callable[[Any], Any] = id) -> list[T]:
        """Run a job on each shard, all at once. Jobs, messages and results must be fit to pickle."""

        def start(rank: int, communicator: Communicator) -> T:
            return jobs[rank](Shard(self._logs[rank], communicator, hear))

        return on_threads([partial(start, rank) for rank in range(self.count)])


class Backend:
    def retrying[T](self, work: Callable[[], T]) -> T:
        """Do work that can be started over, as it is when a worker dies."""
        return work()

    @contextmanager
    def open(self, source: Any, config: LogConfig, shards: int | None, **options: Any) -> Iterator[Shards]:
        """Read a log as `open_log` does, in so many shards, or else in as many as suit it."""
        with open_log(source, config, **options) as log:
            count = shards or usual_shards(log.rows)
            yield Shards(log.split(partial(by_shard, count=count), count, MIN_SHARD_ROWS) if count > 1 else [log])


def usual_shards(rows: int) -> int:
    """Each keeps two threads busy, and has a copy of the shared state. The copies may take half of the memory."""
    return max(min(usable_threads() // 2, rows // USUAL_ROWS, usable_memory() // 2 // shared_bytes(rows)), 1)


def shared_bytes(rows: int) -> int:
    """About what the shared state takes. Old keys expire, so it levels off."""
    return (200 << 20) + 150 * min(rows, 10_000_000)


def usable_memory() -> int:
    """The machine's, or its container's."""
    limits = [psutil.virtual_memory().total]
    for file in CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # There is none, or it says "max".
            limits.append(int(file.read_text()))
    return min(limits)
