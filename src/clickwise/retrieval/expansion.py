"""Query expansion: the keyword terms that people click on when they search for another word.

Clicks are counted for each pair of a query term and a keyword term. Term 0 stands for any, so the same table holds
the totals. Each clicked row is put down to the terms of its query that best foretell its keyword. A word that comes in
many kinds of query, such as `de`, is seldom among those, and counts as general.
"""

from itertools import chain, zip_longest
from typing import Any

import numpy as np
import polars as pl

from clickwise.features.hashed import CROSSED_TERMS
from clickwise.kernels.jit import inlined, kernel
from clickwise.kernels.scalar import mix, u64
from clickwise.retrieval.lift import Outcomes
from clickwise.retrieval.terms import Stems, Texts
from clickwise.state.table import find

# A term expands to another on so many clicked rows; where these are such a share of its clicks; where that is so many
# times the other's share under other queries; and where clicks reach such a share of those expected at their positions.
MIN_ROWS, MIN_SHARE, MIN_LIFT, MIN_COEC = 5, 0.05, 2, 0.5
PER_TERM, PER_QUERY = 5, 16
PAIRS_COUNTED, PAIRS_KEPT = 2_000_000, 200_000
# Old counts halve when so many new clicks come.
MEMORY = 1_000_000
# A term foretells a row if it does so nearly as well as the best. It is general unless it foretells this share of rows.
NEARLY, SPECIFIC = 0.75, 0.4
# The query's other specific terms must each lead to an expansion at least this often, against all queries.
MIN_SUPPORT = 0.5
# The first three leave out the rows whose query has the keyword term. In `votes`, a query counts as the square root of
# its clicked rows, so that no common query speaks for all.
COUNTS = ("clicks", "expected", "rows", "votes", "foretold")
PAIR = np.dtype([("key", "u8"), ("query", "u8"), ("keyword", "u8"), *((name, "f8") for name in COUNTS)])


@inlined
def _holds(terms: np.ndarray, term: Any) -> bool:
    found = False
    for other in terms:
        found |= other == term
    return found


@inlined
def _key(query_term: Any, keyword_term: Any) -> Any:
    return mix(mix(1, query_term), keyword_term) | u64(1)


@inlined
def _pair(pairs: np.ndarray, query_term: Any, keyword_term: Any) -> Any:
    return pairs[find(pairs, _key(query_term, keyword_term))]


@inlined
def _head(texts: Texts, row: int) -> slice:
    return slice(texts.spans[row, 0], min(texts.spans[row, 1], texts.spans[row, 0] + CROSSED_TERMS))


@kernel
def _count(
    pairs: np.ndarray, queries: Texts, keywords: Texts, seen: Outcomes, votes: np.ndarray, order: np.ndarray, room: int
) -> None:
    for row in order:
        query, keyword = queries.terms[_head(queries, row)], keywords.terms[_head(keywords, row)]
        for j in range(-1, len(keyword)):
            is_typed = j >= 0 and _holds(query, keyword[j])
            if (j >= 0 and _holds(keyword[:j], keyword[j])) or (is_typed and votes[row] == 0):
                continue
            for i in range(-1, len(query)):
                if i >= 0 and _holds(query[:i], query[i]):
                    continue
                left, right = query[i] if i >= 0 else u64(0), keyword[j] if j >= 0 else u64(0)
                pair = _pair(pairs, left, right)
                if pair.key == u64(0):
                    if votes[row] == 0 or room == 0:
                        continue
                    pair.key, pair.query, pair.keyword = _key(left, right), left, right
                    room -= 1
                pair.votes += votes[row]
                if not is_typed:
                    pair.clicks += seen.clicks[row]
                    pair.expected += seen.priors[row] * seen.impressions[row]
                    pair.rows += votes[row] > 0


@kernel
def _credit(pairs: np.ndarray, queries: Texts, keywords: Texts, rows: np.ndarray, merits: np.ndarray) -> None:
    """What is to be foretold of a keyword is the terms that the query lacks, or else all."""
    for row in rows:
        query, keyword = queries.terms[_head(queries, row)], keywords.terms[_head(keywords, row)]
        lacks_any, best = False, 0.0
        for term in keyword:
            lacks_any |= not _holds(query, term)
        for i in range(len(query)):
            total, merits[i] = _pair(pairs, query[i], u64(0)), 0
            for term in keyword:
                if total.rows >= MIN_ROWS and not (lacks_any and _holds(query, term)):
                    merits[i] += _pair(pairs, query[i], term).votes / total.votes
            best = max(best, merits[i])
        for i in range(len(query)):
            if merits[i] >= NEARLY * best and not _holds(query[:i], query[i]):
                _pair(pairs, query[i], u64(0)).foretold += 1
                for j in range(len(keyword)):
                    if not (_holds(query, keyword[j]) or _holds(keyword[:j], keyword[j])):
                        _pair(pairs, query[i], keyword[j]).foretold += 1


