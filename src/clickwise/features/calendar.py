"""The time of day as a point on a circle, and the weekend. Both are in UTC."""

import math
from collections.abc import Iterator
from typing import NamedTuple, Self

from clickwise.events.layout import RowLayout
from clickwise.events.records import SCORE
from clickwise.features.feature import Bind, Chunk, Columns, Feature, Output, Survey, write
from clickwise.kernels.jit import fixed_kernel
from clickwise.kernels.scalar import f32, u64
from clickwise.schema.roles import DAY
from clickwise.state.stores import Stores


class CalendarColumns(NamedTuple):
    sine: int
    cosine: int
    weekend: int


@fixed_kernel
def _run(columns: CalendarColumns, chunk: Chunk) -> None:
    for index in range(len(chunk.steps)):
        step = chunk.steps[index]
        if step.kind == SCORE:
            time = chunk.rows.facts[u64(step.row)].time
            angle = f32(time % DAY) * f32(2 * math.pi / DAY)
            write(chunk.x, step.scored, columns.sine, math.sin(angle))
            write(chunk.x, step.scored, columns.cosine, math.cos(angle))
            write(chunk.x, step.scored, columns.weekend, f32((time // DAY + 3) % 7 >= 5))  # 1970 began on a Thursday.


class Calendar(Feature, frozen=True):
    @classmethod
    def design(cls, survey: Survey) -> Iterator[Self]:
        if survey.layout.timed:
            yield cls()

    def offers(self) -> list[Output]:
        return [Output("hour.sin", "hour"), Output("hour.cos", "hour"), Output("weekend", "weekend")]

    def start(self, layout: RowLayout, columns: Columns, stores: Stores) -> Bind:
        own = CalendarColumns(columns["hour.sin"], columns["hour.cos"], columns["weekend"])
        return lambda chunk, _: _run.bound(own, chunk)
