"""Which rows of a catalogue may be shown for a request: by exclusions, status, dates, negative keywords and targets."""

import re
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import polars as pl

from clickwise.events.text import caseless
from clickwise.kernels.heap import heapify, sink
from clickwise.kernels.jit import fixed_kernel, inlined, kernel
from clickwise.kernels.record import Record, i4, i8, u1, u8
from clickwise.kernels.scalar import u64
from clickwise.kernels.simd import prefetch
from clickwise.retrieval.ads import MARK, OWNERS, RUNS, Ads
from clickwise.retrieval.controls import TARGETED
from clickwise.retrieval.negatives import NO_LINKS, Negatives, barring_negative
from clickwise.retrieval.owners import holds, owner_keys, table_of
from clickwise.retrieval.terms import Query
from clickwise.schema.events import NEVER

# Why a row is barred. Before these come the OWNERS that can exclude it, and after them the targeted fields.
ELIGIBLE, PAUSED, NOT_STARTED, ENDED, NEGATIVE, UNTARGETED = -1, *range(len(OWNERS), len(OWNERS) + 5)
_AGES, _OLDEST = re.compile(r"(\d+) *(?:(?:-|\u2013|to) *(\d+)|\+|or more)"), 120


class Rule(Record):
    start: i8
    end: i8
    negatives: u8  # The bits of its owners' negative keywords.
    sibling: i4  # The next row of the same ad, or -1.
    runs: u1


class Rules(NamedTuple):
    rows: np.ndarray  # int32. Apart from the rules, as far more are compared than judged.
    rules: np.ndarray  # Rule
    owners: np.ndarray  # uint64 [row, one of OWNERS]
    targets: np.ndarray  # int32 [row, targeted field]: the number of its cell among all distinct ones. 0 is empty.

    def take(self, rows: np.ndarray) -> Rules:
        return Rules(*(part.take(rows, axis=0) for part in self))


class Occasion(NamedTuple):
    """A request, as the rules read it."""

    time: int
    excluded: np.ndarray  # A table of owners' keys.
    fits: np.ndarray  # bool [distinct target cell]
    negatives: np.ndarray  # Link: the negative keywords that the query matches,
    holders: np.ndarray  # and the table of who has which.


@inlined
def _barring_negative(of: Rules, at: int, occasion: Occasion) -> int:
    return barring_negative(of.rules[at].negatives, of.owners[at], occasion.negatives, occasion.holders)


@inlined
def _judge(of: Rules, at: int, occasion: Occasion) -> int:
    rule, reason = of.rules[at], ELIGIBLE
    for field in range(of.targets.shape[1]):
        reason = reason if occasion.fits[of.targets[at, field]] else UNTARGETED + field
    reason = NOT_STARTED if occasion.time < rule.start else ENDED if occasion.time >= rule.end else reason
    reason = reason if rule.runs else PAUSED
    for column in range(len(OWNERS) if len(occasion.excluded) > 1 else 0):
        reason = column if reason == ELIGIBLE and holds(occasion.excluded, of.owners[at, column]) else reason
    if reason == ELIGIBLE and _barring_negative(of, at, occasion) >= 0:
        reason = NEGATIVE
    return reason


@inlined
def _pop(of: Rules, ranges: np.ndarray, heap: np.ndarray, size: int) -> tuple[int, int]:
    """The place of the lowest row that is left, whose rules are then fetched, and the heap's new size."""
    at = heap[0] & 0xFFFFFFFF
    place, ranges[at, 0] = ranges[at, 0], ranges[at, 0] + 1
    prefetch(of.rules, place)
    prefetch(of.targets, place * of.targets.shape[1])
    prefetch(of.owners, place * len(OWNERS))
    if ranges[at, 0] < ranges[at, 1]:
        heap[0] = np.int64(of.rows[place + 1]) << 32 | at
    else:
        heap[0], size = heap[size - 1], size - 1
    sink(heap, size, 0)
    return place, size


@fixed_kernel
def _merge(
    of: Rules, occasion: Occasion, ranges: np.ndarray, heap: np.ndarray, taken: np.ndarray, barred: np.ndarray
) -> tuple[int, int]:
    """Take the lowest eligible rows of all ranges, which it uses up. Note the first few that are barred, and why."""
    size, count, bars = len(ranges), 0, 0
    for at in range(size):  # The heap has each range's next row, and in its low half the range.
        heap[at] = np.int64(of.rows[ranges[at, 0]]) << 32 | at
    heapify(heap, size)
    while size and count < len(taken):
        first = stop = count
        while size and stop < len(taken):  # The places to judge wait in the room that is left.
            taken[stop], size = _pop(of, ranges, heap, size)
            stop += 1
        for place in taken[first:stop]:
            row, reason = of.rows[place], _judge(of, place, occasion)
            if reason == ELIGIBLE:
                taken[count], count = row, count + 1
            elif bars < len(barred):
                barred[bars, 0], barred[bars, 1], bars = row, reason, bars + 1
    return count, bars


@inlined
def screen_rows(of: Rules, occasion: Occasion, rows: np.ndarray, reasons: np.ndarray) -> int:
    """Move each ad on from its first row to one that is eligible, if it has any. Gives how many have none.

    An ad that is unknown has the row -1, and is eligible.
    """
    barred = 0
    for row in rows:
        prefetch(of.rules, row)
        prefetch(of.targets, row * of.targets.shape[1])
    for at in range(len(rows)):
        row = rows[at]
        reasons[at] = ELIGIBLE if row < 0 else _judge(of, row, occasion)
        while reasons[at] != ELIGIBLE and of.rules[row].sibling >= 0:
            row = of.rules[row].sibling
            if _judge(of, row, occasion) == ELIGIBLE:
                rows[at], reasons[at] = row, ELIGIBLE
        barred += reasons[at] != ELIGIBLE
    return barred


