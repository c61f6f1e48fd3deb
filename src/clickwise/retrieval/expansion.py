"""Query expansion: the keyword terms that people click on when they search for another word.

Clicks are counted for each pair of a query term and a keyword term that the query lacks. Term 0 stands for any, so
the same table holds the totals.
"""

from typing import Any

import numpy as np
import polars as pl

from clickwise.features.hashed import CROSSED_TERMS
from clickwise.kernels.jit import inlined, kernel
from clickwise.kernels.scalar import mix, u64
from clickwise.retrieval.relevance import Outcomes
from clickwise.retrieval.terms import Texts, span_at
from clickwise.state.table import find

# A term expands to another on so many clicked rows; where these are such a share of its clicks; where that is so many
# times the other's share under other queries; and where clicks reach such a share of those expected at their positions.
MIN_ROWS, MIN_SHARE, MIN_LIFT, MIN_COEC = 5, 0.05, 2, 0.5
PER_TERM, PER_QUERY = 5, 16
PAIRS_COUNTED, PAIRS_KEPT = 2_000_000, 200_000
# Old counts halve when so many new clicks come.
MEMORY = 1_000_000
COUNTS = ("clicks", "expected", "rows")
PAIR = np.dtype([("key", "u8"), ("query", "u8"), ("keyword", "u8"), *((name, "f8") for name in COUNTS)])


@inlined
def _holds(terms: np.ndarray, term: Any) -> bool:
    found = False
    for other in terms:
        found |= other == term
    return found


@kernel
def _count(pairs: np.ndarray, queries: Texts, keywords: Texts, seen: Outcomes, order: np.ndarray, room: int) -> None:
    clicks = seen.clicks
    for row in order:
        query, keyword = (
            queries.terms[span_at(queries, row)][:CROSSED_TERMS],
            keywords.terms[span_at(keywords, row)][:CROSSED_TERMS],
        )
        for j in range(-1, len(keyword)):
            if j >= 0 and (_holds(query, keyword[j]) or _holds(keyword[:j], keyword[j])):
                continue
            for i in range(-1, len(query)):
                if i >= 0 and _holds(query[:i], query[i]):
                    continue
                left, right = query[i] if i >= 0 else u64(0), keyword[j] if j >= 0 else u64(0)
                key = mix(mix(1, left), right) | u64(1)
                pair = pairs[find(pairs, key)]
                if pair.key == u64(0):
                    if clicks[row] == 0 or room == 0:
                        continue
                    pair.key, pair.query, pair.keyword = key, left, right
                    room -= 1
                pair.clicks += clicks[row]
                pair.expected += seen.priors[row] * seen.impressions[row]
                pair.rows += clicks[row] > 0


def count_pairs(queries: Texts, keywords: Texts, seen: Outcomes, previous: dict | None) -> dict[str, np.ndarray]:
    clicked = seen.clicks > 0
    sides = [np.diff(texts.spans[clicked]).clip(max=CROSSED_TERMS) + 1 for texts in (queries, keywords)]
    room = min(int(np.sum(sides[0] * sides[1])), PAIRS_COUNTED)
    table = np.zeros(room * 3 // 2 + 1, PAIR)
    # Only a click makes an entry, so clicked rows go first.
    _count(table, queries, keywords, seen, np.argsort(~clicked, kind="stable"), room)
    table = table[table["key"] != 0]
    pairs = pl.DataFrame({name: table[name] for name in ("query", "keyword", *COUNTS)})
    if previous:
        faded = pl.DataFrame(previous).with_columns(pl.col(COUNTS) * 0.5 ** float(seen.clicks.sum() / MEMORY))
        pairs = pl.concat([faded, pairs]).group_by("query", "keyword").sum()
    kept = pairs.sort(-pl.col("clicks"), "query", "keyword").head(PAIRS_KEPT)
    return {column.name: column.to_numpy(writable=True) for column in kept}


class Expansions:
    """What `count_pairs` gave, as the best expansions of each term."""

    def __init__(self, counts: dict | None) -> None:
        self._of: dict[int, list[int]] = {}
        if not counts:
            return
        pairs, clicks = pl.DataFrame(counts), pl.col("clicks")
        # No pair has more clicks than its totals.
        of_query, of_keyword, of_all = clicks.max().over("query"), clicks.max().over("keyword"), clicks.max()
        share, elsewhere = clicks / of_query, (of_keyword - clicks) / (of_all - of_query).clip(1)
        good = pairs.filter(
            pl.col("query") != 0,
            pl.col("keyword") != 0,
            pl.col("rows").round() >= MIN_ROWS,
            share >= MIN_SHARE,
            share >= MIN_LIFT * elsewhere,
            clicks >= MIN_COEC * pl.col("expected"),
        )
        self._of = dict(good.group_by("query").agg(pl.col("keyword").head(PER_TERM)).iter_rows())

    def of(self, query: np.ndarray) -> np.ndarray:
        """Each term's best expansion, then each one's second best, and so on."""
        lists = [self._of.get(term, ()) for term in query[:CROSSED_TERMS].tolist()]
        terms = dict.fromkeys(found[rank] for rank in range(PER_TERM) for found in lists if rank < len(found))
        return np.array(list(terms)[:PER_QUERY], u64)
