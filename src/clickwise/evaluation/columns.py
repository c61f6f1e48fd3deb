"""What reports need to know of each scored row."""

from collections.abc import Collection

import numpy as np
import polars as pl

from clickwise.evaluation.scored import Scored
from clickwise.events.discounts import Discounts
from clickwise.events.layout import NO_POSITION, RowLayout
from clickwise.events.records import Batch
from clickwise.features.layout import Layout
from clickwise.schema.roles import BASELINE, position_name

CARRIED = ("position", "placement", "experiment", "experiment_split", BASELINE)
# A report measures discounted rows in full, unless that would change its clicks or impressions by more than this.
NEGLIGIBLE_DISCOUNT = 0.01


class EvaluationColumns:
    def __init__(self, layout: Layout) -> None:
        self.layout, self.is_top = layout, layout.top_slots == np.arange(len(layout.slots))

    def facts(self, frame: pl.DataFrame, batch: Batch) -> pl.DataFrame:
        """The rows of `Scored`, and the production score if the frame has one."""
        layout, weight = self.layout, frame["weight"] if "weight" in frame.columns else 1
        shown = frame["impressions"] if "impressions" in frame.columns else pl.Series(np.ones(len(frame), np.float32))
        columns = {"click": frame["click"] * weight, "impressions": shown * weight}
        columns |= {"user": pl.Series(batch.keys[:, 0].copy()), "page": pl.Series(batch.context["page"].copy())}
        columns |= {name: frame[name] for name in (*CARRIED, *["time"] * layout.timed) if name in frame.columns}
        if {"price", "click_price"} & {*frame.columns}:
            columns["price"] = frame.select(click_cost(layout, frame.columns)).to_series().alias("price")
        sales = [
            name for name in ("conversion", "conversion_value") if name in frame.columns and name not in layout.fields
        ]
        columns |= {name: frame[name] * weight for name in sales}
        if layout.has_positions and "position" in frame.columns:
            columns["top"] = frame["position"].is_not_null() & pl.Series(self.is_top[batch.context["slot"]])
        for field, (column, when_new) in layout.novelty.items():
            columns[f"new_{field}"] = pl.Series((batch.x[:, column] > 0) == when_new)
        return pl.DataFrame(columns)


def click_cost(layout: RowLayout, columns: Collection[str]) -> pl.Expr:
    """A `price` that the model has as a feature is the product's."""
    names = [name for name in ("click_price", "price") if name in columns and name not in layout.fields]
    return pl.coalesce(*names, pl.repeat(None, pl.len(), dtype=pl.Float64))


def credited(facts: pl.DataFrame) -> pl.DataFrame:
    """The facts to measure by, so that no robot decides which model is better."""
    weighed = facts.with_columns(pl.col("click", "impressions") * pl.col("credit"))
    totals = [
        rows.select(pl.col("click", "impressions").cast(pl.Float64).sum()).to_numpy() for rows in (weighed, facts)
    ]
    return (weighed if (totals[0] < (1 - NEGLIGIBLE_DISCOUNT) * totals[1]).any() else facts).drop("credit")


def discount_notes(discounts: Discounts) -> list[str]:
    rule = f"The figures discount it too, where it is over {NEGLIGIBLE_DISCOUNT:.0%} of the measured traffic."
    return [f"Discounted {discounts}. {rule}"] * bool(len(discounts.rows))


def scored(facts: pl.DataFrame, scores: dict[str, np.ndarray], baseline: str | None) -> Scored:
    """The production score, if there is one, goes by the name `baseline`."""
    if baseline is None:
        return Scored(facts, scores)
    return Scored(facts.drop(BASELINE), scores | {baseline: facts[BASELINE].to_numpy()})


def free_name(name: str, taken: Collection[str]) -> str:
    """What to call a column of scores beside the models that are `taken`."""
    return f"{name} (column)" if name in taken else name


def top_position(layout: Layout) -> str | None:
    position = layout.slots[0][1]
    return None if position == NO_POSITION else position_name(position)
