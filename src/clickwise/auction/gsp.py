"""Ranking by bid x pClick, allocation to slots, and generalised second prices (Edelman et al. 2007)."""

from collections.abc import Sequence
from math import ceil, floor
from operator import mul, neg
from random import Random
from typing import NamedTuple

from clickwise.schema.money import MICROS
from clickwise.schema.roles import position_name

LARGEST_IN_MICROS = 2**53 / MICROS  # A larger float has no millionths to round.
# A price that floating point puts this far above a whole millionth is that millionth.
ROUNDING_NOISE = 1e-6


class Outcome(NamedTuple):
    """The page, in display order. `winners` index the candidates, and so does `reasons`, where it was asked for."""

    winners: list[int]
    positions: list[int]
    prices: list[float]
    reasons: list[str] | None


def run_auction(
    ads: Sequence[str],
    advertisers: Sequence[str | None],
    bids: Sequence[float],
    pclicks: Sequence[float],
    slots: Sequence[int],
    threshold: float = 0.0,
    reserve: float = 0.0,
    *,
    own_reserves: Sequence[float] | None = None,
    one_per_advertiser: bool = True,
    shuffle: Random | None = None,
    explain: bool = False,
) -> Outcome:
    """Fill `slots`, which are distinct canonical positions. Numbers are finite and not negative.

    A candidate's reserve is the higher of `reserve` and its own.

    With `shuffle` the winners appear in random order. A bid then buys a place on the page but no rank, so each pays
    the least that keeps it on the page.

    >>> run_auction(["a", "b", "c"], ["x", "y", "z"], [1.0, 2.0, 1.0], [0.1, 0.1, 0.05], [1, 2])
    Outcome(winners=[1, 0], positions=[1, 2], prices=[1.0, 0.5], reasons=None)
    """
    reserves = own_reserves or [0.0] * len(bids)
    if reserve:
        reserves = [own if own > reserve else reserve for own in reserves]
    scores = list(map(mul, bids, pclicks, strict=True))
    order = sorted(range(len(scores)), key=scores.__getitem__, reverse=True)
    if len(set(scores)) < len(scores):
        ties = zip(map(neg, scores), ads, bids, pclicks, [name or "" for name in advertisers], strict=True)
        order.sort(key=list(ties).__getitem__)

    # Those who compete: the winners, and the one who sets the last price.
    ranked: list[int] = []
    by_ad: dict[str, int] = {}
    by_advertiser: dict[str | None, int] = {}
    for at in order:
        if scores[at] < threshold or len(ranked) > len(slots):
            break
        if bids[at] >= reserves[at] and ads[at] not in by_ad and advertisers[at] not in by_advertiser:
            ranked.append(at)
            by_ad[ads[at]] = at
            if one_per_advertiser and advertisers[at]:
                by_advertiser[advertisers[at]] = at

    winners = ranked[: len(slots)]
    to_beat = [scores[at] for at in ranked[1:]]
    if len(to_beat) < len(winners):
        to_beat.append(threshold)
    if shuffle and winners:
        shuffle.shuffle(winners)
        to_beat = to_beat[-1:] * len(winners)
    prices = [_price(score, pclicks[at], bids[at], reserves[at]) for at, score in zip(winners, to_beat, strict=True)]
    positions = sorted(slots)[: len(winners)]
    if not explain:
        return Outcome(winners, positions, prices, None)

    reasons = []
    for at, (bid, own) in enumerate(zip(bids, reserves, strict=True)):
        score = f"bid x pClick is {scores[at]:.6g}"
        if at in winners:
            place, rank = winners.index(at), ranked.index(at)
            rivals = ranked[len(winners) if shuffle else rank + 1 :]
            if own > 0 and own * pclicks[at] >= to_beat[place]:
                pays = "the reserve"
            elif rivals:
                pays = f"the least that keeps it ahead of ad {ads[rivals[0]]}"
            else:
                pays = "the least that clears the threshold" if threshold else "nothing, as no rival follows it"
            how = f"{position_name(positions[place])}{' by shuffle' if shuffle else ''}"
            reason = f"placed at {how}: {score}, rank {rank + 1}; pays {pays}"
        elif bid < own:
            reason = f"below reserve: its bid of {bid:.6g} is under {own:.6g}"
        elif scores[at] < threshold:
            reason = f"below threshold: {score}, under {threshold:.6g}"
        elif by_ad.get(ads[at], at) != at:
            reason = "repeated: the same ad is a candidate with a score at least as high"
        elif (sibling := by_advertiser.get(advertisers[at], at)) != at:
            reason = f"one ad per advertiser: ad {ads[sibling]} ranks higher"
        else:
            reason = f"no slot left: {score}"
        reasons.append(reason)
    return Outcome(winners, positions, prices, reasons)


def _price(to_beat: float, pclick: float, bid: float, reserve: float) -> float:
    least = to_beat / pclick if to_beat > reserve * pclick else reserve
    if least > LARGEST_IN_MICROS:
        return min(least, bid)
    price = ceil(least * MICROS - ROUNDING_NOISE) / MICROS
    if price <= bid:
        return price
    micros = floor(bid * MICROS + 0.5)
    return (micros - (micros / MICROS > bid)) / MICROS
