"""How well conversions are predicted, and what clicks returned. A young click is held only to the sales due so far."""

import msgspec
import numpy as np
import polars as pl

from clickwise.evaluation.metrics import EPSILON, measure, total_loss
from clickwise.evaluation.resampling import Estimate, Resampler
from clickwise.evaluation.sections import Cell, Chart, Section, Series, Table, show
from clickwise.schema.roles import DAY


class Conversions(msgspec.Struct, frozen=True):
    clicks: float
    conversions: float  # That had come by the last row.
    predicted_eventually: float
    auc: float | None
    rig: Estimate
    predicted_over_actual: Estimate
    value: float | None
    predicted_over_actual_value: Estimate
    spend: float | None
    return_on_spend: Estimate
    eventual_return_on_spend: Estimate  # With the value that is predicted to come.
    delay: dict[str, float]  # The share of sales that has come after so many days.


def measure_conversions(clicks: pl.DataFrame, end: int, checkpoints: np.ndarray) -> Conversions:
    """Each row has `user`, `clicks`, `weight`, `conversion`, `conversion_value`, `sale_time`, `price`, the predicted
    `pconversion` and `pvalue`, and the share of its sales that was `due` by the time `end`."""
    weight, is_known = pl.col("weight").cast(pl.Float64), (pl.col("sale_time") <= end).fill_null(False)
    rows = clicks.select(
        count=pl.col("clicks") * weight,
        sales=pl.col("conversion") * weight * is_known,
        value=pl.col("conversion_value") * weight * is_known,
        valued=pl.col("pvalue") * pl.col("conversion") * weight * (is_known & pl.col("conversion_value").is_not_null()),
        spend=pl.col("price") * pl.col("clicks") * weight,
        coming=pl.col("pvalue") * pl.col("pconversion") * (1 - pl.col("due")) * pl.col("clicks") * weight,
    )
    count, sales, value, valued, spend, coming = (each.cast(pl.Float64).fill_null(0).to_numpy() for each in rows)
    chance, due, at = clicks["pconversion"].to_numpy(), clicks["due"].to_numpy(), np.arange(len(clicks))
    resampler = Resampler(clicks["user"].to_numpy(), at)

    def ratio(top: np.ndarray, bottom: np.ndarray) -> Estimate:
        return resampler.estimate(np.divide, *resampler.sums(at, top, bottom)) if top.any() else Estimate()

    usual = sales.sum() / max((count * due).sum(), EPSILON)
    own, constant = (total_loss(sales, count - sales, np.clip(p * due, EPSILON, 1 - EPSILON)) for p in (chance, usual))
    return Conversions(
        float(count.sum()),
        float(sales.sum()),
        float(count @ chance),
        measure(sales, count, chance).auc,
        ratio(constant - own, constant) if sales.any() else Estimate(),
        ratio(count * chance * due, sales),
        float(value.sum()) if value.any() else None,
        ratio(valued, value),
        float(spend.sum()) if spend.any() else None,
        ratio(value, spend),
        ratio(value + coming, spend),
        {f"{age / DAY:.3g}": float(share) for age, share in zip(checkpoints["age"], checkpoints["share"], strict=True)},
    )


def conversion_verdict(figures: Conversions) -> str:
    if figures.rig.low is None:
        return "There are too few sales to judge its conversions."
    standing = "better than" if figures.rig.side_of(0) > 0 else "not clearly better than"
    ratio = show(figures.predicted_over_actual, ".2f")
    return f"It predicts conversions {standing} a constant rate, and predicted/actual is {ratio}."


def conversion_section(figures: Conversions) -> Section:
    rows: list[list[Cell]] = [
        ["Clicks", show(figures.clicks, ",.0f")],
        ["Sales so far", show(figures.conversions, ",.0f")],
        ["Sales in the end, predicted", show(figures.predicted_eventually, ",.0f")],
        ["RIG", figures.rig],
        ["AUC", figures.auc],
        ["Predicted/actual sales", show(figures.predicted_over_actual, ".3f")],
    ]
    if figures.value is not None:
        rows += [["Value so far", show(figures.value, ",.2f")]]
        rows += [["Predicted/actual value of a sale", show(figures.predicted_over_actual_value, ".3f")]]
    if figures.spend is not None:
        rows += [
            ["Spend", show(figures.spend, ",.2f")],
            ["Return on spend so far", show(figures.return_on_spend, ".2f")],
        ]
        rows += [["Return on spend in the end, predicted", show(figures.eventual_return_on_spend, ".2f")]]
    delay = Series("", list(map(float, figures.delay)), list(figures.delay.values()))
    chart = Chart("line", "How long sales take", "Days after the click", "Sales that have come", [delay], percent=True)
    text = (
        "Only the sales that had come by the last row count, and each click is held to the share of its sales that was "
        "due by then. A sale without a time is taken to come an hour after its click."
    )
    return Section(
        "Conversions",
        text,
        [Table("", ["Figure", "Value"], rows)],
        [chart] * (len(delay.x) > 1),
        [conversion_verdict(figures)],
    )
