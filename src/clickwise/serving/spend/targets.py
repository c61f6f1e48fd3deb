"""Bids that follow from a target cost for each sale, or a target return on spend."""

from collections.abc import Mapping

import numpy as np

from clickwise.models.conversions.delay import share_by
from clickwise.retrieval.catalogue import Terms
from clickwise.schema.money import MICROS
from clickwise.schema.roles import DAY
from clickwise.serving.spend.days import Day

HORIZON_DAYS = 30
# A surplus of so many sales' worth would double a bid, within these bounds.
PAYBACK_SALES, PAYBACK_BOUNDS = 5, (0.5, 1.5)
# Prices are taken to equal bids, as firmly as so many clicks could show.
PRIOR_CLICKS, MAX_FACTOR = 10, 3.0
RECENT_DAYS = 2.0  # The half-life of what prices have shown.


def worth(terms: Terms, sales: float, value: float) -> float:
    """What the target allows to be spent for so many sales, of this value in all."""
    return terms.target_cpa * sales if terms.target_cpa else value / terms.target_roas


def bid_factor(terms: Terms, days: Mapping[int, Day], local_time: int, checkpoints: np.ndarray) -> float:
    """What a click's worth is multiplied by.

    A second price is under the bid, so bids are raised by as much as the payer's prices have been lower. Its surplus
    is the worth of the sales that have come and are still expected, less its spend, and is paid back over a few sales.
    """
    today, since_midnight = divmod(local_time, DAY)
    numbers = [n for n in range(today - HORIZON_DAYS, today + 1) if n in days and terms.payer in days[n].accounts]
    accounts = [days[number].accounts[terms.payer] for number in numbers]
    rows = [
        (a.spend / MICROS, a.bids, a.charged_clicks, a.sales, a.value, a.predicted_sales, a.predicted_value)
        for a in accounts
    ]
    spend, bids, clicks, sales, value, predicted_sales, predicted_value = np.array(rows).reshape(-1, 7).T
    if not (predicted_sales.any() and bids.any() and worth(terms, 1, predicted_value.sum())):
        return 1.0
    ages = np.array([local_time - (number + 0.5) * DAY if number < today else since_midnight / 2 for number in numbers])
    coming, recency = 1 - share_by(checkpoints, ages), 0.5 ** (ages / DAY / RECENT_DAYS)
    surplus = worth(terms, sales.sum() + predicted_sales @ coming, value.sum() + predicted_value @ coming) - spend.sum()
    of_a_sale = worth(terms, 1, predicted_value.sum() / predicted_sales.sum())
    prior = PRIOR_CLICKS * bids.sum() / max(clicks.sum(), 1)
    markup = (bids @ recency + prior) / (spend @ recency + prior)
    return float(min(markup * np.clip(1 + surplus / (PAYBACK_SALES * of_a_sale), *PAYBACK_BOUNDS), MAX_FACTOR))
