"""The traffic guard: bounds what one row, one user or one burst can teach the state that all users share.

Each row gets a credit from 0 to 1, which multiplies its weight. It is settled when the row's label window closes, so
a fast flood loses its first rows too. A slow one loses them afterwards: each refused row takes back one that its user
had taught of the same ad. docs/methods.md has the allowances.
"""

from typing import Any, NamedTuple

import numpy as np

from clickwise.events.allowances import ABSURD_ROW, ROW_HEADROOM, USER_HALF_LIFE
from clickwise.events.layout import RowLayout
from clickwise.events.pools import POOL_IDLE, Pool, WarmUp, age, learn_usual, pool_credits, taper
from clickwise.events.records import Facts
from clickwise.kernels.jit import inlined, kernel
from clickwise.kernels.record import Record, f4, f8, i4, u4, u8
from clickwise.kernels.scalar import decay, f32, u64
from clickwise.kernels.simd import prefetch
from clickwise.state.stores import Array, Scope, Stores
from clickwise.state.table import HashTable, Places, claim, find, home, owned_key

# Seconds: how long a new user is a stranger, and the silences after which a user's counts are forgotten.
STRANGER_SECONDS, USER_IDLE, PAIR_IDLE = 3_600, 14 * 86_400, 4 * 86_400
NO_ROW, SALT, PREFETCH_ROWS = 2**32 - 1, 0x6A09E667, 8


class Rules(Record):
    """The `Limits`, and where the ids are."""

    row: f4
    clicks: f4
    user_impressions: f4
    user_clicks: f4
    pair_impressions: f4
    pair_clicks: f4
    user_field: i4
    ad_field: i4


class Visitor(Record):
    """A user, or a user with one ad."""

    key: u8
    stamp: i4
    mark: u4  # When the user came, or the pair's last row that was learned.
    impressions: f4
    clicks: f4


class Discounted(Record):
    impressions: f8
    clicks: f8


class GuardArrays(NamedTuple):
    rules: np.ndarray  # one Rules
    shared_ids: np.ndarray  # Ids that stand for many people, who are strangers.
    ids: np.ndarray  # Of the rows.
    users: Places  # Visitor
    pairs: Places  # Visitor
    pools: Places  # Pool
    site: np.ndarray  # Pool: of the anonymous, and of new users
    warm_up: np.ndarray  # one WarmUp
    discounted: np.ndarray  # one Discounted


@inlined
def _who(guard: GuardArrays, row: int) -> tuple[Any, Any]:
    rules = guard.rules[0]
    user = guard.ids[row, rules.user_field] if rules.user_field >= 0 else u64(0)
    for index in range(len(guard.shared_ids)):
        user = u64(0) if user == guard.shared_ids[index] else user
    return user, guard.ids[row, rules.ad_field] if rules.ad_field >= 0 else u64(0)


@inlined
def _size_credit(guard: GuardArrays, fact: Facts) -> float:
    """A row that is far larger than the training log's counts as one of its largest, and an absurd one not at all."""
    room = guard.rules[0].row / max(fact.impressions * fact.weight, f32(1))
    return f32(1) if room >= 1 else room * max(room, f32(1 / ROW_HEADROOM)) * (room * ABSURD_ROW > 1)


@inlined
def _visit(table: Places, key: Any, now: int, idle: int, mark: int) -> Visitor:
    """The key's entry, decayed to now."""
    entry = claim(table, key)
    if entry.key != key or now - entry.stamp > idle:
        entry.key, entry.mark, entry.impressions, entry.clicks = key, mark, 0, 0
    else:
        left = decay(f32(now - entry.stamp) * f32(1 / USER_HALF_LIFE))
        entry.impressions, entry.clicks = entry.impressions * left, entry.clicks * left
    entry.stamp = now
    return entry


@inlined
def _count_user(guard: GuardArrays, row: int, now: int, impressions: float, clicks: float) -> tuple[float, bool]:
    """Add to a user's counts. Gives the credit that they leave, and whether the pools have a say too."""
    (user, ad), rules = _who(guard, row), guard.rules[0]
    if user == u64(0):
        return 1.0, True
    own = _visit(guard.users, owned_key(SALT, user, user), now, USER_IDLE, now)
    own.impressions, own.clicks = own.impressions + impressions, own.clicks + clicks
    load = max(own.impressions / rules.user_impressions, own.clicks / rules.user_clicks)
    if ad != u64(0):
        pair = _visit(guard.pairs, owned_key(SALT, user, ad), now, PAIR_IDLE, NO_ROW)
        pair.impressions, pair.clicks = pair.impressions + impressions, pair.clicks + clicks
        load = max(load, pair.impressions / rules.pair_impressions, pair.clicks / rules.pair_clicks)
    return taper(load), load < 2 and now - own.mark < STRANGER_SECONDS


@inlined
def _site_pool(guard: GuardArrays, row: int, now: int) -> Pool:
    pool = guard.site[int(_who(guard, row)[0] != u64(0))]
    age(pool, now)
    return pool


@inlined
def _ad_pool(guard: GuardArrays, row: int, now: int) -> Pool:
    """Rows without an ad share one."""
    ad = _who(guard, row)[1]
    key = owned_key(SALT, ad, ad)
    pool = claim(guard.pools, key)
    pool.key = key
    age(pool, now)
    return pool


