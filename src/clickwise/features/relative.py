"""Each numeric field against its usual value for the query or the topic: a price that is high for its kind.

relative = z - (the decayed sum of the owner's z) / (their decayed number + 0.5), where z is about the normal score of
the value's rank. So the field's unit does not matter, and a new owner's usual value is the median of all.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from clickwise.events.layout import RowLayout
from clickwise.events.records import LEARN, SCORE
from clickwise.features.feature import Bind, Chunk, Columns, Feature, Output, Survey, write
from clickwise.features.keyed import BLOCK, Key, Lookup, fetch_block, lookup_of
from clickwise.features.running_mean import HALF_LIFE, SUMS, Mean, add_value, alive, mean_of
from clickwise.kernels.jit import fixed_kernel, inlined
from clickwise.kernels.scalar import f32, log2, u64
from clickwise.state.stores import Scope, Stores
from clickwise.state.table import HashTable, Places, claim, find

OWNERS = ("query", "topic")
# Every owner keeps a mean of each, so only the first so many numeric fields are compared.
MAX_FIELDS = 32
SMOOTHING = 0.5


class Usual(NamedTuple):
    lookup: Lookup  # A key for each field.
    columns: np.ndarray


@inlined
def _normal_score(rank: float) -> float:
    """A logistic curve stands in for the normal one. The margin keeps the ends finite."""
    return log2((rank + f32(0.02)) / (f32(1.02) - rank)) * f32(0.45)


@fixed_kernel
def _run(own: Usual, table: Places, chunk: Chunk) -> None:
    for start in range(0, len(chunk.steps), BLOCK):
        block = chunk.steps[start : start + BLOCK]
        fetch_block(own.lookup, table.entries, chunk.rows.ids, block)
        for index in range(len(block)):
            step = block[index]
            wanted = step.kind == SCORE or (step.kind == LEARN and step.impressions > 0)
            for field in range(len(own.columns) if wanted else 0):
                key, rank = own.lookup.keys[u64(index), u64(field)], chunk.rows.numbers[u64(step.row), field]
                if key == u64(0) or math.isnan(rank):
                    continue
                if step.kind == SCORE:
                    usual = mean_of(table.entries[find(table.entries, key)], step.now, f32(SMOOTHING))
                    write(chunk.x, step.scored, own.columns[field], _normal_score(rank) - usual)
                else:
                    add_value(claim(table, key), key, step.now, _normal_score(rank))


class Relative(Feature, frozen=True):
    """Its outputs are named as `list_price.for_topic` is, and are 0 where the value or the owner is missing."""

    owner: str
    fields: tuple[str, ...]  # The first numeric ones, in order.

    @classmethod
    def design(cls, survey: Survey) -> Iterator[Self]:
        if fields := tuple(survey.layout.knots)[:MAX_FIELDS]:
            yield from (cls(owner, fields) for owner in OWNERS if owner in survey.layout.fields)

    @property
    def name(self) -> str:
        return f"{self.owner}.usual_values"

    def offers(self) -> list[Output]:
        return [Output(f"{field}.for_{self.owner}", field) for field in self.fields]

    def stores(self) -> Stores:
        return Stores(means=HashTable(Mean, Scope.ENTITY, alive, grows={LEARN: len(self.fields)}, sums=SUMS))

    def start(self, layout: RowLayout, columns: Columns, stores: Stores) -> Bind:
        names = [output.name for output in self.offers()]
        lookup = lookup_of([Key(name, (self.owner,), HALF_LIFE) for name in names], layout)
        own = Usual(lookup, np.array([columns[name] for name in names]))
        return lambda chunk, _: _run.bound(own, stores["means"].places, chunk)
