"""Scoring a log with a saved model, under the rule for rows before its cut-off."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import polars as pl
from polars.io.plugins import register_io_source

from clickwise.events.cut_off import CutOff
from clickwise.events.encoder import slots_at
from clickwise.events.records import Batch
from clickwise.events.replay import CHUNK_ROWS
from clickwise.features.pipeline import peek_frames, replay
from clickwise.io.reader import Log
from clickwise.io.store import Store
from clickwise.models.prediction import Prediction
from clickwise.models.stream import Stream
from clickwise.schema.roles import OPENS_PAGE, ROW
from clickwise.system.progress import progress


class Part(NamedTuple):
    frame: pl.DataFrame
    batch: Batch
    prediction: Prediction
    in_sample: bool


class Seen:
    """Tells the rows that a stream has folded from those that it has not.

    With time, they are the rows before its clock, and those at that very time which it holds. Without, they are
    the rows of the files whose digests are `sources`.
    """

    def __init__(self, stream: Stream, log: Log, sources: Collection[str]) -> None:
        self.timed = stream.fold.layout.timed and "time" in log.columns
        if self.timed:
            self.cut_off = CutOff(stream.fold.timeline)
        known = [source for source in log.sources() if sources and source.digest in sources]
        self.ranges = [(source.first_row, source.first_row + source.rows) for source in known]

    def mask(self, frame: pl.DataFrame) -> np.ndarray:
        if self.timed:
            seen = self.cut_off.has_folded(frame)
        else:
            rows, seen = frame[ROW].to_numpy(), np.zeros(len(frame), bool)
            for first, stop in self.ranges:
                seen |= (first <= rows) & (rows < stop)
        starts = np.flatnonzero(frame[OPENS_PAGE].to_numpy())  # A page goes with its first row.
        return np.repeat(seen[starts], np.diff(starts, append=len(frame)))

    def frames(self, log: Log, seen: bool, chunk_rows: int = CHUNK_ROWS) -> Iterator[pl.DataFrame]:
        """The rows that were seen, or those that were not."""
        for frame in log.chunks(chunk_rows) if self.timed or self.ranges or not seen else ():
            if seen and self.timed and frame["time"][0] > self.cut_off.time:
                return
            wanted = self.mask(frame) == seen
            if wanted.any():
                yield frame if wanted.all() else frame.filter(pl.Series(wanted))


def score_log(
    stream: Stream,
    log: Log,
    seen: Seen,
    frozen: bool,
    position: int | None = None,
    chunk_rows: int = CHUNK_ROWS,
) -> Iterator[Part]:
    """Score every row: first those that were seen, from the state as it is, and then the rest.

    Unless `frozen`, the rest are folded as production would have folded them.
    """
    fold, scorer = stream.fold, stream.scorer

    def slots(frame: pl.DataFrame) -> np.ndarray | None:
        if position is None:
            return None
        return slots_at(fold.encoder, frame.with_columns(position=pl.lit(position, pl.Int32)))

    with progress("Scoring", log.rows) as advance:
        for in_sample in (True, False):
            still = in_sample or frozen
            for frame, folded in (peek_frames if still else replay)(fold, seen.frames(log, in_sample, chunk_rows)):
                prediction = scorer.peek(folded.batch, slots(frame)) if still else scorer.fold(folded, slots(frame))
                yield Part(frame, folded.batch, prediction, in_sample)
                advance(len(frame))


class Results(Store):
    """Rows that come in time order, with their ROW, and leave in input order."""

    def in_input_order(self) -> pl.LazyFrame:
        if not self.on_disk:
            return self.scan().sort(ROW).drop(ROW)
        schema, rows = self.scan().drop(ROW).collect_schema(), max(self.rows * self._memory // (8 * self._bytes), 1)
        frames = (frame.sort(ROW).drop(ROW) for frame in self._merge_sort(self._drain(), [ROW], rows))
        return register_io_source(lambda *_: frames, schema=schema)
