"""Opening a log: any source in, checked canonical rows out, in time order and whole pages."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import IO, Any, Self

import numpy as np
import polars as pl
import xxhash

from clickwise.errors import UserError
from clickwise.io import deletions, orders, sides
from clickwise.io.columns import KEY_PREFIX
from clickwise.io.convert import BadRowError, settle_outcomes, settle_sales, with_session_users
from clickwise.io.deletions import NO_DELETIONS
from clickwise.io.inputs import find_inputs
from clickwise.io.pages import OrderCheck
from clickwise.io.plan import ReadingPlan
from clickwise.io.store import Store, whole_pages
from clickwise.io.strays import first_stray
from clickwise.io.vectors import DistinctVectors, note_sizes
from clickwise.kernels.threads import ahead, together
from clickwise.schema import roles
from clickwise.schema.config import LogConfig
from clickwise.schema.times import iso_time
from clickwise.state.communicator import ALONE, Communicator
from clickwise.system.progress import logger
from clickwise.system.scratch import Scratch, scratch_errors


@dataclass
class Source:
    """One file or table of a log, and the ROW numbers that came from it."""

    name: str
    first_row: int
    rows: int
    deletions: np.ndarray = field(repr=False, compare=False)  # DELETION: those that it carries
    _find_digest: Callable[[], str] = field(repr=False, compare=False)

    @cached_property
    def digest(self) -> str:
        return self._find_digest()


class Log:
    """A log, or a shard of one, that has been read and checked. `open_log` makes one; use it in a `with` block."""

    rows: int
    columns: tuple[str, ...]
    skipped: int = 0
    other_sales = pl.DataFrame(schema=orders.OTHER_SALES)  # Of clicks that it does not have.
    deletions: np.ndarray  # DELETION: those that it carries, and those that were known before

    def __init__(self, plan: ReadingPlan, memory: int, scratch: Scratch, communicator: Communicator = ALONE) -> None:
        self.config, self.name, self.unused = plan.config, plan.name, plan.unused
        self.layout = plan.layout  # the input's own name for each canonical column
        self._memory, self._scratch, self._communicator = memory, scratch, communicator
        self._store, self._sources, self._is_of_files = Store(memory, scratch), list[Source](), False
        self.vectors = {field: DistinctVectors(self._spooled_file()) for field in self.config.vectors}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._scratch.close()

    def chunks(self, rows: int) -> Iterator[pl.DataFrame]:
        for frame in whole_pages(self._store.frames(), rows):
            cells = [held.cells(frame[field]) for field, held in self.vectors.items() if field in frame.columns]
            yield frame.with_columns(cells) if cells else frame

    def outline(self, rows: int) -> Iterator[pl.DataFrame]:
        """As `chunks`, with only what tells pages apart and orders them. On disk, that is far quicker to read."""
        columns = [roles.OPENS_PAGE, roles.ROW, *["time"] * ("time" in self.columns)]
        return whole_pages(self._store.frames(columns), rows)

    def blank(self) -> pl.DataFrame:
        """A chunk without rows."""
        return self.scan().clear().collect()

    def scan(self) -> pl.LazyFrame:
        return self._store.scan()

    def sources(self) -> list[Source]:
        return list(self._sources)

    def split(
        self, deal: Callable[[pl.DataFrame], Iterable[tuple[int, pl.DataFrame]]], count: int, fewest: int
    ) -> list[Log]:
        """Logs of the rows that `deal` gives each, in place of this one. If one would have too few, this one alone."""
        stores = [Store(self._memory // (2 * count), self._scratch) for _ in range(count)]
        with scratch_errors():
            for parts in ahead(list(deal(frame)) for frame in self._store.frames()):
                together([partial(stores[index].add, rows) for index, rows in parts])
        if min(store.rows for store in stores) < fewest:
            return [self]
        self._store.clear()
        logs = [copy(self) for _ in stores]
        for log, store in zip(logs, stores, strict=True):
            log._store, log.rows = store, store.rows
        return logs

    def digest(self) -> str:
        """Names the rows as they were read and joined. Where files alone made them, their bytes are quicker to hash."""
        digest = xxhash.xxh3_128(str(self.scan().collect_schema()).encode())
        if self._is_of_files and not (self.config.tables or self.config.clicks or self.config.conversions):
            digest.update(f"{self.rows}{[(source.name, source.digest) for source in self._sources]}".encode())
        else:
            for frame in self.chunks(2**18):
                digest.update(frame.hash_rows().to_numpy().data)
        return digest.hexdigest()

    def _spooled_file(self) -> IO[bytes]:
        file = tempfile.SpooledTemporaryFile(self._memory // 8 + 1, dir=str(self._scratch()))  # noqa: SIM115
        return self._scratch.enter_context(file)

    def fill(self, plan: ReadingPlan, frames: Iterable[tuple[int, pl.DataFrame]]) -> None:
        """Take converted rows in input order, with their ROW. Each frame comes after the index of its input."""
        order, store, shapes = OrderCheck(), self._store, list[pl.DataFrame]()
        tables = [(key, self._with_codes(facts)) for key, facts in plan.tables]
        for index, frame in ahead(iter(frames)):  # So that reading goes on while rows are spilled.
            note_sizes(frame, self.vectors, plan.vector_sizes, plan.name)
            frame = with_facts(self._with_codes(frame), tables, self.config)
            frame = frame.with_columns(click=pl.lit(1, pl.Float32)) if plan.is_of_clicks else frame
            if not self.config.clicks or "click" in plan.layouts[index]:
                frame = settle_outcomes(frame)
            store.add(frame := order.marked(frame))
            if not any(frame.schema == shape.schema for shape in shapes):
                shapes.append(frame.clear())
        shape = pl.concat([each for own in self._communicator.gather(shapes) for each in own], how="diagonal_relaxed")
        if any(own.schema != shape.schema for own in shapes):
            defaults = [
                pl.col(name).fill_null(usual) for name, usual in roles.DEFAULTS.items() if name in shape.columns
            ]
            store.change(lambda frame: pl.concat([shape, frame], how="diagonal_relaxed").with_columns(defaults))
        if plan.clicks is not None:
            self._join_clicks(plan.clicks, plan.click_keys, is_needed=plan.needs_clicks)
        if plan.has_sales and "click" in self.scan().collect_schema():
            self._join_sales(plan)
        names = self.scan().collect_schema().names()
        if any(name.startswith(KEY_PREFIX) for name in names):
            store.change(lambda frame: frame.drop(pl.selectors.starts_with(KEY_PREFIX)))
        if not order.in_order:
            store.sort_into_pages()
        self.columns = tuple(name for name in dict.fromkeys((*roles.ROLES, *self.config.listed)) if name in names)

    def finish(
        self,
        sources: list[Source],
        every_row: bool = False,
        cut_off: int | None = None,
        deleted: np.ndarray = NO_DELETIONS,
    ) -> None:
        """Unless `every_row` is wanted, leave out those that nothing may learn from: strays, and deleted users' rows.

        `cut_off` and `deleted` are what a model knows of the logs before this one.
        """
        self._sources, self.deletions = sources, deletions.merged([deleted, *(each.deletions for each in sources)])
        if not every_row:
            self._leave_out_deleted()
            self._leave_out_strays(cut_off)
        self.rows = self._store.rows

    def _with_codes(self, frame: pl.DataFrame) -> pl.DataFrame:
        """The rows with a code in place of each vector."""
        codes = [held.codes(frame[name]) for name, held in self.vectors.items() if name in frame.columns]
        return frame.with_columns(codes) if codes else frame

    def _drop(self, unwanted: Callable[[pl.DataFrame], pl.Series], if_none_is_left: str) -> int:
        count = self._communicator.total(self._store.drop(unwanted))
        if not self._store.rows:
            raise UserError(if_none_is_left)
        return count

    def _leave_out_deleted(self) -> None:
        """An export made before a deletion still has the user's rows."""
        if not len(self.deletions) or "user" not in self.columns:
            return
        clock, deleted = "time", self.deletions
        if "time" not in self.columns:  # Row order is time, and a deletion comes before the file that carries it.
            clock, places = roles.ROW, [source.deletions.copy() for source in self._sources]
            for each, source in zip(places, self._sources, strict=True):
                each["time"] = source.first_row - 1
            deleted = deletions.merged(places)
        is_deleted = partial(deletions.is_deleted, clock=clock, deletions=deleted)
        if len(deleted) and (count := self._drop(is_deleted, f"Every row of {self.name} is of a deleted user.")):
            logger.info("Left out %s rows of users who were deleted afterwards.", f"{count:,}")

    def _leave_out_strays(self, cut_off: int | None) -> None:
        if "time" not in self.columns or (start := first_stray(self.scan(), cut_off, self._communicator)) is None:
            return
        first = self.scan().filter(pl.col("time") >= start).select("time", roles.ROW).head(1).collect()
        row = self._communicator.pooled(first).sort("time", roles.ROW)[0, roles.ROW]
        source = next(source for source in reversed(self._sources) if source.first_row <= row)
        where = f"{source.name}, row {row - source.first_row + 1}, at {iso_time(start)}"
        refusal = f"Every row is dated far past the model's cut-off, from {where}. Check the log's times."
        count = self._drop(lambda rows: rows["time"] >= start, refusal)
        logger.warning("Left out %s rows that are dated far past the rest. The first is %s.", f"{count:,}", where)

    def _join_sales(self, plan: ReadingPlan) -> None:
        if plan.orders is not None:
            found = orders.attribute_orders(self.scan(), plan.orders, plan.order_keys, self.config, self._communicator)
            sales, self.other_sales = found
            self._store.change(lambda frame: sides.join_facts(frame, roles.ROW, sales))
        self._store.change(partial(settle_sales, window=self.config.conversion_window))

    def _join_clicks(self, clicks: pl.DataFrame, keys: list[str], *, is_needed: bool) -> None:
        assert self.config.clicks
        path, have = self.config.clicks.path, self.scan().collect_schema()
        matched = sides.attribute_clicks(self.scan(), clicks, keys, path, self._communicator)
        matched = matched if "time" in have else matched.drop("click_time", strict=False)
        if self._communicator.total(matched.height):
            self._store.change(lambda frame: settle_outcomes(sides.join_clicks(frame, matched)))
        elif "click" not in have:
            # The click log is of another period, so these rows' clicks are unknown rather than none.
            problem = f"No click in {path} matches a row of {self.name}"
            if is_needed:
                raise UserError(f"{problem}. Check `path` and `key` under [log.clicks].")
            logger.warning("%s, so it is read without clicks.", problem)
            self._store.change(settle_outcomes)


