"""Cutting a shard's rows into rounds. All shards end a round at the same moment of the log, and pool their changes."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from clickwise.events.timeline import Timeline
from clickwise.io.store import whole_pages
from clickwise.schema.roles import OPENS_PAGE, ROW, SECOND
from clickwise.state.communicator import Communicator

# A round has at most this share of the rows before it, or else the learners' summed steps overshoot.
ROUND_SHARE = 0.025
# A round's rows: at least so many on each shard, and at most so many on each, and on all together.
MIN_ROWS, MAX_ROWS, MAX_ROWS_IN_ALL = 128, 65_536, 262_144
PIECE_ROWS = 16_384


class Frames(NamedTuple):
    """A shard's rows, in frames of whole pages."""

    whole: Callable[[], Iterable[pl.DataFrame]]
    outline: Callable[[], Iterable[pl.DataFrame]]  # The same rows, with at least the columns of `Log.outline`.
    blank: pl.DataFrame  # A frame with no rows.


class Piece(NamedTuple):
    frame: pl.DataFrame
    until: int | None = None  # If it ends a round, the time at which the next begins.
    ticks: np.ndarray | None = None  # Each page's time, where the clock counts all shards' pages.


def moment_of(timed: bool) -> pl.Expr:
    """What orders pages across shards."""
    return pl.col("time" if timed else ROW)


def in_rounds(source: Frames, timeline: Timeline, communicator: Communicator) -> Iterator[Piece]:
    """The shards meet in this call, and not while its pieces are taken."""
    timed, most = timeline.layout.timed, min(MAX_ROWS, communicator.share(MAX_ROWS_IN_ALL))
    starts = communicator.on_first(lambda: _round_starts(source.outline(), timed, most))
    pages, span = np.zeros(len(starts) + 1, np.int64), list[int]()
    for frame in source.outline():
        moments = frame.select(moment_of(timed).filter(OPENS_PAGE)).to_series().to_numpy()
        pages += np.bincount(starts.searchsorted(moments, "right"), minlength=len(pages))
        span = [*span[:1], moments[0], moments[-1]]
    if not len(moments := communicator.pooled(np.array(span, np.int64))):
        return iter(())
    edges = np.array([moments.min(), *starts, moments.max()])
    if not timed:
        edges = max(timeline.clock["time"], 0) + SECOND * np.append(0, communicator.total(pages).cumsum())
    return _pieces(iter(source.whole()), source.blank, pages.tolist(), edges.tolist(), timed)


def _round_starts(frames: Iterable[pl.DataFrame], timed: bool, most: int) -> np.ndarray:
    starts, done, place = [], 0, MIN_ROWS
    for frame in frames:
        moments, done = frame.select(moment_of(timed)).to_series(), done + len(frame)
        while place < done:
            starts.append(moments[place - done])
            place += min(max(int(ROUND_SHARE * place), MIN_ROWS), most)
    return np.unique(np.array(starts, np.int64))


def _pieces(
    frames: Iterator[pl.DataFrame], blank: pl.DataFrame, pages: list[int], edges: list[int], timed: bool
) -> Iterator[Piece]:
    yield Piece(blank, edges[0])  # So that all clocks start together.
    frames, rest = whole_pages(frames, PIECE_ROWS), blank
    for count, start, until in zip(pages, edges, edges[1:], strict=False):
        ticks = start + np.linspace(0, until - start, count + 1).astype(np.int64)[1:]
        while True:
            rest = rest if len(rest) or not len(ticks) else next(frames)
            openings = rest[OPENS_PAGE].arg_true()
            taken = min(len(ticks), len(openings))
            stop = openings[taken] if taken < len(openings) else len(rest)
            yield Piece(rest[:stop], until if taken == len(ticks) else None, None if timed else ticks[:taken])
            rest, ticks = rest[stop:], ticks[taken:]
            if not len(ticks):
                break
