"""What `init` says of a log's size, span, clicks and users."""

from typing import Any

import polars as pl

from clickwise.io.reader import Log
from clickwise.schema import roles
from clickwise.schema.times import EPOCH, HOUR, MICROSECOND
from clickwise.schema.values import quoted


def log_health(log: Log) -> list[tuple[str, str]]:
    def total(expression: pl.Expr) -> Any:
        return log.scan().select(expression).collect(engine="streaming").item()

    lines = [("Rows", f"{log.rows:,} on {total(pl.col(roles.OPENS_PAGE).sum()):,} pages")]
    lines += _time_health(log) if "time" in log.columns else [("Span", "no time column, so row order is time")]
    if "click" in log.columns:
        weight = pl.col("weight").cast(pl.Float64) if "weight" in log.columns else pl.lit(1.0, pl.Float64)
        count = pl.col("impressions") if "impressions" in log.columns else pl.col("click") * 0 + 1
        lines.append(("Click rate", f"{total((weight * pl.col('click')).sum() / (weight * count).sum()):.2%}"))
    else:
        lines.append(("Click rate", "no click column was recognised: name it under [log.columns]"))
    lines += _user_health(log) if "user" in log.columns else [("Users", "no user column")]
    distinct = total(pl.struct(pl.exclude(roles.ROW, roles.OPENS_PAGE)).hash().n_unique())
    return [*lines, ("Duplicates", f"{log.rows - distinct:,} rows repeat another")]


def _user_health(log: Log) -> list[tuple[str, str]]:
    users = log.scan().drop_nulls("user").group_by("user").len().collect(engine="streaming")
    lines = [("Users", f"{users.height:,}; {1 - int(users['len'].sum()) / log.rows:.1%} of rows have none")]
    for user, rows in users.top_k(1, by="len").iter_rows():
        if rows > max(log.rows / 100, 100 * log.rows / users.height):
            advice = "If that id means no user, list it under [log.unknown]"
            lines.append(("", f"{quoted(user)} has {rows / log.rows:.1%} of all rows. {advice}"))
    return lines


def _time_health(log: Log) -> list[tuple[str, str]]:
    by_hour = log.scan().group_by(pl.col("time") // HOUR).agg(first=pl.min("time"), last=pl.max("time"))
    hours = (
        by_hour.collect(engine="streaming").sort("first").with_columns(gap=pl.col("first").shift(-1) - pl.col("last"))
    )
    first, last = hours["first"][0], hours["last"][-1]
    gaps = hours.filter(pl.col("gap") > HOUR).sort("gap", descending=True)
    longest = (
        f"; the longest is {gaps['gap'][0] / HOUR:.1f} hours, from {_date(gaps['last'][0])}" if gaps.height else ""
    )
    return [
        ("Span", f"{_date(first)} to {_date(last)} ({(last - first) / roles.DAY:.1f} days)"),
        ("Gaps", f"{gaps.height:,} of over an hour{longest}"),
    ]


def _date(time: int) -> str:
    return f"{EPOCH + time * MICROSECOND:%Y-%m-%d %H:%M} UTC"
