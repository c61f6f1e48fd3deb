"""A log as the stream of events that a server would have seen."""

from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from clickwise.events.encoder import Encoder
from clickwise.events.records import CLICK, DWELL, PAGE, PEEK, Batch, Event, Folded, Rows
from clickwise.events.text import CELL_END, hash_joined
from clickwise.features.pipeline import Fold
from clickwise.kernels.threads import ahead
from clickwise.schema.roles import DAY, OPENS_PAGE, SECOND

CHUNK_ROWS = 32_768


def encode_frame(encoder: Encoder, frame: pl.DataFrame) -> Rows:
    """The rows of a canonical frame. A field that it lacks is missing in every row."""
    layout, count = encoder.layout, len(frame)
    present = [field for field in (*encoder.string_fields, "page") if field in frame.columns]
    joined = frame.select(pl.col(field).fill_null("").str.join(CELL_END) for field in present)
    columns = [joined[field][0] if field in present else CELL_END * (count - 1) for field in encoder.string_fields]
    numbers = np.array([column(frame, field, np.nan) for field in layout.knots], np.float64)
    rows = encoder.encode(count, columns, numbers)
    facts = rows.facts
    if "page" in present:
        facts["page"] = hash_joined(joined["page"][0], count)
    for name, usual in (("time", 0), ("impressions", 1), ("weight", 1), ("randomized", 0)):
        facts[name] = column(frame, name, usual)
    facts["slot"], facts["top_slot"] = slots_at(encoder, frame), slots_at(encoder, frame.drop("position", strict=False))
    if "position" in frame.columns and layout.has_positions:
        facts["positioned"] = frame["position"].is_not_null().to_numpy()
    return rows


def column(frame: pl.DataFrame, name: str, usual: float) -> np.ndarray:
    """A numeric column, or the usual value where the log has none."""
    return frame[name].to_numpy() if name in frame.columns else np.full(len(frame), usual)


def slots_at(encoder: Encoder, frame: pl.DataFrame) -> np.ndarray:
    names = [name for name in ("placement", "position") if name in frame.columns]
    if not names:
        return np.full(len(frame), encoder.slot(None, None), np.int16)
    # There are few distinct places, so each is looked up once.
    place = pl.struct(names) if len(names) > 1 else pl.col(names[0])
    keys = frame.select(place.hash()).to_series()
    firsts = keys.arg_unique()
    slots = [encoder.slot(row.get("placement"), row.get("position")) for row in frame[firsts, names].to_dicts()]
    distinct = keys.gather(firsts).to_numpy()
    order = np.argsort(distinct)
    return np.array(slots, np.int16)[order][np.searchsorted(distinct[order], keys.to_numpy())]


def make_events(kind: int, times: np.ndarray, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    events = np.empty(len(rows), Event)
    events["kind"], events["time"], events["row"], events["value"] = kind, times, rows, values
    return events


def page_events(kind: int, frame: pl.DataFrame, rows: Rows, first_row: int = 0) -> np.ndarray:
    starts = np.flatnonzero(frame[OPENS_PAGE].to_numpy())
    return make_events(kind, rows.facts["time"][starts], first_row + starts, np.diff(starts, append=len(frame)))


def outcome_events(frame: pl.DataFrame, times: np.ndarray, first_row: int, timed: bool) -> np.ndarray:
    """A click happens at its own time or else its page's, and a dwell when the user comes back."""
    clicks = frame["click"].to_numpy()
    clicked = np.flatnonzero(clicks)
    dwell, times = column(frame, "dwell", np.nan)[clicked].astype(np.float64), times[clicked]
    # Later than this nothing counts, and it must not move the clock either.
    latest = times + DAY
    if timed and "click_time" in frame.columns:
        times = np.maximum(times, frame["click_time"].gather(clicked).fill_null(-(2**62)).to_numpy())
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


def scheduled(
    fold: Fold, frames: Iterable[pl.DataFrame]
) -> Iterator[tuple[pl.DataFrame, Rows, np.ndarray, np.ndarray]]:
    """Each frame with its rows, the events up to its last page, and the events that are still to come then."""
    timed, first_row = fold.layout.timed, fold.timeline.read("shown")
    last_tick, coming = max(fold.timeline.read("time"), 0), np.empty(0, Event)
    for frame in frames:
        rows = encode_frame(fold.encoder, frame)
        if not timed:  # The clock counts pages, a second each.
            rows.facts["time"] = last_tick + np.cumsum(frame[OPENS_PAGE].to_numpy()) * SECOND
        last_tick = rows.facts["time"][-1]
        outcomes = outcome_events(frame, rows.facts["time"], first_row, timed)
        events = np.concatenate([page_events(PAGE, frame, rows, first_row), coming, outcomes])
        events = events.take(np.lexsort((events["row"], events["kind"], events["time"])))
        stop = np.flatnonzero(events["kind"] == PAGE)[-1] + 1 if timed else len(events)
        coming, first_row = events[stop:], first_row + len(frame)
        yield frame, rows, events[:stop], coming


def replay(fold: Fold, frames: Iterable[pl.DataFrame]) -> Iterator[tuple[pl.DataFrame, Folded]]:
    """Fold canonical frames of whole pages, in time order."""
    owed = np.empty(0, Event)
    for frame, rows, events, coming in ahead(scheduled(fold, frames)):
        yield frame, fold.fold(rows, events)
        owed = coming
    owed = np.concatenate([fold.owed, owed])
    fold.owed = owed.take(np.argsort(owed["time"], kind="stable"))


def peek_frame(fold: Fold, frame: pl.DataFrame) -> Batch:
    """The features of a frame's pages, each from the state as it is."""
    rows = encode_frame(fold.encoder, frame)
    if not fold.layout.timed:
        rows.facts["time"] = fold.timeline.read("time") + SECOND
    elif "time" not in frame.columns:
        rows.facts["time"] = fold.timeline.read("time")
    return fold.peek(rows, page_events(PEEK, frame, rows))
