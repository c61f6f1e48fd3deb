"""Which rows make a page, and the order of pages and of their rows.

Rows are one page if they share a page id and a user, and come within a span of the first of them. Without a page
id, they are one if they share a known user and a time.
"""

from collections.abc import Collection

import numpy as np
import polars as pl

from clickwise.schema.roles import OPENS_PAGE, ROW, SECOND

PAGE_SPAN = 600 * SECOND
PAGE_SPAN_IN_ROWS = 10_000  # for a log without time

KEY, CLOCK, START, FIRST_ROW = "_page_key", "_clock", "_page_start", "_page_first_row"
_LAST_POSITION = 2**31 - 1


def span_of(columns: Collection[str]) -> int:
    return PAGE_SPAN if "time" in columns else PAGE_SPAN_IN_ROWS


def page_keys(frame: pl.DataFrame) -> pl.DataFrame:
    """ROW, CLOCK and KEY: a 64-bit hash that rows of one page share, and null for a row that stands alone."""
    have = frame.columns
    key = pl.lit(None, pl.UInt64)
    user = pl.col("user").hash(1) if "user" in have else pl.lit(0, pl.UInt64)
    if "user" in have and "time" in have and ("page" not in have or frame["page"].has_nulls()):
        key = pl.when(pl.col("user").is_not_null()).then(user.hash(2) ^ pl.col("time").hash(3))
    if "page" in have:
        key = pl.when(pl.col("page").is_not_null()).then(user.hash(4) ^ pl.col("page").hash(5)).otherwise(key)
    return frame.select(ROW, pl.col("time" if "time" in have else ROW).alias(CLOCK), key.alias(KEY))


class OrderCheck:
    """Follows a log batch by batch, to see if it is in canonical order as it stands."""

    def __init__(self) -> None:
        self.in_order = True
        self._last_row: pl.DataFrame | None = None
        self._recent = pl.DataFrame(schema={CLOCK: pl.Int64, KEY: pl.UInt64})

    def marked(self, frame: pl.DataFrame) -> pl.DataFrame:
        """`frame` with OPENS_PAGE, which is right as long as `in_order` holds."""
        if not self.in_order:
            return frame.with_columns(pl.lit(True).alias(OPENS_PAGE))
        rows = page_keys(frame).with_columns(
            position=frame["position"].fill_null(_LAST_POSITION) if "position" in frame.columns else 0
        )
        rows = rows if self._last_row is None else pl.concat([self._last_row, rows], rechunk=True)
        opens = (rows[KEY] != rows[KEY].shift()).fill_null(True)
        step = rows[CLOCK].diff()
        disorder = (step < 0) | (~opens & (rows["position"].diff() < 0))
        if "time" in frame.columns:
            disorder |= ~opens & (step > 0)
        opens = opens.tail(frame.height)
        pages = pl.concat([self._recent, rows.tail(frame.height).filter(opens).select(CLOCK, KEY).drop_nulls()])
        self.in_order = not disorder.any() and pages[KEY].n_unique() == pages.height
        if self.in_order and "time" not in frame.columns:  # A page that outlasts its span must be cut.
            lengths = rows.drop_nulls(KEY).join(pages, on=KEY).select(pl.col(CLOCK) - pl.col(f"{CLOCK}_right"))
            self.in_order = not (lengths.to_series() > PAGE_SPAN_IN_ROWS).any()
        self._last_row = rows.tail(1)
        self._recent = pages.filter(pl.col(CLOCK) >= rows[CLOCK][-1] - span_of(frame.columns))
        return frame.with_columns(opens.alias(OPENS_PAGE))


def find_pages(keys: pl.DataFrame, span: int) -> pl.DataFrame:
    """For `page_keys` that hold every row of each key: ROW, and its page's START and FIRST_ROW, in ROW order."""
    alone = keys.filter(pl.col(KEY).is_null()).select(ROW, pl.col(CLOCK).alias(START), pl.col(ROW).alias(FIRST_ROW))
    keyed = keys.drop_nulls(KEY).with_columns(pl.col(CLOCK).min().over(KEY).alias(START))
    is_later = pl.col(CLOCK) - pl.col(START) > span
    first = keyed.filter(~is_later).select(ROW, START, pl.col(ROW).min().over(KEY).alias(FIRST_ROW))
    later = keyed.filter(is_later).sort(KEY, CLOCK)
    starts, open_key, start = [], None, 0
    for key, clock in zip(later[KEY], later[CLOCK], strict=True):
        if key != open_key or clock - start > span:
            open_key, start = key, clock
        starts.append(start)
    later = later.with_columns(pl.Series(START, starts, pl.Int64))
    later = later.select(ROW, START, pl.col(ROW).min().over(KEY, START).alias(FIRST_ROW))
    return pl.concat([alone, first, later]).sort(ROW)


def in_page_order(frame: pl.DataFrame) -> pl.DataFrame:
    """Canonical rows, from whole pages that have START and FIRST_ROW."""
    position = [pl.col("position").fill_null(_LAST_POSITION)] if "position" in frame.columns else []
    # Polars' own sort is several times slower, both with several keys and with a frame that is in pieces.
    order = pl.Series(np.lexsort([key.to_numpy() for key in frame.select(ROW, *position, FIRST_ROW, START)]))
    frame = pl.DataFrame([column.rechunk().gather(order) for column in frame])
    if "time" in frame.columns:
        frame = frame.with_columns(time=START)
    opens = pl.col(FIRST_ROW).ne_missing(pl.col(FIRST_ROW).shift())
    return frame.with_columns(opens.alias(OPENS_PAGE)).drop(START, FIRST_ROW)
