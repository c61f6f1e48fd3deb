"""The journal as a log that `train` and `update` read."""

import tempfile
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, closing
from itertools import chain, compress
from pathlib import Path

import numpy as np
import polars as pl

from clickwise.api.model import Location
from clickwise.errors import UserError
from clickwise.events.text import hash_ids
from clickwise.io.deletions import DELETION, deletion_column
from clickwise.io.label_join import LabelJoin, keys_of
from clickwise.io.orders import sales_column
from clickwise.io.outputs import refuse_overwriting
from clickwise.io.times import parse_time
from clickwise.io.vectors import DistinctVectors
from clickwise.io.writer import write_table
from clickwise.models.conversions.learner import CONVERSIONS
from clickwise.schema import roles
from clickwise.schema.config import LogConfig
from clickwise.schema.events import CLICK, DWELL, NEVER, PAGE, Event
from clickwise.schema.money import amounts_of
from clickwise.schema.times import iso_time, now
from clickwise.serving.arrivals import arrivals_of, sale_keys
from clickwise.serving.journal.backends import open_journal
from clickwise.serving.journal.contract import Journal, arrival_of
from clickwise.serving.journal.entries import AdVector, Click, Conversion, Dwell, Entry, Forget, Page
from clickwise.serving.journal.retention import user_hashes
from clickwise.serving.spend.report import charges_in
from clickwise.system.progress import logger
from clickwise.system.scratch import scratch_errors, scratch_folder

