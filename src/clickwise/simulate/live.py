"""A closed loop: a ranker chooses each page's ads, and hears only of those that it showed."""

from dataclasses import replace
from typing import Protocol

import numpy as np
import polars as pl

from clickwise.errors import UserError
from clickwise.schema.roles import DAY, SECOND
from clickwise.simulate.behaviour import Audience, Chances, Outcomes
from clickwise.simulate.columns import outcome_columns, request_columns, stamp, start_of, table
from clickwise.simulate.market import Market, pick
from clickwise.simulate.scenario import Scenario
from clickwise.simulate.traffic import POSITIONS, Candidates, Impressions, Pages, match, search, take

STEP = 15 * 60 * SECOND
NOT_SHOWN = -1


class Ranker(Protocol):
    def choose(self, candidates: pl.DataFrame) -> np.ndarray:
        """Each candidate's position, from 0 for ML-1 to 5 for SB-3, or NOT_SHOWN. Only an oracle reads `truth`."""

    def observe(self, shown: pl.DataFrame, events: pl.DataFrame) -> None:
        """The rows just shown, and the clicks and returns that come before the next step, in time order.

        An event has the columns of its row, with its own `time`, and a `dwell` that is null for a click.
        """


class Live:
    """The world of `simulate`, in steps of 15 minutes. A step's pages share a time, and no two share a user.

    Every ranker meets the same pages and candidates, with the same luck. A deep copy goes on by itself.
    """

    def __init__(self, scenario: Scenario, candidates: int = 12) -> None:
        if candidates < 1:
            raise UserError(f"candidates must be 1 or more, not {candidates}.")
        self.scenario, self.candidates, self.day = scenario, candidates, 0
        self._start, self._market, self._audience = start_of(scenario), Market(scenario), Audience(scenario)
        self._pages_so_far, self._coming = 0, pl.DataFrame()
        self._shown: list[pl.DataFrame] = []
        self._outcomes: list[Outcomes] = []

    def play_day(self, ranker: Ranker) -> None:
        if self.day == self.scenario.days:
            raise UserError(f"All {self.day:,} days of the scenario have been played.")
        rng = np.random.default_rng([self.scenario.seed, self.day])
        pages = _in_steps(search(self.scenario, self._market, self.day, rng), self.day)
        offered = match(pages, self.candidates, self._market, self.day, rng)
        chances = self._audience.draw(pages, offered, rng)
        requests = table(**request_columns(pages, offered, self._market, self._start, self._pages_so_far))
        for now in range(self.day * DAY, (self.day + 1) * DAY, STEP):
            first, stop = np.searchsorted(pages.time, [now, now + STEP])
            rows = slice(*np.searchsorted(offered.page, [first, stop]).tolist())
            candidates = replace(take(offered, rows), page=offered.page[rows] - first)
            shown = self._show(ranker, take(pages, slice(first, stop)), candidates, take(chances, rows), requests[rows])
            ranker.observe(shown, self._events_until(now + STEP))
        self._pages_so_far += len(pages.time)
        self.day += 1

    def log(self) -> pl.DataFrame:
        """What was shown, as a log written now would have it: without the clicks and returns that are still to come."""
        if not self.day:
            raise UserError("There is no log before a day has been played.")
        outcomes = Outcomes(*map(np.concatenate, zip(*(vars(part).values() for part in self._outcomes), strict=True)))
        return pl.concat(self._shown, rechunk=True).with_columns(
            **outcome_columns(outcomes, self._start, self.day * DAY)
        )

    def _show(
        self, ranker: Ranker, pages: Pages, offered: Candidates, chances: Chances, requests: pl.DataFrame
    ) -> pl.DataFrame:
        candidates = requests.with_columns(truth=self._audience.attraction(pages, offered))
        positions = np.asarray(ranker.choose(candidates)) if len(candidates) else np.empty(0, np.int64)
        rows = _display_order(offered.page, positions)
        impressions = Impressions(**vars(take(offered, rows)), position=positions[rows])
        outcomes = self._audience.respond(pages, impressions, take(chances, rows))
        shown = requests[rows].with_columns(position=pick(POSITIONS, impressions.position))
        self._shown.append(shown)
        self._outcomes.append(outcomes)
        self._expect(shown, outcomes)
        return shown

    def _expect(self, shown: pl.DataFrame, outcomes: Outcomes) -> None:
        rows = np.flatnonzero(outcomes.click)
        clicked, dwell = self._start + outcomes.click_time[rows], outcomes.dwell[rows]
        events = shown[np.tile(rows, 2)].with_columns(
            time=stamp(np.concatenate([clicked, clicked + np.rint(dwell * SECOND).astype(np.int64)])),
            dwell=pl.Series(np.concatenate([np.full(len(rows), np.nan), dwell]), nan_to_null=True),
        )
        self._coming = pl.concat([self._coming, events]).sort("time", maintain_order=True)

    def _events_until(self, now: int) -> pl.DataFrame:
        count = self._coming["time"].to_physical().search_sorted(self._start + now, "right")
        events, self._coming = self._coming[:count], self._coming[count:]
        return events


def _in_steps(pages: Pages, day: int) -> Pages:
    """A page moves to the start of its step, or to the step after its user's last. The day's end drops it."""
    turn = pl.int_range(pl.len())
    steps = pl.DataFrame({"seat": pages.seat, "step": pages.time // STEP})
    time = steps.select(((pl.col("step") - turn).cum_max() + turn).over("seat")).to_series().to_numpy() * STEP
    order = np.argsort(time, kind="stable")
    return take(replace(pages, time=time), order[time[order] < (day + 1) * DAY])


def _display_order(page: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """The candidates that are shown, by page and position."""
    is_whole = positions.shape == page.shape and positions.dtype.kind == "i"
    if not is_whole or ((positions < NOT_SHOWN) | (positions >= len(POSITIONS))).any():
        raise UserError(f"A ranker must give each candidate an integer from {NOT_SHOWN} to {len(POSITIONS) - 1}.")
    rows = np.flatnonzero(positions != NOT_SHOWN)
    slots, order = np.unique(page[rows] * len(POSITIONS) + positions[rows], return_index=True)
    if len(slots) < len(rows):
        raise UserError("A ranker gave two ads of a page the same position.")
    return rows[order]
