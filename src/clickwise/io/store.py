"""Canonical rows, held in memory while they fit and on disk when they do not, and put in order in either place."""

import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import polars as pl

from clickwise.errors import UserError
from clickwise.io import pages
from clickwise.io.sorting import sorted_frames
from clickwise.kernels.threads import together, waiting
from clickwise.schema.roles import OPENS_PAGE, ROW
from clickwise.system.progress import progress

# Each string has a view, which holds a short one whole.
_STRING_VIEW_BYTES, _SHORT_STRING_BYTES = 16, 12
_SORTING_BYTES_PER_ROW = 48
# Queries that call Polars from a Python function deadlock, once there are more of them than it has threads.
_SAMPLING = threading.Lock()


def size_of(frame: pl.DataFrame) -> int:
    """Polars' own estimate counts the text of strings, and not their views."""
    size = int(frame.estimated_size())
    for lengths in (column.str.len_bytes() for column in frame if column.dtype == pl.String):
        size += _STRING_VIEW_BYTES * frame.height - int(lengths.filter(lengths <= _SHORT_STRING_BYTES).sum())
    return size


class Store:
    """A sequence of frames. They stay in memory up to half of `memory`, since sorting needs a second copy."""

    def __init__(self, memory: int, scratch: Callable[[], Path]) -> None:
        self._memory, self._scratch = memory, scratch
        self._parts: list[pl.DataFrame | Path] = []
        self._bytes = 0
        self.rows = 0

    @property
    def on_disk(self) -> bool:
        return self._bytes > self._memory // 2

    def add(self, frame: pl.DataFrame) -> None:
        self._parts.append(frame)
        self._bytes += size_of(frame)
        self.rows += frame.height
        if self.on_disk:
            held = [at for at, part in enumerate(self._parts) if isinstance(part, pl.DataFrame)]
            together([partial(self._spill, at) for at in held])

    def _spill(self, at: int) -> None:
        self._parts[at] = self._spilled(_loaded(self._parts[at]))

    def frames(self, columns: list[str] | None = None) -> Iterator[pl.DataFrame]:
        return (_loaded(part, columns) for part in self._parts)

    def scan(self) -> pl.LazyFrame:
        if self.on_disk:
            return pl.scan_ipc([part for part in self._parts if isinstance(part, Path)], glob=False)
        return pl.concat(self.frames()).lazy()

    def clear(self) -> None:
        deque(self._drain(), maxlen=0)
        self._parts, self._bytes, self.rows = [], 0, 0

    def change(self, function: Callable[[pl.DataFrame], pl.DataFrame]) -> None:
        self._refill(map(function, self._drain()))

    def drop(self, unwanted: Callable[[pl.DataFrame], pl.Series]) -> int:
        """Leave out some rows, and give their number."""
        before, self.rows = self.rows, 0

        def rest() -> Iterator[pl.DataFrame]:
            for frame in frames:
                if (frame := frame.filter(~unwanted(frame))).height:
                    self.rows += frame.height
                    yield frame

        frames = self._drain()
        self._refill(rest())
        return before - self.rows

    def sort_into_pages(self) -> None:
        span = pages.span_of(self.scan().collect_schema())
        if self.on_disk:
            self._sort_on_disk(span)
        else:
            frame = pl.concat(self._drain())
            frame = frame.hstack(pages.find_pages(pages.page_keys(frame), span).drop(ROW))
            self._parts = [pages.in_page_order(frame)]

    def _sort_on_disk(self, span: int) -> None:
        """Three sorts: narrow keys by page, the pages found back into input order, and the rows by page."""
        wide = max(self.rows * self._memory // (5 * (self._bytes + _SORTING_BYTES_PER_ROW * self.rows)), 1)
        narrow = max(self._memory // 1000, 1)
        with progress("Sorting the log on disk", 3 * self.rows) as advance:

            def counted(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
                for frame in frames:
                    yield frame
                    advance(frame.height)

            # A row that stands alone gets a key of its own, so that such rows do not pile up in one place.
            own_key = pl.col(pages.KEY).fill_null(pl.col(ROW).hash())
            keys = (pages.page_keys(frame).with_columns(own_key) for frame in counted(self.frames()))
            found = (pages.find_pages(part, span) for part in self.sorted(keys, [pages.KEY], narrow))
            places = _in_step(self._drain(), self.sorted(found, [ROW], narrow))
            ordered = self.sorted(counted(places), [pages.START, pages.FIRST_ROW], wide)
            self._refill(counted(map(pages.in_page_order, ordered)))

    def sorted(self, frames: Iterable[pl.DataFrame], by: Sequence[str], rows: int) -> Iterator[pl.DataFrame]:
        return sorted_frames(frames, by, rows, self._memory // 4, self._scratch())

    def _drain(self) -> Iterator[pl.DataFrame]:
        """Give each frame, and let go of it."""
        parts = self._parts[::-1]

        def frames() -> Iterator[pl.DataFrame]:
            while parts:
                part = parts.pop()
                yield _loaded(part)
                if isinstance(part, Path):
                    part.unlink()

        return frames()

    def _refill(self, frames: Iterable[pl.DataFrame]) -> None:
        self._parts = [self._spilled(frame) if self.on_disk else frame for frame in frames]

    def _spilled(self, frame: pl.DataFrame) -> Path:
        with tempfile.NamedTemporaryFile(dir=self._scratch(), suffix=".arrow", delete=False) as file:
            frame.write_ipc(file.name)  # Unpacking it would be most of the work of every later pass.
        return Path(file.name)


def whole_pages(frames: Iterable[pl.DataFrame], rows: int) -> Iterator[pl.DataFrame]:
    """Cut at the first page that opens after each `rows` rows, wherever `frames` themselves were cut."""
    if rows < 1:
        raise UserError("A chunk needs at least one row.")
    rest = None
    for frame in frames:
        frame = frame if rest is None else pl.concat([rest, frame])
        openings, start = frame[OPENS_PAGE].arg_true(), 0
        while start + rows < frame.height and (found := openings.search_sorted(start + rows)) < len(openings):
            yield frame[start : openings[found]].rechunk()
            start = openings[found]
        rest = frame[start:]
    if rest is not None:
        yield rest.rechunk()


def _in_step(frames: Iterable[pl.DataFrame], places: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Put each row's page beside it."""
    ready = next(places)
    for frame in frames:
        while ready.height < frame.height:
            ready = pl.concat([ready, next(places)])
        yield frame.hstack(ready.head(frame.height).drop(ROW))
        ready = ready[frame.height :]


def _compact(frame: pl.DataFrame) -> pl.DataFrame:
    """A copy that does not keep alive the text of rows that were filtered out."""
    return pl.read_ipc(frame.write_ipc(None, compat_level=pl.CompatLevel.oldest()).getvalue())


def spread(rows: pl.LazyFrame, chance: float | pl.Expr) -> pl.LazyFrame:
    """This share of the rows, evenly, and in step with no page length."""
    return rows.with_row_index("_place").filter(pl.col("_place") * ((5**0.5 - 1) / 2) % 1 < chance)


def collect_sample(rows: pl.LazyFrame) -> pl.DataFrame:
    """A few rows of a log, in memory that follows their number and not the log's."""
    with waiting(), _SAMPLING:
        return rows.map_batches(_compact, streamable=True).collect(engine="streaming")


def _loaded(part: pl.DataFrame | Path, columns: list[str] | None = None) -> pl.DataFrame:
    if isinstance(part, Path):
        return pl.read_ipc(part, columns=columns)
    return part.select(columns) if columns else part
