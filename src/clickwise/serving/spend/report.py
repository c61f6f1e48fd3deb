"""Spend by day, advertiser, campaign and ad."""

from contextlib import closing
from pathlib import Path

import numpy as np
import polars as pl

from clickwise.api.model import Location
from clickwise.errors import UserError
from clickwise.io.outputs import refuse_overwriting
from clickwise.io.times import parse_time
from clickwise.io.writer import write_table
from clickwise.schema.config import LogConfig
from clickwise.schema.events import NEVER
from clickwise.schema.money import amounts_of
from clickwise.schema.roles import DAY, SECOND
from clickwise.schema.times import zone_named
from clickwise.serving.journal.backends import open_journal
from clickwise.serving.journal.contract import Journal
from clickwise.serving.spend.days import NAMES, Charge, Day
from clickwise.serving.spend.ledger import Ledger
from clickwise.serving.spend.pacing import utc_offset

ATTEMPTS = 5


def spend_table(ledger: Ledger, time_zone: str, since: str | None, until: str | None) -> pl.DataFrame:
    """Every day that overlaps the period, whole. Times without an offset are in the zone."""

    def day_of(text: str, shift: int) -> int:
        time = parse_time(text, LogConfig(time_zone=time_zone)) + shift
        return (time + utc_offset(zone_named(time_zone), time) * SECOND) // DAY

    first, last = day_of(since, 0) if since else NEVER, day_of(until, -1) if until else -NEVER
    with ledger.lock:
        days = [(0, Day().table()), *((number, day.table()) for number, day in ledger.all_days(first, last))]
    table = pl.concat(lines.select(pl.lit(number).cast(pl.Date).alias("day"), pl.all()) for number, lines in days)
    amounts = {name: amounts_of(table[name].to_numpy()) for name in ("spend", "conversion_value")}
    return table.with_columns(**amounts, spend_micros="spend").sort("day", *NAMES, nulls_last=True)


def read_ledger(journal: Journal) -> Ledger:
    """Up to the journal's end. A server may be trimming it meanwhile, in which case this starts again."""

    def moved() -> list[int]:
        return [journal.notes().get(name, 0) for name in ("trimmed", "scrubbed")]

    for _ in range(ATTEMPTS):
        before, ledger = moved(), Ledger()
        ledger.load(journal)
        start = ledger.position
        for _, entries in journal.batches(start):
            ledger.fold(entries)
        if (after := moved()) == before or max(after) <= start:
            return ledger
    raise UserError(f"The journal in {journal.name} was trimmed each time that it was read. Try again.")


def charges_in(journal: Journal, times: pl.Series) -> pl.DataFrame:
    """The `key`, `time` and `amount` of each click on the days of these times."""
    first, last = (int(time) // DAY for time in times.sort()[[0, -1]])
    charges = [
        np.zeros(0, Charge),
        *(day.charges.values for _, day in read_ledger(journal).all_days(first - 1, last + 1)),
    ]
    return pl.DataFrame(np.concatenate(charges)).group_by("key", "time").agg(pl.first("amount"))


def write_spend(
    output: Location,
    *,
    data: Location | None = None,
    redis: str | None = None,
    since: str | None = None,
    until: str | None = None,
) -> pl.DataFrame:
    refuse_overwriting(output, data=data)
    with closing(open_journal(data, redis, read_only=True)) as journal:
        table = spend_table(read_ledger(journal), journal.notes().get("time_zone", "UTC"), since, until)
    write_table(table, Path(output))
    return table
