"""Bids that follow from a target cost for each sale, or a target return on spend."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from clickwise.models.conversions.delay import share_by
from clickwise.schema.money import MICROS
from clickwise.schema.roles import DAY
from clickwise.serving.spend.accounts import Account
from clickwise.serving.spend.days import Day

HORIZON_DAYS = 30
# A surplus of so many sales' worth would double a bid, within these bounds.
PAYBACK_SALES, PAYBACK_BOUNDS = 5, (0.5, 1.5)
# Prices are taken to equal bids, as firmly as so many clicks could show.
PRIOR_CLICKS, MAX_FACTOR = 10, 3.0
RECENT_DAYS = 2.0  # The half-life of what prices have shown.


class Goal(NamedTuple):
    """A payer's key, and its target. The other is 0."""

    payer: int
    target_cpa: float
    target_roas: float


def worth(goal: Goal, sales: float, value: float) -> float:
    """What the target allows to be spent for so many sales, of this value in all."""
    return goal.target_cpa * sales if goal.target_cpa else value / goal.target_roas


def bid_factor(goal: Goal, days: Mapping[int, Day], local_time: int, checkpoints: np.ndarray) -> float:
    """What a click's worth is multiplied by.

    A second price is under the bid, so bids are raised by as much as the payer's prices have been lower. Its surplus
    is the worth of the sales that have come and are still expected, less its spend, and is paid back over a few sales.
    """
    today, since_midnight = divmod(local_time, DAY)
    found = {n: days[n].accounts.living(goal.payer, 0) for n in range(today - HORIZON_DAYS, today + 1) if n in days}
    numbers = [number for number, account in found.items() if account is not None]
    accounts = np.array([found[number] for number in numbers], Account)
    spend, bids, clicks = accounts["spend"] / MICROS, accounts["bids"], accounts["charged_clicks"]
    sales, value = accounts["sales"], accounts["value"]
    predicted_sales, predicted_value = accounts["predicted_sales"], accounts["predicted_value"]
    if not (predicted_sales.any() and bids.any() and worth(goal, 1, predicted_value.sum())):
        return 1.0
    ages = np.array([local_time - (number + 0.5) * DAY if number < today else since_midnight / 2 for number in numbers])
    coming, recency = 1 - share_by(checkpoints, ages), 0.5 ** (ages / DAY / RECENT_DAYS)
    surplus = worth(goal, sales.sum() + predicted_sales @ coming, value.sum() + predicted_value @ coming) - spend.sum()
    of_a_sale = worth(goal, 1, predicted_value.sum() / predicted_sales.sum())
    prior = PRIOR_CLICKS * bids.sum() / max(clicks.sum(), 1)
    markup = (bids @ recency + prior) / (spend @ recency + prior)
    return float(min(markup * np.clip(1 + surplus / (PAYBACK_SALES * of_a_sale), *PAYBACK_BOUNDS), MAX_FACTOR))
