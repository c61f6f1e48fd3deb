"""The mean learned weight of what a key is seen with: of a user's queries on a topic, and of an ad's users.

mean = the decayed sum of the weights / (their decayed number + 2). A user's moves with each page, and an ad's when
its rows are learned.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from clickwise.events.layout import RowLayout
from clickwise.events.records import LEARN, SCORE, SHOW
from clickwise.features.bayesian_lr import QUERY_WEIGHT, USER_WEIGHT
from clickwise.features.feature import Chunk, Columns, Feature, Output, Run, Survey, Trait, write
from clickwise.features.keyed import BLOCK, Key, Lookup, fetch_keys, lookup_of
from clickwise.kernels.jit import fixed_kernel, inlined
from clickwise.kernels.record import Record, f4, i4, u8
from clickwise.kernels.scalar import FEATURE_UNIT, decay, f32, u64
from clickwise.state.stores import Scope, Stores
from clickwise.state.table import HashTable, Places, claim, find

HALF_LIFE = 7 * 86_400
# In decayed rows: a key is forgotten under the first, and the mean leans on zero as much as on the second.
FORGOTTEN, SMOOTHING = 0.25, 2.0
MAX_COUNT = 2.0**16
NO_SIGNAL = np.empty(0, np.float32)


class Mean(Record):
    key: u8
    stamp: i4
    count: f4
    total: f4


class Means(NamedTuple):
    lookup: Lookup
    column: int
    source_column: int  # Or -1 where the weights come as a signal.


@inlined
def _left(entry: Mean, now: int) -> float:
    left = decay(f32(now - entry.stamp) * f32(1 / HALF_LIFE))
    return left * f32(entry.count * left >= f32(FORGOTTEN))


@fixed_kernel
def _run(own: Means, table: Places, signal: np.ndarray, chunk: Chunk) -> None:
    steps, x, by_page = chunk.steps, chunk.x, own.source_column >= 0
    for start in range(0, len(steps), BLOCK):
        stop = min(start + BLOCK, len(steps))
        for index in range(start, stop):
            fetch_keys(own.lookup, table.entries, chunk.rows.ids, steps[index].row, index - start)
        for index in range(start, stop):
            step, key = steps[index], own.lookup.keys[index - start, 0]
            opens_page = step.kind == SHOW and steps[index - 1].kind == SCORE
            if key != u64(0) and step.kind == SCORE:
                entry = table.entries[find(table.entries, key)]
                left = _left(entry, step.now)
                write(x, step.scored, own.column, entry.total * left / (entry.count * left + f32(SMOOTHING)))
            elif key != u64(0) and (opens_page if by_page else step.kind == LEARN and step.impressions > 0):
                entry = claim(table, key)
                value = x[step.scored - 1, own.source_column] * f32(1 / FEATURE_UNIT) if by_page else signal[index]
                left = _left(entry, step.now) * (f32(0.99) if entry.count > f32(MAX_COUNT) else f32(1))
                entry.key, entry.stamp = key, step.now
                entry.count, entry.total = entry.count * left + f32(1), entry.total * left + value


def _alive(entries: np.ndarray, now: int) -> np.ndarray:
    # The margin covers the rounding of `decay`.
    return entries["count"] * np.exp2((entries["stamp"] - now) * f32(1 / HALF_LIFE)) > 0.99 * FORGOTTEN


class NeighbourMean(Feature, frozen=True):
    key: Key

    @classmethod
    def design(cls, survey: Survey) -> Iterator[Self]:
        fields = set(survey.layout.fields)
        if {"user", "query"} <= fields:
            owner = ("user", "topic") if "topic" in fields else ("user",)
            yield cls(Key(f"{'*'.join(owner)}.query_weight", owner, HALF_LIFE))
        if {"user", "ad"} <= fields:
            yield cls(Key("ad.user_weight", ("ad",), HALF_LIFE))

    @property
    def name(self) -> str:
        return self.key.name

    def offers(self) -> list[Output]:
        return [Output(self.name, "*".join(self.key.fields), traits=Trait.HISTORY if self._of_user else Trait.NONE)]

    def needs(self) -> tuple[str, ...]:
        return (QUERY_WEIGHT if self._of_user else USER_WEIGHT,)

    def stores(self) -> Stores:
        return Stores(means=HashTable(Mean, self.key.scope, _alive, grows={SHOW if self._of_user else LEARN: 1}))

    def start(self, layout: RowLayout, columns: Columns, stores: Stores) -> Run:
        own = Means(lookup_of([self.key], layout), columns[self.name], columns[QUERY_WEIGHT] if self._of_user else -1)
        return lambda chunk, signals: _run(own, stores["means"].places, signals.get(USER_WEIGHT, NO_SIGNAL), chunk)

    @property
    def _of_user(self) -> bool:
        return self.key.scope == Scope.USER
