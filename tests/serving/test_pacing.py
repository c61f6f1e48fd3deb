"""The kernels of budgets, against plain arithmetic."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clickwise.retrieval.directory import Terms
from clickwise.schema.roles import SECOND
from clickwise.serving.spend.accounts import Accounts
from clickwise.serving.spend.pacing import PACED, RUNNING, SPENT, Pace, standings_of


@given(st.lists(st.tuples(st.integers(1, 90), st.integers(0, 900), st.floats(0, 1e6)), max_size=200))
def test_pending_costs_halve_every_three_minutes(shown):
    accounts, shown = Accounts(), sorted(shown, key=lambda each: each[1])
    for payer, second, cost in shown:
        accounts.expect(np.array([payer], np.uint64), np.array([second * SECOND]), np.array([cost]))
    for payer in {payer for payer, _, _ in shown}:
        own = [(second, cost) for other, second, cost in shown if other == payer]
        pending = sum(cost / 2 ** ((own[-1][0] - second) / 180) for second, cost in own)
        account = accounts.living(payer, 0)
        assert (account["pending"], account["expected"]) == pytest.approx((pending, sum(cost for _, cost in own)))


@pytest.mark.parametrize(
    ("budget", "clicks", "pending", "share", "reserve", "held"),
    [
        (20, 0, 0, 0.0, 0, RUNNING),
        (0, 0, 0, 0.5, 0, SPENT),
        (20, 20, 0, 1.0, 0, SPENT),
        (20, 19, 0, 1.0, 1.5, SPENT),
        (20, 9, 0, 0.5, 0, RUNNING),
        (20, 11, 0, 0.5, 0, PACED),
        (20, 9, 4, 0.5, 0, PACED),
        # Pending clicks may not take the last click's money before the day's last stretch.
        (20, 17, 0.4, 0.9, 0, PACED),
        (20, 17, 0.4, 0.93, 0, RUNNING),
    ],
)
def test_a_budget_is_held_back_by_its_spend_and_its_pending_clicks(budget, clicks, pending, share, reserve, held):
    """A click costs 1."""
    accounts = Accounts()
    account = accounts.of(7)
    account["spend"], account["expected"], account["charged_clicks"] = clicks * 10**6, clicks * 10**6, clicks
    account["pending"] = pending * 10**6
    terms = np.array([(7, budget * 10**6, reserve, 0, 0), (7, -1, reserve, 0, 0)], Terms)
    found = standings_of(Pace(accounts.entries, 0, share, 0.0), terms)
    assert found.tolist() == [(budget - clicks, held), (np.inf, RUNNING)]
