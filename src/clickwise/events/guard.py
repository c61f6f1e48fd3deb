"""The traffic guard: bounds what one row, one user or one burst can teach the state that all users share.

Each row gets a credit from 0 to 1, which multiplies its weight. A credit is 1 up to an allowance, and falls to 0 at
twice the allowance. It is settled when the row's label window closes, so a fast flood loses its first rows too.
A slow one loses them afterwards: each refused row takes back one that its user had taught of the same ad.

- A row that is far larger than the training log's counts as one of its largest, and an absurd one not at all.
- A user's impressions and clicks, overall and on each ad, have allowances.
- Strangers, who are anonymous or new, are pooled by ad and over the site. A pool's excess is how far its recent clicks
  lie outside what its usual click rate explains. The allowance for that follows its usual traffic.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from clickwise.events.allowances import USER_HALF_LIFE
from clickwise.features.layout import Layout
from clickwise.kernels.jit import inlined, routine
from clickwise.kernels.scalar import decay, f32, u64
from clickwise.kernels.simd import prefetch
from clickwise.state.table import HashTable, find, home, owned_key

# Seconds: the half-lives of a pool's recent and usual traffic, and how long a new user is a stranger.
RECENT_HALF_LIFE, USUAL_HALF_LIFE, STRANGER_SECONDS = 1_200, 86_400, 3_600
# Seconds without an impression after which a user's counts, and a pool, are forgotten.
USER_IDLE, PAIR_IDLE, POOL_IDLE = 14 * 86_400, 4 * 86_400, 7 * 86_400
# Pools are judged once the site has had so many rows, over so many seconds.
WARM_UP_ROWS, WARM_UP_SECONDS = 1_000, 3_600
# A click rate within this factor of the usual one is no excess, however large the traffic.
TOLERANCE = 1.3
# A pool's allowance: so many clicks for chance, plus a multiple of the clicks that it usually has in its recent counts.
CHANCE_CLICKS, AD_ALLOWANCE, SITE_ALLOWANCE = 4.0, 3.0, 1.5
# An allowance doubles for every so many seconds that it is exceeded, so that a lasting change is learned in the end.
DOUBLING_SECONDS = 3 * 3_600
NO_ROW = 2**32 - 1
SALT = 0x6A09E667

LIMITS = np.dtype(
    [(name, "f4") for name in ("row", "clicks", "user_impressions", "user_clicks", "pair_impressions", "pair_clicks")]
    + [("user_field", "i4"), ("ad_field", "i4")]
)
# A user, whose `mark` is when they came, or a user with one ad, whose `mark` is the last row that was learned.
VISITOR = np.dtype([("key", "u8"), ("stamp", "i4"), ("mark", "u4"), ("impressions", "f4"), ("clicks", "f4")])
POOL = np.dtype(
    [
        ("key", "u8"),
        ("stamp", "i8"),
        *((name, "f8") for name in ("impressions", "clicks", "usual_impressions", "usual_clicks")),
        ("usual_load", "f8"),  # The sum, over the usual impressions, of the recent impressions that each came among.
        ("overload", "f8"),  # The excess over the allowance, when it was last judged.
        ("doublings", "f8"),  # Of the allowance, since the overload began.
    ]
)
# `ad_load` is the `usual_load` of all the ads together.
HISTORY = np.dtype([("ad_load", "f8"), ("rows", "i8"), ("since", "i8")])
TALLY = np.dtype(
    [("impressions", "f8"), ("clicks", "f8"), ("new_users", "i8"), ("new_pairs", "i8"), ("new_pools", "i8")]
)


class GuardArrays(NamedTuple):
    limits: np.ndarray  # one LIMITS
    shared_ids: np.ndarray  # Ids that stand for many people, who are strangers.
    users: np.ndarray  # VISITOR
    pairs: np.ndarray  # VISITOR
    pools: np.ndarray  # POOL
    site: np.ndarray  # one POOL
    history: np.ndarray  # one HISTORY
    tally: np.ndarray  # one TALLY


@inlined
def _taper(load: float) -> float:
    return min(max(2 - load, 0.0), 1.0)


@inlined
def _who(guard: GuardArrays, ids: np.ndarray, row: int) -> tuple[Any, Any]:
    limits = guard.limits[0]
    user = ids[row, limits.user_field] if limits.user_field >= 0 else u64(0)
    for index in range(len(guard.shared_ids)):
        user = u64(0) if user == guard.shared_ids[index] else user
    return user, ids[row, limits.ad_field] if limits.ad_field >= 0 else u64(0)


@inlined
def prefetch_row(guard: GuardArrays, ids: np.ndarray, row: int) -> None:
    user, ad = _who(guard, ids, row)
    prefetch(guard.users, home(guard.users, owned_key(SALT, user, user)))
    prefetch(guard.pairs, home(guard.pairs, owned_key(SALT, user, ad)))


@inlined
def _visit(entry: Any, key: Any, now: int, idle: int, mark: int) -> bool:
    """Decay the key's entry to now. Gives whether it takes up a new place."""
    is_new = entry.key != key
    if is_new or now - entry.stamp > idle:
        entry.key, entry.mark, entry.impressions, entry.clicks = key, mark, 0, 0
    else:
        left = decay(f32(now - entry.stamp) * f32(1 / USER_HALF_LIFE))
        entry.impressions, entry.clicks = entry.impressions * left, entry.clicks * left
    entry.stamp = now
    return is_new


