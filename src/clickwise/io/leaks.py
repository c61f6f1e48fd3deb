"""Finding what gives the label away: a feature written after the click, or the order of the rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import polars as pl

from clickwise.errors import UserError
from clickwise.io.reader import Log
from clickwise.io.store import collect_sample
from clickwise.kernels.threads import together
from clickwise.schema import roles

SAMPLE_ROWS_PER_CLASS = 20_000
MIN_DISTINCT_TIMES = 20
CLICKS, SKIPS, HELD_OUT = "_clicks", "_skips", "_held_out"

_MIN_TO_JUDGE = 10
_MIN_IN_A_GROUP = 3
_BINS_PER_CLASS = 16
_SURE = 0.97


@dataclass(frozen=True)
class Evidence:
    """What one column alone says about the click, on rows that it was not fitted to."""

    rig: float = 0.0
    sure_clicks: float = 0.0  # the share of clicks that come with values which are all but always clicked

    @property
    def gives_label_away(self) -> bool:
        # Whole click models reach a RIG of 0.1 to 0.3.
        return self.rig > 0.8 or self.sure_clicks > 0.5


def refuse_leaks(log: Log) -> None:
    """Refuse a listed feature that all but determines the click, unless it is `trusted`."""
    config = log.config
    suspects = [name for name in config.listed if name not in (*config.trusted, *config.vectors)]
    if not suspects or "click" not in log.columns:
        return
    rows = sample(log.scan(), suspects)
    verdicts = together([partial(judge, rows, rows[name], multi=name in config.multi) for name in suspects])
    for name, evidence in zip(suspects, verdicts, strict=True):
        if evidence.gives_label_away:
            raise UserError(
                f"{log.name}: the feature '{name}' all but determines the click, so it was probably written after "
                "the click and would leak the label. Take it out of the features, or if it really is known "
                f'before the ad is shown, set trusted = ["{name}"] under [log].'
            )


def refuse_ordered_labels(log: Log) -> None:
    """Where row order stands for time, refuse a log whose order alone gives the label away."""
    if "click" not in log.columns or has_clock(log):
        return
    is_clicked = pl.col("click") > 0
    # Rows of one page may well be alike, so only a page's first row is compared with the row before.
    before = pl.when(roles.OPENS_PAGE).then(is_clicked.shift()).cast(pl.String)
    place = pl.int_range(pl.len()).cast(pl.Float64)
    rows = sample(log.scan().with_columns(_place=place, _before=before), ["_place", "_before"])
    if max(judge(rows, rows["_place"]).rig, judge(rows, rows["_before"]).rig) > 0.5:
        raise UserError(
            f"{log.name}: the order of the rows gives the click away, as if they were sorted by it. With no `time` "
            f"column, or under {MIN_DISTINCT_TIMES} distinct times, row order stands for time. Give the rows in "
            "the order in which they happened, add their times, or shuffle them."
        )


def has_clock(log: Log) -> bool:
    """Whether the log has enough distinct times for them to stand for time."""
    if "time" not in log.columns:
        return False
    changes = (pl.col("time") != pl.col("time").shift()).sum()
    return bool(log.scan().select(changes).collect(engine="streaming").item() + 1 >= MIN_DISTINCT_TIMES)


def sample(log: pl.LazyFrame, columns: Sequence[str]) -> pl.DataFrame:
    """A bounded sample with enough clicks however rare they are, with CLICKS and SKIPS weighted to match the log."""
    have = log.collect_schema()
    is_clicked = pl.col("click") > 0
    clicked, rows = log.select(is_clicked.sum(), pl.len()).collect(engine="streaming").row(0)
    one_in = pl.when(is_clicked).then(_one_in(clicked)).otherwise(_one_in(rows - clicked))
    weight = one_in * (pl.col("weight") if "weight" in have else 1.0)
    impressions = pl.col("impressions") if "impressions" in have else pl.lit(1.0)
    chosen = log.filter(pl.col(roles.ROW).hash(1) % one_in.cast(pl.UInt64) == 0).select(
        pl.selectors.by_name(columns),
        (weight * pl.col("click")).cast(pl.Float64).alias(CLICKS),
        (weight * (impressions - pl.col("click"))).cast(pl.Float64).alias(SKIPS),
        (pl.col(roles.ROW).hash(2) % 2 == 0).alias(HELD_OUT),
    )
    return collect_sample(chosen)


def _one_in(rows: int) -> int:
    return max(math.ceil(rows / SAMPLE_ROWS_PER_CLASS), 1)


def judge(rows: pl.DataFrame, values: pl.Series, *, multi: bool = False) -> Evidence:
    """Fit a click rate for each group of values on one half of a `sample`, and score the other half."""
    rows = rows.select(CLICKS, SKIPS, HELD_OUT, value=values)
    if min(int((rows.filter(HELD_OUT)[count] > 0).sum()) for count in (CLICKS, SKIPS)) < _MIN_TO_JUDGE:
        return Evidence()
    group = _bins(rows) if values.dtype.is_float() else _has_telling_value(rows) if multi else _categories(rows)
    fit, held = ~pl.col(HELD_OUT), pl.col(HELD_OUT)
    groups = rows.group_by(group.alias("group")).agg(
        fit_rows=fit.sum(),
        fit_rate=(pl.col(CLICKS) * fit).sum() / ((pl.col(CLICKS) + pl.col(SKIPS)) * fit).sum(),
        clicks=(pl.col(CLICKS) * held).sum(),
        skips=(pl.col(SKIPS) * held).sum(),
    )
    clicks, skips = float(groups["clicks"].sum()), float(groups["skips"].sum())
    base = clicks / (clicks + skips)
    fitted = pl.col("fit_rate").fill_nan(base)
    rate = (fitted * pl.col("fit_rows") + base * 0.5) / (pl.col("fit_rows") + 0.5)
    is_sure = fitted >= _SURE
    loss, sure_clicks, sure_skips = groups.select(
        loss=-(pl.col("clicks") * rate.log() + pl.col("skips") * (1 - rate).log()).sum(),
        sure_clicks=pl.col("clicks").filter(is_sure).sum(),
        sure_skips=pl.col("skips").filter(is_sure).sum(),
    ).row(0)
    holds = base < 0.7 and sure_clicks >= _SURE * (sure_clicks + sure_skips)
    # The count guards against a short run of luck in a small log.
    enough = sure_clicks / clicks * (rows.filter(HELD_OUT)[CLICKS] > 0).sum() * -math.log(base) > 15
    rig = 1 + loss / (clicks * math.log(base) + skips * math.log(1 - base))
    return Evidence(rig, sure_clicks / clicks if holds and enough else 0.0)


def _bins(rows: pl.DataFrame) -> pl.Expr:
    """Quantiles of each class, so that the few clicks are told apart as finely as the rest."""
    edges = []
    for count in (CLICKS, SKIPS):
        ordered = rows.filter(~pl.col(HELD_OUT), pl.col(count) > 0)["value"].drop_nulls().sort()
        edges += [ordered.gather_every(max(len(ordered) // _BINS_PER_CLASS, 10)), ordered.tail(1)]
    cuts = pl.concat(edges).unique().sort()
    # A value that many rows share, such as 0, is a bin of its own.
    bins = cuts.search_sorted(rows["value"], side="left") + cuts.search_sorted(rows["value"], side="right")
    is_common = pl.len().over("value") >= _MIN_TO_JUDGE
    return pl.when(pl.col("value").is_not_null()).then(pl.when(is_common).then(bins).otherwise(bins // 2 * 2))


def _categories(rows: pl.DataFrame) -> pl.Expr:
    """Rare values are one group, which shows up an id that only clicked rows have."""
    is_rare = (~pl.col(HELD_OUT)).sum().over("value") < _MIN_IN_A_GROUP
    return pl.when(is_rare & pl.col("value").is_not_null()).then(pl.lit("")).otherwise("value")


def _has_telling_value(rows: pl.DataFrame) -> pl.Expr:
    """Whether a row has any values, and whether it has the one that goes most with clicks or with their absence."""
    items = pl.col("value").str.split(roles.VALUE_SEPARATOR)
    lean = pl.col(CLICKS) / pl.col(CLICKS).sum() - pl.col(SKIPS) / pl.col(SKIPS).sum()
    leans = rows.filter(~pl.col(HELD_OUT)).select(items, lean=lean).explode("value").drop_nulls()
    best = leans.group_by("value").agg(pl.col("lean").sum().abs()).sort("lean", "value")["value"].tail(1)
    return items.list.contains(best.item() if len(best) else "")
