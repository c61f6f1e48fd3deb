"""The groups of rows that a report measures apart."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from clickwise.schema.roles import DAY, SIDEBAR, position_name

MAX_SLICES = 30


@dataclass(frozen=True)
class Slice:
    family: str
    name: str
    rows: np.ndarray  # their numbers, in order


def slices_of(rows: pl.DataFrame) -> list[Slice]:
    found = []
    if "position" in rows.columns:
        position = pl.col("position")
        found += by_value("position", rows["position"], position_name)
        if (rows["position"] >= SIDEBAR).any():
            mainline = position < SIDEBAR
            zones = {"top first": mainline & (position == position.min()), "mainline": mainline, "sidebar": ~mainline}
            found += _where("zone", rows, zones)
    if "placement" in rows.columns:
        found += by_value("placement", rows["placement"], str)
    for kind in ("ad", "user"):
        if f"new_{kind}" in rows.columns:
            new = pl.col(f"new_{kind}")
            found += _where("novelty", rows, {f"new {kind}s": new, f"known {kind}s": ~new})
    if "time" in rows.columns:
        found += by_value("day", rows["time"] // DAY, lambda day: str(np.datetime64(day, "D")), rows.height)
    return found


def by_value(family: str, values: pl.Series, name: Callable[[Any], str], most: int = MAX_SLICES) -> list[Slice]:
    """A slice for each of the commonest values, in their own order, and one for all the rest."""
    rows = values.to_frame("value").with_row_index("row")
    groups = rows.drop_nulls().group_by("value").agg("row")
    groups = groups.sort(pl.col("row").list.len(), "value", descending=[True, False]).head(most).sort("value")
    found = [Slice(family, name(value), own.to_numpy()) for value, own in zip(*groups, strict=True)]
    if found and sum(len(part.rows) for part in found) < len(values):
        rest = rows.join(groups.select("value"), on="value", how="anti", maintain_order="left")["row"].to_numpy()
        found.append(Slice(family, own_name("other", [part.name for part in found]), rest))
    return found


def own_name(words: str, taken: Collection[str]) -> str:
    """In brackets, and in more of them where a log has a value of that very name."""
    return own_name(name, taken) if (name := f"({words})") in taken else name


def _where(family: str, rows: pl.DataFrame, conditions: dict[str, pl.Expr]) -> list[Slice]:
    masks = rows.select(condition.fill_null(False).alias(name) for name, condition in conditions.items())
    return [Slice(family, mask.name, mask.arg_true().to_numpy()) for mask in masks if mask.any()]
