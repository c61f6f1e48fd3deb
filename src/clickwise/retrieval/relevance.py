"""How well an ad answers a query: BM25, and a logistic regression on pairs of a query term and an ad term.

    relevance = (1 + 3 x similarity) / 4 x lift

Similarity is the ad's BM25 as a share of that of an ad of usual length with each query term once, up to 1. Lift is
the factor by which the pairs of terms change the odds of a click. The regression also has weights for single terms
and an offset for position, and leaves them out of the lift: a dull query or a dull ad is not an irrelevant one.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from clickwise.features.bm25 import QUERY_TERMS, bm25, term_rarity
from clickwise.features.ftrl import Settings, Weight, update, weight_of
from clickwise.features.hashed import CROSSED_TERMS
from clickwise.kernels.jit import fixed_kernel, inlined, kernel
from clickwise.kernels.scalar import f32, logit, mix, sigmoid, trailing_zeros, u64
from clickwise.kernels.simd import prefetch
from clickwise.retrieval.terms import Texts, span_at

WEIGHTS = 2**20
RARITIES = 2**20
BUCKETS = 512  # Each has a bit for each of the query's terms in it.
FTRL = np.array([(1 / 0.2, 1, 0.5, 1, 100)], Settings)


class Outcomes(NamedTuple):
    clicks: np.ndarray
    impressions: np.ndarray
    priors: np.ndarray  # The usual click rate of each row's position.


class Scoring(NamedTuple):
    weights: np.ndarray  # float32
    rarity: np.ndarray
    usual_length: float
    languages: np.ndarray  # The number of each ad's.
    ads: Texts  # In their own languages,
    learned: Texts  # and with the English stems that training uses for all.


@inlined
def _place(query_term: Any, ad_term: Any) -> Any:
    return (mix(mix(1, query_term), ad_term) >> u64(32)) & u64(WEIGHTS - 1)


@inlined
def _value(query: np.ndarray, text: np.ndarray) -> float:
    return f32(1) / math.sqrt(f32(max(len(query) * len(text), 1)))


@kernel
def _learn(
    weights: np.ndarray, settings: np.ndarray, queries: Texts, ads: Texts, seen: Outcomes, places: np.ndarray
) -> None:
    for row in range(len(seen.clicks)):
        query, text = queries.terms[span_at(queries, row)][:CROSSED_TERMS], ads.terms[span_at(ads, row)][:CROSSED_TERMS]
        count, score, value = 0, logit(seen.priors[row]), _value(query, text)
        for i in range(-1, len(query)):  # Term 0 stands for any, which makes the weights of single terms.
            for j in range(-1, len(text)):
                places[count] = _place(u64(query[i]) if i >= 0 else u64(0), u64(text[j]) if j >= 0 else u64(0))
                score += value * weight_of(weights[places[count]], settings[0])
                count += 1
        gradient = f32(value * (sigmoid(score) * seen.impressions[row] - seen.clicks[row]))
        for place in places[:count]:
            update(weights[place], settings[0], weight_of(weights[place], settings[0]), gradient)


def learn_relevance(queries: Texts, ads: Texts, seen: Outcomes, previous: dict | None) -> dict[str, np.ndarray]:
    weights, places = _weights(previous), np.empty((CROSSED_TERMS + 1) ** 2, u64)
    _learn(weights, FTRL, queries._replace(terms=queries.terms.astype(np.uint32)), ads, seen, places)
    used = np.flatnonzero(weights.view(u64))
    return {"places": used.astype(np.uint32), "weights": weights.view(u64)[used]}


def _weights(state: dict | None) -> np.ndarray:
    weights = np.zeros(WEIGHTS, Weight)
    if state:
        weights.view(u64)[state["places"]] = state["weights"]
    return weights


@kernel
def _settle(weights: np.ndarray, settings: np.ndarray, values: np.ndarray) -> None:
    for place in range(len(weights)):
        values[place] = weight_of(weights[place], settings[0])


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
def _score(
    own: Scoring, queries: np.ndarray, crossed: np.ndarray, rows: np.ndarray, room: np.ndarray, scores: np.ndarray
) -> None:
    """`queries` has a row of terms for each language."""
    buckets, places = room[:BUCKETS], room[BUCKETS:]
    for row in rows:  # The texts lie far apart, and can be fetched together.
        prefetch(own.languages, row)
        prefetch(own.ads.terms, u64(own.ads.spans[row, 0]))
        prefetch(own.ads.terms, u64(own.ads.spans[row, 1]))
        prefetch(own.learned.terms, u64(own.learned.spans[row, 0]))
    for language in range(len(queries)):
        query, ideal = queries[language], f32(0)
        for bucket in range(BUCKETS):
            buckets[bucket] = 0
        for at in range(len(query)):
            ideal += own.rarity[query[at] % RARITIES]
            buckets[query[at] % BUCKETS] |= u64(1) << u64(at)
        for at in range(len(rows)):
            if own.languages[rows[at]] == language:
                text = own.ads.terms[span_at(own.ads, rows[at])]
                likely = places[: _list_likely(text, query, buckets, places)]
                scores[at] = (1 + 3 * min(bm25(likely, text, own.usual_length, own.rarity)[0] / ideal, 1)) / 4
    for at in range(len(rows)):
        text, count, total = own.learned.terms[span_at(own.learned, rows[at])][:CROSSED_TERMS], u64(0), f32(0)
        for term in crossed:
            for other in text:
                places[count] = _place(term, other)
                prefetch(own.weights, places[count])
                count += u64(1)
        for place in places[:count]:
            total += own.weights[place]
        scores[at] *= math.exp(min(total * _value(crossed, text), 20))


class Relevance:
    """Over one catalogue's texts, from which BM25 takes the rarity of terms."""

    def __init__(self, languages: np.ndarray, ads: Texts, learned: Texts, state: dict | None) -> None:
        holders = np.zeros(RARITIES, np.int32)
        _count_holders(ads, np.full(RARITIES, -1, np.int32), holders)
        rarity = term_rarity(len(ads.spans), holders).astype(f32)
        usual_length = f32(max(np.diff(ads.spans).sum() / max(len(ads.spans), 1), 1))
        _settle(_weights(state), FTRL, weights := np.empty(WEIGHTS, f32))
        self._scoring = Scoring(weights, rarity, usual_length, languages, ads, learned)

    def score(self, queries: list[list[int]], learned: list[int], rows: np.ndarray) -> np.ndarray:
        """`queries` has the query's stems in each language, and `learned` its English ones."""
        own = np.array([query[:QUERY_TERMS] for query in queries], u64).astype(np.uint32)
        crossed = np.array(learned[:CROSSED_TERMS], u64).astype(np.uint32)
        room = np.empty(BUCKETS + CROSSED_TERMS**2, u64)
        _score(self._scoring, own, crossed, rows, room, scores := np.empty(len(rows)))
        return scores
