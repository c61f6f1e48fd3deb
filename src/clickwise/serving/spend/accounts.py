"""What each payer has spent in a day, and what it may be about to."""

from contextlib import nullcontext

import numpy as np

from clickwise.kernels.jit import inlined, kernel
from clickwise.kernels.record import Record, f8, i8, u8
from clickwise.schema.roles import SECOND
from clickwise.state.stores import Scope
from clickwise.state.table import HashTable, Places, claim

PENDING_HALF_LIFE = 180 * SECOND


class Account(Record):
    """Of one payer: a campaign, or an ad that has none."""

    key: u8
    stamp: i8  # When `pending` was last added to.
    spend: i8
    charged_clicks: i8
    pending: f8  # The expected cost of its latest impressions, whose clicks may be on their way.
    expected: f8  # The same of all its impressions.
    # The bids of its charged clicks. Of all its clicks, the sales and the value that were predicted, and that came.
    bids: f8
    predicted_sales: f8
    predicted_value: f8
    sales: i8
    value: f8


@inlined
def pending_at(account: Account, time: int) -> float:
    return account.pending * 0.5 ** (max(time - account.stamp, 0) / PENDING_HALF_LIFE)


@kernel
def _expect(table: Places, payers: np.ndarray, times: np.ndarray, costs: np.ndarray) -> None:
    for at in range(len(payers)):
        account = claim(table, payers[at])
        account.key, account.pending = payers[at], costs[at] + pending_at(account, times[at])
        account.stamp, account.expected = max(account.stamp, times[at]), account.expected + costs[at]


class Accounts(HashTable):
    """Auctions read the `entries` while the ledger writes, so it grows aside."""

    def __init__(self) -> None:
        super().__init__(Account, Scope.ENTITY, lambda entries, _: np.ones(len(entries), bool))

    def with_room(self, payers: int) -> Places:
        self.reserve_aside(payers, 0, nullcontext())
        return self.places

    def of(self, payer: int) -> np.void:
        """To change."""
        self.with_room(1)
        return self.entry(payer, 0)

    def expect(self, payers: np.ndarray, times: np.ndarray, costs: np.ndarray) -> None:
        """Note the expected costs of impressions."""
        _expect(self.with_room(len(payers)), payers, times, costs)
