"""Rows dated far past the rest of their log. The last of them would be a model's cut-off, and hide every later row."""

import numpy as np
import polars as pl

from clickwise.schema.roles import DAY
from clickwise.schema.times import HOUR, is_in_future
from clickwise.state.communicator import ALONE, Communicator

# A gap is a jump if it is so many times the usual one, and rows are a trickle if they come so many times more slowly.
UNUSUAL = 10
MAX_SHARE, FEW, LONG_GAP = 0.05, 20, 30 * DAY


def first_stray(rows: pl.LazyFrame, cut_off: int | None = None, communicator: Communicator = ALONE) -> int | None:
    """The time from which on rows are strays, if any are. `rows` are in time order, and follow a model's `cut_off`.

    Strays come after a jump in time: one from the past into the future, or one of over a day that only a trickle of
    rows follows. So traffic that resumes after a gap has none, nor has a log that lies wholly in the future.
    """
    moment = pl.col("time")
    hours = (
        rows.select(moment, is_new=moment.diff().ne_missing(0))
        .group_by(hour=moment // HOUR)
        .agg(first=moment.min(), last=moment.max(), rows=pl.len(), times=pl.col("is_new").sum())
        .collect(engine="streaming")
    )
    earliest, latest = pl.min("first"), pl.max("last")
    distinct = pl.when(earliest == latest).then(1).otherwise(pl.sum("times"))  # All shards may have that one time.
    hours = (
        communicator.pooled(hours).group_by("hour").agg(earliest, latest, pl.sum("rows"), times=distinct).sort("hour")
    )
    first, last, counts, times = (hours[name].cast(pl.Int64).to_numpy() for name in ("first", "last", "rows", "times"))
    gaps = first - np.append(first[0] if cut_off is None else cut_off, last[:-1])  # The silence before each hour.
    busy = last - first + gaps * (gaps <= DAY)

    def is_traffic(at: int) -> bool:
        if counts[:at].sum() > FEW * times[:at].sum() and (first == last)[:at].all():  # Times are whole hours or days.
            return bool(2 * counts[at:].mean() >= np.median(counts[:at]))
        step, usual_step = (busy[part].sum() / times[part].sum() for part in (slice(at, None), slice(at)))
        return bool(times[at:].sum() >= FEW and step <= UNUSUAL * usual_step)

    for at in np.flatnonzero(gaps > HOUR).tolist():
        gap, start = int(gaps[at]), int(first[at])
        enters_future = is_in_future(start) and not is_in_future(start - gap)
        if not (enters_future or gap > DAY) or (at > 1 and gap <= UNUSUAL * np.median(gaps[1:at])):
            continue
        before, after = counts[:at].sum(), counts[at:].sum()
        if (after < before or cut_off is not None) and (enters_future or (gap > LONG_GAP and after < FEW)):
            return start
        if after <= MAX_SHARE * (before + after) and not is_traffic(at):
            return start
    return None
