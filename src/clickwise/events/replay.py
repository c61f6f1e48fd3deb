"""A log as the stream of events that a server would have seen."""

from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from clickwise.events.encoder import column, encode_frame
from clickwise.events.records import CLICK, DWELL, PAGE, PEEK, Event, Rows
from clickwise.events.rounds import Piece
from clickwise.events.timeline import Timeline
from clickwise.kernels.record import concatenate
from clickwise.kernels.threads import ahead
from clickwise.schema.roles import OPENS_PAGE, SECOND
from clickwise.schema.targets import CLICKS

CHUNK_ROWS = 32_768
NO_ROWS = np.array([-1])


def make_events(kind: int, times: np.ndarray, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    events = np.empty(len(rows), Event)
    events["kind"], events["time"], events["row"], events["value"] = kind, times, rows, values
    return events


def page_events(kind: int, frame: pl.DataFrame, rows: Rows, first_row: int = 0) -> np.ndarray:
    starts = np.flatnonzero(frame[OPENS_PAGE].to_numpy())
    return make_events(kind, rows.facts["time"][starts], first_row + starts, np.diff(starts, append=len(frame)))


def outcome_events(frame: pl.DataFrame, times: np.ndarray, first_row: int, timed: bool) -> np.ndarray:
    """A click happens at its own time or else its page's, and a dwell when the user comes back."""
    clicks = frame[CLICKS.event].to_numpy()
    clicked = np.flatnonzero(clicks)
    dwell, times = column(frame, "dwell", np.nan)[clicked].astype(np.float64), times[clicked]
    # Later than this nothing counts, and it must not move the clock either.
    latest = times + CLICKS.window
    if timed and CLICKS.time in frame.columns:
        times = np.maximum(times, frame[CLICKS.time].gather(clicked).fill_null(-(2**62)).to_numpy())
    known = ~np.isnan(dwell)
    # Whole milliseconds, which a 32-bit float holds exactly enough.
    returns = times[known] + np.rint(np.minimum(dwell[known], 2 * 86_400) * 1000 * timed).astype(np.int64) * 1000
    events = np.concatenate(
        [
            make_events(CLICK, times, first_row + clicked, clicks[clicked]),
            make_events(DWELL, returns, first_row + clicked[known], dwell[known]),
        ]
    )
    return events[events["time"] <= np.concatenate([latest, latest[known]])]


def scheduled(timeline: Timeline, pieces: Iterable[Piece]) -> Iterator[tuple[Piece, Rows, np.ndarray]]:
    """Each piece with its rows, and the events to fold. At the end, the timeline is owed those that are to come."""
    owed = np.empty(0, Event)
    for piece, rows, events, coming in ahead(_scheduled(timeline, pieces)):
        yield piece, rows, events
        owed = coming
    owed = np.concatenate([timeline.owed, owed])
    timeline.owed = owed.take(np.argsort(owed["time"], kind="stable"))


def _scheduled(timeline: Timeline, pieces: Iterable[Piece]) -> Iterator[tuple[Piece, Rows, np.ndarray, np.ndarray]]:
    """With the events up to each piece's last page or its round's end, and those that are still to come then."""
    timed, first_row = timeline.layout.timed, timeline.buffer.span["end"]
    last_tick, coming = max(timeline.clock["time"], 0), np.empty(0, Event)
    for piece in pieces:
        frame, until, ticks = piece
        rows = encode_frame(timeline.encoder, frame, shown=True) if len(frame) else timeline.encoder.no_rows()
        if not timed and len(frame):  # The clock counts pages, a second each.
            pages = np.cumsum(frame[OPENS_PAGE].to_numpy())
            rows.facts["time"] = last_tick + pages * SECOND if ticks is None else ticks[pages - 1]
            last_tick = rows.facts["time"][-1]
        outcomes = outcome_events(frame, rows.facts["time"], first_row, timed)
        events = concatenate([page_events(PAGE, frame, rows, first_row), coming, outcomes])
        events = events.take(np.lexsort((events["row"], events["kind"], events["time"])))
        stop = np.flatnonzero(events["kind"] == PAGE).max(initial=-1) + 1 if timed else len(events)
        if until is not None:  # A click on no row only moves the clock.
            stop = max(stop, events["time"].searchsorted(until))
            events, stop = np.insert(events, stop, make_events(CLICK, np.array(until), NO_ROWS, NO_ROWS)), stop + 1
        coming, first_row = events[stop:], first_row + len(frame)
        yield piece, rows, events[:stop], coming


def frame_to_peek(timeline: Timeline, frame: pl.DataFrame) -> tuple[Rows, np.ndarray]:
    """A frame's rows, and the events that score its pages."""
    rows = encode_frame(timeline.encoder, frame)
    if not timeline.layout.timed or "time" not in frame.columns:
        rows.facts["time"] = timeline.clock["time"] + SECOND * (not timeline.layout.timed)
    return rows, page_events(PEEK, frame, rows)
