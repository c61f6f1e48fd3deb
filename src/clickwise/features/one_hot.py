"""A column for each common value of a small category."""

from collections.abc import Iterator
from typing import Self

import numpy as np

from clickwise.events.layout import RowLayout
from clickwise.events.records import SCORE
from clickwise.features.feature import Bind, Chunk, Columns, Feature, Output, Survey, write
from clickwise.kernels.hashing import hash_ids
from clickwise.kernels.jit import fixed_kernel
from clickwise.kernels.record import Record, i4, u4, u8
from clickwise.kernels.scalar import f32, u64
from clickwise.state.stores import Stores

MAX_COLUMNS, LING_COLUMNS, MIN_SHARE = 256, 48, 0.001


class Category(Record):
    id: u8
    field: u4
    column: i4


@fixed_kernel
def _run(categories: np.ndarray, chunk: Chunk) -> None:
    for index in range(len(chunk.steps)):
        step = chunk.steps[index]
        for at in range(len(categories) if step.kind == SCORE else 0):
            category = categories[at]
            write(
                chunk.x, step.scored, category.column, f32(chunk.rows.ids[u64(step.row), category.field] == category.id)
            )


class OneHot(Feature, frozen=True):
    values: tuple[tuple[str, str], ...]  # Each field and value.

    @classmethod
    def design(cls, survey: Survey) -> Iterator[Self]:
        sample = survey.sample
        counts = {field: sample[field].drop_nulls().value_counts(name="_n").rows() for field in survey.small}
        shares = [(count / len(sample), field, value) for field in counts for value, count in counts[field]]
        if common := sorted((each for each in shares if MIN_SHARE < each[0] < 1 - MIN_SHARE), reverse=True):
            yield cls(tuple((field, value) for _, field, value in common[:MAX_COLUMNS]))

    @classmethod
    def of_ling(cls, survey: Survey) -> Iterator[Self]:
        return (cls(feature.values[:LING_COLUMNS]) for feature in cls.design(survey))

    def offers(self) -> list[Output]:
        return [Output(f"{field}={value}", field) for field, value in self.values]

    def start(self, layout: RowLayout, columns: Columns, stores: Stores) -> Bind:
        places = [(hash_ids([v])[0], layout.fields.index(field), columns[f"{field}={v}"]) for field, v in self.values]
        own = np.array(places, Category)
        return lambda chunk, _: _run.bound(own, chunk)