def with_facts(frame: pl.DataFrame, tables: list[tuple[str, pl.DataFrame]], config: LogConfig) -> pl.DataFrame:
    """Joined to side tables, and with sessions for the missing users."""
    for key, facts in tables:
        if key not in frame.columns:  # The log has sessions alone, and the table is of users.
            frame = frame.with_columns(pl.lit(None, pl.String).alias(key))
        frame = sides.join_facts(frame, key, facts)
    return with_session_users(frame) if config.has_sessions and "session" in frame.columns else frame


def numbered(frames: Iterable[pl.DataFrame], first: int) -> Iterator[pl.DataFrame]:
    for frame in frames:
        yield frame.with_columns(pl.int_range(first, first + len(frame)).alias(roles.ROW))
        first += len(frame)


def refuse_empty(plan: ReadingPlan, sources: list[Source], bad_rows: Store) -> None:
    if not any(source.rows for source in sources):
        raise UserError(f"{plan.name} is empty: it has no {'good ' if bad_rows.rows else ''}rows.")


@contextmanager
def reading_errors(config: LogConfig) -> Iterator[None]:
    try:
        with scratch_errors():
            yield
    except BadRowError as error:
        if config.skip_bad_rows:
            raise
        raise UserError(f"{error} To leave such rows out, set skip_bad_rows = true under [log].") from None


