"""One server's copy of the state that a journal defines: it writes to the journal, and follows it."""

import threading
import time
from collections import Counter, deque
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from itertools import compress
from math import inf
from pathlib import Path
from typing import Any

from clickwise.api.model import Model
from clickwise.errors import UserError
from clickwise.schema.events import NEVER
from clickwise.serving import rollbacks
from clickwise.serving.candidates import AuctionSettings
from clickwise.serving.experiments import Arms, Experiment
from clickwise.serving.handler import RequestHandler
from clickwise.serving.journal.contract import LEDGERS, Journal, UnavailableError, UnwritableError
from clickwise.serving.journal.entries import Entry, Forget, Refund, encode_entry
from clickwise.serving.online_model import OnlineModel
from clickwise.serving.recovery import BehindError, LostError, describe_to, follow, recover
from clickwise.serving.spend.ledger import LEDGER, Ledger
from clickwise.system.progress import logger

WAIT_SECONDS = 0.5


class Replica:
    def __init__(
        self, model: Model, path: Path | None, journal: Journal, auction_settings: AuctionSettings, catch_up: Any
    ) -> None:
        self.journal, self._auction_settings, self._catch_up = journal, auction_settings, catch_up
        # `_writing` covers the journal's end and the fold. `tending` covers swaps, snapshots and trimming.
        self._writing, self.tending = threading.Lock(), threading.RLock()
        self._waiting: deque[tuple[Sequence[Entry], Future[None]]] = deque()
        self.failures: Counter[str] = Counter()
        self.journal_is_up, self.is_full, self.synced_at = True, False, time.time()
        self.unsaved, self.snapshot_at = 0, -inf  # Entries folded since the last regular snapshot, and its time.
        self._deleted: set[int] = set()  # To put back, should a shared journal lose them.
        self.ledger, self._to_refund = Ledger(), list[int]()
        self._catch_ledger_up()
        # Rows that it caught up on are in no journal.
        handler, self._has_unsaved_rows = recover(model, journal, auction_settings, self.ledger, catch_up)
        self.arms = Arms(handler)
        invalid = self.online_model.invalid_clicks.take()
        if journal.notes().get("models", {}).get("current", {}).get("id") == model.id:  # Another's past stands.
            self._to_refund = invalid
        self._last_folded = self._take_stock(self.handler)
        self._caught_up_to = self.online_model.label_join.read("cut_off")
        self.path, self._history = path, rollbacks.history_with(journal, model, path)
        with suppress(UnavailableError):  # A full disk must not keep a server from scoring.
            describe_to(journal, self.handler)
            journal.note(models=self._history)
        if self._has_unsaved_rows:
            try:
                self.snapshot(self.handler)
            except UserError as error:
                logger.warning("Until a snapshot is taken, a restart needs --catch-up again. %s", error)
        self.online_model.start_counting()

    @property
    def handler(self) -> RequestHandler:
        return self.arms.control

    @property
    def model_ids(self) -> str:
        return "+".join(handler.model.id for handler in self.arms.handlers)

    @property
    def model(self) -> Model:
        return self.handler.model

    @property
    def online_model(self) -> OnlineModel:
        return self.handler.online_model

    def record(self, entries: Sequence[Entry]) -> None:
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
                    self.is_full = False
                    self._follow()
                except BaseException as error:
                    self.is_full = isinstance(error, UnwritableError)
                    self._note_outage(error)
                    for _, waiter in group:
                        waiter.set_exception(error)
                else:
                    for _, waiter in group:
                        waiter.set_result(None)
        done.result()

    def swap(self, model: Model, path: Path | None) -> None:
        with self.tending:
            old = self.handler
            history = rollbacks.history_with(self.journal, model, path, old.model)
            if model.id == old.model.id:
                self.journal.note(models=history)
            elif (challenger := self.arms.challenger) and challenger.model.id == model.id:
                self._promote(challenger, history)
            else:
                self._replace(model, models=history)
                self.snapshot_at = -inf
                with suppress(UserError):  # It only makes swapping back quicker.
                    self.snapshot(old)
            self.path, self._history = path, history

    def _promote(self, challenger: RequestHandler, history: dict[str, Any]) -> None:
        """It has followed the journal all along, so this takes no time."""
        old, settings = self.handler, self._auction_settings
        with self._writing:
            self.journal.note(models=history)
            self.arms = Arms(challenger.with_settings(reserve=settings.reserve, threshold=settings.threshold))
        with suppress(UserError):
            self.snapshot(old)

    def challenge(self, experiment: Experiment | None, model: Model | None = None, **notes: Any) -> None:
        """Start a test in place of any other, or end one. The notes are written only if nothing else can fail."""
        with self.tending:
            own = (
                self.arms.challenger
                if model and self.arms.challenger and self.arms.challenger.model.id == model.id
                else None
            )
            joined = own or (self._recovered(model) if model and experiment and experiment.model else None)
            with self._writing:
                if joined:
                    follow([joined], self.journal, self.ledger, is_live=False)
                control = self.handler.accepting(joined) if joined else self.handler
                if joined:
                    describe_to(self.journal, control)
                if notes:
                    self.journal.note(**notes)
                self.arms = self._arms(control, joined, experiment)
            self.snapshot_at = -inf

    def _arms(self, control: RequestHandler, joined: RequestHandler | None, experiment: Experiment | None) -> Arms:
        if experiment is None:
            return Arms(control)
        settings = {name: getattr(experiment.asked, name) for name in ("reserve", "threshold")}
        settings = {
            name: getattr(self._auction_settings, name) if own is None else own for name, own in settings.items()
        }
        challenger = joined.accepting(control) if joined and experiment.model else control
        return Arms(control, challenger.with_settings(**settings), experiment)

    def follow_others(self) -> float:
        """Fold what other replicas have written, and wait for more. Gives the seconds until the next turn."""
        try:
            self.journal.probe()
            try:
                with self._writing:
                    self._follow()
            except BehindError:
                with self.tending:
                    with self._writing:
                        self._catch_ledger_up()
                    self._replace(self.model, all_anew=True)
            except LostError:
                with self.tending:
                    self._start_over()
            self.journal.check_in(self.model_ids, self.online_model.position)
            self.journal.wait(self.online_model.position, WAIT_SECONDS)
        except UnavailableError as error:
            self._note_outage(error)
            return WAIT_SECONDS / 2
        return 0.005  # Events gather meanwhile, and are folded together.

    def _follow(self) -> None:
        started = time.time()
        deleted = self._deleted if self.journal.is_shared else None
        count = follow(self.arms.handlers, self.journal, self.ledger, deleted=deleted)
        self._check_nothing_lost()  # After the reading, so that no loss can come between the two.
        if self._refund_invalid_clicks():
            count += follow(self.arms.handlers, self.journal, self.ledger, deleted=deleted)
        if count:
            self.unsaved, self._last_folded = self.unsaved + count, self.online_model.position
        if not self.journal_is_up and not self.is_full:
            logger.info("The journal is back.")
        self.journal_is_up, self.synced_at = not self.is_full, started

    def _refund_invalid_clicks(self) -> bool:
        """By way of the journal, since another replica's guard may judge otherwise. A repeat changes nothing."""
        found, *_ = [handler.online_model.invalid_clicks.take() for handler in self.arms.handlers]
        keys = self._to_refund + found  # The control judges for both arms.
        self._to_refund = list(compress(keys, self.ledger.are_charged(keys)))
        if self._to_refund:
            with suppress(UnwritableError):
                self.journal.append([encode_entry(Refund(self._to_refund, self.online_model.latest))])
                self._to_refund = []
                return True
        return False

    def _catch_ledger_up(self) -> None:
        self.ledger.load(self.journal)
        follow([], self.journal, self.ledger, is_live=False)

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
            self.journal.append([encode_entry(Forget(user, self.online_model.latest)) for user in users], users)
        if "models" not in self.journal.notes():
            self.journal.note(models=self._history)
        self._replace(self.model, all_anew=True, after_loss=True)
        self._store_ledger()  # What was charged stays charged.
        self.snapshot_at = -inf
        self.failures["lost_events"] += 1
        logger.error("Redis at %s lost events. This replica's state is rebuilt from what is left.", self.journal.name)

    def _note_outage(self, error: BaseException) -> None:
        if self.journal_is_up and isinstance(error, UnavailableError):
            self.journal_is_up = False
            logger.warning("%s Scoring goes on, and events are refused.", error)

    def _recovered(self, model: Model) -> RequestHandler:
        # The journal lacks the rows that this server caught up on when it started.
        lacks_rows = self._catch_up is not None and model.cut_off is not None and model.cut_off < self._caught_up_to
        catch_up = self._catch_up if lacks_rows and model.id not in self.journal.snapshots() else None
        return recover(model, self.journal, self._auction_settings, self.ledger, catch_up)[0]

    def _replace(self, model: Model, *, all_anew: bool = False, after_loss: bool = False, **notes: Any) -> None:
        """Serve a handler rebuilt from the journal. The notes are written only if nothing else can fail."""
        handler, others = self._recovered(model), self.arms.handlers[1:]
        others = [self._recovered(other.model) for other in others] if all_anew else others
        describe_to(self.journal, handler)
        with self._writing:
            follow([handler, *others], self.journal, self.ledger, is_live=False)
            handler.online_model.invalid_clicks.take()  # A swap changes no charge.
            if not after_loss:
                self._check_nothing_lost()
            if model.id != self.model.id:
                handler.online_model.vectors.inherit(self.online_model.vectors)
            last_folded = self._take_stock(handler)
            if notes:
                self.journal.note(**notes)
            handler.online_model.start_counting()
            self.arms, self._last_folded = (
                self._arms(handler, next(iter(others), None), self.arms.experiment),
                last_folded,
            )

    def snapshot(self, handler: RequestHandler, *, only_if_new: bool = False, frees: int = 0) -> None:
        self._store_ledger(frees)
        only_if_new = only_if_new and not self._has_unsaved_rows
        if not only_if_new or handler.online_model.position > self.journal.snapshots().get(handler.model.id, -1):
            with self._writing:  # Scoring only reads, so it goes on while the state is copied.
                position, state = handler.online_model.position, handler.online_model.state()
                self._check_nothing_lost()  # Or other replicas would start from events that the journal lacks.
            self._write_snapshot(handler.model.id, position, state, frees)
            self._has_unsaved_rows = False

    def _store_ledger(self, frees: int = 0) -> None:
        if self.ledger.position > self.journal.snapshots(LEDGERS).get(LEDGER, 0):
            reach = self.journal.notes().get("reach", NEVER)
            with self._writing:
                state = self.ledger.state(reach)
                self._check_nothing_lost()
            self._write_snapshot(LEDGER, state["place"]["position"], state, frees, LEDGERS)

    def _write_snapshot(self, *arguments: Any) -> None:
        try:
            self.journal.write_snapshot(*arguments)
        except OSError as error:
            raise UserError(f"Cannot write a snapshot: {error}.") from error
