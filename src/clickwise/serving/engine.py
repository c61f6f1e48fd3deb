"""The server without HTTP."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import msgspec

from clickwise.api.model import Location, Model, load
from clickwise.errors import UserError
from clickwise.events.text import hash_ids
from clickwise.retrieval.languages import ENGLISH, language_codes
from clickwise.retrieval.selection import CANDIDATES, CUT_OFF
from clickwise.schema.money import MAX_MONEY
from clickwise.schema.roles import DAY, SESSION_MARK
from clickwise.schema.times import iso_time
from clickwise.schema.values import quoted
from clickwise.serving import rollbacks
from clickwise.serving.auctioneer import Reply
from clickwise.serving.candidates import AuctionSettings
from clickwise.serving.challengers import Challengers
from clickwise.serving.experiments import SHARE
from clickwise.serving.handler import Request, RequestHandler, as_body, only
from clickwise.serving.journal.backends import open_journal
from clickwise.serving.journal.entries import Forget
from clickwise.serving.maintenance import Maintenance
from clickwise.serving.replica import Replica
from clickwise.serving.spend.days import NAMES
from clickwise.serving.spend.report import spend_table
from clickwise.system.progress import logger
from clickwise.system.scratch import scratch_folder

RETENTION_DAYS, SNAPSHOT_SECONDS = 14.0, 300.0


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
        language: str | Sequence[str] = ENGLISH,
        expansion: bool = True,
        reserve: float = 0.0,
        challenger: Model | Location | None = None,
        share: float = SHARE,
        challenger_reserve: float | None = None,
        challenger_threshold: float | None = None,
        retention_days: float = RETENTION_DAYS,
        snapshot_seconds: float = SNAPSHOT_SECONDS,
        allow_event_loss: bool = False,
    ) -> None:
        if not (retention_days >= 1 and snapshot_seconds > 0 and candidates >= 1 and 0 <= randomize <= 1):
            raise UserError("Retention and candidates are 1 or more, the snapshot interval over 0, randomize 0 to 1.")
        if not relevance >= 0:
            raise UserError("The least relevance is a number, 0 or more.")
        if not 0 <= reserve <= MAX_MONEY:
            raise UserError(f"The reserve is an amount from 0 to {MAX_MONEY:,.0f}.")
        ads = os.fspath(ads) if isinstance(ads, os.PathLike) else ads
        settings = AuctionSettings(ads, candidates, relevance, randomize, language_codes(language), expansion, reserve)
        path, model = _loaded(model)
        with ExitStack() as opened:
            self._is_temporary = data is None and redis is None
            if self._is_temporary:
                data = opened.enter_context(scratch_folder())
            self.journal = open_journal(data, redis, allow_event_loss=allow_event_loss)
            opened.callback(self.journal.close)
            path, model = rollbacks.stand_in(self.journal, model, _loaded) or (path, model)
            self.replica = Replica(model, path, self.journal, settings, catch_up)
            self._challengers = Challengers(self.replica, _loaded)
            try:
                self._challengers.follow_note()
            except UserError as error:
                logger.warning("%s Serving without the challenger.", error)
            asked = {"share": share, "reserve": challenger_reserve, "threshold": challenger_threshold}
            if (challenger, challenger_reserve, challenger_threshold) != (None, None, None):
                self._challengers.start(challenger, asked, is_option=True)
            self._opened = opened.pop_all()
        self._maintenance = Maintenance(self.replica, self._challengers, retention_days * DAY, snapshot_seconds)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def model(self) -> Model:
        return self.replica.model

    @property
    def handler(self) -> RequestHandler:
        return self.replica.handler

    def predict(self, request: Request) -> Reply:
        return self.ask("predict", request)

    def auction(self, request: Request) -> Reply:
        return self.ask("auction", request)

    def ask(self, kind: str, request: Request) -> Reply:
        return only(self.replica.arms.answer([(kind, as_body(request))]))

    def events(self, events: Sequence[Mapping[str, Any]] | Request) -> Reply:
        """Journal and fold a batch, whole or not at all. After an `UnavailableError`, send it again."""
        entries, count = self.replica.arms.entries(
            as_body(events if isinstance(events, bytes | Mapping) else {"events": events})
        )
        if entries:
            self.replica.record(entries)
        return {"accepted": count}

    def spend(self, /, since: str | None = None, until: str | None = None, **owners: str) -> Reply:
        """A row for each day and ad. `advertiser`, `campaign` or `ad` keep those with that id."""
        if unknown := owners.keys() - {*NAMES}:
            raise UserError(f"Spend is chosen by since, until, {', '.join(NAMES)}, and not by {quoted(min(unknown))}.")
        zone = self.model.config.log.time_zone
        table = spend_table(self.replica.ledger, zone, since, until).filter(True, **owners)
        return {"time_zone": zone, "rows": table.cast({"day": str}).to_dicts()}

    def forget(self, user: str | int) -> Reply:
        """Delete a user, here, on every replica, and in every model that is loaded later."""
        return self._forget("user", user, "")

    def forget_session(self, session: str | int) -> Reply:
        """Delete the history that a session had as the stand-in for a user, as `forget` does a user's."""
        return self._forget("session", session, SESSION_MARK)

    def _forget(self, role: str, id_: str | int, mark: str) -> Reply:
        if not (name := self.handler.parser.text(role, id_)):
            raise UserError(f"The {role}'s id is empty, or stands for an unknown {role}.")
        self.replica.record([Forget(int(hash_ids([mark + name])[0]), self.handler.online_model.latest)])
        return {"deleted": name}

    def swap(self, model: Model | Location) -> Reply:
        """Serve another model, once it has caught up with the journal. If it is refused, nothing changes."""
        self.journal.notes()  # If it is away, say so before the model is read.
        path, model = _loaded(model)
        with self.replica.tending:
            experiment = self.replica.arms.experiment
            self.replica.swap(model, path)
            if experiment and not self.replica.arms.experiment:  # It was promoted.
                self._challengers.end(experiment)
        logger.info("Serving model %s.", model.id)
        return self.describe()

    def challenge(self, model: Model | Location | None = None, **settings: Any) -> Reply:
        """Start an A/B test, with a `share`, and perhaps the challenger's own `reserve`, `threshold` or `salt`."""
        self._challengers.start(model, settings)
        return self.describe()

    def end_challenge(self) -> Reply:
        self._challengers.end(self.replica.arms.experiment)
        return self.describe()

    def describe(self) -> Reply:
        model, path = self.model, self.replica.path
        cut_off = None if model.cut_off is None else iso_time(model.cut_off)
        facts = {"model": model.id, "name": model.name, "path": path and str(path), "cut_off": cut_off}
        _, challenger, experiment = self.replica.arms
        asked = challenger and experiment and {"model": challenger.model.id} | msgspec.structs.asdict(experiment.asked)
        return facts | {
            "challenger": asked,
            "fields": (*model.layout.fields, *model.layout.vectors),
            "label_window": model.layout.label_window,
        }

    def maintain(self) -> None:
        """Take a snapshot, then trim the journal and remove deleted users from it. This also runs by itself."""
        self._maintenance.run()

    def close(self) -> None:
        """Stop, with a snapshot so that the next start is quick."""
        if self._maintenance.stopping.is_set():
            return
        self._maintenance.stop()
        with self.replica.tending, self._opened:
            try:
                for handler in () if self._is_temporary else self.replica.arms.handlers:
                    self.replica.snapshot(handler, only_if_new=True)
            except UserError as error:
                logger.warning("No last snapshot was taken, and no event is lost. %s", error)


def _loaded(model: Model | Location) -> tuple[Path | None, Model]:
    if isinstance(model, Model):
        return None, model
    return Path(model).absolute(), replace(load(model), kept={})  # Only `update` needs that sample.
