"""The groups of rows that a report measures apart."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from clickwise.schema.roles import DAY, SIDEBAR, position_name

MAX_SLICES = 10
MAX_PERIODS = 30
OTHER = "(other)"


@dataclass(frozen=True)
class Slice:
    family: str
    name: str
    rows: np.ndarray  # a mask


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
    if "time" in rows.columns and rows.height:
        day = rows["time"].to_numpy() // DAY
        first, length = day.min(), (day.max() - day.min()) // MAX_PERIODS + 1
        period = pl.Series(first + (day - first) // length * length)
        found += by_value("day", period, lambda start: str(np.datetime64(start, "D")), MAX_PERIODS)
    return found


def by_value(family: str, values: pl.Series, name: Callable[[Any], str], most: int = MAX_SLICES) -> list[Slice]:
    """A slice for each of the commonest values, in their own order, and one for all the rest."""
    counts = values.drop_nulls().alias("value").value_counts().sort("count", "value", descending=[True, False])
    found = [
        Slice(family, name(value), values.eq_missing(value).to_numpy()) for value in counts["value"].head(most).sort()
    ]
    rest = ~np.logical_or.reduce([part.rows for part in found])
    return [*found, Slice(family, OTHER, rest)] if found and rest.any() else found


def _where(family: str, rows: pl.DataFrame, conditions: dict[str, pl.Expr]) -> list[Slice]:
    masks = rows.select(condition.fill_null(False).alias(name) for name, condition in conditions.items())
    return [Slice(family, mask.name, mask.to_numpy()) for mask in masks if mask.any()]
