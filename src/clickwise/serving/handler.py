"""One model at work: it answers predictions and auctions, and checks events. It knows no journal."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import msgspec
import numpy as np

from clickwise.api.model import Model
from clickwise.errors import UserError
from clickwise.schema.money import MICROS
from clickwise.schema.roles import DAY
from clickwise.schema.times import now
from clickwise.serving.auctioneer import Auctioneer, Job, Reply
from clickwise.serving.candidates import AuctionSettings, CandidateFinder
from clickwise.serving.journal.entries import Click, Conversion, Entry, Page
from clickwise.serving.lookups import Lookups
from clickwise.serving.online_model import OnlineModel
from clickwise.serving.parser import Doubtful, RequestParser
from clickwise.serving.schemas import Kind
from clickwise.serving.scoring_passes import Outputs
from clickwise.serving.spend.ledger import Ledger
from clickwise.serving.spend.pacing import Pacer, utc_offset

Request = Mapping[str, Any] | bytes


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise UserError(f"A request holds JSON values and datetimes, not a {type(value).__name__}.")


def as_body(request: Request) -> bytes:
    return request if isinstance(request, bytes) else msgspec.json.encode(request, enc_hook=_plain)


def only(replies: Iterable[Reply | UserError]) -> Reply:
    (reply,) = replies
    if isinstance(reply, UserError):
        raise reply
    return reply


class RequestHandler:
    def __init__(
        self,
        model: Model,
        online_model: OnlineModel,
        kinds: Mapping[str, Kind],
        auction_settings: AuctionSettings,
        ledger: Ledger,
        vector_sizes: Mapping[str, int] | None = None,
    ) -> None:
        self.model, self.online_model, self.pacer = model, online_model, Pacer(ledger, model)
        self._outputs = model.outputs
        self.vector_sizes = vector_sizes or model.layout.vector_sizes
        self.parser = RequestParser(model.config.log, kinds, self.vector_sizes)
        self.lookups = Lookups(model, kinds, auction_settings.ads, auction_settings.languages)
        self.auctioneer = Auctioneer(model, CandidateFinder(self.parser, self.lookups, self.pacer, auction_settings))

    def with_settings(self, **changes: Any) -> Self:
        """A handler that runs its auctions otherwise, from the same state."""
        handler, settings = copy.copy(self), replace(self.auctioneer.settings, **changes)
        handler.auctioneer = Auctioneer(self.model, CandidateFinder(self.parser, self.lookups, self.pacer, settings))
        return handler

    def accepting(self, other: Self) -> Self:
        """A handler that also takes the fields of a model that has just joined."""
        handler = copy.copy(self)
        handler.vector_sizes = {**other.vector_sizes, **self.vector_sizes}
        handler.parser = RequestParser(
            self.model.config.log, {**other.parser.kinds, **self.parser.kinds}, handler.vector_sizes
        )
        return handler.with_settings()

    def scratch(self) -> Self:
        """A handler with a copy of the model's saved state, which `play` moves. Its auctions are never shuffled."""
        handler = self.with_settings(randomize=0, is_trial=True)
        handler.online_model = OnlineModel(self.model)
        return handler

    def warm(self) -> None:
        """Load every kernel that a request or an event needs. Nothing changes."""
        self.online_model.warm()
        self.parser.decode("auction", b"{}")
        page = Page("p", now(), 1, {"ad": "a", "user": "u"}, {}, {"price": [1.0]}, budgets=[MICROS])
        ledger = Ledger()
        ledger.fold([page, Click(page.page, page.time, "a"), Conversion(page.page, page.time, "a", None, DAY)])
        ledger.are_charged([1])
        ledger.days[page.time // DAY].accounts.living(1, 0)
        self.lookups.add_budgets([page])
        self.auctioneer.finder.warm(page)

    def play(self, events: Sequence[Mapping[str, Any]]) -> None:
        """Fold events without a journal. Only for a `scratch` handler, and from one thread at a time."""
        self.online_model.fold(self.entries(as_body({"events": events}))[0])

    def entries(self, body: bytes, others: Sequence[Lookups] = ()) -> tuple[list[Entry], int]:
        """`others` are those of other models that will fold the entries."""
        entries, count = self.parser.events(body, needs_ad="ad" in self.model.layout.fields)
        pages = [entry for entry in entries if isinstance(entry, Page)]
        for lookups in (*others, self.lookups):
            lookups.complete(pages, to_journal=True)
        for page in pages:
            page.utc_offset = utc_offset(self.pacer.zone, page.time)
            page.whole.clear()
        self.lookups.add_budgets(pages)
        return self.online_model.vectors.set_apart(entries), count

    def fold(self, entries: Sequence[Entry]) -> None:
        for entry in entries if self.model.config.log.tables else ():  # Another model may have journalled it.
            if isinstance(entry, Page):
                self.lookups.join_tables(entry)
        self.online_model.fold(entries)

    def ask(self, kind: str, request: Request) -> Reply:
        """The reply to one "predict" or "auction" request."""
        return only(self.answer([(kind, as_body(request))]))

    def answer(self, requests: Sequence[tuple[str, bytes]]) -> Iterator[Reply | UserError]:
        """Requests are scored in one pass, which saves time and changes no score.

        Each reply is given as soon as it is ready, so that its client need not wait while the requests are freed.
        """
        jobs: list[Job | UserError] = []
        for kind, body in requests:
            try:
                job_of = self._prediction if kind == "predict" else self.auctioneer.job
                jobs.append(job_of(*self.parser.decode(kind, body)))
            except UserError as error:
                jobs.append(error)
        pages = [job[0] for job in jobs if isinstance(job, tuple) and job[0].count]
        scores, stop = self.online_model.score(pages) if pages else {name: [] for name in self._outputs}, 0
        for job in jobs:
            if isinstance(job, tuple):
                start, stop = stop, stop + job[0].count
                yield job[1]({name: scores[name][start:stop] for name in self._outputs})
            else:
                yield job

    def _prediction(self, request: Any, doubtful: Doubtful) -> Job:
        self.lookups.complete([page := self.parser.page(request, doubtful)])
        order = page.display_order()

        def reply(scores: Outputs) -> Reply:
            if order:
                scores = {
                    name: [score for _, score in sorted(zip(order, each, strict=True))] for name, each in scores.items()
                }
            return scores | {"model": self.model.id}

        return page.take(order) if order else page, reply
