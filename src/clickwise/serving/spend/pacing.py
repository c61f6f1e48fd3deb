"""Spreading each daily budget over the day, by the site's own traffic curve."""

from datetime import datetime, tzinfo
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from clickwise.api.model import Model
from clickwise.kernels.jit import fixed_kernel, inlined
from clickwise.kernels.record import Record, f8, i8
from clickwise.kernels.simd import prefetch
from clickwise.models.conversions.learner import CONVERSIONS
from clickwise.schema.money import MICROS, NO_BUDGET
from clickwise.schema.roles import DAY, SECOND
from clickwise.schema.times import zone_named
from clickwise.serving.spend.accounts import Account, pending_at
from clickwise.serving.spend.days import PERIODS
from clickwise.serving.spend.ledger import Ledger
from clickwise.serving.spend.targets import Goal, bid_factor, worth
from clickwise.state.table import find, home

# Spend may be so far ahead of the traffic, as a share of the budget: at the day's start, at its end, and with the
# clicks that are to come.
FIRST_LEAD, LAST_LEAD, PENDING_LEAD = 0.04, 0.01, 0.1
# The curve is the mean of the last days'. The same day of last week counts so many times.
CURVE_DAYS, SAME_WEEKDAY = 7, 4
# With so many clicks' worth left, half of it may be pending. The last click's money is hardly shared.
CAUTION = 12
LAST_STRETCH = 0.92  # One click's money is kept until this share of the day's traffic has come.
EVEN_SHARE = 0.01
FACTOR_PERIOD = 900 * SECOND  # A target's bid factor is worked out anew so often.
QUARTER = 900 * SECOND  # Clocks change only at such times.
RUNNING, SPENT, PACED = range(3)
NO_ACCOUNTS = np.zeros(1, Account)


class Pace(NamedTuple):
    """Budgets as they stand at one request."""

    accounts: np.ndarray  # Today's table of Account.
    time: int
    share: float  # Of the day's traffic, so far.
    reserve: float


class Standing(Record):
    left: f8  # The most that a click can be charged.
    held: i8  # RUNNING, SPENT or PACED


@lru_cache(4096)
def _offset(zone: tzinfo, quarter: int) -> int:
    return int(datetime.fromtimestamp(quarter * QUARTER // SECOND, zone).utcoffset().total_seconds())  # type: ignore[union-attr]


def utc_offset(zone: tzinfo, time: int) -> int:
    """In seconds."""
    return _offset(zone, max(time, 0) // QUARTER)


class Pacer:
    """Until the ledger has a whole day, the curve is that of the training log's last."""

    def __init__(self, ledger: Ledger, model: Model) -> None:
        self.ledger, self.zone, self._curve = ledger, zone_named(model.config.log.time_zone), lru_cache(4)(self._draw)
        sales, self._factor = model.state.get(CONVERSIONS), lru_cache(2**16)(self._work_out_factor)
        self._progress = lru_cache(4)(self._find_progress)
        self._checkpoints = sales["table"]["values"] if sales else np.empty(0)
        times = model.state["features"]["timeline"]["buffer"]["facts"]["time"]
        self._trained: np.ndarray = np.zeros(PERIODS)
        if model.layout.timed and len(times) and np.ptp(times) > DAY / 4:
            times = times[times > times.max() - DAY] + utc_offset(self.zone, int(times.max())) * SECOND
            self._trained = np.bincount(times % DAY * PERIODS // DAY, minlength=PERIODS)

    def _draw(self, today: int, _: int) -> list[float]:
        """The share of the day's traffic that has come at the start of each period."""
        days = self.ledger.days.copy()
        whole = [number for number in range(today - CURVE_DAYS, today) if number in days and number > min(days)]
        counts = [np.array(days[number].pages) * SAME_WEEKDAY ** (number == today - 7) for number in whole]
        pages = np.sum(counts, axis=0) if counts else self._trained
        shares = pages + (EVEN_SHARE * pages.sum() + 1) / PERIODS
        return [0.0, *(np.cumsum(shares) / shares.sum()).tolist()]

    def bid(self, goal: Goal, time: int, pconversion: float, value: float) -> float:
        """For an ad with a target."""
        return worth(goal, pconversion, pconversion * value) * self._factor(goal, time // FACTOR_PERIOD)

    def _work_out_factor(self, goal: Goal, period: int) -> float:
        time = (period + 1) * FACTOR_PERIOD - 1
        return bid_factor(goal, self.ledger.days.copy(), time + utc_offset(self.zone, time) * SECOND, self._checkpoints)

    def at(self, time: int, reserve: float) -> Pace:
        today, share = self._progress(time // SECOND)
        day = self.ledger.days.get(today)
        return Pace(day.accounts.entries if day else NO_ACCOUNTS, time, share, float(reserve))

    def _find_progress(self, second: int) -> tuple[int, float]:
        """The local day, and the share of its traffic that has come."""
        today, since_midnight = divmod((second + utc_offset(self.zone, second * SECOND)) * SECOND, DAY)
        period, part = divmod(since_midnight * PERIODS, DAY)
        start, stop = self._curve(today, period)[period : period + 2]
        return today, start + (stop - start) * part / DAY


@inlined
def _is_ahead(pace: Pace, account: Account, budget: float) -> bool:
    spend = float(account.spend)
    due = (pace.share + FIRST_LEAD + pace.share * (LAST_LEAD - FIRST_LEAD)) * budget
    price = spend / account.charged_clicks if spend else 0.0
    # Its clicks may be likelier than was said.
    pending = pending_at(account, pace.time) * max((spend + price) / (account.expected + price + 1), 1)
    kept = price if pace.share < LAST_STRETCH else 0.0
    left = budget - spend - kept
    if left < kept or (spend > 0 and spend + price / 2 > due and due < budget):
        return True
    return pending > left**2 / (left + CAUTION * price) or spend + pending > due + PENDING_LEAD * budget


@inlined
def judge_budgets(pace: Pace, terms: np.ndarray, standings: np.ndarray) -> int:
    """Gives how many are held back."""
    accounts, held = pace.accounts, 0
    for at in range(len(terms)):
        prefetch(accounts, home(accounts, terms[at].payer))
    for at in range(len(terms)):
        own, standing = terms[at], standings[at]
        standing.left, standing.held = np.inf, RUNNING
        if own.budget != NO_BUDGET:
            account = accounts[find(accounts, own.payer)]
            standing.left = (own.budget - account.spend) / MICROS
            if standing.left <= 0 or standing.left < max(pace.reserve, own.reserve):
                standing.held = SPENT
            elif _is_ahead(pace, account, float(own.budget)):
                standing.held = PACED
        held += standing.held != RUNNING
    return held


@fixed_kernel
def _judge(pace: Pace, terms: np.ndarray, standings: np.ndarray) -> None:
    judge_budgets(pace, terms, standings)


def standings_of(pace: Pace, terms: np.ndarray) -> np.ndarray:
    _judge(pace, terms, standings := np.empty(len(terms), Standing.dtype))
    return standings


def objection(terms: np.void, standing: np.void) -> str:
    """Why an ad is held back."""
    if standing["held"] == SPENT:
        return f"budget spent: {max(standing['left'], 0):g} of {terms['budget'] / MICROS:g} is left for today"
    return "budget paced: with the clicks that may be on their way, its spend is ahead of the day's traffic"
