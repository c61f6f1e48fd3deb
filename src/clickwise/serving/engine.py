"""The server without HTTP."""

import os
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from clickwise.api.model import Location, Model, load
from clickwise.errors import UserError
from clickwise.events.text import hash_ids
from clickwise.retrieval.catalogue import CANDIDATES, CUT_OFF
from clickwise.schema.roles import DAY
from clickwise.schema.times import iso_time
from clickwise.serving import rollbacks
from clickwise.serving.handler import AuctionSettings, Reply, Request, RequestHandler, as_body
from clickwise.serving.journal import retention
from clickwise.serving.journal.contract import UnavailableError, UnwritableError, open_journal
from clickwise.serving.journal.entries import Entry, Forget, encode_entry
from clickwise.serving.recovery import BehindError, LostError, describe_to, follow, recover
from clickwise.system.progress import logger
from clickwise.system.scratch import scratch_folder

RETENTION_DAYS, SNAPSHOT_SECONDS = 14.0, 300.0
# So many events bring a snapshot forward, which bounds the time that a restart takes.
SNAPSHOT_EVENTS = 500_000
TICK_SECONDS = 0.5
# The time between tries to make room in a journal that is full.
FULL_SECONDS = 5.0
# Scrubbing reads the whole journal, so it rests for so many times as long as it took.
SCRUB_REST = 20


