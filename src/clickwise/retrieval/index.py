"""Finding the keywords that match a query, in time that does not grow with the catalogue.

Keywords form three tries for each language, all in one hash table whose keys are hashes of paths. Exact and phrase
keywords are paths of their terms in order.
A broad keyword is the path of its distinct terms in order of hash, so those that a query
holds are found by walking the subsets of its terms, and only subsets that start some keyword are walked further.
The rows of each keyword lie together, best first, so that only the best few are ever read.
"""

import threading
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from clickwise.kernels.heap import sort_distinct
from clickwise.kernels.jit import fixed_kernel, inlined, kernel
from clickwise.kernels.record import Record, i4, u8
from clickwise.kernels.scalar import mix, u64
from clickwise.kernels.simd import prefetch
from clickwise.retrieval.spelling import ANY_APOSTROPHE, as_characters, as_pairs
from clickwise.retrieval.terms import Query, Stems, joined_texts, words_of_each
from clickwise.state.table import find, home

MATCH_TYPES = ("exact", "phrase", "broad")
EXACT, PHRASE, BROAD = range(3)
KIND, LANGUAGE = "_kind", "_language"
# Bounds on the work for one query. Shorter keywords are found first.
BROAD_TERMS, MAX_KEYWORDS, MAX_PROBES = 32, 1024, 8192
PROBES_AHEAD = 16
ANY_TERM = ~u64(0)


class Node(Record):
    key: u8
    start: i4
    stop: i4
    followers: u8  # The `_bit` of each term that follows it in some keyword, which saves most probes.


class Probe(Record):
    key: u8  # Its parent's, until it is fetched.
    term: i4  # The place of its last among the query's.


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.probes = np.empty(MAX_PROBES, Probe.dtype)


_own = _PerThread()


@inlined
def _child(key: Any, term: Any) -> Any:
    return mix(key, term) | u64(1)


@inlined
def _bit(term: Any) -> Any:
    return u64(1) << (term & u64(63))


@kernel
def _insert(nodes: np.ndarray, roots: np.ndarray, spans: np.ndarray, terms: np.ndarray, places: np.ndarray) -> None:
    for row in range(len(roots)):
        key, last = u64(roots[row] + 1), u64(0)
        keyword = terms[spans[row, 0] : spans[row, 1]]
        for term in keyword:
            if roots[row] % len(MATCH_TYPES) == BROAD:
                term = last
                for other in keyword:
                    if other > last and (term == last or other < term):
                        term = other
                if term == last:
                    break
            if last != u64(0):
                nodes[places[row]].followers |= _bit(term)
            key, last = _child(key, term), term
            places[row] = find(nodes, key)
            nodes[places[row]].key = key


@inlined
def _fetch(nodes: np.ndarray, key: Any) -> None:
    """The search for a node often runs into the next cache line."""
    prefetch(nodes, home(nodes, key))
    prefetch(nodes, home(nodes, key) + u64(2))


@inlined
def _note(node: Node, ranges: np.ndarray, found: int) -> int:
    if node.start == node.stop or found == len(ranges):
        return found
    ranges[found, 0], ranges[found, 1] = node.start, node.stop
    return found + 1


@inlined
def _queue(key: Any, followers: Any, terms: Stems, first: int, stop: int, probes: np.ndarray, queued: int) -> int:
    """Add the children that a node may have among the terms from `first` to `stop`. Gives the queue's length."""
    for at in range(first, stop):
        probes[u64(queued)].key, probes[u64(queued)].term = key, at
        queued += (followers & _bit(terms[u64(at)]) != u64(0)) & (queued < len(probes) - 1)
    return queued