@inlined
def _count_user(
    guard: GuardArrays, user: Any, ad: Any, now: int, impressions: float, clicks: float
) -> tuple[float, bool]:
    """Add to a user's counts. Gives the credit that they leave, and whether the user is a stranger."""
    if user == u64(0):
        return 1.0, True
    limits, tally = guard.limits[0], guard.tally[0]
    key = owned_key(SALT, user, user)
    own = guard.users[find(guard.users, key)]
    tally.new_users += _visit(own, key, now, USER_IDLE, now)
    own.impressions, own.clicks = own.impressions + impressions, own.clicks + clicks
    load = max(own.impressions / limits.user_impressions, own.clicks / limits.user_clicks)
    if ad != u64(0):
        key = owned_key(SALT, user, ad)
        pair = guard.pairs[find(guard.pairs, key)]
        tally.new_pairs += _visit(pair, key, now, PAIR_IDLE, NO_ROW)
        pair.impressions, pair.clicks = pair.impressions + impressions, pair.clicks + clicks
        load = max(load, pair.impressions / limits.pair_impressions, pair.clicks / limits.pair_clicks)
    return _taper(load), now - own.mark < STRANGER_SECONDS


@inlined
def _age(pool: Any, now: int) -> float:
    """Decay a pool to now, and give the share of its usual traffic that is left."""
    seconds = f32(now - pool.stamp)
    kept = f32(seconds <= POOL_IDLE)
    recent, usual = decay(seconds * f32(1 / RECENT_HALF_LIFE)) * kept, decay(seconds * f32(1 / USUAL_HALF_LIFE)) * kept
    pool.stamp, pool.impressions, pool.clicks = now, pool.impressions * recent, pool.clicks * recent
    # An overload fades with the recent counts, unless more traffic keeps it up.
    lasted = min(seconds, RECENT_HALF_LIFE * math.log2(max(pool.overload, 1.0)))
    pool.doublings = max(pool.doublings + (2 * lasted - seconds) / DOUBLING_SECONDS, 0.0) * kept
    pool.overload *= recent
    pool.usual_impressions *= usual
    pool.usual_clicks *= usual
    pool.usual_load *= usual
    return usual


@inlined
def _find_pool(guard: GuardArrays, ad: Any, now: int) -> Any:
    """The place of an ad's pool, once it and the site's are decayed to now. Rows without an ad share one."""
    key = owned_key(SALT, ad, ad)
    place = find(guard.pools, key)
    pool, site = guard.pools[place], guard.site[0]
    guard.tally[0].new_pools += pool.key != key
    pool.key = key
    _age(pool, now)
    guard.history[0].ad_load *= _age(site, now)
    return place


@inlined
def _judge(pool: Any, rate: float, allowance: float) -> float:
    expected = pool.impressions * rate
    pool.overload = max(pool.clicks - expected * TOLERANCE, expected / TOLERANCE - pool.clicks, 0.0) / allowance
    return 1.0 if pool.overload <= 1 else _taper(pool.overload / 2**pool.doublings)


@inlined
def _pool_credits(guard: GuardArrays, pool: Any, site: Any, now: int) -> tuple[float, float]:
    """The credits that the ad's pool and the site's leave."""
    history = guard.history[0]
    if history.rows < WARM_UP_ROWS or now - history.since < WARM_UP_SECONDS:
        return 1.0, 1.0
    unit, total = guard.limits[0].clicks, site.usual_impressions + 1
    site_rate, typical_load = (site.usual_clicks + 0.1) / total, history.ad_load / total + 1
    # An ad with little history leans on the site's click rate, and on the typical ad's traffic.
    rate = (pool.usual_clicks + 2 * unit) / (pool.usual_impressions + 2 * unit / site_rate)
    load = (pool.usual_load + typical_load * typical_load) / (pool.usual_impressions + typical_load)
    return (
        _judge(pool, rate, CHANCE_CLICKS * unit + AD_ALLOWANCE * load * rate),
        _judge(site, site_rate, 2 * CHANCE_CLICKS * unit + SITE_ALLOWANCE * site.usual_load / total * site_rate),
    )


