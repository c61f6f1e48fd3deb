"""An auction request from end to end: its candidates, its slots, and the page that is the reply."""

import random
import secrets
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from clickwise.api.model import Model
from clickwise.auction.gsp import run_auction
from clickwise.errors import UserError
from clickwise.events.encoder import Encoder
from clickwise.events.layout import NO_POSITION
from clickwise.retrieval.catalogue import CANDIDATES, CUT_OFF
from clickwise.schema.roles import SESSION_MARK, VALUE_SEPARATOR, position_name
from clickwise.schema.times import iso_time
from clickwise.schema.values import VECTOR_TYPE
from clickwise.serving.journal.entries import CELL_END, Page
from clickwise.serving.lookups import Lookups, fill, has_gaps
from clickwise.serving.parser import RequestParser
from clickwise.serving.schemas import LISTED_PRICE

Reply = dict[str, Any]
# A page to score, and what turns its ads' probabilities into the reply.
Job = tuple[Page, Callable[[list[float]], Reply]]
SLOTS_WITHOUT_POSITIONS = (1, 2, 3)


@dataclass(frozen=True)
class AuctionSettings:
    """How auctions are run. `ads` is the catalogue's path, and `randomize` the share of pages to shuffle."""

    ads: Any = None
    candidates: int = CANDIDATES
    relevance: float = CUT_OFF
    randomize: float = 0.0


class Candidates(NamedTuple):
    page: Page
    sent: Container[bytes | None] = ()  # The request's own vectors, which the reply must bring back as an event.
    notes: Sequence[str] = ()  # Why each was selected.
    dropped: Sequence[tuple[str, str]] = ()  # Other ads, and why they were not.


def _vectors_in(page: Page) -> set[bytes | None]:
    return {cell for cells in page.vectors.values() for cell in cells}


class Auctioneer:
    def __init__(self, model: Model, parser: RequestParser, lookups: Lookups, settings: AuctionSettings) -> None:
        self.model, self.parser, self.lookups, self.settings = model, parser, lookups, settings
        self._lists_price = "price" in model.config.log.numeric
        self._random, self._slots = random.Random(), lru_cache(256)(self._name_slots)

    def job(self, request: Any) -> Job:
        if clash := {"click_price", "pclick"}.intersection(self.model.layout.fields):
            raise UserError(f"An auction sets '{min(clash)}', which is a feature of this model. Give it another name.")
        excluded: dict[str, set[str]] = {}
        if request.exclude:
            lists = request.exclude if isinstance(request.exclude, dict) else {"ads": request.exclude}
            for name, ids in lists.items():
                owner = name.removesuffix("s")
                excluded.setdefault(owner, set()).update(filter(None, (self.parser.text(owner, id_) for id_ in ids)))
        candidates = self._select(request, excluded) if request.ads is None else self._sent(request, excluded)
        page = candidates.page
        page.positions = None
        slots = self._slots(request.slots, page.shared.get("placement"))
        return page, partial(self._run, request, candidates, slots)

    def _select(self, request: Any, excluded: dict[str, set[str]]) -> Candidates:
        catalogue = self.lookups.catalogue.value
        if catalogue is None:
            raise UserError("'ads' is missing, and the server has no catalogue to select from. Start it with --ads.")
        if not (query := self.parser.page(request, 0).shared.get("query")):
            raise UserError("'query' is missing, and ads are selected by it. Give it, or send 'ads'.")
        barred = {f"exclude_{owner}s": ids for owner, ids in excluded.items()}
        limit, cut_off = self.settings.candidates, self.settings.relevance
        found = catalogue.select(query, limit=limit, cut_off=cut_off, explain=request.explain, **barred)
        page = self.parser.page(request, len(found.ads))
        sent = _vectors_in(page)
        fill(page, catalogue.fields, found.ads, self.parser.kinds)
        self.lookups.join_tables(page)
        return Candidates(page, sent, found.notes, found.dropped)

    def _sent(self, request: Any, excluded: dict[str, set[str]]) -> Candidates:
        sent = _vectors_in(page := self.parser.page(request))
        self.lookups.complete(page)
        if not page.count:
            return Candidates(page)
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
            return Candidates(page, sent)
        dropped = [(ad, f"excluded: by its {barred[at]} id") for at, ad in enumerate(page.cells("ad")) if at in barred]
        return Candidates(page.take([at for at in range(page.count) if at not in barred]), sent, dropped=dropped)

    def _name_slots(self, slots: tuple[str | int, ...] | None, placement: str | None) -> dict[int, str | int]:
        """Each slot's position, and its name as the request spelt it. By default, those that training saw."""
        if slots is None:
            known = self.model.layout.slots
            placement = known[Encoder(self.model.layout).slot(placement, None)][0]
            positions = [position for name, position in known if name == placement and position != NO_POSITION]
            return {position: position_name(position) for position in positions or SLOTS_WITHOUT_POSITIONS}
        named: dict[Any, str | int] = {self.parser.position(slot): slot for slot in slots}
        if len(named) < len(slots) or None in named:
            raise UserError("'slots' has an empty position, or one twice.")
        return named

    def _run(self, request: Any, candidates: Candidates, slots: dict[int, str | int], pclicks: list[float]) -> Reply:
        page, sent, notes, dropped = candidates
        texts = {field: joined.split(CELL_END) for field, joined in page.texts.items()} if page.count else {}
        ads, advertisers = texts.get("ad") or page.cells("ad"), texts.get("advertiser") or page.cells("advertiser")
        bids: Any = page.numbers.get("bid", ())
        is_shuffled = self._random.random() < self.settings.randomize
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
            for field in page.vectors:
                if (cell := page.vector_cells(field)[at]) and cell in sent:
                    ad[field] = np.frombuffer(cell, VECTOR_TYPE).tolist()
            if self._lists_price:
                ad |= {LISTED_PRICE: ad["price"]} if "price" in ad else {}
                ad["click_price"] = price
            ad["position"], ad["pclick"], ad["price"] = slots[position], pclicks[at], price
            shown.append(ad)
        reply: Reply = {"type": "page", "page": page.page or secrets.token_hex(12), "time": iso_time(page.time)}
        reply |= page.shared
        if reply.get("user", "").startswith(SESSION_MARK):
            del reply["user"]
        reply["model"], reply["randomized"], reply["ads"] = self.model.id, is_shuffled, shown
        for field in self.parser.multi:
            for part in (reply, *shown):
                if field in part:
                    part[field] = part[field].split(VALUE_SEPARATOR)
        if outcome.reasons is not None:
            reasons = [f"{reason}; {note}" for reason, note in zip(outcome.reasons, notes, strict=False)]
            scored = zip(ads, bids, pclicks, reasons or outcome.reasons, strict=False)
            reply["explain"] = [{"ad": ad, "bid": bid, "pclick": p, "reason": why} for ad, bid, p, why in scored]
            reply["explain"] += [{"ad": ad, "reason": why} for ad, why in dropped]
        return reply
