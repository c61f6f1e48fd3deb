"""What a server does in the background: snapshots, retention, reloading files, and following other replicas."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

from clickwise.errors import UserError
from clickwise.schema.events import NEVER
from clickwise.serving.challengers import Challengers
from clickwise.serving.journal import retention
from clickwise.serving.journal.contract import UnavailableError, UnwritableError
from clickwise.serving.recovery import describe_to
from clickwise.serving.replica import Replica
from clickwise.system.progress import logger

# So many events bring a snapshot forward, which bounds the time that a restart takes.
SNAPSHOT_EVENTS = 500_000
TICK_SECONDS = 0.5
# The time between tries to make room in a journal that is full.
FULL_SECONDS = 5.0
# Scrubbing reads the whole journal, so it rests for so many times as long as it took.
SCRUB_REST = 20


class Maintenance:
    """Its threads run until `stop`. `retention` is in microseconds."""

    def __init__(self, replica: Replica, challengers: Challengers, retention: float, snapshot_seconds: float) -> None:
        self.replica, self.journal, self._challengers = replica, replica.journal, challengers
        self._retention, self._snapshot_seconds = retention, snapshot_seconds
        self.stopping, self._scrub_at, self._must_purge = threading.Event(), 0.0, False
        chores = [(self._tend, TICK_SECONDS), (self._refresh, TICK_SECONDS)]
        chores += [(replica.follow_others, 0), (self._follow_challenger, TICK_SECONDS)] * self.journal.is_shared
        self._threads = [threading.Thread(target=self._repeat, args=chore, daemon=True) for chore in chores]
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        self.stopping.set()
        for thread in self._threads:
            thread.join()

    def run(self) -> None:
        replica = self.replica
        with replica.tending:
            try:
                try:
                    for handler in replica.arms.handlers:
                        replica.snapshot(handler, only_if_new=True)
                except UnwritableError:  # Trimming waits for a snapshot, which must not wait for trimming in turn.
                    if not (frees := replica.is_full and retention.expired_bytes(self.journal, self._horizon)):
                        raise
                    for handler in replica.arms.handlers:
                        replica.snapshot(handler, frees=frees)
                replica.snapshot_at, replica.unsaved = time.monotonic(), 0
            finally:  # On a full disk, this may make room for the next try.
                self._tidy()

    @property
    def _horizon(self) -> int:
        """The time up to which retention lets events go."""
        return int(max(self.replica.online_model.latest - self._retention, NEVER))

    def _tidy(self) -> None:
        journal, handler = self.journal, self.replica.handler
        with suppress(UnwritableError):
            describe_to(journal, handler)
        checked_in = journal.check_in(self.replica.model_ids, handler.online_model.position)
        servers = [(model, position) for models, position in checked_in for model in models.split("+")]
        through = retention.covered(journal, servers)
        retention.trim(journal, through, self._horizon, self.stopping)
        retention.drop_snapshots(journal, servers)
        if (started := time.monotonic()) >= self._scrub_at:
            retention.scrub(journal, through, self.stopping)
            self._must_purge = not retention.purge(journal, self.stopping)
            self._scrub_at = started + SCRUB_REST * took if (took := time.monotonic() - started) > 0.1 else 0

    def _repeat(self, chore: Callable[[], float], pause: float) -> None:
        """A chore gives the seconds until its next turn."""
        while not self.stopping.wait(pause):
            try:
                pause = chore()
            except Exception as error:
                pause = 20 * TICK_SECONDS
                self.replica.failures[chore.__name__.lstrip("_")] += 1
                logger.warning("%s", error, exc_info=not isinstance(error, UserError))

    def _refresh(self) -> float:
        for handler in self.replica.arms.handlers:
            handler.lookups.refresh()
        return TICK_SECONDS

    def _follow_challenger(self) -> float:
        with suppress(UnavailableError):  # That is reported already.
            self._challengers.follow_note()
        return TICK_SECONDS

    def _tend(self) -> float:
        replica = self.replica
        if self._must_purge:
            with replica.tending:
                self._must_purge = False  # After an error, it waits for the next run.
                self._must_purge = not retention.purge(self.journal, self.stopping)
        chore, seconds = "snapshot", self._snapshot_seconds
        if replica.is_full:
            chore, seconds = "room", min(seconds, FULL_SECONDS)
        is_due = time.monotonic() - replica.snapshot_at >= seconds or replica.unsaved >= SNAPSHOT_EVENTS
        if is_due and (replica.journal_is_up or replica.is_full or not self.journal.is_shared):
            if self.journal.claim(f"{chore}:{replica.model_ids}", 0.9 * seconds):
                self.run()
            else:  # It is another replica's turn.
                replica.snapshot_at, replica.unsaved = time.monotonic(), 0
        return min(TICK_SECONDS, self._snapshot_seconds)
