"""Threads for one kind of slow work, behind a bounded queue, so that no kind waits for another."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from clickwise.serving.http.guards import RefusedError
from clickwise.serving.schemas import MAX_BODY_BYTES

MAX_JOBS, MAX_QUEUED_BYTES = 1000, 16 * MAX_BODY_BYTES


class Workers:
    """A job gets a 503 if the queue is full, if it waits for `patience` seconds, or if it then runs for as long."""

    def __init__(self, name: str, threads: int, patience: float | None = None) -> None:
        self._name, self._patience = name, patience
        self._threads = ThreadPoolExecutor(threads, f"clickwise-{name}")
        # Jobs wait here, since the executor's own queue would keep the bodies of those that gave up.
        self._free = asyncio.Semaphore(threads)
        self._jobs = self._bytes = 0

    async def run(self, work: Callable[..., Any], *arguments: Any, size: int = 0) -> Any:
        if self._jobs >= MAX_JOBS or self._bytes + size > MAX_QUEUED_BYTES:
            raise RefusedError(503, f"The {self._name} queue is full. Send the request again.")
        self._jobs, self._bytes = self._jobs + 1, self._bytes + size
        try:
            async with asyncio.timeout(self._patience):
                await self._free.acquire()
            job = asyncio.get_running_loop().run_in_executor(self._threads, work, *arguments)
            job.add_done_callback(self._finish)
            await asyncio.wait([job], timeout=self._patience)
            if not job.done():
                raise TimeoutError
        except TimeoutError:
            raise RefusedError(503, f"The {self._name} queue is too slow. Send the request again.") from None
        finally:
            self._jobs, self._bytes = self._jobs - 1, self._bytes - size
        return job.result()

    def _finish(self, job: asyncio.Future[Any]) -> None:
        self._free.release()
        job.exception()  # Or asyncio would log the failure of a job that nobody waits for any more.
