"""Naming the fields of records with dots, as in `device.category`."""

from collections.abc import Iterator, Mapping
from functools import reduce
from typing import Any

import polars as pl

FieldPath = tuple[str, ...]
MAX_DEPTH = 8


def field_paths(record: Mapping[str, Any], above: FieldPath = ()) -> Iterator[FieldPath]:
    """Of all that is no record itself, in a schema or a JSON object."""
    for name, inner in record.items():
        inner = inner.to_schema() if isinstance(inner, pl.Struct) else inner
        if isinstance(inner, Mapping) and len(above) < MAX_DEPTH:
            yield from field_paths(inner, (*above, name))
        else:
            yield (*above, name)


def dotted(paths: list[FieldPath]) -> dict[str, FieldPath]:
    """A key that is null in some rows and a record in others is a record."""
    records = {path[:depth] for path in paths for depth in range(1, len(path))}
    return {".".join(path): path for path in paths if path not in records}


def field_at(path: FieldPath) -> pl.Expr:
    top = pl.selectors.by_name(path[0]).as_expr()
    return reduce(lambda record, name: record.struct.field(name), path[1:], top).alias(".".join(path))
