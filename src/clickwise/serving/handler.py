"""One model at work: it answers predictions and auctions, and checks events. It knows no journal."""

import copy
import random
import secrets
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, Self

import msgspec
import numpy as np

from clickwise.api.model import Model
from clickwise.auction.gsp import run_auction
from clickwise.errors import UserError
from clickwise.features.layout import NO_POSITION
from clickwise.retrieval.catalogue import CANDIDATES, CUT_OFF, Catalogue
from clickwise.schema.roles import VALUE_SEPARATOR, position_name
from clickwise.schema.times import iso_time
from clickwise.serving.journal.entries import CELL_END, Entry, Page
from clickwise.serving.lookups import Watched, fill, has_gaps, side_tables
from clickwise.serving.online_model import OnlineModel
from clickwise.serving.parser import RequestParser
from clickwise.serving.schemas import Kind

Reply = dict[str, Any]
Request = Mapping[str, Any] | bytes
# A page to score, and what turns its ads' probabilities into the reply.
Job = tuple[Page, Callable[[list[float]], Reply]]
OWNERS = ("ad", "campaign", "advertiser")
SLOTS_WITHOUT_POSITIONS = (1, 2, 3)


@dataclass(frozen=True)
class AuctionSettings:
    """How auctions are run. `ads` is the catalogue's path, and `randomize` the share of pages to shuffle."""

    ads: Any = None
    candidates: int = CANDIDATES
    relevance: float = CUT_OFF
    randomize: float = 0.0


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    raise UserError(f"A request holds JSON values and datetimes, not a {type(value).__name__}.")


def as_body(request: Request) -> bytes:
    return request if isinstance(request, bytes) else msgspec.json.encode(request, enc_hook=_plain)


