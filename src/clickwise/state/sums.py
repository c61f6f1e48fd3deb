"""How shards pool what they learn. Counts, evidence and information are all sums, so each adds the others' changes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from clickwise.kernels.jit import kernel, routine
from clickwise.kernels.record import Record, f4, i4
from clickwise.kernels.scalar import decay, f32, u64
from clickwise.kernels.simd import LANES, prefetch

# So many records are worked on together, term by term, in loops that have no branches to mispredict.
BLOCK = 64
INT = np.dtype(np.int32)


class Changes(NamedTuple):
    """What one shard has added to a store."""

    keys: np.ndarray  # Or places.
    amounts: np.ndarray  # [key, term]


class Term(Record):
    """One float of a record that adds up."""

    column: i4
    limiting: i4  # The term that the limit is on.
    per_second: f4  # Half-lives.
    is_root: i4


class Rule(NamedTuple):
    terms: np.ndarray  # Term. Those that limit come last.
    stamp_column: int  # Or -1.
    judged_term: int  # A record is blank if this is under `least`.
    limit: float
    floor: float
    least: float
    now: int


class Cells(NamedTuple):
    """Two views of the same records, as [record, column]."""

    floats: np.ndarray
    ints: np.ndarray


@routine
def _read(rule: Rule, cells: Cells, places: np.ndarray, start: int, sums: np.ndarray) -> int:
    """Fill `sums` [term, record] for the block of places from `start`, and give its size. The last row is scratch."""
    count, scratch = min(BLOCK, len(places) - start), sums[len(rule.terms)]
    block, width = places[start : start + count], cells.floats.shape[1]
    for place in places[start + count : start + count + BLOCK]:
        for column in range(0, width, LANES):
            prefetch(cells.floats, place * width + column)
    for at in range(count if rule.stamp_column >= 0 else 0):
        scratch[at] = f32(rule.now - cells.ints[u64(block[at]), u64(rule.stamp_column)])
    for index in range(len(rule.terms)):
        own, column, per_second = sums[index], u64(rule.terms[index].column), rule.terms[index].per_second
        for at in range(count):
            own[at] = cells.floats[u64(block[at]), column]
        for at in range(count if rule.terms[index].is_root else 0):
            own[at] *= own[at]
        for at in range(count if per_second else 0):
            own[at] *= decay(f32(scratch[at]) * per_second)
    if rule.least > -math.inf:
        for at in range(count):
            scratch[at] = sums[rule.judged_term, at] < rule.least
        for index in range(len(rule.terms)):
            for at in range(count):
                sums[index, at] = 0 if scratch[at] else sums[index, at]
    return count


@kernel
def _take(
    plain_rule: tuple, views: tuple, places: np.ndarray, old_views: tuple, indices: np.ndarray, share: float,
    sums: np.ndarray, amounts: np.ndarray,
) -> None:  # fmt: skip
    rule, cells, before, new, old = Rule(*plain_rule), Cells(*views), Cells(*old_views), sums[0], sums[1]
    for start in range(0, len(places), BLOCK):
        count = _read(rule, cells, places, start, new)
        _read(rule, before, indices, start, old)
        block, changes, earlier = places[start:], amounts[start:], before.floats[start:]
        for index in range(len(rule.terms)):  # Those that limit are put back last.
            column, limiting = u64(rule.terms[index].column), u64(rule.terms[rule.terms[index].limiting].column)
            for at in range(count):
                is_full = cells.floats[u64(block[at]), limiting] >= 0.98 * rule.limit
                changes[at, index] = (new[index, at] - old[index, at]) * (share if is_full else 1)
                cells.floats[u64(block[at]), column] = earlier[at, column]
        for at in range(count if rule.stamp_column >= 0 else 0):
            cells.ints[block[at], rule.stamp_column] = before.ints[start + at, rule.stamp_column]


@kernel
def _add(plain_rule: tuple, views: tuple, places: np.ndarray, amounts: np.ndarray, sums: np.ndarray) -> None:
    """Numba tells the types of plain tuples many times faster than those of named ones."""
    rule, cells = Rule(*plain_rule), Cells(*views)
    for start in range(0, len(places), BLOCK):
        count, block, changes = _read(rule, cells, places, start, sums), places[start:], amounts[start:]
        for index in range(len(rule.terms)):
            own, is_root = sums[index], rule.terms[index].is_root
            for at in range(count):
                own[at] += changes[at, index]
            for at in range(count if is_root else 0):
                own[at] = math.sqrt(max(own[at], 0))
            for at in range(count if rule.floor > -math.inf else 0):
                own[at] = max(own[at], rule.floor)
        for index in range(len(rule.terms)):
            own, column, limiting = sums[index], u64(rule.terms[index].column), sums[rule.terms[index].limiting]
            for at in range(count):
                cells.floats[u64(block[at]), column] = own[at]
                if limiting[at] > rule.limit:
                    cells.floats[u64(block[at]), column] *= rule.limit / limiting[at]
        for at in range(count if rule.stamp_column >= 0 else 0):
            cells.ints[u64(block[at]), u64(rule.stamp_column)] = rule.now


@dataclass(frozen=True)
class Sums:
    """The fields of a record that add up, all floats of one size. Its other fields are each shard's own."""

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
        sums, indices = np.zeros((2, len(rule.terms) + 1, BLOCK), amounts.dtype), np.arange(len(places))
        _take((*rule,), (*cells,), places.astype(np.int64, copy=False), (*earlier,), indices, 1 / shards, sums, amounts)
        return amounts

    def add(self, records: np.ndarray, places: np.ndarray, amounts: np.ndarray, now: int) -> None:
        """The places are distinct."""
        rule, sums = self._rule(records.dtype, now), np.zeros((amounts.shape[1] + 1, BLOCK), amounts.dtype)
        _add((*rule,), (*self._cells(records),), places.astype(np.int64, copy=False), amounts, sums)

    def _cells(self, records: np.ndarray) -> Cells:
        floats = records.dtype[next(iter(self.half_lives))].base
        return Cells(*(records.view(kind).reshape(-1, records.itemsize // kind.itemsize) for kind in (floats, INT)))

    def _rule(self, dtype: Any, now: int) -> Rule:
        if dtype not in self._rules:
            self._rules[dtype] = self._timeless_rule(dtype)
        return self._rules[dtype]._replace(now=int(now))

    def _timeless_rule(self, dtype: Any) -> Rule:
        limiting, lives = self.limit[0], self.half_lives
        names = sorted(lives, key=lambda name: name == limiting)
        cells = [(name, at) for name in names for at in range(math.prod(dtype[name].shape))]
        index = {cell: at for at, cell in enumerate(cells)}
        terms = [
            (
                dtype.fields[name][1] // dtype[name].base.itemsize + at,
                index[limiting or name, at],
                1 / lives[name],
                name in self.roots,
            )
            for name, at in cells
        ]
        stamp = dtype.fields["stamp"][1] // INT.itemsize if "stamp" in dtype.names else -1
        limit, floor, least = map(float, (self.limit[1], self.floor, self.forgotten[1]))
        return Rule(np.array(terms, Term), stamp, index.get((self.forgotten[0], 0), 0), limit, floor, least, 0)


LOCAL = Sums({})  # For state that each shard learns well enough from its own users. A model keeps the first shard's.
