"""A user's own history: overall, and with each ad, advertiser and topic. It moves as soon as the user acts.

Every feature that depends on dwell is 0 where dwell is unknown, and no other feature depends on it.
"""

from typing import Any

import numpy as np

from clickwise.events.records import CLICKED, LEARN, SCORE, SHOW, Rows
from clickwise.features.counters import MOST, coec
from clickwise.features.keyed import BLOCK, fetch_keys, key_specs, write
from clickwise.features.layout import HISTORY_STATISTICS, Layout
from clickwise.kernels.jit import inlined, kernel
from clickwise.kernels.scalar import decay, f32, log2, u64
from clickwise.schema.roles import QUICK_BACK_SECONDS
from clickwise.state.table import HashTable, find

QUICK_BACK_HALF_LIFE = 2 * 86_400
# Seconds without an impression after which an entry is forgotten.
IDLE, IDLE_AFTER_CLICK = 14 * 86_400, 30 * 86_400
NO_CLICK = -(2**30)

ENTRY = np.dtype(
    [
        ("key", "u8"),
        ("stamp", "i4"),  # The last impression.
        ("clicked_at", "i4"),
        ("expected", "f4"),
        ("clicks", "f4"),
        ("last_dwell", "f4"),  # log2(2 + seconds), or 0
        ("satisfaction", "f4"),  # The decayed sum of how far dwells were over or under a quick-back.
    ]
)


@inlined
def _remembered(entry: Any, now: int) -> bool:
    return entry.key != u64(0) and now - entry.stamp <= (IDLE if entry.clicked_at == NO_CLICK else IDLE_AFTER_CLICK)


@inlined
def _recency(seconds: float) -> float:
    """Large for a moment ago, and falling toward 0, which stands for never."""
    return max(f32(23) - log2(f32(4) + seconds), f32(0))


@inlined
def _liking(entry: Any) -> float:
    """How far the last dwell was over or under a quick-back, in doublings."""
    return min(entry.last_dwell - log2(2 + QUICK_BACK_SECONDS), f32(4))


@inlined
def _score(entry: Any, spec: Any, step: Any, last_click: int, columns: Any, x: Any) -> None:
    row, one = step.scored, f32(1)
    seconds = f32(step.now - entry.stamp)
    left = decay(seconds * spec.per_second)
    clicks, expected = entry.clicks * left, entry.expected * left
    write(x, row, columns[0], one)
    write(x, row, columns[1], _recency(seconds))
    write(x, row, columns[2], log2(one + expected / step.prior))
    write(x, row, columns[3], log2(coec(clicks, expected, one)))
    if entry.clicked_at != NO_CLICK:
        since_click = f32(step.now - entry.clicked_at)
        write(x, row, columns[4], log2(one + clicks))
        write(x, row, columns[5], _recency(since_click))
        write(x, row, columns[6], f32(entry.clicked_at == last_click))
        write(x, row, columns[7], entry.last_dwell)
        if 0 < entry.last_dwell < log2(2 + QUICK_BACK_SECONDS):
            write(x, row, columns[8], decay(since_click * f32(1 / QUICK_BACK_HALF_LIFE)))
        write(x, row, columns[9], entry.satisfaction * left / (one + clicks))
        write(x, row, columns[10], max(_liking(entry), f32(0)))


@inlined
def _move(entry: Any, spec: Any, step: Any) -> None:
    if step.kind == SHOW:
        left = decay(f32(step.now - entry.stamp) * spec.per_second) * (f32(0.99) if entry.expected > MOST else f32(1))
        entry.stamp = step.now
        entry.expected = entry.expected * left + step.prior * step.impressions
        entry.clicks *= left
        entry.satisfaction *= left
    elif step.kind == CLICKED:
        entry.clicked_at, entry.last_dwell = step.now, 0
        entry.clicks += step.clicks
    else:
        entry.last_dwell = log2(f32(2) + step.dwell)
        entry.satisfaction += _liking(entry)


@kernel
def _run(entries: Any, specs: Any, columns: Any, keys: Any, ids: Any, steps: Any, x: Any) -> int:
    added = 0
    for start in range(0, len(steps), BLOCK):
        block = steps[start : start + BLOCK]
        for index in range(len(block)):
            if block[index].kind != LEARN:
                fetch_keys(entries, specs, ids, block[index].row, keys, index * len(specs))
        for index in range(len(block)):
            step, last_click = block[index], NO_CLICK
            for kind in range(len(specs) if step.kind != LEARN else 0):
                key = keys[u64(index * len(specs) + kind)]
                if key == u64(0):
                    continue
                entry = entries[find(entries, key)]
                if not _remembered(entry, step.now):
                    if step.kind != SHOW:
                        continue
                    added += entry.key != key
                    entry.key, entry.stamp, entry.clicked_at = key, step.now, NO_CLICK
                    entry.expected = entry.clicks = entry.last_dwell = entry.satisfaction = 0
                if step.kind == SCORE:
                    last_click = entry.clicked_at if kind == 0 else last_click  # The first key is the user alone.
                    _score(entry, specs[kind], step, last_click, columns[kind], x)
                else:
                    _move(entry, specs[kind], step)
    return added


def _alive(entries: np.ndarray, now: int) -> np.ndarray:
    return now - entries["stamp"] <= np.where(entries["clicked_at"] == NO_CLICK, IDLE, IDLE_AFTER_CLICK)


class History:
    def __init__(self, layout: Layout) -> None:
        self.specs = key_specs(layout.histories, layout.fields)
        self.columns = layout.column_grid([name for name, _, _ in layout.histories], HISTORY_STATISTICS)
        self.table = HashTable(ENTRY, _alive)
        self.keys = np.empty(BLOCK * len(self.specs), u64)

    def reserve(self, steps: np.ndarray) -> None:
        self.table.reserve(int(np.count_nonzero(steps["kind"] == SHOW)) * len(self.specs), steps["now"][0])

    def run(self, rows: Rows, steps: np.ndarray, x: np.ndarray) -> None:
        self.table.used += _run(self.table.entries, self.specs, self.columns, self.keys, rows.ids, steps, x)

    def forget(self, users: np.ndarray) -> None:
        self.table.forget(users)

    def state(self, now: int) -> dict[str, np.ndarray]:
        return self.table.state(now)

    def restore(self, state: dict[str, np.ndarray]) -> None:
        self.table.restore(state)
