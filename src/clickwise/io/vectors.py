"""Vectors in files: reading them, and holding each distinct one once."""

import threading
from collections.abc import Iterable, Mapping
from typing import IO

import numpy as np
import polars as pl
import xxhash

from clickwise.errors import UserError
from clickwise.io.faults import Column
from clickwise.schema.limits import MAX_VECTOR_SIZE
from clickwise.schema.values import BLANKS, NOT_FINITE, VECTOR_TYPE, wrong_size

_NUMBER = r"""[^\s,;|"'\[\](){}\x1f]+"""
_MISWRITTEN = r"[\[,]\s*,|\]\s*,?\s*\[|\d,\d+[;\s]+-?\d"  # A gap, nested lists or decimal commas.
_NOT_A_VECTOR = "is not a vector: write a list of numbers, such as [0.1, -0.2]."


def read_vectors(column: Column, sizes: dict[str, int], field: str) -> pl.Series:
    """Each cell's numbers as bytes. If `sizes` lacks the field, it gets the commonest size here."""
    lists = _lists(column)
    lengths = lists.list.len().replace(0, None)
    column.reject(lengths > MAX_VECTOR_SIZE, f"has more than the limit of {MAX_VECTOR_SIZE:,} numbers.")
    cells = pl.Series(column.values.name, dtype=pl.Binary).clear(len(lists))
    if (allowed := lengths.filter(lengths <= MAX_VECTOR_SIZE)).is_empty():
        return cells
    size = sizes.setdefault(field, allowed.filter(allowed.is_in(allowed.mode().implode()))[0])
    for length in allowed.filter(allowed != size).unique():
        column.reject(lengths == length, wrong_size(length, size))
    if (rows := (lengths == size).arg_true()).is_empty():
        return cells
    matrix = np.ascontiguousarray(lists.gather(rows).list.to_array(size).to_numpy(), VECTOR_TYPE)
    is_bad = np.zeros(len(lists), bool)
    is_bad[rows.to_numpy()] = ~np.isfinite(matrix).all(axis=1)
    column.reject(pl.Series(is_bad), NOT_FINITE)
    found = pl.Series(cells.name, [*matrix.view(f"V{matrix.strides[0]}").ravel().tolist(), None], pl.Binary)
    places = np.full(len(lists), len(rows))
    places[rows.to_numpy()] = np.arange(len(rows))
    return found.gather(places)


def _lists(column: Column) -> pl.Series:
    """What is no number becomes null. Text goes through 64 bits, as a request's does."""
    values = column.values
    if values.dtype == pl.String:
        text = column.without_unknown(values.str.strip_chars(BLANKS)).replace(["\\N", "NULL"], None)
        distinct = text.drop_nulls().unique()
        lists = distinct.str.extract_all(_NUMBER).cast(pl.List(pl.Float64), strict=False)
        column.reject(text.is_in(distinct.filter(distinct.str.contains(_MISWRITTEN)).implode()), _NOT_A_VECTOR)
        parsed = pl.DataFrame({"text": distinct, "list": lists.cast(pl.List(pl.Float32))})
        return text.to_frame("text").join(parsed, on="text", how="left", maintain_order="left")["list"]
    if isinstance(values.dtype, pl.List | pl.Array) and not values.dtype.inner.is_nested():
        return values.cast(pl.List(pl.Float32), strict=False)
    column.refuse(values.is_not_null(), _NOT_A_VECTOR)
    return pl.Series(dtype=pl.List(pl.Float32)).clear(len(values))


def note_sizes(frame: pl.DataFrame, fields: Iterable[str], sizes: dict[str, int], where: str) -> None:
    """Add the sizes of the frame's vectors to those that are known, which they must match."""
    for name in (name for name in fields if name in frame.columns):
        for cell in frame[name].drop_nulls().head(1):
            sizes.setdefault(name, len(cell) // VECTOR_TYPE.itemsize)
    check_sizes(frame, sizes, where)


def check_sizes(frame: pl.DataFrame, sizes: Mapping[str, int], where: str) -> None:
    """Refuse a canonical table whose vectors are not of these sizes."""
    for field in sizes.keys() & frame.columns:
        for size in frame[field].bin.size().drop_nulls().unique() // VECTOR_TYPE.itemsize:
            if size != sizes[field]:
                raise UserError(f"{where}: a vector in '{field}' {wrong_size(size, sizes[field])}")


class DistinctVectors:
    """One field's vectors, each once, so that a log's row holds only a code."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._bytes, self._lock = file, 0, threading.Lock()
        self._codes: dict[int, int] = {}

    def codes(self, cells: pl.Series) -> pl.Series:
        distinct = cells.drop_nulls().unique(maintain_order=True)
        codes = pl.DataFrame({"cell": distinct, cells.name + "'": pl.Series(map(self.code, distinct), dtype=pl.UInt32)})
        found = cells.to_frame("cell").join(codes, on="cell", how="left", maintain_order="left")
        return found.to_series(1).alias(cells.name)

    def cells(self, codes: pl.Series) -> pl.Series:
        """Rows with one vector share its bytes."""
        distinct = pl.Series(codes.name, self.read(codes.drop_nulls().unique().sort()), pl.Binary)
        return distinct.gather(codes.rank("dense") - 1)

    def lists(self, codes: pl.Series) -> pl.Series:
        """As a file holds them."""
        vectors = [np.frombuffer(cell, VECTOR_TYPE) for cell in self.read(codes.drop_nulls().unique().sort())]
        return pl.Series(codes.name, vectors, pl.List(pl.Float32)).gather(codes.rank("dense") - 1)

    def read(self, codes: Iterable[int]) -> list[bytes]:
        with self._lock:
            return [self._read(code) for code in codes]

    def _read(self, code: int) -> bytes:
        self._file.seek(code * self._bytes)
        return self._file.read(self._bytes)

    def code(self, cell: bytes) -> int:
        if (digest := xxhash.xxh3_128_intdigest(cell)) not in self._codes:
            self._codes[digest], self._bytes = len(self._codes), self._file.write(cell)
        return self._codes[digest]
