"""The company that a key keeps: how promising a user's queries on a topic have been, and how keen an ad's audience.

Each is a decayed mean of one part of the learned effects. A user's moves with each page, and an ad's with its counters.
"""

from typing import Any

import numpy as np

from clickwise.events.records import LEARN, SCORE, SHOW, Rows
from clickwise.features.keyed import BLOCK, fetch_keys, key_specs, write
from clickwise.features.layout import EFFECTS, Layout
from clickwise.kernels.jit import inlined, kernel
from clickwise.kernels.scalar import FEATURE_UNIT, decay, f32, mix, u64
from clickwise.state.table import OWNER, HashTable, find

HALF_LIFE = 7 * 86_400
# In decayed rows: a key is forgotten under the first, and the mean leans on zero as much as on the second.
FORGOTTEN, SMOOTHING = 0.25, 2.0
MOST = 2.0**16
ENTRY = np.dtype([("key", "u8"), ("stamp", "i4"), ("count", "f4"), ("total", "f4")], align=True)


@inlined
def _left(entry: Any, now: int) -> float:
    left = decay(f32(now - entry.stamp) * f32(1 / HALF_LIFE))
    return left * f32(entry.count * left >= f32(FORGOTTEN))


@kernel
def _run(
    entries: Any, specs: Any, columns: Any, shared: Any, query_column: int, keenness: Any,
    keys: Any, ids: Any, steps: Any, x: Any,
) -> int:  # fmt: skip
    added = 0
    for start in range(0, len(steps), BLOCK):
        stop = min(start + BLOCK, len(steps))
        for index in range(start, stop):
            fetch_keys(entries, specs, ids, steps[index].row, keys, (index - start) * len(specs))
        for index in range(start, stop):
            step = steps[index]
            opens_page = step.kind == SHOW and steps[index - 1].kind == SCORE
            for kind in range(len(specs)):
                key = keys[u64((index - start) * len(specs) + kind)]
                moves = step.kind == LEARN and step.impressions > 0 if shared[kind] else opens_page
                if key == u64(0) or not (moves or step.kind == SCORE):
                    continue
                entry = entries[find(entries, key)]
                left = _left(entry, step.now)
                if step.kind == SCORE:
                    write(x, step.scored, columns[kind], entry.total * left / (entry.count * left + f32(SMOOTHING)))
                    continue
                value = keenness[index] if shared[kind] else x[step.scored - 1, query_column] * f32(1 / FEATURE_UNIT)
                left *= f32(0.99) if entry.count > f32(MOST) else f32(1)
                added += entry.key != key
                entry.key, entry.stamp = key, step.now
                entry.count, entry.total = entry.count * left + f32(1), entry.total * left + value
    return added


def _alive(entries: np.ndarray, now: int) -> np.ndarray:
    # The margin covers the rounding of `decay`.
    return entries["count"] * np.exp2((entries["stamp"] - now) * f32(1 / HALF_LIFE)) > 0.99 * FORGOTTEN


class Company:
    def __init__(self, layout: Layout) -> None:
        self.specs = key_specs([(name, key, HALF_LIFE) for name, key in layout.company], layout.fields)
        columns = np.array([layout.column(name) for name, _ in layout.company], np.int32)
        shared = np.array([key[0] != "user" for _, key in layout.company], bool)
        self.tables = self.specs, columns, shared, layout.column(f"{EFFECTS}.query")
        self.table = HashTable(ENTRY, _alive)
        self.keys = np.empty(BLOCK * len(self.specs), u64)

    def reserve(self, steps: np.ndarray) -> None:
        self.table.reserve(int(np.count_nonzero((steps["kind"] == SHOW) | (steps["kind"] == LEARN))), steps["now"][0])

    def forget(self, users: np.ndarray) -> None:
        """An ad may have the same id as a user."""
        salts = self.specs["salt"][self.tables[2], None]
        self.table.forget(
            users, (mix.py_func(mix.py_func(salts, users), users) & ~OWNER) | (users & OWNER) | u64(2**32)
        )

    def run(self, rows: Rows, steps: np.ndarray, keenness: np.ndarray, x: np.ndarray) -> None:
        """`keenness` is the user's effect at each LEARN step. `x` must hold the effects already."""
        self.table.used += _run(self.table.entries, *self.tables, keenness, self.keys, rows.ids, steps, x)
