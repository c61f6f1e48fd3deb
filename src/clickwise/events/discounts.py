"""What the traffic guard makes of a log, for all that learns or measures outside the fold."""

from bisect import bisect_left
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from clickwise.events.allowances import Limits, usual_limits
from clickwise.events.guard import settle_each
from clickwise.events.layout import RowLayout
from clickwise.events.replay import CHUNK_ROWS, scheduled
from clickwise.events.rounds import Piece
from clickwise.events.timeline import Timeline
from clickwise.io.leaks import has_clock
from clickwise.io.reader import Log
from clickwise.schema.roles import OPENS_PAGE, ROW, SECOND
from clickwise.schema.targets import CLICKS
from clickwise.state.stores import State
from clickwise.system.progress import logger

GUARDED_ROLES = ("time", "click", "click_time", "impressions", "weight")
AMOUNTS = ("impressions", "clicks", "weight", "rows")


class Discounts(NamedTuple):
    """Of the rows whose credit is under 1, in time order."""

    rows: np.ndarray = np.empty(0, np.int64)  # The ROW of each,
    places: np.ndarray = np.empty(0, np.int64)  # its place in that order,
    credits: np.ndarray = np.empty(0, np.float32)  # and its credit.
    lost: np.ndarray = np.zeros(len(AMOUNTS))  # Of each of AMOUNTS: how much was discounted,
    totals: np.ndarray = np.zeros(len(AMOUNTS))  # and how much the log has.

    @classmethod
    def joined(cls, parts: Iterable[Self]) -> Self:
        """Of several shards, its places mean nothing."""
        *by_row, lost, totals = zip(*parts, strict=True)
        return cls._make([*map(np.concatenate, by_row), sum(lost), sum(totals)])

    @property
    def refused(self) -> np.ndarray:
        """The places of the rows whose credit is 0."""
        return self.places[self.credits == 0]

    @property
    def shares(self) -> dict[str, float]:
        return dict(zip(AMOUNTS, (self.lost / np.maximum(self.totals, 1e-9)).tolist(), strict=True))

    @property
    def credit(self) -> pl.Expr:
        """Each row's."""
        if not len(self.rows):
            return pl.repeat(1.0, pl.len(), dtype=pl.Float32)
        return pl.col(ROW).replace_strict(self.rows, self.credits, default=1.0, return_dtype=pl.Float32)

    @property
    def usual_weight(self) -> float:
        """The mean weight of the rows that were not refused, times their credit."""
        left = dict(zip(AMOUNTS, self.totals - self.lost, strict=True))
        return float(left["weight"] / (self.totals[AMOUNTS.index("rows")] - len(self.refused))) if left["weight"] else 1

    def credits_from(self, first: int, count: int) -> np.ndarray:
        """Of so many rows, from a place on."""
        credits, theirs = np.ones(count, np.float32), slice(*self.places.searchsorted([first, first + count]))
        credits[self.places[theirs] - first] = self.credits[theirs]
        return credits

    def without_refused(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        if not len(self.refused):
            return rows
        return rows.filter(~pl.col(ROW).is_in(pl.Series(self.rows[self.credits == 0]).implode()))

    def place_of(self, credited: int) -> int:
        """The place in time order of the row that has so many before it that were not refused."""
        return credited + int(np.searchsorted(self.refused - np.arange(len(self.refused)), credited, "right"))

    def announce(self) -> None:
        if len(self.rows):
            logger.info("Discounted %s.", self)

    def __str__(self) -> str:
        if not len(self.rows):
            return "none"
        shares = "{impressions:.2%} of impressions and {clicks:.2%} of clicks".format(**self.shares)
        return f"{shares}, in {len(self.rows):,} rows: more than one user, row or burst may teach the model"


def limits_of(log: Log, timed: bool) -> Limits:
    def given(name: str, otherwise: pl.Expr) -> pl.Expr:
        return pl.col(name) if name in log.columns else otherwise

    one, weight = pl.lit(1.0), given("weight", pl.lit(1.0)).cast(pl.Float64)
    traffic = log.scan().select(
        time=pl.col("time") if timed else pl.col(OPENS_PAGE).cast(pl.Int64).cum_sum() * SECOND,
        **{name: given(name, pl.lit(None, pl.String)) for name in ("user", "ad")},
        impressions=given("impressions", one) * weight,
        clicks=pl.col("click") * weight,
    )
    return usual_limits(traffic, log.rows)


def discounts_of(log: Log, label_window: float) -> Discounts:
    """For a log that no model has seen."""
    timed, fields = has_clock(log), tuple(name for name in ("user", "ad") if name in log.columns)
    layout = RowLayout(timed, label_window, fields, limits=limits_of(log, timed))
    return find_discounts(layout, log.chunks(CHUNK_ROWS))


def find_discounts(layout: RowLayout, frames: Iterable[pl.DataFrame], state: State | None = None) -> Discounts:
    """Run the guard alone over rows in time order, going on from the `state` of a timeline if there is one."""
    fields = tuple(name for name in ("user", "ad") if name in layout.fields)
    timeline = Timeline(RowLayout(layout.timed, layout.label_window, fields, limits=layout.limits))
    if state:
        timeline.clock.restore(state["clock"])
        timeline.guard.restore(state["guard"])
        timeline.guard.forget_rows()
    finder = DiscountFinder(timeline)
    wanted = pl.selectors.by_name(ROW, OPENS_PAGE, *fields, *GUARDED_ROLES, require_all=False)
    for piece, rows, events in scheduled(timeline, (Piece(frame.select(wanted)) for frame in frames)):
        timeline.fold(rows, events)
        finder.follow(piece.frame)
    return finder.finish()


class DiscountFinder:
    """Notes each row's credit as a timeline settles it, from the timeline's next row on."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline, self._first, self._noted = timeline, timeline.buffer.span["end"], 0
        self._found, self._waiting = [Discounts()], np.empty(0, np.int64)

    def follow(self, frame: pl.DataFrame) -> None:
        """Once the timeline has folded the frame, and before it folds another."""
        self._waiting, span = np.concatenate([self._waiting, frame[ROW].to_numpy()]), self._timeline.buffer.span
        closed = self._unnoted()[: max(span["closed"] - self._first - self._noted, 0)]
        # A younger row's credit may yet be taken back.
        self._note(closed[: bisect_left(closed["clock"], self._timeline.clock["elapsed"] - CLICKS.window)])

    def finish(self) -> Discounts:
        """It settles the open rows before their time, so the timeline is of no further use."""
        timeline, buffer = self._timeline, self._timeline.buffer
        # Without these, the last pages would look like views that nobody clicks.
        last_outcomes, timeline.owed = timeline.owed, timeline.owed[:0]
        timeline.fold(timeline.encoder.no_rows(), last_outcomes)
        guard = timeline.guard.arrays(buffer.rows.ids, buffer.span["end"] - buffer.span["closed"], timeline.now)
        settle_each(guard, buffer.rows.facts, buffer.span["closed"] - buffer.span["base"], timeline.now)
        self._note(self._unnoted())
        return Discounts.joined(self._found)

    def _unnoted(self) -> np.ndarray:
        buffer = self._timeline.buffer
        return buffer.rows.facts[self._first + self._noted - buffer.span["base"] :]

    def _note(self, facts: np.ndarray) -> None:
        cut, weights = np.flatnonzero(facts["credit"] < 1), facts["weight"].astype(np.float64)
        amounts = np.array([facts["impressions"] * weights, facts["clicks"] * weights, weights, np.ones(len(facts))])
        credits = facts["credit"][cut]
        lost = amounts[:, cut] @ (1 - credits)
        self._found.append(Discounts(self._waiting[cut], self._noted + cut, credits, lost, amounts.sum(axis=1)))
        self._waiting, self._noted = self._waiting[len(facts) :], self._noted + len(facts)