def count_pairs(queries: Texts, keywords: Texts, seen: Outcomes, previous: dict | None) -> dict[str, np.ndarray]:
    clicked = seen.clicks > 0
    sides = [np.diff(texts.spans[clicked]).clip(max=CROSSED_TERMS) + 1 for texts in (queries, keywords)]
    room = min(int(np.sum(sides[0] * sides[1])), PAIRS_COUNTED)
    table, votes = np.zeros(room * 3 // 2 + 1, PAIR), np.zeros(len(clicked))
    _, query, repeats = np.unique(queries.spans[clicked, 0], return_inverse=True, return_counts=True)
    votes[clicked] = repeats[query] ** -0.5
    # Only a click makes an entry, so clicked rows go first.
    _count(table, queries, keywords, seen, votes, np.argsort(~clicked, kind="stable"), room)
    _credit(table, queries, keywords, np.flatnonzero(clicked), np.empty(CROSSED_TERMS))
    table = table[table["key"] != 0]
    pairs = pl.DataFrame({name: table[name] for name in ("query", "keyword", *COUNTS)})
    if previous:
        faded = pl.DataFrame(previous).with_columns(pl.col(COUNTS) * 0.5 ** float(seen.clicks.sum() / MEMORY))
        pairs = pl.concat([faded, pairs]).group_by("query", "keyword").sum()
    kept = pairs.sort(-pl.col("votes") - pl.col("rows"), "query", "keyword").head(PAIRS_KEPT)
    return {column.name: column.to_numpy(writable=True) for column in kept}


class Expansions:
    """What `count_pairs` gave, as the best expansions of each term. `targets` has all that any term expands to."""

    def __init__(self, counts: dict | None) -> None:
        pairs = pl.DataFrame(counts or np.zeros(0, PAIR))
        clicks, rows, votes, foretold = map(pl.col, ("clicks", "rows", "votes", "foretold"))
        # No pair has more than its totals.
        of_query, of_keyword, of_all = clicks.max().over("query"), clicks.max().over("keyword"), clicks.max()
        share, elsewhere = clicks / of_query, (of_keyword - clicks) / (of_all - of_query).clip(1)
        pairs = pairs.with_columns(
            is_specific=(foretold.max() >= SPECIFIC * rows.max()).over("query")
            & (rows.max().over("query") >= MIN_ROWS - 0.5),
            is_usual=votes / votes.max().over("query") >= MIN_SUPPORT * votes.max().over("keyword") / votes.max(),
            stands_out=(share >= MIN_SHARE) & (share >= MIN_LIFT * elsewhere),
        ).filter("is_specific", pl.col("query") != 0)
        good = pairs.filter(
            "stands_out",
            pl.col("keyword") != 0,
            rows.round() >= MIN_ROWS,
            foretold >= SPECIFIC * rows,
            clicks >= MIN_COEC * pl.col("expected"),
        ).sort(-clicks, "keyword")
        self._of: dict[int, list[int]] = dict(good.group_by("query").agg(pl.col("keyword").head(PER_TERM)).iter_rows())
        self.targets = good["keyword"].unique().to_numpy()
        backed = pl.col("keyword").filter(pl.col("is_usual") & pl.col("keyword").is_in(good["keyword"].implode()))
        self._backs = {term: frozenset(terms) for term, terms in pairs.group_by("query").agg(backed).iter_rows()}

    def of(self, query: Stems) -> list[int]:
        """Each term's best expansion, then each one's second best, and so on, if they suit the whole query."""
        words = query[:CROSSED_TERMS]
        lists = [self._of[term] for term in words if term in self._of]
        terms = list(dict.fromkeys(filter(None, chain.from_iterable(zip_longest(*lists)))))
        for term in words:
            if terms and (backed := self._backs.get(term)) is not None:
                terms = list(filter(backed.__contains__, terms))
        return terms[:PER_QUERY]
