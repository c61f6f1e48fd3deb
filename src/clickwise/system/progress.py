"""What long work tells its user. It goes to the `clickwise` logger, which the command line shows."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

logger = logging.getLogger("clickwise")
SECONDS_BETWEEN_REPORTS = 5


@contextmanager
def progress(task: str, total: float = 0) -> Iterator[Callable[[float], None]]:
    """Announce a task, and give a function to call with each amount of `total` that gets done."""
    logger.info("%s ...", task)
    done, reported = 0.0, time.monotonic()

    def advance(amount: float) -> None:
        nonlocal done, reported
        done += amount
        if total and time.monotonic() - reported > SECONDS_BETWEEN_REPORTS:
            reported = time.monotonic()
            logger.info("%s: %.0f%%", task, 100 * min(done / total, 1))

    yield advance