@inlined
def _count(guard: GuardArrays, row: int, now: int, impressions: float, clicks: float) -> tuple[float, float]:
    """Count an impression or a click as it happens. Gives its credit so far: by its user, and by all the rules.

    Each level counts only what the one before has left, so that one user or one ad does not bar all the others.
    """
    credit, is_pooled = _count_user(guard, row, now, impressions, clicks)
    if not is_pooled:
        return credit, credit
    pool, site = _ad_pool(guard, row, now), _site_pool(guard, row, now)
    pool.impressions, pool.clicks = pool.impressions + credit * impressions, pool.clicks + credit * clicks
    of_ad, of_site = pool_credits(pool, site, guard.warm_up[0], guard.rules[0].clicks, now)
    left = credit * of_ad
    site.impressions, site.clicks = site.impressions + left * impressions, site.clicks + left * clicks
    return credit, left * of_site


@inlined
def _prefetch_after(guard: GuardArrays, row: int) -> None:
    """An entry may straddle two cache lines, or lie just after its home."""
    users, pairs, pools = guard.users.entries, guard.pairs.entries, guard.pools.entries
    user, ad = _who(guard, min(row + PREFETCH_ROWS, len(guard.ids) - 1))
    prefetch(guard.ids, (row + 2 * PREFETCH_ROWS) * guard.ids.shape[1])
    for step in (u64(0), u64(1)):
        prefetch(users, home(users, owned_key(SALT, user, user)) + step)
        prefetch(pairs, home(pairs, owned_key(SALT, user, ad)) + step + step)
        prefetch(pools, home(pools, owned_key(SALT, ad, ad)) + step)


@inlined
def admit(guard: GuardArrays, fact: Facts, row: int, now: int) -> tuple[float, float]:
    """Count a row as it is shown. Gives its impressions, cut down to size, and its credit so far."""
    _prefetch_after(guard, row)
    impressions = fact.impressions * (fact.weight * _size_credit(guard, fact))
    by_user, by_all = _count(guard, row, now, impressions, f32(0))
    fact.credit = by_user * _size_credit(guard, fact)
    return impressions, by_all


@inlined
def count_click(guard: GuardArrays, fact: Facts, row: int, now: int) -> tuple[float, float]:
    """Gives the row's clicks, cut down to size, and its credit so far."""
    clicks = fact.clicks * (fact.weight * _size_credit(guard, fact))
    return clicks, _count(guard, row, now, f32(0), clicks)[1]


@inlined
def discount(guard: GuardArrays, fact: Facts, impressions: float, share: float) -> None:
    guard.discounted[0].impressions += impressions * fact.weight * share
    guard.discounted[0].clicks += fact.clicks * fact.weight * share


@inlined
def settle(guard: GuardArrays, fact: Facts, row: int, now: int, impressions: float) -> None:
    """Lower a row's credit, as these impressions and its clicks are about to be learned. The pools learn them too."""
    _prefetch_after(guard, row)
    credit, is_pooled = _count_user(guard, row, now, 0.0, 0.0)
    if is_pooled:
        pool, site, warm_up = _ad_pool(guard, row, now), _site_pool(guard, row, now), guard.warm_up[0]
        credit *= min(pool_credits(pool, site, warm_up, guard.rules[0].clicks, now))
        weight = fact.weight * _size_credit(guard, fact)
        site.usual_ad_load += learn_usual(pool, impressions * weight, fact.clicks * weight, credit)
        learn_usual(site, impressions * weight, fact.clicks * weight, credit)
        warm_up.since, warm_up.rows = warm_up.since if warm_up.rows else now, warm_up.rows + 1
    fact.credit = min(fact.credit, credit * _size_credit(guard, fact))
    discount(guard, fact, impressions, 1 - fact.credit)


@kernel
def settle_each(guard: GuardArrays, facts: np.ndarray, first: int, now: int) -> None:
    for row in range(first, len(facts)):
        settle(guard, facts[row], row, now, facts[row].impressions)


@inlined
def chain(guard: GuardArrays, facts: np.ndarray, row: int, base: int, oldest: int) -> int:
    """Add a settled row to those of its user and ad. If it was refused, take off the last one, to undo, or give -1."""
    user, ad = _who(guard, row)
    if user == u64(0) or ad == u64(0):
        return -1
    pair = guard.pairs.entries[find(guard.pairs.entries, owned_key(SALT, user, ad))]
    if facts[row].credit > 0:
        facts[row].earlier, pair.mark = pair.mark, (base + row) % NO_ROW
        return -1
    earlier = row - (base + row - pair.mark) % NO_ROW
    if pair.mark == NO_ROW or earlier < 0 or facts[earlier].clock < oldest:
        return -1
    pair.mark = facts[earlier].earlier
    return earlier


class Guard(Stores):
    """`discounted` counts from the start of this process."""

    def __init__(self, layout: RowLayout) -> None:
        limits = (getattr(layout.limits, name) for name in Rules.fields if not name.endswith("_field"))
        self.rules = np.array([(*limits, *map(layout.field_or_none, ("user", "ad")))], Rules)
        self.shared_ids, self.discounted = np.array(layout.limits.shared_ids, u64), Array(Discounted)
        users, pairs = (HashTable(Visitor, Scope.USER, idle) for idle in (USER_IDLE, PAIR_IDLE))
        pools = HashTable(Pool, Scope.ENTITY, POOL_IDLE)
        super().__init__(users=users, pairs=pairs, pools=pools, site=Array(Pool, 2), warm_up=Array(WarmUp))

    def arrays(self, ids: np.ndarray, room: int, now: int) -> GuardArrays:
        """For a kernel that may count so many of the rows that have these ids."""
        users, pairs, pools = (self[name].reserve(room, now) for name in ("users", "pairs", "pools"))
        records = self["site"].values, self["warm_up"].values, self.discounted.values
        return GuardArrays(self.rules, self.shared_ids, ids, users, pairs, pools, *records)

    def forget_rows(self) -> None:
        """For a timeline that numbers its rows anew."""
        self["pairs"].entries["mark"] = NO_ROW
