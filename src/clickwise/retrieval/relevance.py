"""How well an ad answers a query: BM25, and what clicks have taught about the pairs of their terms.

    relevance = (1 + 3 x similarity) / 4 x lift

Similarity is the ad's BM25 as a share of that of an ad of usual length with each query term once, up to 1.
"""

from typing import NamedTuple

import numpy as np

from clickwise.features.bm25 import QUERY_TERMS, bm25, term_rarity
from clickwise.kernels.jit import fixed_kernel, inlined, kernel
from clickwise.kernels.scalar import f32, trailing_zeros, u32, u64
from clickwise.kernels.simd import prefetch
from clickwise.retrieval.lift import Lift
from clickwise.retrieval.terms import Stems, Texts, span_at

RARITIES = 2**20
BUCKETS = 512  # Each has a bit for each of the query's terms in it.


class Scoring(NamedTuple):
    rarity: np.ndarray
    usual_length: float
    languages: np.ndarray  # The number of each ad's.
    ads: Texts  # In their own languages.


@kernel
def _count_holders(ads: Texts, last_holder: np.ndarray, holders: np.ndarray) -> None:
    for row in range(len(ads.spans)):
        for term in ads.terms[span_at(ads, row)]:
            holders[term % RARITIES] += last_holder[term % RARITIES] != row
            last_holder[term % RARITIES] = row


@inlined
def _list_likely(text: np.ndarray, query: np.ndarray, buckets: np.ndarray, room: np.ndarray) -> int:
    """Copy the query's terms that share a bucket with one of the text's, and give their number. No others can match."""
    hits, count = u64(0), 0
    for term in text:
        hits |= buckets[term % BUCKETS]
    while hits:
        room[count], count, hits = query[trailing_zeros(hits)], count + 1, hits & (hits - u64(1))
    return count


@fixed_kernel
def _score(own: Scoring, queries: np.ndarray, rows: np.ndarray, room: np.ndarray, scores: np.ndarray) -> None:
    """`queries` has a row of terms for each language."""
    buckets, likely = room[:BUCKETS], room[BUCKETS:]
    for row in rows:  # The texts lie far apart, and can be fetched together.
        prefetch(own.languages, row)
        prefetch(own.ads.terms, u64(own.ads.spans[row, 0]))
        prefetch(own.ads.terms, u64(own.ads.spans[row, 1]))
    for language in range(len(queries)):
        query, ideal = queries[language], f32(0)
        for bucket in range(BUCKETS):
            buckets[bucket] = 0
        for at in range(len(query)):
            ideal += own.rarity[u32(query[at]) % RARITIES]
            buckets[u32(query[at]) % BUCKETS] |= u32(1 << at)
        for at in range(len(rows)):
            if own.languages[rows[at]] == language:
                text = own.ads.terms[span_at(own.ads, rows[at])]
                terms = likely[: _list_likely(text, query, buckets, likely)]
                scores[at] = (1 + 3 * min(bm25(terms, text, own.usual_length, own.rarity)[0] / ideal, 1)) / 4


class Relevance:
    """Over one catalogue's texts, from which BM25 takes the rarity of terms."""

    def __init__(self, languages: np.ndarray, ads: Texts, lift: Lift) -> None:
        holders = np.zeros(RARITIES, np.int32)
        _count_holders(ads, np.full(RARITIES, -1, np.int32), holders)
        rarity = term_rarity(len(ads.spans), holders).astype(f32)
        usual_length = f32(max(np.diff(ads.spans).sum() / max(len(ads.spans), 1), 1))
        self._scoring, self._lift = Scoring(rarity, usual_length, languages, ads), lift

    def score(self, queries: list[Stems], english: Stems, rows: np.ndarray) -> np.ndarray:
        """`queries` has the query's stems in each language."""
        own = np.frombuffer(b"".join([query[:QUERY_TERMS] for query in queries]), u64).reshape(len(queries), -1)
        _score(self._scoring, own, rows, np.empty(BUCKETS + QUERY_TERMS, u32), scores := np.empty(len(rows)))
        self._lift.apply(english, rows, scores)
        return scores
