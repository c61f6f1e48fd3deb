"""Spreading each daily budget over the day, by the site's own traffic curve."""

from datetime import datetime, tzinfo
from functools import lru_cache

import numpy as np

from clickwise.api.model import Model
from clickwise.models.conversions.learner import CONVERSIONS
from clickwise.retrieval.catalogue import Terms
from clickwise.schema.money import MICROS, NO_BUDGET
from clickwise.schema.roles import DAY, SECOND
from clickwise.schema.times import zone_named
from clickwise.serving.spend.days import PERIODS
from clickwise.serving.spend.ledger import Ledger, pending_now
from clickwise.serving.spend.targets import bid_factor, worth

# Spend may be so far ahead of the traffic, as a share of the budget: at the day's start, at its end, and with the
# clicks that are to come.
FIRST_LEAD, LAST_LEAD, PENDING_LEAD = 0.04, 0.01, 0.1
# The curve is the mean of the last days'. The same day of last week counts so many times.
CURVE_DAYS, SAME_WEEKDAY = 7, 4
# With so many clicks' worth left, half of it may be pending. The last click's money is hardly shared.
CAUTION = 12
EVEN_SHARE = 0.01
FACTOR_PERIOD = 900 * SECOND  # A target's bid factor is worked out anew so often.
QUARTER = 900 * SECOND  # Clocks change only at such times.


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
        return [0.0, *np.cumsum(shares := pages + (EVEN_SHARE * pages.sum() + 1) / PERIODS) / shares.sum()]

    def bid(self, terms: Terms, time: int, pconversion: float, value: float) -> float:
        """For an ad with a target."""
        return worth(terms, pconversion, pconversion * value) * self._factor(terms, time // FACTOR_PERIOD)

    def _work_out_factor(self, terms: Terms, period: int) -> float:
        time = (period + 1) * FACTOR_PERIOD - 1
        return bid_factor(
            terms, self.ledger.days.copy(), time + utc_offset(self.zone, time) * SECOND, self._checkpoints
        )

    def at(self, time: int, reserve: float) -> Pace:
        today, since_midnight = divmod(time + utc_offset(self.zone, time) * SECOND, DAY)
        period, part = divmod(since_midnight * PERIODS, DAY)
        start, stop = self._curve(today, period)[period : period + 2]
        day = self.ledger.days.get(today)
        return Pace(day.accounts if day else {}, time, float(start + (stop - start) * part / DAY), reserve)


class Pace:
    """Budgets as they stand at one request."""

    def __init__(self, accounts: dict, time: int, share: float, reserve: float) -> None:
        self._accounts, self._time, self._reserve = accounts, time, reserve
        self._share = share + FIRST_LEAD + share * (LAST_LEAD - FIRST_LEAD)

    def left(self, terms: Terms) -> float:
        """The most that a click can be charged."""
        if terms.budget == NO_BUDGET:
            return np.inf
        account = self._accounts.get(terms.payer)
        return (terms.budget - (account.spend if account else 0)) / MICROS

    def objection(self, terms: Terms) -> str | None:
        if (budget := terms.budget) == NO_BUDGET:
            return None
        account = self._accounts.get(terms.payer)
        if (
            (left := (budget - (spend := account.spend if account else 0)) / MICROS) <= 0
            or left < self._reserve
            or left < terms.reserve
        ):
            return f"budget spent: {max(left, 0):g} of {budget / MICROS:g} is left for today"
        if account is None:
            return None
        due = self._share * budget
        price = spend / account.charged_clicks if spend else 0
        is_ahead = spend and spend + price / 2 > due and due < budget
        pending = pending_now(account.pending, account.pending_at, self._time)
        pending *= max((spend + price) / (account.expected + price + 1), 1)  # Its clicks may be likelier than was said.
        room = (budget - spend) ** 2 / (budget - spend + CAUTION * price)
        if is_ahead or pending > room or spend + pending > due + PENDING_LEAD * budget:
            return "budget paced: with the clicks that may be on their way, its spend is ahead of the day's traffic"
        return None
