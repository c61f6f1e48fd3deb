"""Finding the keywords that match a query, in time that does not grow with the catalogue.

Keywords form three tries, kept in one hash table whose keys are hashes of paths. Exact and phrase keywords are paths
of their terms in order. A broad keyword is the path of its distinct terms in order of hash, so those that a query
holds are found by walking the subsets of its terms, and only subsets that start some keyword are walked further.
The rows of each keyword lie together, best first, so that only the best few are ever read.
"""

from typing import Any

import numpy as np

from clickwise.events.text import hash_ids
from clickwise.kernels.jit import inlined, kernel
from clickwise.kernels.record import Record, i4, u8
from clickwise.kernels.scalar import mix, u64
from clickwise.retrieval.terms import Texts
from clickwise.state.table import find

MATCH_TYPES = ("exact", "phrase", "broad")
EXACT, PHRASE, BROAD = range(3)
OWNERS = ("ad", "campaign", "advertiser")
# Bounds on the work for one query. Shorter keywords are found first.
BROAD_TERMS, MAX_PATHS, MAX_PROBES = 32, 1024, 8192
NO_ROW = 2**31 - 1


class Node(Record):
    key: u8
    start: i4
    stop: i4


@inlined
def _child(key: Any, term: Any) -> Any:
    return mix(key, term) | u64(1)


@kernel
def _insert(nodes: np.ndarray, kinds: np.ndarray, spans: np.ndarray, terms: np.ndarray, places: np.ndarray) -> None:
    for row in range(len(kinds)):
        key, last = u64(kinds[row] + 1), u64(0)
        keyword = terms[spans[row, 0] : spans[row, 1]]
        for term in keyword:
            if kinds[row] == BROAD:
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
def _walk(nodes: np.ndarray, query: np.ndarray, wanted: np.ndarray, paths: np.ndarray, ranges: np.ndarray) -> int:
    """List the range of rows of each matching keyword, and give their number. `wanted` is sorted."""
    key = u64(EXACT + 1)
    for term in query:
        key = _child(key, term)
    found = _note(nodes[find(nodes, key)], ranges, 0)
    for start in range(len(query)):
        key = u64(PHRASE + 1)
        for term in query[start:]:
            key = _child(key, term)
            node = nodes[find(nodes, key)]
            if node.key == u64(0):
                break
            repeated = False
            for earlier in range(found):
                repeated |= ranges[earlier, 0] == node.start
            found = found if repeated else _note(node, ranges, found)
    paths[0, 0], paths[0, 1] = BROAD + 1, 0  # A path's key, and the first term that may follow it.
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


@inlined
def _excluder(owners: np.ndarray, at: int, excluded: np.ndarray) -> int:
    for column in range(len(OWNERS)):
        if excluded[find(excluded, owners[at, column])].key != u64(0):
            return column
    return -1


@kernel
def _merge(
    rows: np.ndarray,
    owners: np.ndarray,
    excluded: np.ndarray,
    ranges: np.ndarray,
    heads: np.ndarray,
    taken: np.ndarray,
    barred: np.ndarray,
) -> tuple[int, int]:
    """Take the lowest rows of all ranges. Note the first few that are excluded, and by which of their owners."""
    bars, chosen = 0, -1
    for count in range(len(taken)):
        for at in range(max(chosen, 0), chosen + 1 if count else len(ranges)):  # At first all, then the one taken.
            start, stop = ranges[at, 0], ranges[at, 1]
            while start < stop:
                column = _excluder(owners, start, excluded)
                if column < 0:
                    break
                if bars < len(barred):
                    barred[bars, 0], barred[bars, 1] = rows[start], column
                    bars += 1
                start += 1
            heads[at], ranges[at, 0] = rows[start] if start < stop else NO_ROW, start + 1
        lowest = NO_ROW
        for at in range(len(heads)):
            if heads[at] < lowest:
                lowest, chosen = heads[at], at
        if lowest == NO_ROW:
            return count, bars
        taken[count] = lowest
    return len(taken), bars


@kernel
def _fill(table: np.ndarray, keys: np.ndarray) -> None:
    for key in keys:
        table[find(table, key)].key = key


def owner_keys(column: int, ids: list[str]) -> np.ndarray:
    """Hashes that tell ad 7 from campaign 7."""
    return mix.py_func(hash_ids(ids), np.full(1, column, u64)) | u64(1)


class KeywordIndex:
    """Over rows that are given best first. `owners` holds the `owner_keys` of each row."""

    def __init__(self, kinds: np.ndarray, keywords: Texts, owners: np.ndarray) -> None:
        lengths = keywords.spans[:, 1] - keywords.spans[:, 0]
        self.nodes = np.zeros(int(1.5 * lengths.sum()) + 1, Node)
        places = np.zeros(len(kinds), np.int64)
        _insert(self.nodes, kinds, *keywords, places)
        rows = np.flatnonzero(lengths)
        places, rows = np.divmod(np.sort(places[rows] << 32 | rows), 1 << 32)
        starts = np.flatnonzero(np.diff(places, prepend=-1))
        self.nodes["start"][places[starts]] = starts
        self.nodes["stop"][places[starts]] = np.append(starts[1:], len(rows))
        self.rows = rows.astype(np.int32)
        self.owners = owners[rows]

    def best_rows(
        self, query: np.ndarray, expansions: np.ndarray, excluded: np.ndarray, most: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The best matching rows, and some (row, owner) pairs that `excluded` keys kept out."""
        wanted = np.array(sorted({*query[:BROAD_TERMS].tolist(), *expansions.tolist()}), u64)
        ranges = np.empty((MAX_PATHS, 2), np.int32)
        ranges = ranges[: _walk(self.nodes, query, wanted, np.empty((MAX_PATHS, 2), u64), ranges)]
        table = np.zeros(4 * len(excluded) + 64, Node)
        _fill(table, excluded)
        taken, barred = np.empty(most, np.int32), np.empty((most, 2), np.int32)
        count, bars = _merge(self.rows, self.owners, table, ranges, np.empty(len(ranges), np.int32), taken, barred)
        return taken[:count], barred[:bars]
