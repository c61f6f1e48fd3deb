"""The order in which matching ads become candidates: by bid x relevance, with advertisers taking turns."""

from typing import NamedTuple

import numpy as np

from clickwise.kernels.jit import fixed_kernel
from clickwise.kernels.record import Record, i8, u8
from clickwise.kernels.scalar import u64
from clickwise.kernels.simd import prefetch
from clickwise.retrieval.ads import OWNERS
from clickwise.retrieval.owners import AD, ADVERTISER, owner_key
from clickwise.state.table import find

# An advertiser's ads beyond its best few wait behind those of its rivals, so that it cannot crowd them out.
ADS_PER_TURN = 3


class Offers(NamedTuple):
    """Of each row of a catalogue."""

    bids: np.ndarray
    kinds: np.ndarray  # Of match, from the strictest.
    owners: np.ndarray  # uint64 [row, one of OWNERS]


class Tally(Record):
    key: u8
    value: i8  # The place of an ad's best row, or the number of an advertiser's ads.


@fixed_kernel
def _weigh(
    of: Offers, rows: np.ndarray, relevance: np.ndarray, cut_off: float, seen: np.ndarray, costs: np.ndarray
) -> int:
    """Each relevant ad's row with the highest bid costs -bid x relevance, and others infinity. Gives how many ads."""
    for row in rows:
        prefetch(of.bids, row)
        prefetch(of.owners, row * len(OWNERS))
    count = 0
    for at in range(len(rows)):
        row, costs[at] = rows[at], np.inf
        if relevance[at] >= cut_off:
            ad = seen[find(seen, of.owners[row, AD])]
            best = rows[ad.value]
            if ad.key == u64(0):
                count += 1
            elif (of.bids[row], of.kinds[best]) > (of.bids[best], of.kinds[row]):
                costs[ad.value] = np.inf
            else:
                continue
            ad.key, ad.value, costs[at] = of.owners[row, AD], at, -of.bids[row] * relevance[at]
    return count


@fixed_kernel
def _take_turns(of: Offers, rows: np.ndarray, order: np.ndarray, seen: np.ndarray, turns: np.ndarray) -> None:
    """How many turns each waits behind its advertiser's others."""
    for at in range(len(order)):
        key = of.owners[rows[order[at]], ADVERTISER]
        advertiser = seen[find(seen, key)]
        turns[at] = 0 if key == owner_key(ADVERTISER, u64(0)) else advertiser.value // ADS_PER_TURN
        advertiser.key, advertiser.value = key, advertiser.value + 1


def ranked(offers: Offers, rows: np.ndarray, relevance: np.ndarray, cut_off: float) -> np.ndarray:
    """Places among `rows`, with one for each ad whose relevance reaches the cut-off."""
    seen, costs = np.zeros(4 * len(rows) + 1, Tally.dtype), np.empty(len(rows))
    count = _weigh(offers, rows, relevance, float(cut_off), seen, costs)
    order = costs.argsort(kind="stable")[:count]
    _take_turns(offers, rows, order, seen, turns := np.empty(count, np.int32))
    return order[turns.argsort(kind="stable")]
