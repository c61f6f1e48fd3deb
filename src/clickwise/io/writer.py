"""Writing tables: Parquet, or CSV that is safe to open in a spreadsheet."""

import re
from pathlib import Path

import polars as pl

from clickwise.errors import UserError
from clickwise.schema.roles import VALUE_SEPARATOR
from clickwise.system.files import staged

# A spreadsheet would run such text, so it gets an apostrophe before it. So does text that would pass for escaped,
# which lets the reader take exactly one apostrophe off again.
_FORMULA = r"['\s]*[=+\-@]"
ESCAPED = rf"^'({_FORMULA})"
_NEGATIVE_NUMBER = r"^-[0-9]+(\.[0-9]+)?$"


def write_table(frame: pl.DataFrame | pl.LazyFrame, path: Path) -> None:
    """Write CSV if the name ends in .csv, and Parquet otherwise: whole or not at all."""
    path = Path(path)
    if path.is_dir():
        raise UserError(f"{path} is a folder. Name a file that ends in .parquet or .csv.")
    suffix = path.suffix.lower()
    if suffix in (".tsv", ".txt", ".json", ".jsonl", ".gz", ".zst", ".xlsx", ".xls"):
        raise UserError(f"Cannot write {path}: the name must end in .parquet or .csv.")
    with staged(path) as draft:
        if suffix == ".csv":
            _for_spreadsheets(frame.lazy()).sink_csv(draft)
        else:
            frame.lazy().sink_parquet(draft)


def _for_spreadsheets(frame: pl.LazyFrame) -> pl.LazyFrame:
    columns = []
    for place, (name, kind) in enumerate(frame.collect_schema().items()):
        column = pl.nth(place)
        if kind in (pl.List, pl.Array):
            column = _inert(column.cast(pl.List(pl.String)).list.join(VALUE_SEPARATOR))
        elif kind == pl.Struct:
            column = column.struct.json_encode()
        elif kind == pl.Duration:
            column = column.dt.total_microseconds() / 1e6
        elif kind in (pl.String, pl.Categorical, pl.Enum, pl.Binary):
            column = _inert(column.cast(pl.String))
        columns.append(column.alias("'" + name if re.match(_FORMULA, name) else name))
    return frame.select(columns)


def _inert(text: pl.Expr) -> pl.Expr:
    is_formula = text.str.contains(f"^{_FORMULA}") & ~text.str.contains(_NEGATIVE_NUMBER)
    return pl.when(is_formula).then("'" + text).otherwise(text)