class Engine:
    """Scores, runs auctions and learns from events. Requests and replies are those of the HTTP interface, as dicts.

    Threads may share it. With neither `data` nor `redis`, its journal is a temporary one.

    >>> with Engine("model", data="clickwise-data") as engine:
    ...     page = engine.auction({"user": "u1", "query": "boots", "ads": [{"ad": "a1", "bid": 0.5}]})
    ...     engine.events([page, {"type": "click", "page": page["page"], "ad": "a1"}])
    {'accepted': 2}
    """

    def __init__(
        self,
        model: Model | Location,
        *,
        data: Location | None = None,
        redis: str | None = None,
        ads: Any = None,
        catch_up: Any = None,
        candidates: int = CANDIDATES,
        relevance: float = CUT_OFF,
        randomize: float = 0.0,
        retention_days: float = RETENTION_DAYS,
        snapshot_seconds: float = SNAPSHOT_SECONDS,
        allow_event_loss: bool = False,
    ) -> None:
        if not (retention_days >= 1 and snapshot_seconds > 0 and candidates >= 1 and 0 <= randomize <= 1):
            raise UserError("Retention and candidates are 1 or more, the snapshot interval over 0, randomize 0 to 1.")
        self._auction_settings = AuctionSettings(
            os.fspath(ads) if isinstance(ads, os.PathLike) else ads, candidates, relevance, randomize
        )
        self._retention, self._snapshot_seconds = retention_days * DAY, snapshot_seconds
        # `_writing` covers the journal's end and the fold. `_tending` covers swaps, snapshots and trimming.
        self._writing, self._tending, self._stopping = threading.Lock(), threading.RLock(), threading.Event()
        self._waiting: deque[tuple[Sequence[Entry], Future[None]]] = deque()
        self.failures: Counter[str] = Counter()
        self.journal_is_up, self.synced_at = True, time.time()
        self._unsaved, self._tended_at, self._scrub_at = 0, -float("inf"), 0.0
        self._is_full = self._must_purge = False
        self._deleted: set[int] = set()  # To put back, should a shared journal lose them.
        self.path, model = _loaded(model)
        with ExitStack() as opened:
            self._is_temporary = data is None and redis is None
            if self._is_temporary:
                data = opened.enter_context(scratch_folder())
            self.journal = open_journal(None if data is None else Path(data), redis, allow_event_loss=allow_event_loss)
            opened.callback(self.journal.close)
            self.path, model = rollbacks.stand_in(self.journal, model, _loaded) or (self.path, model)
            self.handler, has_caught_up = recover(model, self.journal, self._auction_settings, catch_up)
            self._last_folded = self._take_stock(self.handler)
            self._catch_up, self._caught_up_to = catch_up, self.handler.online_model.label_join.read("cut_off")
            self._history = rollbacks.history_with(self.journal, model, self.path)
            self._has_unsaved_rows = has_caught_up  # These rows are in no journal.
            with suppress(UnavailableError):  # A full disk must not keep a server from scoring.
                describe_to(self.journal, self.handler)
                self.journal.note(models=self._history)
            if has_caught_up:
                try:
                    self._snapshot(self.handler)
                except UserError as error:
                    logger.warning("Until a snapshot is taken, a restart needs --catch-up again. %s", error)
            self.handler.online_model.start_counting()
            self._opened = opened.pop_all()
        chores = [self._tend, self._refresh, *[self._follow_others] * self.journal.is_shared]
        self._threads = [threading.Thread(target=self._repeat, args=(chore,), daemon=True) for chore in chores]
        for thread in self._threads:
            thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def model(self) -> Model:
        return self.handler.model

    def predict(self, request: Request) -> Reply:
        return self.handler.ask("predict", request)

    def auction(self, request: Request) -> Reply:
        return self.handler.ask("auction", request)

    def events(self, events: Sequence[Mapping[str, Any]] | Request) -> Reply:
        """Journal and fold a batch, whole or not at all. After an `UnavailableError`, send it again."""
        entries, count = self.handler.entries(
            as_body(events if isinstance(events, bytes | Mapping) else {"events": events})
        )
        if entries:
            self._record(entries)
        return {"accepted": count}

    def forget(self, user: str | int) -> Reply:
        """Delete a user, here, on every replica, and in every model that is loaded later."""
        if not (name := self.handler.parser.text("user", user)):
            raise UserError("The user's id is empty, or stands for an unknown user.")
        self._record([Forget(int(hash_ids([name])[0]), self.handler.online_model.latest)])
        return {"deleted": name}

    def swap(self, model: Model | Location) -> Reply:
        """Serve another model, once it has caught up with the journal. If it is refused, nothing changes."""
        self.journal.notes()  # If it is away, say so before the model is read.
        path, model = _loaded(model)
        with self._tending:
            old = self.handler
            history = rollbacks.history_with(self.journal, model, path, old.model)
            if model.id == old.model.id:
                self.journal.note(models=history)
            else:
                self._replace(model, models=history)
                self._tended_at = -float("inf")
                with suppress(UserError):  # It only makes swapping back quicker.
                    self._snapshot(old)
            self.path, self._history = path, history
        logger.info("Serving model %s.", model.id)
        return self.describe()

    def describe(self) -> Reply:
        model, path = self.model, self.path
        cut_off = None if model.cut_off is None else iso_time(model.cut_off)
        facts = {"model": model.id, "name": model.name, "path": path and str(path), "cut_off": cut_off}
        return facts | {"fields": model.layout.fields, "label_window": model.layout.label_window}

    def maintain(self) -> None:
        """Take a snapshot, then trim the journal and remove deleted users from it. This also runs by itself."""
        with self._tending:
            try:
                try:
                    self._snapshot(self.handler, only_if_new=True)
                except UnwritableError:  # Trimming waits for a snapshot, which must not wait for trimming in turn.
                    if not (frees := self._is_full and retention.expired_bytes(self.journal, self._horizon)):
                        raise
                    self._snapshot(self.handler, frees=frees)
                self._tended_at, self._unsaved = time.monotonic(), 0
            finally:  # On a full disk, this may make room for the next try.
                self._tidy()

    def close(self) -> None:
        """Stop, with a snapshot so that the next start is quick."""
        if self._stopping.is_set():
            return
        self._stopping.set()
        for thread in self._threads:
            thread.join()
        with self._tending, self._opened:
            try:
                if not self._is_temporary:
                    self._snapshot(self.handler, only_if_new=True)
            except UserError as error:
                logger.warning("No last snapshot was taken, and no event is lost. %s", error)

    def _record(self, entries: Sequence[Entry]) -> None:
        """Whoever gets the lock writes every batch that waits, so that they share one write to the disk."""
        done: Future[None] = Future()
        self._waiting.append((entries, done))
        with self._writing:
            if not done.done():
                group = [self._waiting.popleft() for _ in range(len(self._waiting))]
                try:
                    entries = [entry for batch, _ in group for entry in batch]
                    forgotten = [entry.user for entry in entries if isinstance(entry, Forget)]
                    self.journal.append(list(map(encode_entry, entries)), forgotten)
                    self._is_full = False
                    self._follow()
                except BaseException as error:
                    self._is_full = isinstance(error, UnwritableError)
                    self._note_outage(error)
                    for _, waiter in group:
                        waiter.set_exception(error)
                else:
                    for _, waiter in group:
                        waiter.set_result(None)
        done.result()

    def _follow(self) -> None:
        started = time.time()
        count = follow(self.handler, self.journal, deleted=self._deleted if self.journal.is_shared else None)
        self._check_nothing_lost()  # After the reading, so that no loss can come between the two.
        if count:
            self._unsaved, self._last_folded = self._unsaved + count, self.handler.online_model.position
        if not self.journal_is_up and not self._is_full:
            logger.info("The journal is back.")
        self.journal_is_up, self.synced_at = not self._is_full, started

    def _check_nothing_lost(self) -> None:
        if self._last_folded and self.journal.has_lost(self._last_folded):
            raise LostError(f"The journal in {self.journal.name} has lost events that this replica had read.")

    def _take_stock(self, handler: RequestHandler) -> int:
        """Remember who is deleted, and give the position of the last entry that a new handler has folded, or 0."""
        if not self.journal.is_shared:
            return 0
        self._deleted |= self.journal.tombstones().keys()
        return 0 if self.journal.has_lost(handler.online_model.position) else handler.online_model.position

    def _start_over(self) -> None:
        """Take the state that a new replica would, so that all agree. Deletions and rollbacks are put back first."""
        if users := list(self._deleted.copy() - self.journal.tombstones().keys()):
            self.journal.append([encode_entry(Forget(user, self.handler.online_model.latest)) for user in users], users)
        if "models" not in self.journal.notes():
            self.journal.note(models=self._history)
        self._replace(self.model, after_loss=True)
        self._tended_at = -float("inf")
        self.failures["lost_events"] += 1
        logger.error("Redis at %s lost events. This replica's state is rebuilt from what is left.", self.journal.name)

    def _note_outage(self, error: BaseException) -> None:
        if self.journal_is_up and isinstance(error, UnavailableError):
            self.journal_is_up = False
            logger.warning("%s Scoring goes on, and events are refused.", error)

    def _replace(self, model: Model, *, after_loss: bool = False, **notes: Any) -> None:
        """Serve a handler rebuilt from the journal. The notes are written only if nothing else can fail."""
        # The journal lacks the rows that this server caught up on when it started.
        lacks_rows = self._catch_up is not None and model.cut_off is not None and model.cut_off < self._caught_up_to
        lacks_rows = lacks_rows and model.id not in self.journal.snapshots()
        handler, _ = recover(model, self.journal, self._auction_settings, self._catch_up if lacks_rows else None)
        describe_to(self.journal, handler)
        with self._writing:
            follow(handler, self.journal, is_live=False)
            if not after_loss:
                self._check_nothing_lost()
            last_folded = self._take_stock(handler)
            if notes:
                self.journal.note(**notes)
            handler.online_model.start_counting()
            self.handler, self._last_folded = handler, last_folded

    def _snapshot(self, handler: RequestHandler, *, only_if_new: bool = False, frees: int = 0) -> None:
        only_if_new = only_if_new and not self._has_unsaved_rows
        if not only_if_new or handler.online_model.position > self.journal.snapshots().get(handler.model.id, -1):
            with self._writing:  # Scoring only reads, so it goes on while the state is copied.
                position, state = handler.online_model.position, handler.online_model.state()
                self._check_nothing_lost()  # Or other replicas would start from events that the journal lacks.
            try:
                self.journal.write_snapshot(handler.model.id, position, state, frees)
            except OSError as error:
                raise UserError(f"Cannot write a snapshot: {error}.") from error
            self._has_unsaved_rows = False

    @property
    def _horizon(self) -> int:
        """The time up to which retention lets events go."""
        return int(max(self.handler.online_model.latest - self._retention, -(2**62)))

    def _tidy(self) -> None:
        journal, handler = self.journal, self.handler
        with suppress(UnwritableError):
            describe_to(journal, handler)
        servers = journal.check_in(handler.model.id, handler.online_model.position)
        through = retention.covered(journal, servers)
        retention.trim(journal, through, self._horizon, self._stopping)
        retention.drop_snapshots(journal, servers)
        if (started := time.monotonic()) >= self._scrub_at:
            retention.scrub(journal, through, self._stopping)
            self._must_purge = not retention.purge(journal, self._stopping)
            self._scrub_at = started + SCRUB_REST * took if (took := time.monotonic() - started) > 0.1 else 0

    def _repeat(self, chore: Callable[[], float]) -> None:
        """A chore gives the seconds until its next turn."""
        pause = TICK_SECONDS * (chore != self._follow_others)
        while not self._stopping.wait(pause):
            try:
                pause = chore()
            except Exception as error:
                pause = 20 * TICK_SECONDS
                self.failures[chore.__name__.lstrip("_")] += 1
                logger.warning("%s", error, exc_info=not isinstance(error, UserError))

    def _refresh(self) -> float:
        self.handler.refresh()
        return TICK_SECONDS

    def _tend(self) -> float:
        if self._must_purge:
            with self._tending:
                self._must_purge = False  # After an error, it waits for the next retention.
                self._must_purge = not retention.purge(self.journal, self._stopping)
        chore, seconds = "snapshot", self._snapshot_seconds
        if self._is_full:
            chore, seconds = "room", min(seconds, FULL_SECONDS)
        is_due = time.monotonic() - self._tended_at >= seconds or self._unsaved >= SNAPSHOT_EVENTS
        if is_due and (self.journal_is_up or self._is_full or not self.journal.is_shared):
            if self.journal.claim(f"{chore}:{self.model.id}", 0.9 * seconds):
                self.maintain()
            else:  # It is another replica's turn.
                self._tended_at, self._unsaved = time.monotonic(), 0
        return min(TICK_SECONDS, self._snapshot_seconds)

    def _follow_others(self) -> float:
        try:
            self.journal.probe()
            try:
                with self._writing:
                    self._follow()
            except BehindError:
                with self._tending:
                    self._replace(self.model)
            except LostError:
                with self._tending:
                    self._start_over()
            self.journal.check_in(self.model.id, self.handler.online_model.position)
            self.journal.wait(self.handler.online_model.position, TICK_SECONDS)
        except UnavailableError as error:
            self._note_outage(error)
            return TICK_SECONDS / 2
        return 0.005  # Events gather meanwhile, and are folded together.


def _loaded(model: Model | Location) -> tuple[Path | None, Model]:
    if isinstance(model, Model):
        return None, model
    return Path(model).absolute(), replace(load(model), kept={})  # Only `update` needs that sample.
