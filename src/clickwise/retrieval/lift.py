"""The factor by which the pairs of a query term and an ad term change the odds of a click, by logistic regression.

The regression also has weights for single terms and an offset for position, and leaves them out of the lift: a dull
query or a dull ad is not an irrelevant one.
"""

import math
import threading
from collections.abc import Sized
from typing import Any, NamedTuple

import numpy as np

from clickwise.features.ftrl import Settings, Weight, update, weight_of
from clickwise.features.hashed import CROSSED_TERMS
from clickwise.kernels.jit import fixed_kernel, inlined, kernel
from clickwise.kernels.scalar import f32, logit, mix, sigmoid, u32, u64
from clickwise.kernels.simd import prefetch
from clickwise.retrieval.terms import Stems, Texts, span_at

WEIGHTS = 2**20
FTRL = np.array([(1 / 0.2, 1, 0.5, 1, 100)], Settings)
ADS_AT_ONCE = 256
TERMS_AT_ONCE, SLOTS = ADS_AT_ONCE * CROSSED_TERMS, 2048


class Outcomes(NamedTuple):
    clicks: np.ndarray
    impressions: np.ndarray
    priors: np.ndarray  # The usual click rate of each row's position.


class Learned(NamedTuple):
    weights: np.ndarray  # float32
    nonzero: np.ndarray  # A bit for each weight. Most are zero, and these fit the processor's cache.
    ads: Texts  # With the English stems that training uses for all.


class Room(NamedTuple):
    """For the terms of some ads, about half of which are repeats."""

    distinct: np.ndarray
    slots: np.ndarray  # By a term's low bits, where among the distinct it may be. Never cleared, so always checked.
    which: np.ndarray  # Where each term is among the distinct.
    places: np.ndarray  # Of the weights of the distinct with one query term,
    weighted: np.ndarray  # and which of those are not zero.
    sums: np.ndarray  # Of each distinct term's weights.


class _PerThread(threading.local):
    def __init__(self) -> None:
        distinct, slots, which, places, weighted = np.zeros((5, max(TERMS_AT_ONCE, SLOTS)), u32)
        self.room = Room(distinct, slots, which, places, weighted, np.empty(TERMS_AT_ONCE, f32))


_own = _PerThread()


@inlined
def _place(query_term: Any, ad_term: Any) -> Any:
    return (mix(mix(1, query_term), ad_term) >> u64(32)) & u64(WEIGHTS - 1)


@inlined
def _value(query: Sized, text: np.ndarray) -> float:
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


def learn_lift(queries: Texts, ads: Texts, seen: Outcomes, previous: dict | None) -> dict[str, np.ndarray]:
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


@inlined
def _list_distinct(ads: Texts, rows: np.ndarray, room: Room) -> int:
    """Gives their number. A term whose slot another has taken is listed again, which only costs time."""
    count, listed = u64(0), u64(0)
    for row in rows:
        for term in ads.terms[span_at(ads, row)][:CROSSED_TERMS]:
            at = u64(room.slots[term % SLOTS])
            is_known = (at < count) & (room.distinct[at] == term)
            room.slots[term % SLOTS] = room.which[listed] = at if is_known else count
            room.distinct[count], room.sums[count] = term, 0
            count, listed = count + u64(not is_known), listed + u64(1)
    return count


@inlined
def _add_weights(own: Learned, query_term: Any, count: int, room: Room) -> None:
    """In three loops, as the first can use vectors and the others need not guess a branch."""
    for at in range(count):
        room.places[at] = _place(query_term, room.distinct[at])
    found = u64(0)
    for at in range(count):
        place, room.weighted[found] = u64(room.places[at]), at
        found += (own.nonzero[place >> u64(6)] >> (place & u64(63))) & u64(1)
    for at in room.weighted[:found]:
        room.sums[at] += own.weights[room.places[at]]


@fixed_kernel
def _apply(own: Learned, query: Stems, rows: np.ndarray, room: Room, scores: np.ndarray) -> None:
    for row in rows:  # The texts lie far apart, and can be fetched together.
        prefetch(own.ads.terms, u64(own.ads.spans[row, 0]))
    for start in range(0, len(rows), ADS_AT_ONCE):
        block = rows[start : start + ADS_AT_ONCE]
        count, listed = _list_distinct(own.ads, block, room), u64(0)
        for term in query:
            _add_weights(own, u32(term), count, room)
        for at in range(len(block)):
            text, total = own.ads.terms[span_at(own.ads, block[at])][:CROSSED_TERMS], f32(0)
            for _ in text:
                total, listed = total + room.sums[room.which[listed]], listed + u64(1)
            scores[start + at] *= math.exp(min(total * _value(query, text), 20))


class Lift:
    """What `learn_lift` gave, over one catalogue's texts."""

    def __init__(self, ads: Texts, state: dict | None) -> None:
        _settle(_weights(state), FTRL, weights := np.empty(WEIGHTS, f32))
        self._learned = Learned(weights, np.packbits(weights != 0, bitorder="little").view(u64), ads)

    def apply(self, query: Stems, rows: np.ndarray, scores: np.ndarray) -> None:
        """Multiply each row's score by its lift. The `query` has English stems."""
        _apply(self._learned, query[:CROSSED_TERMS], rows, _own.room, scores)