@fixed_kernel
def _walk(
    nodes: np.ndarray,
    root: int,
    query: Stems,
    held: Stems,
    probes: np.ndarray,
    ranges: np.ndarray,
    first: int,
    found: int,
) -> int:
    """Add the range of rows of each matching keyword to those `found`, and give their number.

    This language's start at `first`. It sorts `held`, the terms that a broad keyword may have.
    """
    key = u64(root + EXACT + 1)
    for term in query:
        key = _child(key, term)
    found = _note(nodes[find(nodes, key)], ranges, found)
    for term in query:
        _fetch(nodes, _child(u64(root + PHRASE + 1), term))
    for start in range(len(query)):
        key, followers = u64(root + PHRASE + 1), ANY_TERM
        for at in range(start, len(query)):
            if followers & _bit(query[at]) == u64(0):
                break
            key = _child(key, query[at])
            node, repeated = nodes[find(nodes, key)], False
            for earlier in range(first, found):
                repeated |= ranges[earlier, 0] == node.start
            found, followers = found if repeated else _note(node, ranges, found), node.followers
    distinct = sort_distinct(held)
    done, fetched, queued = 0, 0, _queue(u64(root + BROAD + 1), ANY_TERM, held, 0, distinct, probes, 0)
    while done < queued and found < len(ranges):
        while fetched < min(queued, done + PROBES_AHEAD):
            probes[fetched].key = _child(probes[fetched].key, held[probes[fetched].term])
            _fetch(nodes, probes[fetched].key)
            fetched += 1
        node = nodes[find(nodes, probes[done].key)]
        found = _note(node, ranges, found)
        if node.followers != u64(0) and queued < len(probes) - 1:
            queued = _queue(node.key, node.followers, held, probes[done].term + 1, distinct, probes, queued)
        done += 1
    return found


class KeywordIndex:
    """Of a table with `keyword`, KIND, LANGUAGE and a `number` for each, which is lowest for the best."""

    def __init__(self, keywords: pl.DataFrame) -> None:
        self.languages = keywords[LANGUAGE].unique().sort().to_list()
        roots, numbers, texts = (
            [np.empty(0, np.int64)],
            [np.empty(0, np.int64)],
            [words_of_each(pl.Series(dtype=pl.String)).stemmed()],
        )
        for (language, kind), group in keywords.group_by(LANGUAGE, KIND):
            parted = group.filter(pl.col("keyword").str.contains(ANY_APOSTROPHE))
            for part, apostrophe in (group, ""), (parted, " "):
                split = as_pairs if kind == BROAD else as_characters
                texts.append(words_of_each(part["keyword"], split, apostrophe).stemmed(language))
                roots.append(np.full(len(part), self._root(language) + kind))
                numbers.append(part["number"].to_numpy())
        spans, terms = joined_texts(texts)
        lengths, places = spans[:, 1] - spans[:, 0], np.zeros(len(spans), np.int64)
        self._nodes = np.zeros(int(1.5 * lengths.sum()) + 1, Node)
        _insert(self._nodes, np.concatenate(roots), spans, terms, places)
        places, found = np.divmod(np.sort((places << 32 | np.concatenate(numbers))[lengths > 0]), 1 << 32)
        starts = np.flatnonzero(np.diff(places, prepend=-1))
        self._nodes["start"][places[starts]] = starts
        self._nodes["stop"][places[starts]] = np.append(starts[1:], len(found))
        self.numbers, self.first_terms = found.astype(np.int32), terms[spans[lengths > 0, 0]]

    def _root(self, language: str) -> int:
        return len(MATCH_TYPES) * self.languages.index(language)

    def ranges(self, query: Query, expansions: Mapping[str, list[int]], most_terms: int = BROAD_TERMS) -> np.ndarray:
        """Where in `numbers` each matching keyword starts and stops. `expansions` are by language."""
        ranges, found = np.empty((MAX_KEYWORDS, 2), np.int32), 0
        for language in self.languages:
            root, first = self._root(language), found
            for terms in query.terms(language):
                held = terms.held[: most_terms * (1 if terms.held is terms.words else 3)]
                held.extend(expansions.get(language, ()))
                found = _walk(self._nodes, root, terms.sequence, held, _own.probes, ranges, first, found)
        return ranges[:found]
