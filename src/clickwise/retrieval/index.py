"""Finding the keywords that match a query, in time that does not grow with the catalogue.

Keywords form three tries for each language, all in one hash table whose keys are hashes of paths. Exact and phrase
keywords are paths of their terms in order.
A broad keyword is the path of its distinct terms in order of hash, so those that a query
holds are found by walking the subsets of its terms, and only subsets that start some keyword are walked further.
The rows of each keyword lie together, best first, so that only the best few are ever read.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from clickwise.kernels.jit import inlined, kernel
from clickwise.kernels.record import Record, i4, u8
from clickwise.kernels.scalar import mix, u64
from clickwise.retrieval.spelling import ANY_APOSTROPHE, as_characters, as_pairs
from clickwise.retrieval.terms import Query, joined_texts, terms_of_each
from clickwise.state.table import find

MATCH_TYPES = ("exact", "phrase", "broad")
EXACT, PHRASE, BROAD = range(3)
KIND, LANGUAGE = "_kind", "_language"
# Bounds on the work for one query. Shorter keywords are found first.
BROAD_TERMS, MAX_PATHS, MAX_PROBES = 32, 1024, 8192


class Node(Record):
    key: u8
    start: i4
    stop: i4


@inlined
def _child(key: Any, term: Any) -> Any:
    return mix(key, term) | u64(1)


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
            key, last = _child(key, term), term
            places[row] = find(nodes, key)
            nodes[places[row]].key = key


@inlined
def _note(node: Node, ranges: np.ndarray, found: int) -> int:
    if node.start == node.stop or found == len(ranges):
        return found
    ranges[found, 0], ranges[found, 1] = node.start, node.stop
    return found + 1


@kernel
def _walk(
    nodes: np.ndarray,
    root: int,
    query: np.ndarray,
    wanted: np.ndarray,
    paths: np.ndarray,
    ranges: np.ndarray,
    found: int,
) -> int:
    """Add the range of rows of each matching keyword to those `found`, and give their number. `wanted` is sorted."""
    key = u64(root + EXACT + 1)
    for term in query:
        key = _child(key, term)
    found = _note(nodes[find(nodes, key)], ranges, found)
    for start in range(len(query)):
        key = u64(root + PHRASE + 1)
        for term in query[start:]:
            key = _child(key, term)
            node = nodes[find(nodes, key)]
            if node.key == u64(0):
                break
            repeated = False
            for earlier in range(found):
                repeated |= ranges[earlier, 0] == node.start
            found = found if repeated else _note(node, ranges, found)
    paths[0, 0], paths[0, 1] = root + BROAD + 1, 0  # A path's key, and the first term that may follow it.
    done, queued, probes = 0, 1, 0
    while done < queued and probes < MAX_PROBES:
        for at in range(np.int64(paths[done, 1]), len(wanted)):
            node = nodes[find(nodes, _child(paths[done, 0], wanted[at]))]
            found, probes = _note(node, ranges, found), probes + 1
            if node.key != u64(0) and queued < len(paths):
                paths[queued, 0], paths[queued, 1] = node.key, at + 1
                queued += 1
        done += 1
    return found


class KeywordIndex:
    """Of a table with `keyword`, KIND, LANGUAGE and a `number` for each, which is lowest for the best."""

    def __init__(self, keywords: pl.DataFrame) -> None:
        self.languages = keywords[LANGUAGE].unique().sort().to_list()
        roots, numbers, texts = (
            [np.empty(0, np.int64)],
            [np.empty(0, np.int64)],
            [terms_of_each(pl.Series([], dtype=pl.String))],
        )
        for (language, kind), group in keywords.group_by(LANGUAGE, KIND):
            parted = group.filter(pl.col("keyword").str.contains(ANY_APOSTROPHE))
            for part, apostrophe in (group, ""), (parted, " "):
                split = as_pairs if kind == BROAD else as_characters
                texts.append(terms_of_each(part["keyword"], np.uint64, language, split, apostrophe))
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
        self.numbers, self.first_terms = found.astype(np.int32), np.unique(terms[spans[lengths > 0, 0]])

    def _root(self, language: str) -> int:
        return len(MATCH_TYPES) * self.languages.index(language)

    def ranges(self, query: Query, expansions: Mapping[str, list[int]], most_terms: int = BROAD_TERMS) -> np.ndarray:
        """Where in `numbers` each matching keyword starts and stops. `expansions` are by language."""
        ranges, paths, found = np.empty((MAX_PATHS, 2), np.int32), np.empty((MAX_PATHS, 2), u64), 0
        for language in self.languages:
            for terms in query.terms(language):
                held = terms.held[: most_terms * (1 if terms.held is terms.words else 3)]
                wanted = np.array(sorted({*held, *expansions.get(language, ())}), u64)
                sequence = np.array(terms.sequence, u64)
                found = _walk(self._nodes, self._root(language), sequence, wanted, paths, ranges, found)
        return ranges[:found]
