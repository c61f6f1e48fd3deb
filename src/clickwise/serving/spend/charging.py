"""What a click is charged, and how it and its sale are booked."""

from typing import Any, NamedTuple

import numpy as np

from clickwise.kernels.jit import inlined, kernel
from clickwise.kernels.record import Record, f4, i4, i8, u8
from clickwise.kernels.scalar import u64
from clickwise.schema.money import NO_BUDGET
from clickwise.schema.roles import DAY
from clickwise.schema.targets import MAX_WINDOW_DAYS
from clickwise.serving.spend.accounts import Account
from clickwise.serving.spend.days import Books, add_sale, add_to_charge
from clickwise.state.table import Places, claim

# A user's further clicks on an ad are free for so long after one that was charged.
REPEAT_WINDOW = DAY
CLICK_MEMORY = (MAX_WINDOW_DAYS + 1) * DAY


class Shown(Record):
    """An impression that may yet be clicked."""

    key: u8
    user: u8
    payer: u8
    time: i8
    shown_at: i8  # By the ledger's clock.
    price: i8
    budget: i8
    day: i4
    line: i4
    bid: f4
    pconversion: f4
    value: f4


class Clicked(Record):
    """Where a click is in the books."""

    key: u8
    stamp: i8
    day: i4
    charge: i4  # Its place in the day's charges, from 1. A sale that has come before its click has 0.
    sales: i4
    sold_at: i8
    window: i8
    value: i8


class Stamp(Record):
    key: u8
    stamp: i8


class Clicks(NamedTuple):
    """A run of clicks whose pages are of one day."""

    shown: np.ndarray  # Shown
    counts: np.ndarray
    times: np.ndarray
    clock: np.ndarray  # The ledger's.
    repeat_keys: np.ndarray  # Of the user and the ad, or 0 without a user.


@inlined
def _chargeable(clicks: Clicks, at: int, account: Account, repeats: Places) -> int:
    """A click that its budget cannot pay in full is free."""
    shown, key, now = clicks.shown[at], clicks.repeat_keys[at], clicks.clock[at]
    count = clicks.counts[at] if shown.price else 0
    if count and shown.budget != NO_BUDGET:
        count = min(count, max(shown.budget - account.spend, 0) // shown.price)
    if count and key != u64(0):
        last = claim(repeats, key)
        count = int(last.stamp == 0 or now - last.stamp > REPEAT_WINDOW)
        last.key, last.stamp = key, now if count else last.stamp
    return count


@inlined
def is_sold(click: Any) -> bool:
    """Whether the click and its sale have both come, in time. Python calls this too, so it reads fields by name."""
    return click["sales"] > 0 and click["charge"] > 0 and click["sold_at"] - click["stamp"] <= click["window"]


@kernel
def charge_clicks(clicks: Clicks, books: Books, first: int, repeats: Places, clicked: Places) -> None:
    """Their charges are the blank ones from `first` on."""
    for at in range(len(clicks.shown)):
        shown, count, charge = clicks.shown[at], clicks.counts[at], books.charges[first + at]
        line, account = books.lines[shown.line], claim(books.accounts, shown.payer)
        charge.key, charge.time, charge.payer, charge.line = shown.key, shown.time, shown.payer, shown.line
        account.key, charged = shown.payer, _chargeable(clicks, at, account, repeats)
        line.clicks += count
        account.bids += charged * shown.bid
        account.predicted_sales += count * shown.pconversion
        account.predicted_value += count * shown.pconversion * shown.value
        add_to_charge(charge, line, account, charged, charged * shown.price)
        click = claim(clicked, shown.key)
        if click.charge or clicks.clock[at] - click.stamp > CLICK_MEMORY:  # Its page's id has been used before.
            click.sales = 0
        click.key, click.stamp = shown.key, max(clicks.times[at], shown.time)
        click.day, click.charge = shown.day, first + at + 1
        if is_sold(click):
            add_sale(line, account, click.value)
