"""From the values in a file or a request to the rows that kernels read."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from clickwise.events.records import Facts, Rows
from clickwise.events.text import CELL_END, hash_cells, normalise
from clickwise.features.layout import NO_POSITION, Layout
from clickwise.kernels.jit import kernel
from clickwise.schema.roles import VALUE_SEPARATOR

QUANTILES = 16


@kernel
def _rank(knots: Any, values: Any, numbers: Any, ids: Any) -> None:
    """Each value's rank among the training values, from 0 to 1, and its quantile as an id."""
    first, last = ids.shape[1] - len(knots), knots.shape[1] - 1
    for field in range(len(knots)):
        for row in range(len(ids)):
            value, under, over = values[field, row], 0, 0
            for knot in range(last + 1):
                under, over = under + (knots[field, knot] < value), over + (knots[field, knot] <= value)
            if math.isnan(value):
                numbers[row, field], ids[row, first + field] = np.nan, 0
                continue
            if under < over or under == 0 or under > last:
                place = (under + over - 1) / 2
            else:
                low, high = knots[field, under - 1] / 2, knots[field, under] / 2  # Halved, so that no gap overflows.
                place = under - 1 + (value / 2 - low) / (high - low)
            numbers[row, field] = place / last
            ids[row, first + field] = 2 + math.floor(max(place, 0) * QUANTILES / last)


class Encoder:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.string_fields = layout.plain + layout.split_fields
        separators = CELL_END * len(layout.plain) + VALUE_SEPARATOR * len(layout.multi) + " " * len(layout.text)
        self.separators = np.array(list(separators.encode()), np.uint8)
        self.knots = np.array(list(layout.knots.values()) or np.empty((0, 2)), np.float64)
        self.slot = lru_cache(4096)(self._slot)

    def encode(self, count: int, columns: Sequence[str], numbers: np.ndarray | None = None) -> Rows:
        """Rows whose facts are zeros, for the caller to fill.

        Each of `columns` is the `count` values of one of `string_fields`, joined by NULs, with "" for a missing one.
        `numbers` is float64 [numeric field, row], with NaN for a missing one.
        """
        layout = self.layout
        first_text = len(columns) - len(layout.text)
        cells = [*columns[:first_text], normalise(CELL_END.join(columns[first_text:])), ""]
        data = CELL_END.join(cells).encode()
        if count and data.count(0) != count * len(columns) + (not layout.text):  # The kernel trusts this.
            raise ValueError("A value holds a NUL, or a column has the wrong number of values.")
        ids = np.empty((count, len(layout.fields)), np.uint64)
        spans = np.empty((count, len(layout.split_fields), 2), np.int32)
        terms = np.empty(len(data) // 2 + 1, np.uint32)
        terms = terms[: hash_cells(np.frombuffer(data, np.uint8), self.separators, ids, spans, terms)]
        ranks = np.empty((count, len(self.knots)), np.float32)
        if len(self.knots) and count:
            _rank(self.knots, numbers, ranks, ids)
        return Rows(np.zeros(count, Facts), ids, ranks, spans, terms)

    def no_rows(self) -> Rows:
        return self.encode(0, [""] * len(self.string_fields))

    def _slot(self, placement: str | None, position: int | None) -> int:
        """The slot of a position: the top one for none, and the nearest above for one that training never saw."""
        slots = self.layout.slots
        known = [index for index, slot in enumerate(slots) if slot[0] == placement]
        known = known or [index for index, slot in enumerate(slots) if slot[0] == ""]
        positions = [slots[index][1] for index in known]
        return known[max(bisect_right(positions, NO_POSITION if position is None else position) - 1, 0)]
