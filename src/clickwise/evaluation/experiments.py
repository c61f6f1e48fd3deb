"""The online measures of Ling et al. (2017): click yield and revenue per page, by experiment."""

import msgspec
import numpy as np
import polars as pl

from clickwise.evaluation.resampling import Estimate, Resampler
from clickwise.evaluation.scored import Scored

MAX_EXPERIMENTS = 50


class Arm(msgspec.Struct, frozen=True):
    """One experiment. Lifts are relative to the control: 0.02 is 2% more."""

    control: bool
    pages: float
    click_yield: Estimate
    click_yield_lift: Estimate
    revenue_per_page: Estimate
    revenue_lift: Estimate
    unpriced_clicks: float


def compare_experiments(scored: Scored, resampler: Resampler) -> dict[str, Arm]:
    """The largest experiments, control first. The control is the one named so, or else the largest."""
    if "experiment" not in scored.rows.columns:
        return {}
    click = pl.col("click").cast(pl.Float64)
    price = pl.col("price") if "price" in scored.rows.columns else pl.lit(None, pl.Float64)
    pages = (
        scored.rows.with_row_index("row")
        .drop_nulls("experiment")
        .group_by("experiment", "page", maintain_order=True)
        .agg(
            pl.col("row").first(),
            views=pl.col("impressions").cast(pl.Float64).min(),  # a merged or sampled page stands for many
            clicks=click.sum(),
            revenue=(click * price).sum(),
            unpriced=(click * price.is_null()).sum(),
        )
    )
    sizes = pages.group_by("experiment").agg(pl.col("views").sum())
    names = sizes.sort(pl.col("experiment").str.to_lowercase() != "control", -pl.col("views"), "experiment")
    arms: dict[str, Arm] = {}
    control: dict[str, tuple[np.ndarray, np.ndarray]] = {}
    for name in names["experiment"].head(MAX_EXPERIMENTS):
        arm = pages.filter(experiment=name)
        views, clicks, revenue = resampler.sums(*(arm[c].to_numpy() for c in ("row", "views", "clicks", "revenue")))
        unpriced = float(arm["unpriced"].sum())
        if "price" not in scored.rows.columns or (unpriced > 0 and not revenue.any()):
            revenue = np.full(len(views), np.nan)
        per_page = {"clicks": (clicks, views), "revenue": (revenue, views)}
        level = {key: resampler.estimate(np.divide, *sums) for key, sums in per_page.items()}
        lift = {
            key: resampler.estimate(lambda a, b, c, d: a / b / (c / d) - 1, *sums, *control[key])
            if control
            else Estimate()
            for key, sums in per_page.items()
        }
        arms[name] = Arm(
            not control,
            float(views.sum()),
            level["clicks"],
            lift["clicks"],
            level["revenue"],
            lift["revenue"],
            unpriced,
        )
        control = control or per_page
    return arms
