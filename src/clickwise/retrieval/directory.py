"""What each row of a catalogue may pay, and the rows of the ads that a request names."""

from typing import NamedTuple

import numpy as np
import polars as pl

from clickwise.kernels.jit import fixed_kernel, inlined, kernel
from clickwise.kernels.record import Record, f8, i4, i8, u8
from clickwise.kernels.scalar import u64
from clickwise.kernels.simd import prefetch
from clickwise.retrieval.ads import MARK
from clickwise.retrieval.owners import AD, CAMPAIGN, owner_key
from clickwise.schema.money import MICROS, NO_BUDGET
from clickwise.state.table import find, home

AMOUNTS = ("reserve", "target_cpa", "target_roas")


class Terms(Record):
    """A target that a row lacks is 0."""

    payer: u8  # Whose daily budget a click is charged to: the key of the campaign, or else of the ad.
    budget: i8  # In millionths.
    reserve: f8
    target_cpa: f8
    target_roas: f8


class Listing(Record):
    """Of an ad or a campaign."""

    key: u8
    budget: i8  # If it is a payer.
    row: i4  # The ad's best, or the campaign's own, or -1.


class Directory(NamedTuple):
    listings: np.ndarray  # A table of Listing.
    terms: np.ndarray  # Terms of each row, and last those of an unknown ad.


@inlined
def _payer(ids: np.ndarray, at: int) -> u8:
    """`ids` has the hashes [AD or CAMPAIGN, ad]."""
    return owner_key(CAMPAIGN, ids[CAMPAIGN, at]) if ids[CAMPAIGN, at] != u64(0) else owner_key(AD, ids[AD, at])


@kernel
def _find_payers(ids: np.ndarray, payers: np.ndarray) -> None:
    for at in range(len(payers)):
        payers[at] = _payer(ids, at)


def payers_of(ids: np.ndarray) -> np.ndarray:
    _find_payers(ids, payers := np.empty(ids.shape[1], u64))
    return payers


@inlined
def find_rows(directory: Directory, ids: np.ndarray, rows: np.ndarray) -> None:
    """Each ad's best row, or else its campaign's own, or else -1."""
    listings = directory.listings
    for at in range(len(rows)):
        prefetch(listings, home(listings, owner_key(AD, ids[AD, at])))
    for at in range(len(rows)):
        listing = listings[find(listings, owner_key(AD, ids[AD, at]))]
        if listing.key == u64(0):
            listing = listings[find(listings, owner_key(CAMPAIGN, ids[CAMPAIGN, at]))]
        rows[at] = listing.row if listing.key != u64(0) else -1
        prefetch(directory.terms, rows[at])


@inlined
def find_terms(directory: Directory, ids: np.ndarray, rows: np.ndarray, terms: np.ndarray) -> None:
    """The budget is that of the campaign which the request names, since that one is charged."""
    for at in range(len(rows)):
        terms[at], payer = directory.terms[rows[at]], _payer(ids, at)
        if terms[at].payer != payer:
            listing = directory.listings[find(directory.listings, payer)]
            terms[at].payer = payer
            if listing.key != u64(0) and listing.budget != NO_BUDGET:
                terms[at].budget = listing.budget


@fixed_kernel
def _look_up(directory: Directory, ids: np.ndarray, rows: np.ndarray, terms: np.ndarray) -> None:
    find_rows(directory, ids, rows)
    find_terms(directory, ids, rows, terms)


def terms_as_sent(directory: Directory, ids: np.ndarray) -> np.ndarray:
    _look_up(directory, ids, np.empty(ids.shape[1], np.int32), terms := np.empty(ids.shape[1], Terms.dtype))
    return terms


@kernel
def _list(listings: np.ndarray, keys: np.ndarray, rows: np.ndarray, budgets: np.ndarray) -> None:
    """A key's first row and first budget hold."""
    for at in range(len(keys)):
        listing = listings[find(listings, keys[at])]
        if listing.key == u64(0):
            listing.key, listing.row, listing.budget = keys[at], -1, NO_BUDGET
        listing.row = rows[at] if listing.row < 0 else listing.row
        listing.budget = budgets[at] if listing.budget == NO_BUDGET else listing.budget


def directory_of(rows: pl.DataFrame, owners: np.ndarray) -> Directory:
    """Of rows that stand best first, and the keys of their owners."""
    has_ad, has_campaign = (rows[name].is_not_null().to_numpy() for name in ("ad", "campaign"))
    terms = np.zeros(len(rows) + 1, Terms)
    own, terms["budget"] = terms[:-1], NO_BUDGET
    own["payer"] = np.where(has_campaign, owners[:, CAMPAIGN], owners[:, AD])
    if f"{MARK}daily_budget" in rows.columns:
        own["budget"] = np.nan_to_num(np.rint(rows[f"{MARK}daily_budget"].to_numpy() * MICROS), nan=NO_BUDGET)
    for name in (name for name in AMOUNTS if MARK + name in rows.columns):
        own[name] = rows[MARK + name].fill_null(0)
    numbers, campaigns = np.arange(len(rows)), owners[has_campaign, CAMPAIGN]
    listings = np.zeros(2 * (rows["ad"].n_unique() + rows["campaign"].n_unique()) + 1, Listing)
    _list(listings, owners[has_ad, AD], numbers[has_ad], np.where(has_campaign, NO_BUDGET, own["budget"])[has_ad])
    _list(listings, campaigns, np.where(has_ad, -1, numbers)[has_campaign], own["budget"][has_campaign])
    return Directory(listings, terms)
