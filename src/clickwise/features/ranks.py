"""Each numeric field's rank among the training values, from 0 to 1, and whether it is missing."""

import math
from collections.abc import Iterator
from typing import Self

import numpy as np

from clickwise.events.layout import RowLayout
from clickwise.events.records import SCORE
from clickwise.features.feature import Bind, Chunk, Columns, Feature, Output, Survey, column_records, write
from clickwise.kernels.jit import fixed_kernel
from clickwise.kernels.record import Record, i4
from clickwise.kernels.scalar import f32, u64
from clickwise.state.stores import Stores


class Statistics(Record):
    rank: i4
    missing: i4


@fixed_kernel
def _run(columns: np.ndarray, chunk: Chunk) -> None:
    for index in range(len(chunk.steps)):
        step = chunk.steps[index]
        for field in range(len(columns) if step.kind == SCORE else 0):
            rank = chunk.rows.numbers[u64(step.row), field]
            write(chunk.x, step.scored, columns[field].rank, f32(0.5) if math.isnan(rank) else rank)
            write(chunk.x, step.scored, columns[field].missing, f32(math.isnan(rank)))


class Ranks(Feature, frozen=True):
    fields: tuple[str, ...]  # All the numeric ones, in order.

    @classmethod
    def design(cls, survey: Survey) -> Iterator[Self]:
        if fields := tuple(survey.layout.knots):
            used = {field: Statistics.fields if survey.sample[field].has_nulls() else ("rank",) for field in fields}
            yield cls(fields, outputs=tuple(f"{field}.{name}" for field in fields for name in used[field]))

    def offers(self) -> list[Output]:
        return [Output(f"{field}.{name}", field) for field in self.fields for name in Statistics.fields]

    def start(self, layout: RowLayout, columns: Columns, stores: Stores) -> Bind:
        own = column_records(columns, self.fields, Statistics)
        return lambda chunk, _: _run.bound(own, chunk)
