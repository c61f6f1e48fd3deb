"""How shards pool what they learn. Counts, evidence and information are all sums, so each adds the others' changes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from clickwise.kernels.jit import inlined, kernel
from clickwise.kernels.record import Record, f4, u4
from clickwise.kernels.scalar import decay, f32, u64
from clickwise.kernels.simd import LANES, prefetch

AHEAD = 12  # Records are fetched so many before their turn.
INT = np.dtype(np.int32)


class Changes(NamedTuple):
    """What one shard has added to a store."""

    keys: np.ndarray  # Or places.
    amounts: np.ndarray  # [key, term]


class Term(Record):
    """One float of a record that adds up."""

    limiting: u4  # The term that the limit is on.
    per_second: f4  # Half-lives.
    is_root: u4


class Rule(NamedTuple):
    terms: np.ndarray  # Term
    each: tuple[int, ...]  # A tuple's length is compiled in, so loops over so many terms are unrolled.
    first_column: int
    stamp_column: int  # Or -1.
    has_roots: bool
    judged_term: int  # A record is blank if this is under `least`.
    limit: float
    floor: float
    least: float
    now: int


class Cells(NamedTuple):
    """Two views of the same records, as [record, column]."""

    floats: np.ndarray
    ints: np.ndarray


@inlined
def _fetch(rule: Rule, cells: Cells, places: np.ndarray, at: int) -> None:
    start = places[u64(min(at + AHEAD, len(places) - 1))] * cells.floats.shape[1]
    for column in range(0, len(rule.each), LANES):
        prefetch(cells.floats, start + column)
    prefetch(cells.floats, start + cells.floats.shape[1] - 1)


@inlined
def _read(rule: Rule, cells: Cells, place: Any, sums: np.ndarray) -> None:
    """A record's sums, as they are now."""
    count = len(rule.each)
    for term in range(count):
        sums[term] = cells.floats[place, u64(rule.first_column + term)]
    if rule.has_roots:
        for term in range(count):
            sums[term] *= sums[term] if rule.terms[term].is_root else f32(1)
    if rule.stamp_column >= 0:
        seconds = f32(rule.now - cells.ints[place, u64(rule.stamp_column)])
        for term in range(count):
            sums[term] *= decay(seconds * rule.terms[term].per_second)
        is_blank = sums[u64(rule.judged_term)] < rule.least
        for term in range(count):
            sums[term] = 0 if is_blank else sums[term]


@inlined
def _may_reach(rule: Rule, sums: np.ndarray, level: float) -> bool:
    found = False
    for term in range(len(rule.each)):
        found |= sums[term] >= level
    return found


@kernel
def _take(
    plain_rule: tuple, views: tuple, places: np.ndarray, old_views: tuple, share: float, old: np.ndarray,
    amounts: np.ndarray,
) -> None:  # fmt: skip
    rule, cells, before = Rule(*plain_rule), Cells(*views), Cells(*old_views)
    count, full = len(rule.each), 0.98 * rule.limit
    for at in range(len(places)):
        _fetch(rule, cells, places, at)
        place, changes = u64(places[u64(at)]), amounts[u64(at)]
        _read(rule, cells, place, changes)
        _read(rule, before, at, old)
        for term in range(count):
            changes[term] -= old[term]
        for term in range(count):  # `old` now takes what was stored.
            column = u64(rule.first_column + term)
            old[term], cells.floats[place, column] = cells.floats[place, column], before.floats[u64(at), column]
        if _may_reach(rule, old, full):
            for term in range(count):
                changes[term] *= share if old[rule.terms[term].limiting] >= full else 1
        if rule.stamp_column >= 0:
            cells.ints[place, u64(rule.stamp_column)] = before.ints[at, u64(rule.stamp_column)]


