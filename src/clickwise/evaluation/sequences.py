"""Does a user's past change their next click? The measurements behind `analyze`.

Heavy clickers, good ads and good positions make any click look like the cause of the next one. But they act
alike on the impression before it, and a real effect cannot. So every figure is measured twice, on the log and
on the log read backwards, and only the difference counts.
"""

from dataclasses import dataclass

import msgspec
import numpy as np
import polars as pl

from clickwise.evaluation.resampling import Estimate, Resampler

LEVEL = 0.99  # three tests at this level raise a false alarm on at most about 3% of logs
MIN_EXPECTED_CLICKS = 10  # in each of the four cells of a test
MIN_CHARTED_ROWS = 30
PRIOR_CLICKS = 5  # pulls a rare position's or ad's factor towards 1


class Contrast(msgspec.Struct, frozen=True):
    """The click rate of one kind of impression over that of another, adjusted for position, time and ad."""

    forwards: float | None
    backwards: float | None
    quotient: Estimate  # 1 if order does not matter


@dataclass(frozen=True)
class Readings:
    """Impressions picked from the log and from its mirror image, each with the `x` that a figure goes by."""

    forwards: pl.DataFrame
    backwards: pl.DataFrame

    def contrast(self, resampler: Resampler, high: pl.Expr) -> Contrast:
        """Compare the impressions that meet `high` with the rest."""
        cells = [rows.filter(side) for rows in (self.forwards, self.backwards) for side in (high, ~high)]
        if min(float(cell["expected"].sum()) for cell in cells) < MIN_EXPECTED_CLICKS:
            return Contrast(None, None, Estimate())
        sums = [part for cell in cells for part in _sums(resampler, cell, "click", "expected")]
        totals = [part.sum() for part in sums]
        quotient = resampler.estimate(lambda *all: _ratio(*all[:4]) / _ratio(*all[4:]), *sums, level=LEVEL)
        return Contrast(float(_ratio(*totals[:4])), float(_ratio(*totals[4:])), quotient)


def _ratio(
    clicks: np.ndarray, expected: np.ndarray, other_clicks: np.ndarray, other_expected: np.ndarray
) -> np.ndarray:
    # Half a click keeps the ratio finite where an effect is so strong that a cell has none.
    return (clicks + 0.5) / expected / ((other_clicks + 0.5) / other_expected)


def _sums(resampler: Resampler, rows: pl.DataFrame, *columns: str) -> list[np.ndarray]:
    return resampler.sums(*(rows[name].to_numpy() for name in ("row", *columns)))


def click_rate(resampler: Resampler, rows: pl.DataFrame) -> Estimate | None:
    if rows.height < MIN_CHARTED_ROWS:
        return None
    return resampler.estimate(np.divide, *_sums(resampler, rows, "click", "impressions"))


def with_expected_clicks(rows: pl.DataFrame, factors: list[pl.Expr]) -> pl.DataFrame:
    """Add the clicks that each row would get from its `factors` alone, fitted one after another."""
    click, expected = pl.col("click"), pl.col("expected")
    rows = rows.with_columns(expected=pl.col("impressions") * click.sum() / pl.col("impressions").sum())
    for factor in factors:
        rows = rows.with_columns(
            expected * ((click.sum() + PRIOR_CLICKS) / (expected.sum() + PRIOR_CLICKS)).over(factor)
        )
    return rows


def meetings(rows: pl.DataFrame, key: str) -> pl.DataFrame:
    """One row for each time that a known user met an ad or a topic, sorted, with `pair` numbering the pairs."""
    dwell = [pl.col("dwell").max()] if "dwell" in rows.columns else []
    return (
        rows.filter(pl.col("user") != 0, pl.col(key).is_not_null())
        .group_by("user", key, "time")
        .agg(pl.col("click", "impressions", "expected").sum(), pl.col("row").min(), *dwell)
        .sort("user", key, "time")
        .with_columns(pair=pl.struct("user", key).rle_id())
    )


def next_impressions(met: pl.DataFrame, after: pl.Expr, x: pl.Expr) -> Readings:
    """The next impression of a pair after each row that meets `after`. `x` sees that row, and `gap`."""

    def read(rows: pl.DataFrame) -> pl.DataFrame:
        rows = rows.with_columns(gap=(pl.col("time").shift(-1) - pl.col("time")).abs())
        wanted = after & (pl.col("pair") == pl.col("pair").shift(-1))
        following = pl.col("row", "click", "impressions", "expected").shift(-1)
        return rows.select(following, x=x, wanted=wanted).filter("wanted").drop_nulls("x")

    return Readings(read(met), read(met.reverse()))


def first_and_later(met: pl.DataFrame) -> Readings:
    """Every meeting, with `x` true for all but the first of a pair."""
    later = ~pl.col("pair").is_first_distinct()
    return Readings(met.with_columns(x=later), met.reverse().with_columns(x=later))
