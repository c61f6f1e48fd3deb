"""A log's features, folded once and kept for every later pass: in memory while they fit, and else on disk."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from clickwise.features.fold import Fold, State
from clickwise.features.records import LEARN, Batch, Folded
from clickwise.features.replay import column, replay
from clickwise.ledger import Ledger
from clickwise.progress import progress


class Chunk(NamedTuple):
    first: int  # How many rows come before it.
    folded: Folded  # With the LEARN steps alone.
    facts: pl.DataFrame  # What reports need to know of the rows.


class Spool:
    def __init__(self, fold: Fold, frames: Iterator[pl.DataFrame], rows: int, memory: int, scratch: Path) -> None:
        self.layout, self.rows, self.scratch = fold.layout, 0, scratch
        self.on_disk = rows * (2 * fold.layout.width + 150) > memory
        self.chunks: list[Chunk | tuple[int, int, int]] = []
        ledger, weights = Ledger(fold.layout), 0.0
        with progress("Computing features", rows) as advance:
            for frame, folded in replay(fold, frames):
                folded = folded._replace(steps=folded.steps.compress(folded.steps["kind"] == LEARN))
                self._add(Chunk(self.rows, folded, ledger.facts(frame, folded.batch)))
                self.rows += len(frame)
                weights += column(frame, "weight", 1).sum(dtype=np.float64)
                advance(len(frame))
        self.priors, self.usual_weight = fold.timeline.priors(), weights / self.rows if weights else 1.0
        self.state: State = fold.state()

    def __iter__(self) -> Iterator[Chunk]:
        return (chunk if isinstance(chunk, Chunk) else self._read(*chunk) for chunk in self.chunks)

    def _add(self, chunk: Chunk) -> None:
        if not self.on_disk:
            self.chunks.append(chunk)
            return
        with (self.scratch / f"{id(self)}-{chunk.first}").open("wb") as file:
            for array in (*chunk.folded.batch, chunk.folded.steps):
                np.save(file, array)
            file.write(chunk.facts.write_ipc(None).getvalue())
        self.chunks.append((chunk.first, chunk.folded.base, len(chunk.facts)))

    def _read(self, first: int, base: int, rows: int) -> Chunk:
        with (self.scratch / f"{id(self)}-{first}").open("rb") as file:
            batch, steps = Batch(*(np.load(file) for _ in Batch._fields)), np.load(file)
            return Chunk(first, Folded(batch, steps, base), pl.read_ipc(file.read()))