@kernel
def _add(plain_rule: tuple, views: tuple, places: np.ndarray, amounts: np.ndarray, sums: np.ndarray) -> None:
    """Numba tells the types of plain tuples many times faster than those of named ones."""
    rule, cells = Rule(*plain_rule), Cells(*views)
    count = len(rule.each)
    for at in range(len(places)):
        _fetch(rule, cells, places, at)
        place, changes = u64(places[u64(at)]), amounts[u64(at)]
        _read(rule, cells, place, sums)
        for term in range(count):
            sums[term] = max(sums[term] + changes[term], rule.floor)
        if rule.has_roots:
            for term in range(count):
                sums[term] = math.sqrt(max(sums[term], 0)) if rule.terms[term].is_root else sums[term]
        for term in range(count):
            cells.floats[place, u64(rule.first_column + term)] = sums[term]
        if _may_reach(rule, sums, rule.limit):
            for term in range(count):
                if sums[rule.terms[term].limiting] > rule.limit:
                    cells.floats[place, u64(rule.first_column + term)] *= rule.limit / sums[rule.terms[term].limiting]
        if rule.stamp_column >= 0:
            cells.ints[place, u64(rule.stamp_column)] = rule.now


@dataclass(frozen=True)
class Sums:
    """The fields of a record that add up, adjacent floats of one size. Its other fields are each shard's own."""

    half_lives: Mapping[str, float]  # Of each field, in seconds from the record's `stamp`.
    # A record forgets once this field reaches this value. Each shard then moves it all the way, so they are averaged.
    limit: tuple[str, float] = ("", math.inf)
    roots: tuple[str, ...] = ()  # The fields that hold the square root of their sum.
    floor: float = -math.inf  # For counts, which two shards may both take back.
    forgotten: tuple[str, float] = ("", -math.inf)  # A record reads as blank once this field has decayed under this.
    _rules: dict[np.dtype, Rule] = field(default_factory=dict, init=False, repr=False, compare=False)

    @classmethod
    def of(cls, schema: Any, **options: Any) -> Self:
        """All its floats, none of which decays."""
        dtype = np.dtype(schema)
        return cls({name: math.inf for name in dtype.names or () if dtype[name].base.kind == "f"}, **options)

    def take(self, records: np.ndarray, places: np.ndarray, before: np.ndarray, now: int, shards: int) -> np.ndarray:
        """Put the records at these places back as they were, and give what one of so many shards has to add for all."""
        rule, cells, earlier = self._rule(records.dtype, now), self._cells(records), self._cells(before)
        amounts = np.empty((len(places), len(rule.terms)), cells.floats.dtype)
        old = np.empty(len(rule.terms), amounts.dtype)
        _take((*rule,), (*cells,), places.astype(np.int64, copy=False), (*earlier,), 1 / shards, old, amounts)
        return amounts

    def add(self, records: np.ndarray, places: np.ndarray, amounts: np.ndarray, now: int) -> None:
        rule, sums = self._rule(records.dtype, now), np.empty(amounts.shape[1], amounts.dtype)
        _add((*rule,), (*self._cells(records),), places.astype(np.int64, copy=False), amounts, sums)

    def _cells(self, records: np.ndarray) -> Cells:
        floats = records.dtype[next(iter(self.half_lives))].base
        return Cells(*(records.view(kind).reshape(-1, records.itemsize // kind.itemsize) for kind in (floats, INT)))

    def _rule(self, dtype: Any, now: int) -> Rule:
        if dtype not in self._rules:
            self._rules[dtype] = self._timeless_rule(dtype)
        return self._rules[dtype]._replace(now=int(now))

    def _timeless_rule(self, dtype: Any) -> Rule:
        names = sorted(self.half_lives, key=lambda name: dtype.fields[name][1])
        cells = [(name, at) for name in names for at in range(math.prod(dtype[name].shape))]
        columns = [dtype.fields[name][1] // dtype[name].base.itemsize + at for name, at in cells]
        if columns[-1] - columns[0] >= len(columns):
            raise TypeError(f"The fields that add up must be adjacent: {', '.join(names)}.")
        index = {cell: at for at, cell in enumerate(cells)}
        terms = [
            (index[self.limit[0] or name, at], 1 / self.half_lives[name], name in self.roots) for name, at in cells
        ]
        stamp = dtype.fields["stamp"][1] // INT.itemsize if "stamp" in dtype.names else -1
        where = (0,) * len(terms), columns[0], stamp, bool(self.roots), index.get((self.forgotten[0], 0), 0)
        limit, floor, least = map(dtype[names[0]].base.type, (self.limit[1], self.floor, self.forgotten[1]))
        return Rule(np.array(terms, Term), *where, limit, floor, least, 0)


LOCAL = Sums({})  # For state that each shard learns well enough from its own users. A model keeps the first shard's.
