"""Choosing the catalogue's ads that suit a query, or a topic."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from clickwise.events.text import caseless
from clickwise.retrieval.ads import RUNS
from clickwise.retrieval.cells import Cells
from clickwise.retrieval.eligibility import Eligibility, Occasion, Rules, best_rows
from clickwise.retrieval.expansion import Expansions
from clickwise.retrieval.index import BROAD, KIND, LANGUAGE, MATCH_TYPES, KeywordIndex
from clickwise.retrieval.languages import ENGLISH
from clickwise.retrieval.lift import Lift
from clickwise.retrieval.ranking import Offers, ranked
from clickwise.retrieval.relevance import Relevance
from clickwise.retrieval.terms import Query, Texts, ad_words, hashed_stems, joined_texts, terms_of, words_of_each

CANDIDATES, CUT_OFF = 50, 0.15
# So many matches are judged for each candidate that is wanted, and so many times more if budgets hold most back.
JUDGED_PER_CANDIDATE, DEEPER = 5, 3


def _choose_first(rows: np.ndarray, order: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
    return order[:limit], order[:0]


class Wish(NamedTuple):
    """At most `limit` ads, whose relevance reaches `cut_off`."""

    limit: int = CANDIDATES
    cut_off: float = CUT_OFF
    explain: bool = False
    expand: bool = True
    # Given rows, places among them in order, and the limit: the places that are chosen, and those held back meanwhile.
    choose: Callable[[np.ndarray, np.ndarray, int], tuple[np.ndarray, np.ndarray]] = _choose_first
    why_held: Callable[[int], str] = str


class Selection(NamedTuple):
    """`notes` go with the `rows`, and `dropped` pairs other ads' ids with reasons, if `explain` was asked for."""

    rows: np.ndarray
    notes: list[str]
    dropped: list[tuple[str, str]]


