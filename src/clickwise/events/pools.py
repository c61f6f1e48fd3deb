"""Bursts from strangers, who are anonymous or new. They are pooled by ad, and each kind over the site.

A pool's excess is how far its recent clicks lie outside what its usual click rate explains. The allowance for that
follows its usual traffic.
"""

import math

import numpy as np

from clickwise.kernels.jit import inlined
from clickwise.kernels.record import Record, f8, i8, u8
from clickwise.kernels.scalar import decay, f32

# Seconds: the half-lives of a pool's recent and usual traffic, and the silence after which it is forgotten.
RECENT_HALF_LIFE, USUAL_HALF_LIFE, POOL_IDLE = 1_200, 86_400, 7 * 86_400
# Pools are judged once the site has had so many rows, over so many seconds.
WARM_UP_ROWS, WARM_UP_SECONDS = 1_000, 3_600
# A click rate within this factor of the usual one is no excess, however large the traffic.
TOLERANCE = 1.3
# A pool's allowance: so many clicks for chance, plus a multiple of the clicks that it usually has in its recent counts.
CHANCE_CLICKS, AD_ALLOWANCE, SITE_ALLOWANCE = 4.0, 3.0, 1.5
# The site's busiest hours may have so many times its usual traffic.
BUSIEST = 1.5
# An allowance doubles for every so many seconds that it is exceeded, so that a lasting change is learned in the end.
DOUBLING_SECONDS = 3 * 3_600


class Pool(Record):
    key: u8
    stamp: i8
    impressions: f8
    clicks: f8
    usual_impressions: f8
    usual_clicks: f8
    usual_load: f8  # The sum, over the usual impressions, of the recent impressions that each came among.
    usual_ad_load: f8  # In a site's pool, the same with the recent impressions of each one's ad.
    overload: f8  # The excess over the allowance, when it was last judged.
    doublings: f8  # Of the allowance, since the overload began.


def pooled(pools: np.ndarray, keys: np.ndarray, now: int, share: float, load_share: float) -> np.ndarray:
    """A pool for each key, with this share of the traffic of those that have it.

    A load is traffic times the traffic that it came among, and `load_share` is for the second.
    """
    _, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
    joined = np.zeros(len(firsts), Pool)
    joined["key"], joined["stamp"] = pools["key"][firsts], now
    for name in Pool.fields[2:-2]:
        amounts = pools[name] * np.exp2(
            (pools["stamp"] - now) / (USUAL_HALF_LIFE if "usual" in name else RECENT_HALF_LIFE)
        )
        joined[name] = np.bincount(which, amounts, len(firsts)) * share * (load_share if "load" in name else 1)
    return joined


class WarmUp(Record):
    rows: i8
    since: i8


@inlined
def taper(load: float) -> float:
    """A credit is 1 up to an allowance, and 0 from twice that."""
    return min(max(2 - load, 0.0), 1.0)


@inlined
def age(pool: Pool, now: int) -> None:
    if now == pool.stamp:
        return
    seconds = f32(now - pool.stamp)
    kept = f32(seconds <= POOL_IDLE)
    recent, usual = decay(seconds * f32(1 / RECENT_HALF_LIFE)) * kept, decay(seconds * f32(1 / USUAL_HALF_LIFE)) * kept
    pool.stamp, pool.impressions, pool.clicks = now, pool.impressions * recent, pool.clicks * recent
    # An overload fades with the recent counts, unless more traffic keeps it up.
    lasted = min(seconds, RECENT_HALF_LIFE * math.log2(pool.overload)) if pool.overload > 1 else 0.0
    pool.doublings = max(pool.doublings + (2 * lasted - seconds) / DOUBLING_SECONDS, 0.0) * kept
    pool.overload *= recent
    pool.usual_impressions *= usual
    pool.usual_clicks *= usual
    pool.usual_load *= usual
    pool.usual_ad_load *= usual


@inlined
def _judge(pool: Pool, rate: float, allowance: float) -> float:
    expected = pool.impressions * rate
    pool.overload = max(pool.clicks - expected * TOLERANCE, expected / TOLERANCE - pool.clicks, 0.0) / allowance
    return 1.0 if pool.overload <= 1 else taper(pool.overload / 2**pool.doublings)


@inlined
def pool_credits(ad: Pool, site: Pool, warm_up: WarmUp, unit: float, now: int) -> tuple[float, float]:
    """The credits that an ad's pool and the site's leave. `unit` is the clicks of one row."""
    if warm_up.rows < WARM_UP_ROWS or now - warm_up.since < WARM_UP_SECONDS:
        return 1.0, 1.0
    total = site.usual_impressions + 1
    site_rate, typical_load = (site.usual_clicks + 0.1) / total, site.usual_ad_load / total + 1
    # An ad with little history leans on the site's click rate, and on the typical ad's traffic.
    rate = (ad.usual_clicks + 2 * unit) / (ad.usual_impressions + 2 * unit / site_rate)
    load = (ad.usual_load + typical_load * typical_load) / (ad.usual_impressions + typical_load)
    # A change of the site's click rate is believed only at about its usual traffic.
    site_load = site.usual_load / total
    site_load *= min(BUSIEST * site_load / (site.impressions + 1), 1.0) ** 2
    return (
        _judge(ad, rate, CHANCE_CLICKS * unit + AD_ALLOWANCE * load * rate),
        _judge(site, site_rate, CHANCE_CLICKS * unit + SITE_ALLOWANCE * site_load * site_rate),
    )


@inlined
def learn_usual(pool: Pool, impressions: float, clicks: float, credit: float) -> float:
    """Gives what it adds to the usual load."""
    load = credit * impressions * credit * pool.impressions
    pool.usual_impressions += credit * impressions
    pool.usual_clicks += credit * clicks
    pool.usual_load += load
    return load