class RequestHandler:
    def __init__(
        self, model: Model, online_model: OnlineModel, kinds: Mapping[str, Kind], auction_settings: AuctionSettings
    ) -> None:
        self.model, self.online_model, self.auction_settings = model, online_model, auction_settings
        config = model.config.log
        self.parser = RequestParser(config, kinds)
        self._tables = Watched([table.path for table in config.tables], partial(side_tables, config))
        self._catalogue = Watched(
            [auction_settings.ads] if isinstance(auction_settings.ads, str) else [],
            lambda: None if auction_settings.ads is None else Catalogue(auction_settings.ads, config, model.matching),
        )
        # A request is completed only as far as scoring and the auction need. The journal gets all that is known.
        self._needed = {*model.layout.fields, *OWNERS, "placement", "bid", *(t.key for t in self._tables.value)}
        self._random = random.Random()
        self._slots = lru_cache(256)(self._name_slots)

    @property
    def catalogue(self) -> Catalogue | None:
        return self._catalogue.value

    @property
    def has_stale_files(self) -> bool:
        return self._catalogue.is_stale or self._tables.is_stale

    def refresh(self) -> None:
        """Reload the catalogue and the side tables if their files have changed."""
        self._catalogue.refresh()
        self._tables.refresh()

    def scratch(self) -> Self:
        """A handler with a copy of the model's saved state, and this one's catalogue. `play` moves that state."""
        handler = copy.copy(self)
        handler.online_model = OnlineModel(self.model)
        return handler

    def play(self, events: Sequence[Mapping[str, Any]]) -> None:
        """Fold events without a journal. Only for a `scratch` handler, and from one thread at a time."""
        self.online_model.fold(self.entries(as_body({"events": events}))[0])

    def entries(self, body: bytes) -> tuple[list[Entry], int]:
        entries, count = self.parser.events(body, needs_ad="ad" in self.model.layout.fields)
        for entry in entries:
            if isinstance(entry, Page):
                self._complete(entry, self.parser.kinds)
        return entries, count

    def join_tables(self, page: Page) -> None:
        """Each field is looked up once, so that a page in the journal stays the same when a table changes."""
        if tables := self._tables.value:
            for table in tables:
                table.fill(page, self.parser.kinds)
            page.looked_up = tuple(field for table in tables for field in table.fields)

    def ask(self, kind: str, request: Request) -> Reply:
        """The reply to one "predict" or "auction" request."""
        (reply,) = self.answer([(kind, as_body(request))])
        if isinstance(reply, UserError):
            raise reply
        return reply

    def answer(self, requests: Sequence[tuple[str, bytes]]) -> list[Reply | UserError]:
        """Requests are scored in one pass, which saves time and changes no score."""
        jobs: list[Job | UserError] = []
        for kind, body in requests:
            try:
                request = self.parser.decode(kind, body)
                jobs.append(self._prediction(request) if kind == "predict" else self._auction(request))
            except UserError as error:
                jobs.append(error)
        pages = [job[0] for job in jobs if isinstance(job, tuple) and job[0].count]
        pclicks, stop = self.online_model.score(pages).pclick.tolist() if pages else [], 0
        replies: list[Reply | UserError] = []
        for job in jobs:
            if isinstance(job, tuple):
                start, stop = stop, stop + job[0].count
                replies.append(job[1](pclicks[start:stop]))
            else:
                replies.append(job)
        return replies

    def _complete(self, page: Page, wanted: Container[str]) -> Page:
        catalogue = self._catalogue.value
        if catalogue is not None and (gaps := [f for f in catalogue.fields if f in wanted and has_gaps(page, f)]):
            fill(page, gaps, list(map(catalogue.fields_of, page.cells("ad"))), self.parser.kinds)
        self.join_tables(page)
        return page

    def _prediction(self, request: Any) -> Job:
        page = self._complete(self.parser.page(request), self._needed)
        order = page.display_order()

        def reply(pclicks: list[float]) -> Reply:
            if order:
                pclicks = [pclick for _, pclick in sorted(zip(order, pclicks, strict=True))]
            return {"pclick": pclicks, "model": self.model.id}

        return page.take(order) if order else page, reply

    def _auction(self, request: Any) -> Job:
        if clash := {"price", "pclick"}.intersection(self.model.layout.fields):
            raise UserError(f"An auction sets '{min(clash)}', which is a feature of this model. Give it another name.")
        excluded: dict[str, set[str]] = {}
        if request.exclude:
            lists = request.exclude if isinstance(request.exclude, dict) else {"ads": request.exclude}
            for name, ids in lists.items():
                owner = name.removesuffix("s")
                excluded.setdefault(owner, set()).update(filter(None, (self.parser.text(owner, id_) for id_ in ids)))
        page, notes, dropped = self._select(request, excluded) if request.ads is None else self._sent(request, excluded)
        page.positions = None
        slots = self._slots(request.slots, page.shared.get("placement"))
        return page, partial(self._run_auction, request, page, slots, notes, dropped)

    def _select(self, request: Any, excluded: dict[str, set[str]]) -> tuple[Page, list[str], list[tuple[str, str]]]:
        catalogue = self._catalogue.value
        if catalogue is None:
            raise UserError("'ads' is missing, and the server has no catalogue to select from. Start it with --ads.")
        if not (query := self.parser.page(request, 0).shared.get("query")):
            raise UserError("'query' is missing, and ads are selected by it. Give it, or send 'ads'.")
        barred = {f"exclude_{owner}s": ids for owner, ids in excluded.items()}
        limit, cut_off = self.auction_settings.candidates, self.auction_settings.relevance
        found = catalogue.select(query, limit=limit, cut_off=cut_off, explain=request.explain, **barred)
        page = self.parser.page(request, len(found.ads))
        fill(page, catalogue.fields, found.ads, self.parser.kinds)
        self.join_tables(page)
        return page, found.notes, found.dropped

    def _sent(self, request: Any, excluded: dict[str, set[str]]) -> tuple[Page, list[str], list[tuple[str, str]]]:
        page = self._complete(self.parser.page(request), self._needed)
        if not page.count:
            return page, [], []
        if has_gaps(page, "ad"):
            raise UserError(f"ads[{page.cells('ad').index('')}] has no 'ad', and an auction needs each ad's id.")
        barred = {
            at: owner for owner, ids in excluded.items() for at, id_ in enumerate(page.cells(owner)) if id_ in ids
        }
        if has_gaps(page, "bid") or min(page.numbers["bid"]) < 0:  # type: ignore[type-var,operator]
            for at, bid in enumerate(page.numbers.get("bid") or [None] * page.count):
                if (bid is None or bid < 0) and at not in barred:
                    raise UserError(f"ads[{at}] needs a 'bid' of 0 or more.")
        if not barred:
            return page, [], []
        dropped = [(ad, f"excluded: by its {barred[at]} id") for at, ad in enumerate(page.cells("ad")) if at in barred]
        return page.take([at for at in range(page.count) if at not in barred]), [], dropped

    def _name_slots(self, slots: tuple[str | int, ...] | None, placement: str | None) -> dict[int, str | int]:
        """Each slot's position, and its name as the request spelt it. By default, those that training saw."""
        if slots is None:
            known = self.model.layout.slots
            placement = known[self.online_model.stream.fold.encoder.slot(placement, None)][0]
            positions = [position for name, position in known if name == placement and position != NO_POSITION]
            return {position: position_name(position) for position in positions or SLOTS_WITHOUT_POSITIONS}
        named: dict[Any, str | int] = {self.parser.position(slot): slot for slot in slots}
        if len(named) < len(slots) or None in named:
            raise UserError("'slots' has an empty position, or one twice.")
        return named

    def _run_auction(
        self,
        request: Any,
        page: Page,
        slots: dict[int, str | int],
        notes: list[str],
        dropped: list[tuple[str, str]],
        pclicks: list[float],
    ) -> Reply:
        texts = {field: joined.split(CELL_END) for field, joined in page.texts.items()} if page.count else {}
        ads, advertisers = texts.get("ad") or page.cells("ad"), texts.get("advertiser") or page.cells("advertiser")
        bids: Any = page.numbers.get("bid", ())
        is_shuffled = self._random.random() < self.auction_settings.randomize
        outcome = run_auction(
            ads[: page.count],
            advertisers[: page.count],
            bids,
            pclicks,
            list(slots),
            request.threshold,
            request.reserve,
            one_per_advertiser=request.one_per_advertiser,
            shuffle=self._random if is_shuffled else None,
            explain=request.explain,
        )
        page.numbers.pop("randomized", None)
        shown: list[Reply] = []
        for at, position, price in zip(outcome.winners, outcome.positions, outcome.prices, strict=True):
            ad: Reply = {field: cells[at] for field, cells in texts.items() if cells[at]}
            for field, numbers in page.numbers.items():
                if numbers[at] is not None:
                    ad[field] = numbers[at]
            ad["position"], ad["pclick"], ad["price"] = slots[position], pclicks[at], price
            shown.append(ad)
        reply: Reply = {"type": "page", "page": page.page or secrets.token_hex(12), "time": iso_time(page.time)}
        reply |= page.shared
        reply["model"], reply["randomized"], reply["ads"] = self.model.id, is_shuffled, shown
        for field in self.parser.multi:
            for part in (reply, *shown):
                if field in part:
                    part[field] = part[field].split(VALUE_SEPARATOR)
        if outcome.reasons is not None:
            reasons = [f"{reason}; {note}" for reason, note in zip(outcome.reasons, notes, strict=False)]
            candidates = zip(ads, bids, pclicks, reasons or outcome.reasons, strict=False)
            reply["explain"] = [{"ad": ad, "bid": bid, "pclick": p, "reason": why} for ad, bid, p, why in candidates]
            reply["explain"] += [{"ad": ad, "reason": why} for ad, why in dropped]
        return reply