PART_ROWS = 200_000
VECTOR_ROWS = 16  # A row with a vector of its own counts as so many.
# An entry's position, a user's hash, and a row's number among those that the label join took.
AT, USER, ROW = "_at", "_user", "_row"
HEAD = {AT: pl.Int64, "page": pl.String, "time": pl.Int64, USER: pl.UInt64, "count": pl.Int64}
DELETED = {USER: pl.UInt64, "number": pl.Int64, "deleted_at": pl.Int64, "latest": pl.Int64, "arrival": pl.Int64}
LATEST = -NEVER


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
    refuse_overwriting(output, data=data)
    first, stop = (None if text is None else parse_time(text, LogConfig()) for text in (since, until))
    with (
        closing(open_journal(data, redis, read_only=True)) as journal,
        scratch_folder() as scratch,
        scratch_errors(),
        ExitStack() as files,
    ):
        exported = _Export(scratch, files, first, stop)
        exported.read(journal)
        if not exported.parts:
            raise UserError(f"The journal in {journal.name} has no pages{' in that period' * bool(since or until)}.")
        pages, deletions = exported.pages_and_deletions(journal.tombstones())
        if stop is None:
            # Windows go on closing while nothing arrives.
            closed = (
                exported.clock
                + max(now() - exported.last_arrival, 0)
                - int(journal.notes().get("label_window", 0) * roles.SECOND)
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
        has_sales = bool(exported.sales or journal.notes().get(CONVERSIONS))
        sales = _first_sales(exported.sales) if has_sales else None
        rows = exported.rows(pages, charges_in(journal, pages["time"]), sales).rename(
            {"dwell": journal.notes().get("dwell_column", "dwell")}, strict=False
        )
        count = int(pages["count"].sum())
        carried = [deletion_column(deletions, count)]
        if sales is not None:
            is_other = ~pl.col("page").is_in(pages["page"].implode()) & (
                pl.col("conversion_time") >= exported.period.start
            )
            carried.append(sales_column(sales.filter(is_other), count))
        write_table(rows.with_columns(carried), Path(output))
        return count


class _Export:
    """Rows go to scratch files as they are read. What is needed of each page, and the outcomes, stay in memory."""

    def __init__(self, folder: Path, files: ExitStack, first: int | None, stop: int | None) -> None:
        self.folder, self.clock, self.last_arrival = folder, NEVER, 0
        self.period = range(NEVER if first is None else first, LATEST if stop is None else stop)
        self.parts: list[Path] = []
        self.heads: list[pl.DataFrame] = []
        self.label_join, self.outcomes = LabelJoin(), [np.empty(0, Event)]
        self.sales: list[Conversion] = []
        self.forgets: dict[int, tuple[int, int]] = {}
        # Until the end, a row holds only its vector's code.
        self.vectors: dict[str, DistinctVectors] = defaultdict(
            lambda: DistinctVectors(files.enter_context(tempfile.TemporaryFile(dir=folder)))  # noqa: SIM115
        )
        self.ad_codes: dict[str, dict[str, int]] = defaultdict(dict)
        self.page_codes: dict[int, dict[str, list[int | None]]] = {}  # Of the pages that wait, by position.

    def read(self, journal: Journal) -> None:
        waiting: list[tuple[int, int, Page]] = []
        rows = 0
        for positions, entries in journal.batches():
            found = list(zip(positions, entries, strict=True))
            self.last_arrival = arrival_of(positions[-1])
            # An event that is dated ahead of its arrival closes no window early.
            self.clock = max(self.clock, *(min(entry.time, arrival_of(at)) for at, entry in found))
            self.forgets |= {entry.user: (at, entry.time) for at, entry in found if isinstance(entry, Forget)}
            pages = self._join([(at, entry) for at, entry in found if isinstance(entry, Page | Click | Dwell)])
            self._note_vectors(found)
            self.sales += [entry for entry in entries if isinstance(entry, Conversion)]
            users = user_hashes([page for *_, page in pages])
            heads = [
                (at, page.page, page.time, user, page.count) for (at, _, page), user in zip(pages, users, strict=True)
            ]
            self.heads.append(pl.DataFrame(heads, HEAD, orient="row"))
            waiting += [(at, row, page) for at, row, page in pages if page.time in self.period]
            if (rows := rows + sum(page.count * VECTOR_ROWS ** bool(page.vectors) for *_, page in pages)) >= PART_ROWS:
                self._write(waiting)
                waiting, rows = [], 0
        self._write(waiting)

    def _note_vectors(self, found: Sequence[tuple[int, Entry]]) -> None:
        for at, entry in found:
            if isinstance(entry, AdVector):
                self.ad_codes[entry.field][entry.ad] = self.vectors[entry.field].code(entry.cell)
            elif isinstance(entry, Page) and entry.time in self.period and (entry.vectors or self.ad_codes):
                codes = self.page_codes[at] = {}
                for field in dict.fromkeys((*self.ad_codes, *entry.vectors)):
                    known, code = self.ad_codes.get(field, {}), self.vectors[field].code
                    pairs = zip(entry.cells("ad"), entry.vector_cells(field), strict=True)
                    codes[field] = [code(cell) if cell else known.get(ad) for ad, cell in pairs]

    def _join(self, found: Sequence[tuple[int, Entry]]) -> list[tuple[int, int, Page]]:
        """Join outcomes to rows as the server does. Gives each page that is no repeat, its position and first row."""
        events, taken = self.label_join.join(arrivals_of([entry for _, entry in found]))
        self.outcomes.append(events[events["kind"] != PAGE])
        pages = [(at, entry) for at, entry in compress(found, taken) if isinstance(entry, Page)]
        rows = events["row"][events["kind"] == PAGE].tolist()
        return [(at, row, page) for (at, page), row in zip(pages, rows, strict=True)]

    def _write(self, placed: Sequence[tuple[int, int, Page]]) -> None:
        if not (pages := [page for *_, page in placed]):
            return
        columns = [
            pl.Series(AT, [at for at, _, page in placed for _ in range(page.count)]),
            pl.Series(ROW, [row for _, first, page in placed for row in range(first, first + page.count)]),
        ]
        for field in dict.fromkeys(field for page in pages for field in (*page.shared, *page.texts)):
            cells = [cell for page in pages for cell in page.cells(field)]
            columns.append(pl.Series(field, cells).replace("", None))
        for field in dict.fromkeys(field for page in pages for field in page.numbers):
            numbers = [number for page in pages for number in page.numbers.get(field) or [None] * page.count]
            columns.append(pl.Series(field, numbers, pl.Float64))
        for field in self.vectors:
            each = (self.page_codes.get(at, {}).get(field) or [None] * page.count for at, _, page in placed)
            columns.append(pl.Series(field, list(chain.from_iterable(each)), pl.UInt32))
        self.page_codes.clear()
        if any(page.positions for page in pages):
            codes = [code for page in pages for code in page.positions or [None] * page.count]
            names = {code: None if code is None else roles.position_name(code) for code in set(codes)}
            columns.append(pl.Series("position", list(map(names.get, codes)), pl.String))
        self.parts.append(self.folder / f"{len(self.parts)}.parquet")
        pl.DataFrame(columns).write_parquet(self.parts[-1], compression="lz4")

    def pages_and_deletions(self, tombstones: dict[int, int]) -> tuple[pl.DataFrame, np.ndarray]:
        """The pages in the period, but for those of deleted users; and every deletion, whatever its time."""
        # The server takes a very old page for new if it is sent again, but a log has it once.
        heads = pl.concat(self.heads).unique(["page", "time"], keep="first", maintain_order=True)
        deleted = pl.DataFrame([self._deletion(*each) for each in tombstones.items()], DELETED, orient="row")
        # By time too, for a page that was sent again after its user's deletion.
        is_resent = pl.col("time") <= pl.min_horizontal("latest", "arrival")
        is_deleted = (pl.col(AT) <= pl.col("deleted_at")) | is_resent
        pages = heads.join(deleted, on=USER, how="left", maintain_order="left").filter(~is_deleted.fill_null(False))
        # Events may be dated far from their arrival. In their time, a deletion comes after the latest before it,
        # and no later than the next page. Above all, it comes before the pages that the user has had since.
        times = pl.concat([heads["time"], pl.Series([self.clock + 1])])
        following = times.gather(heads[AT].search_sorted(deleted["deleted_at"], "right"))
        time = pl.max_horizontal("latest", pl.min_horizontal("arrival", following - 1))
        deleted = deleted.with_columns(time=time).join(
            pages.group_by(USER).agg(back=pl.min("time")), on=USER, how="left"
        )
        deletions = deleted.select(USER, "number", pl.min_horizontal("time", pl.col("back") - 1)).sort(USER)
        in_period = pl.col("time").is_between(self.period.start, self.period.stop, closed="left")
        return pages.filter(in_period).select(AT, "page", "time", "count"), np.array(deletions.rows(), DELETION)

    def _deletion(self, user: int, before: int) -> tuple[int, int, int, int, int]:
        """A row of DELETED, from a tombstone and its entry. Once that is trimmed, the entry `before` it stands in."""
        at, latest = self.forgets.get(user, (0, 0))
        if at <= before:
            at, latest = before, NEVER
        return user, before, at, latest, arrival_of(at) or LATEST

    def rows(self, pages: pl.DataFrame, charges: pl.DataFrame, sales: pl.DataFrame | None) -> pl.LazyFrame:
        """The rows of these pages with their outcomes, in the order of the journal."""
        events = pl.DataFrame(np.concatenate(self.outcomes))
        clicks = events.filter(kind=CLICK).select(pl.col("row").alias(ROW), click="value", click_time="time")
        # By way of text, so that 12.3 does not become 12.30000019.
        dwell = pl.col("value").cast(pl.String).cast(pl.Float64)
        dwells = events.filter(kind=DWELL).select(pl.col("row").alias(ROW), dwell=dwell)
        outcomes, has_dwell = clicks.join(dwells, on=ROW, how="left"), False
        has_user = False
        for part in self.parts:
            rows = pl.read_parquet(part)
            theirs = outcomes.filter(pl.col(ROW).is_between(rows[ROW][0], rows[ROW][-1]))
            span = pl.col(AT).is_between(rows[AT][0], rows[AT][-1])
            rows = rows.join(pages.filter(span).drop("count"), on=AT, maintain_order="left")
            rows = rows.join(theirs, on=ROW, how="left", maintain_order="left")
            if {"price", "click_price"} & {*rows.columns}:
                rows = _with_charges(rows, charges)
            rows = rows if sales is None else _with_sales(rows, sales)
            has_dwell |= rows["dwell"].is_not_null().any()
            if "user" in rows.columns:  # Reading the log lets the session stand in again.
                rows = rows.with_columns(user=pl.when(~pl.col("user").str.starts_with(roles.SESSION_MARK)).then("user"))
                has_user |= rows["user"].is_not_null().any()
            self._with_vectors(rows).drop(AT, ROW).with_columns(
                time=_datetime(pl.col("time")),
                click=pl.col("click").fill_null(0).cast(pl.Int32),
                click_time=_datetime(pl.when(pl.col("click") > 0).then(pl.max_horizontal("click_time", "time"))),
            ).write_parquet(part, compression="lz4")
        log = pl.concat(map(pl.scan_parquet, self.parts), how="diagonal_relaxed")
        have = log.collect_schema().names()
        log = log.with_columns(pl.col(name).fill_null(usual) for name, usual in roles.DEFAULTS.items() if name in have)
        log = log.with_columns(pl.col("randomized") > 0) if "randomized" in have else log
        # Without a single dwell, the column would switch on features that nothing feeds.
        have = [name for name in have if {"dwell": has_dwell, "user": has_user}.get(name, True)]
        if sales is not None and sales["conversion_value"].count() == 0:
            have.remove("conversion_value")
        return log.select(*dict.fromkeys((*(role for role in roles.ROLES if role in have), *have)))

    def _with_vectors(self, rows: pl.DataFrame) -> pl.DataFrame:
        """An ad's vector is written on its first row of each day, and where it changes."""
        for field in (field for field in self.vectors if field in rows.columns):
            code = pl.col(field)
            if field in self.ad_codes and "ad" in rows.columns:
                before = code.shift().over("ad", pl.col("time") // roles.DAY, order_by=("time", ROW))
                code = pl.when(code.ne_missing(before) | pl.col("ad").is_null()).then(code)
            rows = rows.with_columns(self.vectors[field].lists(rows.select(code.alias(field)).to_series()))
        return rows


def _keys(rows: pl.DataFrame) -> np.ndarray:
    ads = rows["ad"].fill_null("").to_list() if "ad" in rows.columns else [""] * len(rows)
    return keys_of(hash_ids(rows["page"].to_list()), hash_ids(ads))


def _with_charges(rows: pl.DataFrame, charges: pl.DataFrame) -> pl.DataFrame:
    found = rows.select("time", key=_keys(rows)).join(charges, on=["key", "time"], how="left", maintain_order="left")
    amounts = pl.Series(amounts_of(found["amount"].fill_null(0).to_numpy()))
    return rows.with_columns(charge=pl.when(pl.col("click") > 0).then(amounts).fill_null(0))


def _first_sales(sales: list[Conversion]) -> pl.DataFrame:
    schema = {"page": pl.String, "conversion_time": pl.Int64, "conversion_value": pl.Float64, "window": pl.Int64}
    frame = pl.DataFrame([(sale.page, sale.time, sale.value, sale.window) for sale in sales], schema, orient="row")
    return frame.with_columns(key=sale_keys(sales)).unique("key", keep="first", maintain_order=True)


def _with_sales(rows: pl.DataFrame, sales: pl.DataFrame) -> pl.DataFrame:
    found = pl.DataFrame({"key": _keys(rows)}).join(sales, on="key", how="left", maintain_order="left")
    clicked_at = pl.max_horizontal("click_time", "time")
    is_sold = ((pl.col("click") > 0) & (pl.lit(found["conversion_time"]) - clicked_at <= found["window"])).fill_null(
        False
    )
    return rows.with_columns(
        conversion=is_sold.cast(pl.Int32),
        conversion_time=_datetime(pl.when(is_sold).then(pl.max_horizontal(found["conversion_time"], clicked_at))),
        conversion_value=pl.when(is_sold).then(found["conversion_value"]),
    )


def _datetime(microseconds: pl.Expr) -> pl.Expr:
    return microseconds.cast(pl.Datetime("us", "UTC"))
