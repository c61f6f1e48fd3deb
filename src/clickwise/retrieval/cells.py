"""A table's cells, laid out so that a few rows are far quicker to fetch than from a data frame."""

from collections.abc import Collection, Sequence
from math import isnan
from typing import Any

import numpy as np
import polars as pl

from clickwise.events.text import CELL_END
from clickwise.retrieval.terms import BLOCK

Columns = dict[str, Sequence[Any]]


class Cells:
    """Of text and numbers. A missing text is "", and a missing number is None. Row -1 has no value at all."""

    def __init__(self, frame: pl.DataFrame) -> None:
        frame = pl.concat([frame, frame.clear(1)])
        self._texts = [name for name, kind in frame.schema.items() if kind == pl.String]
        self._numbers = {each.name: each.to_numpy() for each in frame.drop(self._texts).cast(pl.Float64)}
        self._data, ends = bytearray(), [np.zeros(1, np.int64)]
        for block in frame.iter_slices(BLOCK):
            lines = block.select(pl.concat_str(pl.col(self._texts).fill_null("") + CELL_END)).to_series()
            ends.append(len(self._data) + lines.str.len_bytes().to_numpy().cumsum(dtype=np.int64))
            self._data += lines.str.join().item().encode()
        bounds = np.concatenate(ends)
        self._spans = np.column_stack([bounds[:-1], bounds[1:]])

    def take(self, rows: np.ndarray, fields: Collection[str]) -> Columns:
        columns: Columns = {}
        if wanted := [(at, field) for at, field in enumerate(self._texts) if field in fields]:
            lines = [self._data[start:stop] for start, stop in self._spans.take(rows, axis=0).tolist()]
            cells = b"".join(lines).decode().split(CELL_END)
            columns = {field: cells[at : -1 : len(self._texts)] for at, field in wanted}
        for field, values in self._numbers.items():
            if field in fields:
                columns[field] = [None if isnan(value) else value for value in values.take(rows).tolist()]
        return columns
