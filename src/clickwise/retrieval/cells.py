"""A table's cells, laid out so that a few rows are far quicker to fetch than from a data frame."""

from collections.abc import Collection, Sequence
from math import isnan
from typing import Any

import numpy as np
import polars as pl

from clickwise.events.text import CELL_END
from clickwise.kernels.jit import fixed_kernel
from clickwise.kernels.scalar import u64
from clickwise.kernels.simd import prefetch
from clickwise.retrieval.terms import BLOCK, total_length

Columns = dict[str, Sequence[Any]]


@fixed_kernel
def _gather(data: np.ndarray, spans: np.ndarray, lines: bytearray) -> None:
    for at in range(len(spans)):
        for place in range(spans[at, 0], spans[at, 1] + 63, 64):
            prefetch(data, place)
    end = u64(0)
    for at in range(len(spans)):
        for place in range(u64(spans[at, 0]), u64(spans[at, 1])):
            lines[end], end = data[place], end + u64(1)


class Cells:
    """Of text and numbers. A missing text is "", and a missing number is None. Row -1 has no value at all."""

    def __init__(self, frame: pl.DataFrame) -> None:
        frame = pl.concat([frame, frame.clear(1)])
        self._texts = [name for name, kind in frame.schema.items() if kind == pl.String]
        self._numbers = {each.name: each.to_numpy() for each in frame.drop(self._texts).cast(pl.Float64)}
        data, ends = bytearray(), [np.zeros(1, np.int64)]
        for block in frame.iter_slices(BLOCK):
            lines = block.select(pl.concat_str(pl.col(self._texts).fill_null("") + CELL_END)).to_series()
            ends.append(len(data) + lines.str.len_bytes().to_numpy().cumsum(dtype=np.int64))
            data += lines.str.join().item().encode()
        bounds = np.concatenate(ends)
        self._data, self._spans = np.frombuffer(data, np.uint8), np.column_stack([bounds[:-1], bounds[1:]])
        self.take(np.array([-1]), self._texts)  # So that no request waits for the kernels to load.

    def take(self, rows: np.ndarray, fields: Collection[str]) -> Columns:
        columns: Columns = {}
        if wanted := [(at, field) for at, field in enumerate(self._texts) if field in fields]:
            spans = self._spans.take(rows, axis=0)
            _gather(self._data, spans, lines := bytearray(total_length(spans)))
            cells = lines.decode().split(CELL_END)
            columns = {field: cells[at : -1 : len(self._texts)] for at, field in wanted}
        for field, values in self._numbers.items():
            if field in fields:
                columns[field] = [None if isnan(value) else value for value in values.take(rows).tolist()]
        return columns
