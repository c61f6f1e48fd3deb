"""The journal as a log that `train` and `update` read."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import polars as pl

from clickwise.errors import UserError
from clickwise.log import schema
from clickwise.log.config import LogConfig
from clickwise.log.values import parse_time
from clickwise.log.writer import write_table
from clickwise.model import Location
from clickwise.progress import logger
from clickwise.scratch import scratch_errors, scratch_folder
from clickwise.serving.entries import CELL_END, Click, Dwell, Forget, Page, now
from clickwise.serving.intake import iso_time
from clickwise.serving.journal import Journal, arrival_of, open_journal
from clickwise.serving.pairing import WAIT
from clickwise.serving.upkeep import user_hashes

PART_ROWS = 200_000
AT, USER = "_at", "_user"  # An entry's position, and a user's hash.
OUTCOME = {"page": pl.String, "ad": pl.String, "time": pl.Int64, "value": pl.Float64}
HEAD = {AT: pl.Int64, "page": pl.String, "time": pl.Int64, USER: pl.UInt64}
DEFAULTS = {"randomized": 0, "weight": 1, "impressions": 1}


def export(
    output: Location,
    *,
    data: Location | None = None,
    redis: str | None = None,
    since: str | None = None,
    until: str | None = None,
) -> int:
    """Write the pages from `since` up to but not including `until`, and give the number of rows.

    By default it stops where label windows have closed. A server may be running meanwhile.
    """
    if data is None and redis is None:
        raise UserError("Say where the journal is, with --data or --redis.")
    first, stop = (None if text is None else parse_time(text, LogConfig()) for text in (since, until))
    with (
        closing(open_journal(None if data is None else Path(data), redis, read_only=True)) as journal,
        scratch_folder() as scratch,
        scratch_errors(),
    ):
        spool = _Spool(scratch, first, stop)
        spool.read(journal)
        if not spool.parts:
            raise UserError(f"The journal in {journal.name} has no pages{' in that period' * bool(since or until)}.")
        pages = spool.pages()
        if stop is None:
            # Windows go on closing while nothing arrives.
            closed = (
                spool.latest
                + max(now() - spool.last_arrival, 0)
                - int(journal.notes().get("label_window", 0) * schema.SECOND)
            )
            if still_open := pages.filter(pl.col("time") > closed).height:
                logger.info(
                    "Left out %s pages after %s: their clicks may yet come.", f"{still_open:,}", iso_time(closed)
                )
            pages = pages.filter(pl.col("time") <= closed)
        if pages.is_empty():
            raise UserError("No page is left to export. To include those whose clicks may yet come, give --until.")
        if first is not None and (reach := journal.notes().get("reach", first - 1)) >= first:
            logger.warning("Pages up to %s have been trimmed from the journal.", iso_time(reach))
        rows = spool.rows(pages).rename({"dwell": journal.notes().get("dwell_column", "dwell")}, strict=False)
        write_table(rows, Path(output))
        return int(pages["count"].sum())


class _Spool:
    """Rows go to scratch files as they are read. What is needed of each page, and the outcomes, stay in memory."""

    def __init__(self, folder: Path, first: int | None, stop: int | None) -> None:
        self.folder, self.latest, self.last_arrival = folder, 0, 0
        self.period = range(-(2**62) if first is None else first, 2**62 if stop is None else stop)
        self.parts: list[Path] = []
        self.heads: list[pl.DataFrame] = []
        self.outcomes: dict[type, list[pl.DataFrame]] = {
            kind: [pl.DataFrame(schema=OUTCOME)] for kind in (Click, Dwell)
        }
        self.deletions: dict[int, tuple[int, int]] = {}

    def read(self, journal: Journal) -> None:
        waiting: list[tuple[int, Page]] = []
        rows = 0
        for positions, entries in journal.batches():
            found = list(zip(positions, entries, strict=True))
            self.latest = max(self.latest, *(entry.time for entry in entries))
            self.last_arrival = arrival_of(positions[-1])
            self.deletions |= {entry.user: (at, entry.time) for at, entry in found if isinstance(entry, Forget)}
            for kind, frames in self.outcomes.items():
                theirs: list[Any] = [entry for entry in entries if type(entry) is kind]
                records = [(entry.page, entry.ad, entry.time, entry.value) for entry in theirs]
                frames.append(pl.DataFrame(records, OUTCOME, orient="row"))
            pages = [(at, entry) for at, entry in found if isinstance(entry, Page)]
            users = user_hashes([page for _, page in pages])
            heads = [
                (at, page.page, page.time, user, page.count) for (at, page), user in zip(pages, users, strict=True)
            ]
            self.heads.append(pl.DataFrame(heads, HEAD | {"count": pl.Int64}, orient="row"))
            waiting += [(at, page) for at, page in pages if page.time in self.period]
            if (rows := rows + sum(page.count for _, page in pages)) >= PART_ROWS:
                self._write(waiting)
                waiting, rows = [], 0
        self._write(waiting)

    def _write(self, pages: Sequence[tuple[int, Page]]) -> None:
        if not pages:
            return
        columns = [pl.Series(AT, [at for at, page in pages for _ in range(page.count)])]
        for field in dict.fromkeys(field for _, page in pages for field in (*page.shared, *page.texts)):
            cells = CELL_END.join(page.joined(field) for _, page in pages).split(CELL_END)
            columns.append(pl.Series(field, cells).replace("", None))
        for field in dict.fromkeys(field for _, page in pages for field in page.numbers):
            numbers = [number for _, page in pages for number in page.numbers.get(field) or [None] * page.count]
            columns.append(pl.Series(field, numbers, pl.Float64))
        if any(page.positions for _, page in pages):
            codes = [code for _, page in pages for code in page.positions or [None] * page.count]
            names = {code: None if code is None else schema.position_name(code) for code in set(codes)}
            columns.append(pl.Series("position", list(map(names.get, codes)), pl.String))
        self.parts.append(self.folder / f"{len(self.parts)}.parquet")
        pl.DataFrame(columns).write_parquet(self.parts[-1], compression="lz4")

    def pages(self) -> pl.DataFrame:
        """The first copy of each page in the period, but for those of deleted users."""
        pages = pl.concat(self.heads).unique("page", keep="first", maintain_order=True)
        deleted = pl.DataFrame(
            [(user, *when) for user, when in self.deletions.items()],
            {USER: pl.UInt64, "deleted_at": pl.Int64, "deleted_time": pl.Int64},
            orient="row",
        )
        # By time too, for a page that was sent again after its user's deletion.
        is_deleted = (pl.col(AT) < pl.col("deleted_at")) | (pl.col("time") <= pl.col("deleted_time"))
        in_period = pl.col("time").is_between(self.period.start, self.period.stop, closed="left")
        pages = pages.join(deleted, on=USER, how="left").filter(in_period, ~is_deleted.fill_null(False))
        return pages.select(AT, "page", "time", "count")

    def rows(self, pages: pl.DataFrame) -> pl.LazyFrame:
        """The rows of these pages with their outcomes, in the order of the journal."""
        clicks, dwells = (self._first_outcomes(kind, pages) for kind in (Click, Dwell))
        outcomes = clicks.rename({"time": "click_time", "value": "click"}).join(
            dwells.select(AT, "ad", dwell="value"), on=[AT, "ad"], how="left"
        )
        for part in self.parts:
            rows = pl.read_parquet(part)
            span = pl.col(AT).is_between(rows[AT][0], rows[AT][-1])
            rows = rows.join(pages.filter(span).drop("count"), on=AT, maintain_order="left")
            ad = pl.col("ad").fill_null("") if "ad" in rows.columns else pl.lit("")
            # An ad that is on a page twice has its clicks on the first.
            rows = rows.with_columns(_ad=ad).with_columns(
                _ad=pl.when(pl.struct(AT, "_ad").is_first_distinct()).then("_ad")
            )
            rows = rows.join(
                outcomes.filter(span), left_on=[AT, "_ad"], right_on=[AT, "ad"], how="left", maintain_order="left"
            )
            shown = pl.col("impressions").fill_null(1) if "impressions" in rows.columns else 1
            rows.drop(AT, "_ad").with_columns(
                time=_datetime(pl.col("time")),
                click=pl.min_horizontal(pl.col("click").fill_null(0), shown).cast(pl.Int32),
                click_time=_datetime(pl.when(pl.col("click") > 0).then(pl.max_horizontal("click_time", "time"))),
            ).write_parquet(part, compression="lz4")
        log = pl.concat(map(pl.scan_parquet, self.parts), how="diagonal_relaxed")
        have = log.collect_schema().names()
        log = log.with_columns(pl.col(name).fill_null(usual) for name, usual in DEFAULTS.items() if name in have)
        log = log.with_columns(pl.col("randomized") > 0) if "randomized" in have else log
        # Without a single dwell, the column would switch on features that nothing feeds.
        have = [name for name in have if name != "dwell" or dwells.height]
        return log.select(*dict.fromkeys((*(role for role in schema.ROLES if role in have), *have)))

    def _first_outcomes(self, kind: type, pages: pl.DataFrame) -> pl.DataFrame:
        outcomes = pl.concat(self.outcomes[kind])
        outcomes = outcomes.join(pages.select(AT, "page", shown="time"), on="page", maintain_order="left")
        in_time = outcomes.filter(pl.col("time") - pl.col("shown") <= WAIT)
        return in_time.unique([AT, "ad"], keep="first").select(AT, "ad", "time", "value")


def _datetime(microseconds: pl.Expr) -> pl.Expr:
    return microseconds.cast(pl.Datetime("us", "UTC"))
