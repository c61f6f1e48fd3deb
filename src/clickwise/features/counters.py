"""Shared counters: how each key, and each crossed key, has done over a long and a real-time horizon."""

from typing import Any

import numpy as np

from clickwise.events.records import LEARN, SCORE, Rows
from clickwise.features.keyed import BLOCK, fetch_keys, key_specs, write
from clickwise.features.layout import COUNTER_STATISTICS, Layout
from clickwise.kernels.jit import inlined, kernel
from clickwise.kernels.scalar import decay, f32, log2, u64
from clickwise.state.table import HashTable, find

LONG_HALF_LIFE, RECENT_HALF_LIFE = 14 * 86_400, 6 * 3_600
# In decayed impressions: a key is forgotten under the first, and in the garbage group under the second.
FORGOTTEN, RARE = 0.5, 2.5
# Past this many impressions a key forgets faster, so that adding one more still changes a 32-bit float.
MOST = 2.0**20
# How many clicks of evidence weigh as much as the rate that smoothing leans on.
SMOOTHING = 2.0
# From so many impressions on, a key is judged by its clicks alone, and not by where it was shown.
PROVEN = 250.0

ENTRY = np.dtype(
    [
        ("key", "u8"),
        ("stamp", "i4"),
        *((name, "f4") for name in ("impressions", "clicks", "expected", "recent_clicks", "recent_expected")),
    ]
)
GROUP = np.dtype([("clicks", "f8"), ("expected", "f8")])


@inlined
def coec(clicks: float, expected: float, prior: float) -> float:
    """Clicks over expected clicks (Ling 2017, equation 2), smoothed toward a prior.

    An impression's expected clicks are its position's usual click rate.
    """
    return (clicks + f32(SMOOTHING) * prior) / (expected + f32(SMOOTHING))


@inlined
def _aged(entry: Any, spec: Any, now: int) -> tuple[float, float]:
    """The shares of the long and the recent counts that are left: none, if the key is forgotten."""
    seconds = f32(now - entry.stamp)
    long = decay(seconds * spec.per_second)
    remembered = f32(entry.impressions * long >= f32(FORGOTTEN))
    return long * remembered, decay(seconds * f32(1 / RECENT_HALF_LIFE)) * remembered


@inlined
def is_rare(entry: Any, spec: Any, now: int) -> bool:
    """Whether the key is in the garbage group."""
    return entry.impressions * _aged(entry, spec, now)[0] < f32(RARE)


@inlined
def score_key(entry: Any, spec: Any, group: Any, step: Any, columns: Any, x: Any) -> None:
    long, recent = _aged(entry, spec, step.now)
    impressions, clicks, expected = entry.impressions * long, entry.clicks * long, entry.expected * long
    recent_clicks, recent_expected = entry.recent_clicks * recent, entry.recent_expected * recent
    rare = is_rare(entry, spec, step.now)
    # A rare key leans on the garbage group: how all the rare keys of its kind have done.
    ratio = coec(clicks, expected, f32((group.clicks + 50) / (group.expected + 50)) if rare else f32(1))
    row, one = step.scored, f32(1)
    write(x, row, columns[0], log2(one + impressions))
    write(x, row, columns[1], log2(one + clicks))
    write(x, row, columns[2], log2((clicks + f32(SMOOTHING)) / (impressions + f32(SMOOTHING) / step.prior)))
    write(x, row, columns[3], log2(one + expected))
    write(x, row, columns[4], log2(ratio))
    write(x, row, columns[5], log2(one + recent_clicks))
    write(x, row, columns[6], log2(one + recent_expected))
    write(x, row, columns[7], log2(coec(recent_clicks, recent_expected, ratio) / ratio))
    write(x, row, columns[8], f32(rare))
    # How high the key has been shown: the last ranker's opinion of it, which fades as its own record grows.
    height = (expected / step.overall + f32(SMOOTHING)) / (impressions + f32(SMOOTHING))
    write(x, row, columns[9], log2(height) * max(one - (impressions * f32(1 / PROVEN)) ** 2, f32(0)))


@inlined
def learn_key(entry: Any, spec: Any, group: Any, step: Any) -> None:
    long, recent = _aged(entry, spec, step.now)
    expected = step.prior * step.impressions
    if is_rare(entry, spec, step.now):
        group.clicks += step.clicks
        group.expected += expected
    if entry.impressions > f32(MOST):
        long, recent = long * f32(0.99), recent * f32(0.99)
    entry.stamp = step.now
    # A row that is undone has decayed meanwhile.
    entry.impressions = max(entry.impressions * long + step.impressions, f32(0))
    entry.clicks = max(entry.clicks * long + step.clicks, f32(0))
    entry.expected = max(entry.expected * long + expected, f32(0))
    entry.recent_clicks = max(entry.recent_clicks * recent + step.clicks, f32(0))
    entry.recent_expected = max(entry.recent_expected * recent + expected, f32(0))


@kernel
def _run(entries: Any, groups: Any, specs: Any, columns: Any, keys: Any, ids: Any, steps: Any, x: Any) -> int:
    added = 0
    for start in range(0, len(steps), BLOCK):
        block = steps[start : start + BLOCK]
        for index in range(len(block)):
            if block[index].kind in (SCORE, LEARN):
                fetch_keys(entries, specs, ids, block[index].row, keys, index * len(specs))
        for index in range(len(block)):
            step = block[index]
            if step.kind not in (SCORE, LEARN):
                continue
            for kind in range(len(specs)):
                key = keys[u64(index * len(specs) + kind)]
                entry = entries[find(entries, key)]
                if step.kind == SCORE:
                    score_key(entry, specs[kind], groups[kind], step, columns[kind], x)
                elif key != u64(0):
                    added += entry.key != key
                    entry.key = key
                    learn_key(entry, specs[kind], groups[kind], step)
    return added


def _alive(entries: np.ndarray, now: int) -> np.ndarray:
    # The margin covers the rounding of `decay`.
    return entries["impressions"] * np.exp2((entries["stamp"] - now) * f32(1 / LONG_HALF_LIFE)) > 0.99 * FORGOTTEN


class Counters:
    """Its keys are all users' own, or none is."""

    def __init__(self, layout: Layout, counted: list[tuple[str, ...]]) -> None:
        names, self.of_users = ["*".join(key) for key in counted], counted[0][0] == "user"
        keys = [(name, key, LONG_HALF_LIFE) for name, key in zip(names, counted, strict=True)]
        self.specs = key_specs(keys, layout.fields)
        self.columns = layout.column_grid(names, COUNTER_STATISTICS)
        self.groups = np.zeros(len(keys), GROUP)
        self.table = HashTable(ENTRY, _alive)
        self.keys = np.empty(BLOCK * len(keys), u64)

    def reserve(self, steps: np.ndarray) -> None:
        self.table.reserve(int(np.count_nonzero(steps["kind"] == LEARN)) * len(self.specs), steps["now"][0])

    def run(self, rows: Rows, steps: np.ndarray, x: np.ndarray) -> None:
        table = self.table
        table.used += _run(table.entries, self.groups, self.specs, self.columns, self.keys, rows.ids, steps, x)

    def forget(self, users: np.ndarray) -> None:
        if self.of_users:
            self.table.forget(users)

    def state(self, now: int) -> dict[str, np.ndarray]:
        return self.table.state(now) | {"groups": self.groups.copy()}

    def restore(self, state: dict[str, np.ndarray]) -> None:
        self.table.restore(state)
        self.groups = state["groups"].view(GROUP).copy()
