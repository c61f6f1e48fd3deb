"""Splitting a log in time, into the rows to train, to validate and to test on."""

from typing import NamedTuple

import numpy as np
import polars as pl

from clickwise.errors import UserError
from clickwise.events.discounts import Discounts
from clickwise.events.rounds import moment_of
from clickwise.io.reader import Log
from clickwise.schema.roles import OPENS_PAGE
from clickwise.state.communicator import Communicator

# The share of the rows in the validation span, and in the test span.
LATE_SHARE = 0.125


class Spans(NamedTuple):
    """The first rows of the validation span and of the test span. The training span comes before both."""

    validation: int
    test: int

    def describe(self, measured: int) -> str:
        fit, chosen = self.validation, self.test - self.validation
        return f"fitted on the first {fit:,} rows, chosen on the next {chosen:,}, and measured on the last {measured:,}"


def split(log: Log, discounts: Discounts, test_from: int | None, communicator: Communicator) -> Spans:
    """Three spans of whole pages, none empty. Their shares are of the rows that the traffic guard has not refused."""
    place = pl.col("_place")
    starts = log.scan().select(OPENS_PAGE).with_row_index("_place").filter(OPENS_PAGE).select(place)
    first = starts.head(3).collect(engine="streaming").to_series()
    if len(first) < 3:
        raise UserError(f"{log.name} has only {len(first)} pages. Training needs at least 3, and thousands to do well.")

    def page_from(row: int, stop: int) -> int:
        """The first page from this row on that starts before `stop`, or else the last that does."""
        found = starts.filter(place < stop).select(pl.when(place >= row).then(place).min().fill_null(place.max()))
        return found.collect(engine="streaming").item()

    def agreed(row: int) -> int:
        """The nearest row that is at the moment of the first shard's."""
        if communicator.size == 1:
            return row
        moments = log.scan().select(moment=moment_of("time" in log.columns))
        edge = communicator.on_first(lambda: moments.slice(min(row, log.rows - 1), 1).collect().item())
        counts = moments.select(before=pl.col("moment") < edge, up_to=pl.col("moment") <= edge).sum()
        return int(np.clip(row, *counts.collect(engine="streaming").row(0)))

    test = agreed(discounts.place_of(int((log.rows - len(discounts.refused)) * (1 - LATE_SHARE))))
    if test_from is not None:
        if "time" not in log.columns:
            raise UserError(f"--test-from needs a time column, and {log.name} has none.")
        test = log.scan().select((pl.col("time") < test_from).sum()).collect(engine="streaming").item()
        earlier, later, fewest = communicator.total(np.array([test, log.rows - test, first[2]]))
        if earlier < fewest or not later:
            side = "before" if later else "after"
            raise UserError(f"--test-from leaves too few rows of {log.name} {side} it.")
    last = page_from(max(test, first[2]), log.rows)
    before = test - int(np.searchsorted(discounts.refused, test))
    validation = agreed(discounts.place_of(int(before * (1 - LATE_SHARE / (1 - LATE_SHARE)))))
    return Spans(page_from(max(validation, first[1]), last), last)