@kernel
def _name_negative(of: Rules, row: int, occasion: Occasion) -> int:
    return _barring_negative(of, row, occasion)


def best_rows(of: Rules, occasion: Occasion, ranges: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The best eligible rows of the ranges, and some (row, reason) pairs that are barred."""
    taken, barred = np.empty(most, np.int32), np.empty((most, 2), np.int32)
    count, bars = _merge(of, occasion, ranges.copy(), np.empty(len(ranges), np.int64), taken, barred)
    return taken[:count], barred[:bars]


class Eligibility:
    """`targeted` names the fields that some ad targets. It `is_needed` unless every row may always be shown."""

    def __init__(self, ads: Ads) -> None:
        rows = ads.rows
        owners = np.column_stack([owner_keys(at, rows[name].fill_null("").to_list()) for at, name in enumerate(OWNERS)])
        rules = np.zeros(len(rows), Rule)
        rules["runs"] = rows[RUNS]
        next_row = pl.when(pl.col("ad").is_not_null()).then(pl.col("index").shift(-1).over(pl.col("ad").hash()))
        rules["sibling"] = rows.select("ad").with_row_index().select(next_row.cast(pl.Int32).fill_null(-1)).to_series()
        for name, never in ("start", NEVER), ("end", -NEVER):
            rules[name] = rows[MARK + name].fill_null(never) if MARK + name in rows.columns else never
        self._negatives = Negatives(ads)
        for keys in owners.T:
            rules["negatives"] |= self._negatives.bits_of(keys)
        self.rules = Rules(np.arange(len(rows), dtype=np.int32), rules, owners, self._index_targets(rows))
        has_dates = (rules["start"] > NEVER).any() or (rules["end"] < -NEVER).any()
        self.is_needed = bool(self.targeted or has_dates or len(self._negatives) or not rules["runs"].all())
        self._no_keys, self._fits = table_of(np.empty(0, u64)), lru_cache(256)(self._fitting_cells)
        if len(rows):  # So that no request waits for this kernel to load.
            _name_negative(self.rules, 0, self.occasion(None, 0, ("",) * len(self.targeted), {}))

    def _index_targets(self, rows: pl.DataFrame) -> np.ndarray:
        self.targeted = tuple(f for f in TARGETED if MARK + f in rows.columns and rows[MARK + f].count())
        self._cells_with: dict[tuple[str, str], list[int]] = {}
        targets, self._cell_count = np.zeros((len(rows), len(self.targeted)), np.int32), 1
        for at, field in enumerate(self.targeted):
            cells = rows[MARK + field].drop_nulls().unique().to_list()
            numbers = range(self._cell_count, self._cell_count + len(cells))
            targets[:, at], self._cell_count = (
                rows[MARK + field].replace_strict(cells, numbers, default=0),
                numbers.stop,
            )
            for number, cell in zip(numbers, cells, strict=True):
                for value in _values_in(cell, field):
                    self._cells_with.setdefault((field, value), []).append(number)
        return targets

    def _fitting_cells(self, values: tuple[str, ...]) -> np.ndarray:
        fits = np.zeros(self._cell_count, bool)
        fits[0] = True
        for field, value in zip(self.targeted, values, strict=True):
            for name in (caseless(value), "all", "any", "*"):
                fits[self._cells_with.get((field, name), [])] = True
        return fits

    def occasion(
        self, query: Query | None, time: int, context: tuple[str, ...], excluded: Mapping[str, Collection[str]]
    ) -> Occasion:
        """`context` has a value for each targeted field, and `excluded` the ids of each of the OWNERS."""
        negatives, table = self._negatives.matching(query) if query else NO_LINKS, self._no_keys
        if excluded:
            ids = [list(filter(None, excluded.get(name, ()))) for name in OWNERS]
            table = table_of(np.concatenate([owner_keys(at, each) for at, each in enumerate(ids)]))
        return Occasion(time, table, self._fits(context), negatives, self._negatives.holders)

    def explain(self, row: int, reason: int, occasion: Occasion) -> str:
        if reason < len(OWNERS):
            return f"excluded: by its {OWNERS[reason]} id"
        if reason == NEGATIVE:
            return f"negative keyword: {self._negatives.describe(_name_negative(self.rules, row, occasion))}"
        if reason >= UNTARGETED:
            return f"not targeted: the request's {self.targeted[reason - UNTARGETED]} is none of its own"
        return (
            "paused: its status is not enabled",
            "not started: it is before its start",
            "ended: it is past its end",
        )[reason - PAUSED]


def _values_in(cell: str, field: str) -> set[str]:
    """A comma may part values, or belong to one. A range of ages also stands for each of its years."""
    parts = re.split(r"[;|\n]", caseless(cell))
    values = {value.strip(" \t\r\"'[]{}") for part in parts for value in (part, *part.split(","))} - {""}
    for found in filter(None, map(_AGES.fullmatch, list(values))) if field == "age" else ():
        values.update(map(str, range(int(found[1]), min(int(found[2] or _OLDEST), _OLDEST) + 1)))
    return values
