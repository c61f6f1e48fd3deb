"""A whole number for each common value of a user's own category, so that one split of a tree can part any set of them.

The commonest value is 1, and all rare or new ones are 0.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from clickwise.events.layout import RowLayout
from clickwise.events.records import SCORE
from clickwise.features.feature import Bind, Chunk, Columns, Feature, Output, Survey, Trait, write
from clickwise.kernels.hashing import hash_ids
from clickwise.kernels.jit import fixed_kernel
from clickwise.kernels.scalar import FEATURE_UNIT, count_under, f32, u64
from clickwise.schema.roles import ROLES
from clickwise.state.stores import Stores

CODES = 256
# A value is common from so many rows of the sample on.
MIN_ROWS = 15


class Codebook(NamedTuple):
    field: int
    column: int
    ids: np.ndarray  # Sorted.
    codes: np.ndarray


@fixed_kernel
def _run(own: Codebook, chunk: Chunk) -> None:
    for index in range(len(chunk.steps)):
        step = chunk.steps[index]
        if step.kind == SCORE:
            value = chunk.rows.ids[u64(step.row), own.field]
            at = min(count_under(own.ids, value, False), len(own.ids) - 1)
            write(chunk.x, step.scored, own.column, f32(own.codes[at] * (own.ids[at] == value) / FEATURE_UNIT))


class Codes(Feature, frozen=True):
    field: str
    ids: tuple[int, ...]  # The hashes of its values, the commonest first.

    @classmethod
    def design(cls, survey: Survey) -> Iterator[Self]:
        for field in (field for field in survey.layout.plain if field not in ROLES):
            counts = survey.sample[field].fill_null("").value_counts(name="_n").rows()
            common = sorted((-count, value) for value, count in counts if count >= MIN_ROWS)[: CODES - 1]
            if common and len(counts) > 1:
                yield cls(field, tuple(hash_ids([value for _, value in common]).tolist()))

    @property
    def name(self) -> str:
        return f"{self.field}.code"

    def offers(self) -> list[Output]:
        return [Output(self.name, self.field, traits=Trait.CODE)]

    def start(self, layout: RowLayout, columns: Columns, stores: Stores) -> Bind:
        ids = np.array(self.ids, np.uint64)
        own = Codebook(layout.fields.index(self.field), columns[self.name], np.sort(ids), np.argsort(ids) + 1)
        return lambda chunk, _: _run.bound(own, chunk)
