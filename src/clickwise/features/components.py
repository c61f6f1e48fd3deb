"""The leading principal components of each vector field, as `events/projection.py` gives them."""

from collections.abc import Iterator
from typing import Self

import numpy as np

from clickwise.events.layout import RowLayout
from clickwise.events.records import SCORE
from clickwise.features.feature import Bind, Chunk, Columns, Feature, Output, Survey, write
from clickwise.kernels.jit import fixed_kernel
from clickwise.kernels.scalar import u64
from clickwise.state.stores import Stores


@fixed_kernel
def _run(columns: np.ndarray, chunk: Chunk) -> None:
    for index in range(len(chunk.steps)):
        step = chunk.steps[index]
        for component in range(len(columns) if step.kind == SCORE else 0):
            write(chunk.x, step.scored, columns[component], chunk.rows.vectors[u64(step.row), component])


class Components(Feature, frozen=True):
    widths: tuple[tuple[str, int], ...]  # All the vector fields in order, each with its number of components.

    @classmethod
    def design(cls, survey: Survey) -> Iterator[Self]:
        if vectors := survey.layout.vectors:
            yield cls(tuple((field, projection.width) for field, projection in vectors.items()))

    def offers(self) -> list[Output]:
        return [Output(f"{field}.component_{at + 1}", field) for field, width in self.widths for at in range(width)]

    def start(self, layout: RowLayout, columns: Columns, stores: Stores) -> Bind:
        own = np.array([columns[output.name] for output in self.offers()], np.int32)
        return lambda chunk, _: _run.bound(own, chunk)
