"""What the traffic guard makes of a log, for all that learns or measures outside the fold."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from clickwise.events.allowances import Limits, usual_limits
from clickwise.events.guard import settle_each
from clickwise.events.layout import RowLayout
from clickwise.events.records import Event
from clickwise.events.replay import CHUNK_ROWS, scheduled
from clickwise.events.timeline import Timeline
from clickwise.io.leaks import has_clock
from clickwise.io.reader import Log
from clickwise.kernels.threads import ahead
from clickwise.schema.roles import OPENS_PAGE, ROW, SECOND
from clickwise.schema.targets import CLICKS
from clickwise.state.stores import State
from clickwise.system.progress import logger

GUARDED_ROLES = ("time", "click", "click_time", "impressions", "weight")


@dataclass(frozen=True)
class Discounts:
    limits: Limits
    rows: np.ndarray  # The ROW of each row whose credit is under 1, in ascending order,
    credits: np.ndarray  # its credit,
    refused: np.ndarray  # and the places in time order of those whose credit is 0.
    impressions: float = 0  # The shares of the log's impressions and clicks that were discounted.
    clicks: float = 0

    @property
    def credit(self) -> pl.Expr:
        """Each row's."""
        return pl.col(ROW).replace_strict(self.rows, self.credits, default=1.0, return_dtype=pl.Float32)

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
        shares = f"{self.impressions:.2%} of impressions and {self.clicks:.2%} of clicks"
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
    buffer, guard = timeline.buffer, timeline.guard
    if state:
        timeline.clock.restore(state["clock"])
        guard.restore(state["guard"])
        guard.forget_rows()
    found: list[tuple[np.ndarray, ...]] = []
    waiting, totals, done = np.empty(0, np.int64), np.zeros((2, 2)), 0

    def note(facts: np.ndarray) -> None:
        nonlocal waiting, done
        cut = np.flatnonzero(facts["credit"] < 1)
        found.append((waiting[cut], facts["credit"][cut], done + cut[facts["credit"][cut] == 0]))
        for total, name in zip(totals, ("impressions", "clicks"), strict=True):
            amounts = facts[name] * facts["weight"].astype(np.float64)
            total += amounts[cut] @ (1 - facts["credit"][cut]), amounts.sum()
        waiting, done = waiting[len(facts) :], done + len(facts)

    last_outcomes = np.empty(0, Event)
    wanted = pl.selectors.by_name(ROW, OPENS_PAGE, *fields, *GUARDED_ROLES, require_all=False)
    for frame, rows, events, coming in ahead(scheduled(timeline, (frame.select(wanted) for frame in frames))):
        timeline.fold(rows, events)
        waiting = np.concatenate([waiting, frame[ROW].to_numpy()])
        closed = buffer.rows.facts[done - buffer.span["base"] : buffer.span["closed"] - buffer.span["base"]]
        # A younger row's credit may yet be taken back.
        note(closed[: np.searchsorted(closed["clock"], timeline.clock["elapsed"] - CLICKS.window)])
        last_outcomes = coming
    # Without these, the last pages would look like views that nobody clicks.
    timeline.fold(timeline.encoder.no_rows(), last_outcomes)
    rows, base = buffer.rows, buffer.span["base"]
    settle_each(
        guard.arrays(rows.ids, len(buffer), timeline.now), rows.facts, buffer.span["closed"] - base, timeline.now
    )
    note(rows.facts[done - base :])
    cut, credits, refused = map(np.concatenate, zip(*found, strict=True))
    order = np.argsort(cut)
    shares = totals[:, 0] / np.maximum(totals[:, 1], 1e-9)
    return Discounts(layout.limits, cut[order], credits[order], refused, *shares.tolist())
