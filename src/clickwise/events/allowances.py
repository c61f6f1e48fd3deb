"""The traffic guard's allowances, from what is usual in the training log. Quantiles over users ignore a few robots."""

import msgspec
import polars as pl

from clickwise.events.text import hash_ids
from clickwise.io.store import collect_sample, spread
from clickwise.schema.roles import SECOND

# A user's counts decay with this half-life in seconds. At a steady pace they come to the total of one PERIOD.
USER_HALF_LIFE, PERIOD = 2 * 86_400, 3 * 86_400 * SECOND
# A row counts in full up to so many times the size of the log's largest, and not at all so many times beyond that.
ROW_HEADROOM, ABSURD_ROW = 4, 2_500
SAMPLE_ROWS, MIN_SAMPLED_USERS = 60_000, 200
# An id stands for many people if it has this share of the rows, all through the log, and behaves as the rest do.
SHARED_ID_SHARE = 0.02


class Limits(msgspec.Struct, frozen=True):
    """In impressions and clicks, times their weights. The defaults are the least that any log gets."""

    row: float = ROW_HEADROOM
    clicks: float = 1  # The most that one row usually has, which is the unit of chance.
    user_impressions: float = 300
    user_clicks: float = 30
    pair_impressions: float = 10  # Of one user on one ad.
    pair_clicks: float = 2
    shared_ids: tuple[int, ...] = ()


def usual_limits(traffic: pl.LazyFrame, rows: int) -> Limits:
    """`traffic` has `time`, `user`, `ad`, and weighted `impressions` and `clicks`. Ids that are missing are null."""
    least, sample = Limits(), collect_sample(spread(traffic, SAMPLE_ROWS / rows))
    row = ROW_HEADROOM * max(_high(sample["impressions"], 0.999), 1)
    unit = min(max(_high(sample["clicks"], 0.99), 1), row)
    shared = _shared_ids(sample)
    named = traffic.filter(pl.col("user").is_not_null(), ~pl.col("user").is_in(shared.implode()))
    some = collect_sample(named.filter(pl.col("user").hash() % (rows // SAMPLE_ROWS + 1) == 0))
    if rows >= SAMPLE_ROWS and some["user"].n_unique() < MIN_SAMPLED_USERS:
        some = named  # type: ignore[assignment]
    periods = some.lazy().with_columns(pl.col("time") // PERIOD)
    pairs = periods.group_by("time", "user", "ad").agg(pl.sum("impressions", "clicks")).collect(engine="streaming")
    users = pairs.group_by("time", "user").agg(pl.sum("impressions", "clicks"))
    # In a short log, users have not had the time to do all that they will.
    scale = min(max(PERIOD / max(sample["time"][-1] - sample["time"][0], 1), 1) ** 0.5, 4)
    size = row / ROW_HEADROOM
    return Limits(
        row,
        unit,
        max(4 * scale * _high(users["impressions"], 0.99), least.user_impressions * size),
        max(4 * scale * _high(users["clicks"], 0.99), least.user_clicks * unit),
        max(2 * scale * _high(pairs["impressions"], 0.99), least.pair_impressions * size),
        max(_high(pairs["clicks"], 0.99), least.pair_clicks * unit),
        tuple(hash_ids(shared.to_list()).tolist() if shared.dtype == pl.String else shared),
    )


def _high(values: pl.Series, share: float) -> float:
    """A quantile of the values over 0, which is never one of the few largest."""
    values = values.filter(values > 0).sort(descending=True)
    return float(values[min(max(int(len(values) * (1 - share)), 5), len(values) // 2)]) if len(values) else 0.0


def _shared_ids(sample: pl.DataFrame) -> pl.Series:
    """Ids such as "guest" or 0, or an office's."""

    def habits(rows: pl.DataFrame) -> list[float]:
        by_ad = rows.group_by("ad").agg(pl.sum("impressions", "clicks"))
        impressions, clicks = by_ad["impressions"].to_numpy(), by_ad["clicks"].to_numpy()
        shown, clicked = impressions.sum() + 10, clicks.sum() + 1
        return [clicked / shown, (impressions.max() + 10) / shown, (clicks.max() + 1) / clicked]

    first, span = sample["time"][0], sample["time"][-1] - sample["time"][0] + 1
    eighths = ((pl.col("time") - first) * 8 // span).n_unique()
    users = sample.drop_nulls("user").group_by("user").agg(pl.len(), eighths=eighths)
    steady = pl.col("eighths") >= 0.75 * sample.select(eighths).item()
    heavy = users.filter(pl.col("len") >= max(SHARED_ID_SHARE * len(sample), 200), steady)["user"].sort()

    def is_like_the_rest(user: object) -> bool:
        own, rest = sample.filter(user=user), sample.filter(pl.col("user").ne_missing(user))
        return rest.is_empty() or all(1 / 4 < a / b < 4 for a, b in zip(habits(own), habits(rest), strict=True))

    return heavy.filter(pl.Series(map(is_like_the_rest, heavy), dtype=pl.Boolean))
