"""A Ray actor that holds one shard of a log, and runs jobs on it."""

import logging
import pickle
import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import polars as pl

from clickwise.distributed.communicator import RayCommunicator
from clickwise.io.plan import ReadingPlan
from clickwise.io.reader import Log, Source
from clickwise.schema.roles import ROW
from clickwise.state.communicator import ThreadCommunicator
from clickwise.system.progress import logger
from clickwise.system.scratch import Scratch, scratch_errors
from clickwise.training.backend import Shard

WAITING_MESSAGES = 32


class Worker(logging.Handler):
    """Its methods run side by side. What the first worker logs, and what a job tells, waits for the driver."""

    def __init__(self, rank: int, size: int) -> None:
        super().__init__()
        self._rank, self._size, self._scratch = rank, size, Scratch()
        self._messages, self._busy = queue.Queue[Any](WAITING_MESSAGES), threading.Lock()
        self._barrier, self._brought = threading.Barrier(size), [None] * size
        logger.propagate = False
        logger.setLevel(logging.CRITICAL if rank else logging.INFO)
        logger.addHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        self._messages.put(logging.makeLogRecord({"levelno": record.levelno, "msg": record.getMessage()}))

    def join(self, first_worker: Any) -> None:
        self._communicator = RayCommunicator(self._rank, self._size, first_worker)

    def meet(self, rank: int, parcel: Any, wants: bool) -> list[Any]:
        return ThreadCommunicator(rank, self._barrier, self._brought).gather(parcel)[: None if wants else 0]

    def receive(self, block: int, batch: int, rows: bytes) -> None:
        """A reader that is started over sends the same batches again."""
        with scratch_errors():
            (self._scratch() / f"{block}-{batch}").write_bytes(rows)

    def open(
        self, plan: bytes, batches: list[tuple[int, int, int, int]], sources: list[Source], **options: Any
    ) -> None:
        """Each of `batches` is an input's index, a block, a batch of it, and the ROW that the block starts at."""

        def frames() -> Iterator[tuple[int, pl.DataFrame]]:
            for index, block, batch, first_row in batches:
                file = self._scratch() / f"{block}-{batch}"
                yield index, pl.read_ipc(file.read_bytes()).with_columns(pl.col(ROW) + first_row)
                file.unlink()

        def fill() -> None:
            own: ReadingPlan = pickle.loads(plan)
            self._log = Log(own, options.pop("memory"), self._scratch, self._communicator)
            self._log.fill(own, frames())
            self._log.finish(sources, **options)

        with scratch_errors():
            self._work(fill)

    def run(self, job: bytes) -> Any:
        return self._work(lambda: pickle.loads(job)(Shard(self._log, self._communicator, self._messages.put)))

    def messages(self) -> list[Any]:
        """Waits for one. After a job's last comes None."""
        return [self._messages.get(), *(self._messages.get() for _ in range(self._messages.qsize()))]

    def leave(self) -> None:
        """Stop any job at its next meeting, so that it can clear up."""
        self._barrier.abort()
        while not self._busy.acquire(timeout=0.05):
            with suppress(queue.Empty):
                self._messages.get_nowait()
        self._scratch.close()

    def _work(self, work: Callable[[], Any]) -> Any:
        with self._busy:
            try:
                return work()
            finally:
                self._messages.put(None)
