"""How shards pool what they learn. Counts, evidence and information are all sums, so each adds the others' changes."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from clickwise.kernels.jit import inlined, kernel
from clickwise.kernels.record import Record, f4, i4
from clickwise.kernels.scalar import decay, f32
from clickwise.kernels.simd import prefetch

AHEAD = 16
INT = np.dtype(np.int32)


class Changes(NamedTuple):
    """What one shard has added to a store."""

    keys: np.ndarray  # Or places.
    amounts: np.ndarray  # [key, term]


class Term(Record):
    """One float of a record that adds up."""

    column: i4
    limiting_column: i4  # Or -1.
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


@inlined
def _read(rule: Rule, cells: Cells, at: int, sums: np.ndarray) -> None:
    age = f32(rule.now - cells.ints[at, rule.stamp_column] if rule.stamp_column >= 0 else 0)
    for index in range(len(rule.terms)):
        term = rule.terms[index]
        value = cells.floats[at, term.column]
        sums[index] = value * value if term.is_root else value
        if term.per_second:
            sums[index] *= decay(age * term.per_second)
    if sums[rule.judged_term] < rule.least:
        for index in range(len(sums)):
            sums[index] = 0


@kernel
def _take(
    rule: Rule, cells: Cells, places: np.ndarray, before: Cells, share: float, old: np.ndarray, amounts: np.ndarray
) -> None:
    for index in range(len(places)):
        prefetch(cells.floats, places[min(index + AHEAD, len(places) - 1)] * cells.floats.shape[1])
        at, new = places[index], amounts[index]
        _read(rule, cells, at, new)
        _read(rule, before, index, old)
        for place in range(len(new)):
            term = rule.terms[place]
            is_full = term.limiting_column >= 0 and cells.floats[at, term.limiting_column] >= 0.98 * rule.limit
            new[place] = (new[place] - old[place]) * (share if is_full else 1)
            cells.floats[at, term.column] = before.floats[index, term.column]
        if rule.stamp_column >= 0:
            cells.ints[at, rule.stamp_column] = before.ints[index, rule.stamp_column]


@kernel
def _add(rule: Rule, cells: Cells, places: np.ndarray, amounts: np.ndarray, sums: np.ndarray) -> None:
    for index in range(len(places)):
        prefetch(cells.floats, places[min(index + AHEAD, len(places) - 1)] * cells.floats.shape[1])
        at, is_over = places[index], False
        _read(rule, cells, at, sums)
        for place in range(len(sums)):
            term, total = rule.terms[place], sums[place] + amounts[index, place]
            cells.floats[at, term.column] = total = math.sqrt(max(total, 0)) if term.is_root else max(total, rule.floor)
            is_over |= total > rule.limit
        for place in range(len(sums) if is_over else 0):
            term = rule.terms[place]
            cells.floats[at, term.column] *= rule.limit / max(cells.floats[at, term.limiting_column], rule.limit)
        if rule.stamp_column >= 0:
            cells.ints[at, rule.stamp_column] = rule.now


class Sums(NamedTuple):
    """The fields of a record that add up, all floats of one size. Its other fields are each shard's own."""

    half_lives: Mapping[str, float]  # Of each field, in seconds from the record's `stamp`.
    # A record forgets once this field reaches this value. Each shard then moves it all the way, so they are averaged.
    limit: tuple[str, float] = ("", math.inf)
    roots: tuple[str, ...] = ()  # The fields that hold the square root of their sum.
    floor: float = -math.inf  # For counts, which two shards may both take back.
    forgotten: tuple[str, float] = ("", -math.inf)  # A record reads as blank once this field has decayed under this.

    @classmethod
    def of(cls, schema: Any, **options: Any) -> Self:
        """All its floats, none of which decays."""
        dtype = np.dtype(schema)
        return cls({name: math.inf for name in dtype.names or () if dtype[name].base.kind == "f"}, **options)

    def take(self, records: np.ndarray, places: np.ndarray, before: np.ndarray, now: int, shards: int) -> np.ndarray:
        """Put the records at these places back as they were, and give what one of so many shards has to add for all."""
        rule, cells = self._rule(records.dtype, now), self._cells(records)
        amounts = np.empty((len(places), len(rule.terms)), cells.floats.dtype)
        old = np.empty(len(rule.terms), amounts.dtype)
        _take(rule, cells, places.astype(np.int64, copy=False), self._cells(before), 1 / shards, old, amounts)
        return amounts

    def add(self, records: np.ndarray, places: np.ndarray, amounts: np.ndarray, now: int) -> None:
        rule, sums = self._rule(records.dtype, now), np.empty(amounts.shape[1], amounts.dtype)
        _add(rule, self._cells(records), places.astype(np.int64, copy=False), amounts, sums)

    def _cells(self, records: np.ndarray) -> Cells:
        floats = records.dtype[next(iter(self.half_lives))].base
        return Cells(*(records.view(kind).reshape(-1, records.itemsize // kind.itemsize) for kind in (floats, INT)))

    def _rule(self, dtype: Any, now: int) -> Rule:
        def column(name: str) -> int:
            return dtype.fields[name][1] // dtype[name].base.itemsize

        limiting, lives = self.limit[0], self.half_lives
        names = sorted(lives, key=lambda name: name == limiting)
        terms = [
            (
                column(name) + at,
                column(limiting) + at if limiting else -1,
                1 / lives[name],
                name in self.roots,
            )
            for name in names
            for at in range(math.prod(dtype[name].shape))
        ]
        judge = names.index(self.forgotten[0]) if self.forgotten[0] else 0
        stamp = dtype.fields["stamp"][1] // INT.itemsize if "stamp" in dtype.names else -1
        limit, floor, least = map(float, (self.limit[1], self.floor, self.forgotten[1]))
        return Rule(np.array(terms, Term), stamp, judge, limit, floor, least, int(now))


LOCAL = Sums({})  # For state that each shard learns well enough from its own users. A model keeps the first shard's.
