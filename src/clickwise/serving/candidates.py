"""An auction's candidates: selected from the catalogue or sent by the caller, and held to the catalogue's controls."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from clickwise.errors import UserError
from clickwise.retrieval.catalogue import Catalogue
from clickwise.retrieval.eligibility import Occasion
from clickwise.retrieval.languages import ENGLISH
from clickwise.retrieval.selection import CANDIDATES, CUT_OFF, Wish
from clickwise.retrieval.terms import Query
from clickwise.schema.times import now
from clickwise.schema.values import plain_text
from clickwise.serving.journal.entries import Page
from clickwise.serving.lookups import Lookups, fill, gaps_in
from clickwise.serving.parser import Doubtful, RequestParser
from clickwise.serving.screening import Limits, limits_of, screen, within_budgets
from clickwise.serving.spend.pacing import Pace, Pacer

Excluded = dict[str, set[str]]


@dataclass(frozen=True)
class AuctionSettings:
    """How auctions are run. `ads` is the catalogue's path, and `randomize` the share of pages to shuffle."""

    ads: Any = None
    candidates: int = CANDIDATES
    relevance: float = CUT_OFF
    randomize: float = 0.0
    languages: tuple[str, ...] = (ENGLISH,)
    expansion: bool = True
    reserve: float = 0.0
    threshold: float = 0.0
    is_trial: bool = False  # Its requests' times are made up, so dates and budgets go by the clock.


class Candidates(msgspec.Struct, gc=False):
    page: Page
    sent: Container[bytes | None] = ()  # The request's own vectors, which the reply must bring back as an event.
    notes: Sequence[str] = ()  # Why each was selected.
    dropped: Sequence[tuple[str, str]] = ()  # Other ads, and why they were not.
    limits: Limits | None = None  # If the catalogue has any terms.


class CandidateFinder:
    def __init__(self, parser: RequestParser, lookups: Lookups, pacer: Pacer, settings: AuctionSettings) -> None:
        self.parser, self.lookups, self.pacer, self.settings = parser, lookups, pacer, settings

    def find(self, request: Any, doubtful: Doubtful) -> Candidates:
        excluded: Excluded = {}
        if request.exclude:
            lists = request.exclude if isinstance(request.exclude, dict) else {"ads": request.exclude}
            for name, ids in lists.items():
                owner = name.removesuffix("s")
                texts = (self.parser.text(owner, id_, doubtful) for id_ in ids)
                excluded.setdefault(owner, set()).update(filter(None, texts))
        find = self._select if request.ads is None else self._screen
        return find(request, doubtful, self.lookups.catalogue.value, excluded)

    def warm(self, page: Page) -> None:
        """A catalogue may get its first control at any reload, so this loads their kernels whatever it has."""
        if (catalogue := self.lookups.catalogue.value) is not None:
            pace = self.pacer.at(page.time, 0)
            screen(catalogue, page, self._occasion(catalogue, page, None, {}), pace, explain=False)
            limits_of(catalogue, rows := catalogue.rows_of([]), pace)
            within_budgets(Wish(), catalogue, pace).choose(rows, rows.argsort(), 0)

    def _time(self, page: Page) -> int:
        return now() if self.settings.is_trial else page.time

    def _pace(self, request: Any, page: Page) -> Pace:
        return self.pacer.at(self._time(page), max(request.reserve, self.settings.reserve))

    def _occasion(self, catalogue: Catalogue, page: Page, query: Query | None, excluded: Excluded) -> Occasion:
        context = [
            (plain_text(page.numbers[field][0]) or "") if field in page.numbers else page.first(field)
            for field in catalogue.eligibility.targeted
        ]
        return catalogue.eligibility.occasion(query, self._time(page), tuple(context), excluded)

    def _select(self, request: Any, doubtful: Doubtful, catalogue: Catalogue | None, excluded: Excluded) -> Candidates:
        if catalogue is None:
            raise UserError("'ads' is missing, and the server has no catalogue to select from. Start it with --ads.")
        top = self.parser.page(request, doubtful, 1)
        text, topic = top.shared.get("query"), top.shared.get("topic")
        if not (text or topic):
            raise UserError("'query' is missing, and ads are selected by it. Give it or a 'topic', or send 'ads'.")
        if catalogue.selector is None or (needed := "keyword" if text else "topic") not in catalogue.fields:
            needed = "keyword" if text else "topic"
            raise UserError(
                f"{catalogue.name} needs the columns `{needed}` and `bid` to select ads. Add them, or send `ads`."
            )
        if catalogue.eligibility.targeted:  # A table of users may know her country.
            self.lookups.join_tables(top)
        query, pace, settings = Query(text) if text else None, self._pace(request, top), self.settings
        wish = Wish(settings.candidates, settings.relevance, request.explain, settings.expansion)
        wish = within_budgets(wish, catalogue, pace) if catalogue.has_budgets else wish
        occasion, selector = self._occasion(catalogue, top, query, excluded), catalogue.selector
        found = selector.by_query(query, occasion, wish) if query else selector.by_topic(topic or "", occasion, wish)
        page = self.parser.page(request, doubtful, len(found.rows))
        sent = _vectors_in(page)
        fill(page, catalogue.columns(found.rows, catalogue.fields), self.parser.kinds)
        self.lookups.join_tables(page)
        limits = limits_of(catalogue, found.rows, pace) if catalogue.has_terms else None
        return Candidates(page, sent, found.notes, found.dropped, limits)

    def _screen(self, request: Any, doubtful: Doubtful, catalogue: Catalogue | None, excluded: Excluded) -> Candidates:
        sent = _vectors_in(page := self.parser.page(request, doubtful))
        self.lookups.complete([page])
        if not page.count:
            return Candidates(page)
        if "ad" in (gaps := gaps_in(page, ("ad", "bid"))):
            raise UserError(f"ads[{page.cells('ad').index('')}] has no 'ad', and an auction needs each ad's id.")
        limits = None
        barred: dict[int, str] = {}
        if catalogue is not None and (catalogue.has_terms or catalogue.eligibility.is_needed):
            occasion = self._occasion(catalogue, page, Query(text) if (text := page.first("query")) else None, {})
            limits, barred = screen(catalogue, page, occasion, self._pace(request, page), request.explain)
        for owner, ids in excluded.items():
            barred |= {at: f"excluded: by its {owner} id" for at, id_ in enumerate(page.cells(owner)) if id_ in ids}
        if gaps or min(page.numbers["bid"]) < 0:  # type: ignore[type-var,operator]
            for at, bid in enumerate(page.numbers.get("bid") or [None] * page.count):
                has_target = bid is None and limits and limits.goals and limits.goals[at]
                if (bid is None or bid < 0) and at not in barred and not has_target:
                    raise UserError(f"ads[{at}] needs a 'bid' of 0 or more.")
        if not barred:
            return Candidates(page, sent, (), (), limits)
        ads, kept = page.cells("ad"), [at for at in range(page.count) if at not in barred]
        dropped = [(ads[at], barred[at]) for at in sorted(barred)]
        return Candidates(page.take(kept), sent, (), dropped, limits and limits.take(kept))


def _vectors_in(page: Page) -> Container[bytes | None]:
    return {cell for cells in page.vectors.values() for cell in cells} if page.vectors else ()
