"""The mean learned weight of what a key is seen with: of a user's queries on a topic, and of an ad's users.

mean = the decayed sum of the weights / (their decayed number + 2). A user's moves with each page, and an ad's when
its rows are learned.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from clickwise.events.layout import RowLayout
from clickwise.events.records import LEARN, SCORE, SHOW
from clickwise.features.bayesian_lr import OPINIONS, QUERY_WEIGHT, Opinion
from clickwise.features.feature import Bind, Chunk, Columns, Feature, Output, Survey, Trait, write
from clickwise.features.keyed import BLOCK, Key, Lookup, fetch_keys, lookup_of
from clickwise.features.running_mean import HALF_LIFE, SUMS, Mean, add_value, alive, mean_of
from clickwise.kernels.jit import fixed_kernel
from clickwise.kernels.scalar import FEATURE_UNIT, f32, u64
from clickwise.state.stores import Scope, Stores
from clickwise.state.table import HashTable, Places, claim, find

SMOOTHING = 2.0
NO_OPINIONS = np.empty(0, Opinion)


class Means(NamedTuple):
    lookup: Lookup
    column: int
    source_column: int  # Or -1 where the weights come as a signal.


@fixed_kernel
def _run(own: Means, table: Places, opinions: np.ndarray, chunk: Chunk) -> None:
    steps, x, by_page = chunk.steps, chunk.x, own.source_column >= 0
    for start in range(0, len(steps), BLOCK):
        stop = min(start + BLOCK, len(steps))
        for index in range(start, stop):
            fetch_keys(own.lookup, table.entries, chunk.rows.ids, steps[index].row, index - start)
        for index in range(start, stop):
            step, key = steps[index], own.lookup.keys[index - start, 0]
            opens_page = step.kind == SHOW and steps[index - 1].kind == SCORE
            if key != u64(0) and step.kind == SCORE:
                write(
                    x,
                    step.scored,
                    own.column,
                    mean_of(table.entries[find(table.entries, key)], step.now, f32(SMOOTHING)),
                )
            elif key != u64(0) and by_page and opens_page:
                add_value(
                    claim(table, key), key, step.now, x[step.scored - 1, own.source_column] * f32(1 / FEATURE_UNIT)
                )
            elif key != u64(0) and not by_page and step.kind == LEARN and step.impressions > 0:
                add_value(claim(table, key), key, step.now, opinions[index].user_weight)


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
        return (QUERY_WEIGHT if self._of_user else OPINIONS,)

    def stores(self) -> Stores:
        return Stores(
            means=HashTable(Mean, self.key.scope, alive, grows={SHOW if self._of_user else LEARN: 1}, sums=SUMS)
        )

    def start(self, layout: RowLayout, columns: Columns, stores: Stores) -> Bind:
        own = Means(lookup_of([self.key], layout), columns[self.name], columns[QUERY_WEIGHT] if self._of_user else -1)
        return lambda chunk, signals: _run.bound(own, stores["means"].places, signals.get(OPINIONS, NO_OPINIONS), chunk)

    @property
    def _of_user(self) -> bool:
        return self.key.scope == Scope.USER
