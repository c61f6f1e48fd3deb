"""Parquet, Arrow, and tables in memory, as lazy frames whose columns have the types that the converter knows."""

import io
import os
import re
import zoneinfo
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import polars as pl
import xxhash

from clickwise.errors import UserError
from clickwise.io.files import File
from clickwise.io.nested import dotted, field_at, field_paths
from clickwise.schema.values import plain_text

# Without these, Polars panics at a file that has a zone such as +05:30, or an interval, even in a column not used.
os.environ.setdefault("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")
os.environ.setdefault("POLARS_IMPORT_INTERVAL_AS_STRUCT", "1")
_NOT_IN_POLARS = re.compile(r"decimal256|list_view|run_end|union|pandas\.")
_ROWS_TO_MEASURE = 256  # A list's cell may be a vector of kilobytes.


def scan_parquet(file: File, time_zone: str) -> pl.LazyFrame:
    scan = pl.scan_parquet(file.location, glob=False, hive_partitioning=False)
    if (
        time_zone == "UTC"
        or pl.Datetime("ns") not in scan.collect_schema().dtypes()
        or file.location.startswith("http")
    ):
        return scan
    from pyarrow import parquet

    # Spark's INT96 is an instant, though nothing in the file says so.
    instants = [each.path for each in parquet.read_metadata(file.location).schema if each.physical_type == "INT96"]
    return scan.with_columns(pl.selectors.by_name(instants, require_all=False).dt.replace_time_zone("UTC"))


def scan_table(table: Any) -> pl.LazyFrame:
    if isinstance(table, pl.DataFrame | pl.LazyFrame):
        return table.lazy()
    if type(table).__module__.partition(".")[0] == "pandas" and hasattr(table, "columns"):
        if any(name is not None and name not in table.columns for name in table.index.names):
            table = table.reset_index()
        columns = list(table.items())
    elif hasattr(table, "__arrow_c_stream__"):
        import pyarrow

        table = pyarrow.table(table)
        columns = list(zip(table.column_names, table.columns, strict=True))
    else:
        raise UserError(f"A log is a path, or a Polars, pandas or Arrow table, not {type(table).__name__}.")
    names = [str(name) for name, _ in columns]
    for name in (name for name in names if names.count(name) > 1):
        raise UserError(f"The table has two columns named '{name}'.")
    return pl.DataFrame({str(name): _series(values) for name, values in columns}).lazy()


def _series(values: Any) -> pl.Series:
    """As text if it is of several types, such as 42 and "a7", or of one that Polars lacks."""
    import pyarrow

    is_pandas = hasattr(values, "isna")
    try:
        array = pyarrow.array(values, from_pandas=values.dtype.kind != "f") if is_pandas else values
        if not _NOT_IN_POLARS.search(str(array.type)):
            return pl.Series(array)
    except pyarrow.ArrowException, pl.exceptions.PolarsError, OverflowError, TypeError, ValueError:
        pass
    cells = values.astype(object).where(values.notna(), None) if is_pandas else values.to_pylist()
    texts = (str(cell) if isinstance(cell, float) and abs(cell) > 1e15 else plain_text(cell) for cell in cells)
    return pl.Series([text and text.encode(errors="replace").decode() for text in texts], dtype=pl.String)


def flattened(scan: pl.LazyFrame) -> tuple[pl.LazyFrame, list[str]]:
    """With a column for each field of its records too, and the names of all that are no records."""
    schema = scan.collect_schema()
    paths = dotted(list(field_paths(schema)))
    scan = scan.with_columns(field_at(path) for name, path in paths.items() if name not in schema)
    usual = (_as_usual(name, kind) for name, kind in scan.collect_schema().items())
    return scan.with_columns(column for column in usual if column is not None), list(paths)


def _as_usual(name: str, kind: pl.DataType) -> pl.Expr | None:
    column = field_at((name,))
    if isinstance(kind, pl.BaseExtension):
        return column.ext.storage()
    if isinstance(kind, pl.Datetime) and not _is_zone(kind.time_zone):
        return column.cast(pl.Int64).cast(pl.Datetime(kind.time_unit, "UTC"))
    return column.cast(pl.Float32) if kind == pl.Float16 else None


@cache
def _is_zone(name: str | None) -> bool:
    return name in (None, "UTC") or name in zoneinfo.available_timezones()


def batches_of(scan: pl.LazyFrame, columns: Sequence[str], memory: int, *, seekable: bool) -> Iterator[pl.DataFrame]:
    chosen = scan.select(pl.selectors.by_name(columns))
    lists = chosen.select(pl.selectors.list() | pl.selectors.array()).head(_ROWS_TO_MEASURE).collect()
    row_bytes = 256 * len(columns) + 16 * int(lists.estimated_size()) // max(lists.height, 1)
    rows = max(memory // row_bytes, 1)
    if seekable:  # Slices are read on demand, whereas a stream reads far ahead.
        starts = range(0, scan.select(pl.len()).collect().item(), rows)
        frames: Iterator[pl.DataFrame] = (chosen.slice(start, rows).collect() for start in starts)
    else:
        frames = iter(chosen.collect_batches(chunk_size=rows))
    for frame in frames:
        yield frame.with_columns((pl.selectors.categorical() | pl.selectors.enum()).cast(pl.String))


def table_digest(table: pl.LazyFrame) -> str:
    """A digest of the table as JSON Lines, which does not depend on its layout in memory."""
    digest = xxhash.xxh3_128()
    for batch in as_json_can_hold(table).collect_batches():
        batch.write_ndjson(lines := io.BytesIO())
        digest.update(lines.getbuffer())
    return digest.hexdigest()


def as_json_can_hold(table: pl.LazyFrame) -> pl.LazyFrame:
    """Without the columns and the dates that Polars cannot write so."""
    names = [
        name
        for name, kind in table.collect_schema().items()
        if not re.search(r"\b(Binary|Object|Extension)\b", str(kind))
        and all(map(_is_zone, re.findall(r"time_zone='(.*?)'", str(kind))))
    ]
    dates = pl.selectors.datetime() | pl.selectors.date()
    is_writable = dates.cast(pl.Date, strict=False).to_physical().abs() < 9e7
    return table.select(pl.selectors.by_name(names)).with_columns(pl.when(is_writable).then(dates))
