"""Scoring a log with a saved model, under the rule for rows before its cut-off."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from clickwise.errors import UserError
from clickwise.events.cut_off import CutOff
from clickwise.events.encoder import slots_at
from clickwise.events.records import Batch
from clickwise.events.replay import CHUNK_ROWS
from clickwise.events.rounds import Frames
from clickwise.features.layout import Layout
from clickwise.features.pipeline import peek_frames, replay_shard
from clickwise.io.deletions import not_among
from clickwise.io.reader import Log
from clickwise.models.conversions.sales import sales_in
from clickwise.models.prediction import Prediction
from clickwise.models.shard_states import state_of_shard
from clickwise.models.stage import Packed, unpack
from clickwise.models.stream import Stream
from clickwise.schema.roles import OPENS_PAGE, ROW
from clickwise.schema.values import parse_position
from clickwise.state.communicator import ALONE, Communicator
from clickwise.state.stores import State
from clickwise.system.progress import logger, progress


class Part(NamedTuple):
    frame: pl.DataFrame
    batch: Batch
    prediction: Prediction
    in_sample: bool


class Seen:
    """Tells the rows that a stream has folded from those that it has not.

    With time, they are the rows before its clock, and those at that very time which it holds. Without, they are
    the `known_rows`, which come from the files that it was trained on.
    """

    def __init__(
        self, stream: Stream, log: Log, known_rows: Sequence[range], communicator: Communicator = ALONE
    ) -> None:
        self.timed = stream.fold.layout.timed and "time" in log.columns
        if self.timed:
            self.cut_off = CutOff(stream.fold.timeline)
            self.cut_off.pages = np.unique(communicator.pooled(self.cut_off.pages))
        self.ranges = known_rows

    def mask(self, frame: pl.DataFrame) -> np.ndarray:
        if self.timed:
            seen = self.cut_off.has_folded(frame)
        else:
            rows, seen = frame[ROW].to_numpy(), np.zeros(len(frame), bool)
            for known in self.ranges:
                seen |= (known.start <= rows) & (rows < known.stop)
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
    communicator: Communicator = ALONE,
) -> Iterator[Part]:
    """Score every row: first those that were seen, from the state as it is, and then the rest.

    Unless `frozen`, the rest are folded as production would have folded them.
    """
    fold = stream.fold
    fold.expect(log.rows)
    if stream.conversions and not frozen:
        stream.conversions.hear(sales_in(log, stream.conversions))

    def slots(frame: pl.DataFrame) -> np.ndarray | None:
        if position is None:
            return None
        return slots_at(fold.encoder, frame.with_columns(position=pl.lit(position, pl.Int32)))

    with progress("Scoring", log.rows) as advance:
        for in_sample in (True, False):
            still = in_sample or frozen
            whole = partial(seen.frames, log, in_sample, chunk_rows)
            if still:
                pieces = peek_frames(fold, whole())
            else:
                pieces = replay_shard(fold, Frames(whole, whole, log.blank()), communicator)
            for frame, folded in pieces:
                prediction = (
                    stream.look(folded.batch, folded.rows, slots(frame)).run()
                    if still
                    else stream.follow(folded, slots(frame))
                )
                yield Part(frame, folded.batch, prediction, in_sample)
                advance(len(frame))


class Scoring(NamedTuple):
    """How a log is to be scored, with all that it takes of a model. It can travel to a worker."""

    layout: Layout
    stage: Packed
    state: State
    known_rows: Sequence[range]
    deletions: np.ndarray  # Those that the model has carried out.
    frozen: bool
    position: str | int | None
    outputs: Sequence[str]
    uses_up: bool = False  # Whether it lets go of the stored state once it has its own.

    def of_shard(self, rank: int, shards: int) -> Self:
        return self._replace(state=state_of_shard(self.state, self.layout, rank, shards)) if shards > 1 else self

    def parts(self, log: Log, communicator: Communicator = ALONE) -> Iterator[Part]:
        refuse_clicks_without_time(log, self.layout, self.frozen)
        stream, in_sample = Stream(self.layout, unpack(self.stage), self.state), 0
        if self.uses_up:
            self.state.clear()
        frozen, code = (
            self.frozen or "click" not in log.columns,
            None if self.position is None else parse_position(self.position),
        )
        seen = Seen(stream, log, self.known_rows, communicator)
        forget(stream, not_among(log.deletions, self.deletions))
        for part in score_log(stream, log, seen, frozen, code, communicator=communicator):
            in_sample += part.in_sample * len(part.frame)
            yield part
        in_sample, rows = communicator.total(np.array([in_sample, log.rows]))
        if in_sample:
            logger.warning(
                "%s of %s rows are in-sample: they come before the model's cut-off, so it knows their clicks.",
                *(f"{count:,}" for count in (in_sample, rows)),
            )
        if in_sample < rows:
            how = "from the stored state" if frozen else "learning from earlier clicks as production would have"
            logger.info("Scored %s rows, %s. The model is unchanged.", f"{rows - in_sample:,}", how)


def refuse_clicks_without_time(log: Log, layout: Layout, frozen: bool) -> None:
    if layout.timed and "click" in log.columns and "time" not in log.columns and not frozen:
        raise UserError(
            f"{log.name} has no time column, which the model needs to learn from its clicks. "
            "Name it with --column time=NAME, or score it from the stored state with --frozen."
        )


def forget(stream: Stream, deletions: np.ndarray) -> None:
    if len(deletions):
        stream.forget(np.unique(deletions["user"]))