class Selector:
    """Over rows that are given best first, with the `_bid` that each usually makes."""

    def __init__(self, rows: pl.DataFrame, eligibility: Eligibility, cells: Cells, state: dict) -> None:
        self._eligibility, self._cells = eligibility, cells
        bids, kinds = rows["_bid"].to_numpy().astype(float), rows[KIND].to_numpy().astype(np.int8)
        self._offers = Offers(bids, kinds, eligibility.rules.owners)
        ads = rows.with_row_index("number").drop_nulls("ad")
        self._index = KeywordIndex(ads.drop_nulls("keyword"))
        self._by_keyword = eligibility.rules.take(self._index.numbers)
        self._index_topics(ads)
        self._languages = rows[LANGUAGE].unique().sort().to_list()
        self._language_at = rows[LANGUAGE].cast(pl.Enum(self._languages)).to_physical().to_numpy().astype(np.int16)
        own, learned = self._texts(rows)
        self._relevance = Relevance(self._language_at, own, Lift(learned, state.get("relevance")))
        self._expansions = Expansions(state.get("pairs"))
        self._translations = {language: self._translate(ads, language) for language in self._index.languages}
        running = ads.filter(RUNS)["keyword"].head(1000).drop_nulls()
        self.sample_keywords = tuple(running.unique(maintain_order=True).head(6))
        query = Query("compile the kernels")
        self.by_query(query, eligibility.occasion(query, 0, ("",) * len(eligibility.targeted), {}), Wish())

    def _index_topics(self, ads: pl.DataFrame) -> None:
        """A cell may name several topics."""
        cells = ads["topic"] if "topic" in ads.columns else pl.repeat(None, len(ads), dtype=pl.String, eager=True)
        distinct = cells.drop_nulls().unique().to_list()
        topics = [list({caseless(topic.strip()) for topic in (cell, *re.split("[;|\x1f]", cell))}) for cell in distinct]
        each = pl.DataFrame({"cell": distinct, "topic": topics}, {"cell": pl.String, "topic": pl.List(pl.String)})
        found = ads.select("number", cell=cells).join(each.explode("topic"), on="cell").sort("topic", "number")
        spans = found.with_row_index().group_by("topic").agg(start=pl.min("index"), stop=pl.max("index") + 1)
        self._topics = {topic: span for topic, *span in spans.iter_rows()}
        self._by_topic = self._eligibility.rules.take(found["number"].to_numpy())

    def _texts(self, rows: pl.DataFrame) -> tuple[Texts, Texts]:
        """In their own languages, and with English stems."""
        words = {each: ad_words(rows.filter(pl.col(LANGUAGE) == each)) for each in self._languages or [ENGLISH]}
        spans, terms = joined_texts([part.stemmed(language, np.uint32) for language, part in words.items()])
        own = Texts(spans[np.argsort(np.argsort(self._language_at, kind="stable"))], terms)
        if [*words] == [ENGLISH]:
            return own, own
        return own, Texts(
            own.spans, np.concatenate([part.stemmed(ENGLISH, np.uint32).terms for part in words.values()])
        )

    def _translate(self, ads: pl.DataFrame, language: str) -> dict[int, list[int]] | None:
        """Expansions are learned as English stems. This gives the stems that those words have in a language."""
        if language == ENGLISH:
            return None
        keywords = ads.filter(pl.col(LANGUAGE) == language, pl.col(KIND) == BROAD)["keyword"]
        words = words_of_each(keywords).vocabulary
        learned, own = (hashed_stems(words, each) for each in (ENGLISH, language))
        pairs = pl.DataFrame({"learned": learned, "own": own}).filter(np.isin(learned, self._expansions.targets))
        return dict(pairs.unique().group_by("learned").agg("own").iter_rows())

    def by_query(self, query: Query, occasion: Occasion, wish: Wish) -> Selection:
        words = query.terms()[0].words
        if not words:
            return Selection(np.empty(0, np.int32), [], [])
        learned = self._expansions.of(words) if wish.expand else []
        expansions = {
            language: learned if own is None else [stem for term in learned for stem in own.get(term, ())]
            for language, own in self._translations.items()
        }

        def relevance(rows: np.ndarray) -> np.ndarray:
            return self._relevance.score([query.terms(each)[0].words for each in self._languages], words, rows)

        def match(row: int) -> str:
            (keyword,), language = self._column(np.array([row]), "keyword"), self._languages[self._language_at[row]]
            lacking = {*terms_of(keyword, language).tolist()}.difference(*(t.held for t in query.terms(language)))
            how = " through query expansion" * bool(lacking.intersection(expansions[language]))
            return f"{MATCH_TYPES[self._offers.kinds[row]]} match of '{keyword}'{how}"

        return self._select(self._by_keyword, self._index.ranges(query, expansions), occasion, wish, relevance, match)

    def by_topic(self, topic: str, occasion: Occasion, wish: Wish) -> Selection:
        ranges = np.array(self._topics.get(caseless(topic), ()), np.int32).reshape(-1, 2)
        return self._select(
            self._by_topic, ranges, occasion, wish, lambda rows: np.ones(len(rows)), lambda _: "its topic is the page's"
        )

    def _select(
        self,
        rules: Rules,
        ranges: np.ndarray,
        occasion: Occasion,
        wish: Wish,
        relevance_of: Callable[[np.ndarray], np.ndarray],
        match: Callable[[int], str],
    ) -> Selection:
        for depth in (JUDGED_PER_CANDIDATE * wish.limit * times for times in (1, DEEPER)):
            rows, barred = best_rows(rules, occasion, ranges, depth)
            relevance = relevance_of(rows)
            chosen, held = wish.choose(rows, ranked(self._offers, rows, relevance, wish.cut_off), wish.limit)
            if len(rows) < depth or not len(held) or 4 * len(chosen) >= wish.limit:
                break
        if not wish.explain:
            return Selection(rows[chosen], [], [])

        def note(at: int) -> str:
            return f"{match(rows[at])}, relevance {relevance[at]:.2f}"

        ads, barred_ads = (self._column(each, "ad") for each in (rows, barred[:, 0]))
        each_barred = zip(barred_ads, barred.tolist(), strict=True)
        reasons = {ad: self._eligibility.explain(row, reason, occasion) for ad, (row, reason) in each_barred}
        for at in np.argsort(relevance, kind="stable").tolist():
            if relevance[at] < wish.cut_off:
                reason = f"not relevant: {note(at)}, under the cut-off of {wish.cut_off:g}"
            else:
                reason = f"too many candidates: {note(at)}, not among the best {wish.limit}"
            reasons[ads[at]] = reason
        reasons |= {ads[at]: wish.why_held(int(rows[at])) for at in held}
        for at in chosen:
            del reasons[ads[at]]
        return Selection(rows[chosen], [note(at) for at in chosen], list(reasons.items()))

    def _column(self, rows: np.ndarray, field: str) -> Sequence[str]:
        return self._cells.take(rows, [field])[field]