def open_log(
    source: Any,
    config: LogConfig,
    *,
    memory: int = 2 << 30,
    every_row: bool = False,
    cut_off: int | None = None,
    deleted: np.ndarray = NO_DELETIONS,
    **wanted: Any,
) -> Log:
    """Read and check a path, folder, glob, URL or table, or a list of them.

    Rows beyond `memory` bytes go to a scratch folder. The other options are for `Log.finish` and `ReadingPlan`.
    """
    with Scratch() as scratch, reading_errors(config):
        inputs, sources = find_inputs(source, config), list[Source]()
        plan, bad_rows = ReadingPlan(inputs, config, **wanted), Store(memory // 8, scratch)

        def frames() -> Iterator[tuple[int, pl.DataFrame]]:
            for index, found in enumerate(inputs):
                first = stop = sources[-1].first_row + sources[-1].rows if sources else 0
                for frame in numbered(plan.converted(index, found, memory, bad_rows), first):
                    stop += len(frame)
                    yield index, frame
                sources.append(
                    Source(found.name, first, stop - first, deletions.read_deletions(found, memory), found.digest)
                )
            plan.write_aside(bad_rows, inputs)
            refuse_empty(plan, sources, bad_rows)

        log = Log(plan, memory, scratch)
        log.fill(plan, frames())
        carried = (orders.read_carried_sales(found, memory) for found in inputs)
        log.other_sales = pl.concat([log.other_sales, *carried], how="diagonal")
        log.finish(sources, every_row, cut_off, deleted)
        log.skipped, log._is_of_files = bad_rows.rows, all(found.file for found in inputs)
        scratch.keep()
        return log


def side_lookups(config: LogConfig) -> list[tuple[str, pl.DataFrame]]:
    """Each side table as its canonical key column and its canonical rows, one for each key, in the order of joining."""
    lookups = [sides.read_side_table(table, config) for table in config.tables]
    for table, (key, _) in zip(config.tables, lookups, strict=True):
        if key.startswith(KEY_PREFIX):
            raise UserError(f"Requests cannot be joined to {table.path}: '{table.key}' is no role or listed feature.")
    return lookups