@routine
def count_event(
    guard: GuardArrays, ids: np.ndarray, row: int, now: int, impressions: float, clicks: float
) -> tuple[float, float]:
    """Count an impression or a click as it happens. Gives its credit so far: by its user, and by all the rules.

    Each level counts only what the one before has left, so that one user or one ad does not bar all the others.
    """
    user, ad = _who(guard, ids, row)
    credit, is_stranger = _count_user(guard, user, ad, now, impressions, clicks)
    if not is_stranger or credit == 0:
        return credit, credit
    pool, site = guard.pools[_find_pool(guard, ad, now)], guard.site[0]
    pool.impressions, pool.clicks = pool.impressions + credit * impressions, pool.clicks + credit * clicks
    of_ad, of_site = _pool_credits(guard, pool, site, now)
    left = credit * of_ad
    site.impressions, site.clicks = site.impressions + left * impressions, site.clicks + left * clicks
    return credit, left * of_site


@routine
def settle_credit(guard: GuardArrays, ids: np.ndarray, row: int, now: int, impressions: float, clicks: float) -> float:
    """The credit of a row that is about to be learned. The pools learn from it what is usual."""
    user, ad = _who(guard, ids, row)
    credit, is_stranger = _count_user(guard, user, ad, now, 0.0, 0.0)
    if not is_stranger or credit == 0:
        return credit
    pool, site = guard.pools[_find_pool(guard, ad, now)], guard.site[0]
    credit, history = credit * min(_pool_credits(guard, pool, site, now)), guard.history[0]
    impressions, clicks = credit * impressions, credit * clicks
    pool.usual_impressions, pool.usual_clicks = pool.usual_impressions + impressions, pool.usual_clicks + clicks
    site.usual_impressions, site.usual_clicks = site.usual_impressions + impressions, site.usual_clicks + clicks
    pool.usual_load += impressions * credit * pool.impressions
    site.usual_load += impressions * credit * site.impressions
    history.ad_load += impressions * credit * pool.impressions
    history.since, history.rows = history.since if history.rows else now, history.rows + 1
    return credit


@routine
def pair_place(guard: GuardArrays, ids: np.ndarray, row: int) -> Any:
    """Where the entry of a row's user and ad is, once the row has been settled, or -1 if it lacks either."""
    user, ad = _who(guard, ids, row)
    return np.int64(find(guard.pairs, owned_key(SALT, user, ad))) if user != u64(0) and ad != u64(0) else -1


def _table(dtype: np.dtype, idle: int) -> HashTable:
    return HashTable(dtype, lambda entries, now: now - entries["stamp"] <= idle)


class Guard:
    """`tally` has the impressions and clicks that it has discounted in this process."""

    def __init__(self, layout: Layout) -> None:
        limits, fields = layout.limits, [layout.fields.index(f) if f in layout.fields else -1 for f in ("user", "ad")]
        self.limits = np.array([(*(getattr(limits, name) for name in (LIMITS.names or ())[:-2]), *fields)], LIMITS)
        self.shared_ids = np.array(limits.shared_ids, u64)
        self.site, self.history, self.tally = np.zeros(1, POOL), np.zeros(1, HISTORY), np.zeros(1, TALLY)
        self.tables = {
            "users": _table(VISITOR, USER_IDLE),
            "pairs": _table(VISITOR, PAIR_IDLE),
            "pools": _table(POOL, POOL_IDLE),
        }

    def arrays(self, room: int, now: int) -> GuardArrays:
        """For a kernel that may count so many rows."""
        for name, table in self.tables.items() if room else ():
            table.used += int(self.tally[f"new_{name}"][0])
            self.tally[f"new_{name}"] = 0
            table.reserve(room, now)
        users, pairs, pools = (table.entries for table in self.tables.values())
        return GuardArrays(self.limits, self.shared_ids, users, pairs, pools, self.site, self.history, self.tally)

    def forget(self, users: np.ndarray) -> None:
        self.tables["users"].forget(users)
        self.tables["pairs"].forget(users)

    def forget_rows(self) -> None:
        """For a timeline that numbers its rows anew."""
        self.tables["pairs"].entries["mark"] = NO_ROW

    def state(self, now: int) -> dict[str, Any]:
        return {name: table.state(now) for name, table in self.tables.items()} | {
            "site": self.site.copy(),
            "history": self.history.copy(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.site, self.history = state["site"].view(POOL).copy(), state["history"].view(HISTORY).copy()
        for name, table in self.tables.items():
            table.restore(state[name])
