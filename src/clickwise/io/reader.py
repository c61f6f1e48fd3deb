"""Opening a log: any source in, checked canonical rows out, in time order and whole pages."""

import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import IO, Any, Self

import numpy as np
import polars as pl
import xxhash

from clickwise.errors import UserError
from clickwise.io import deletions, sides
from clickwise.io.columns import KEY_PREFIX, find_column, find_layout, key_column, no_column, require
from clickwise.io.convert import BadRowError, Converter, settle_outcomes, with_session_users
from clickwise.io.inputs import BAD_ROWS_SUFFIX, Input
from clickwise.io.outputs import refuse_overwriting
from clickwise.io.pages import OrderCheck
from clickwise.io.store import Store, whole_pages
from clickwise.io.strays import first_stray
from clickwise.io.vectors import DistinctVectors, check_sizes
from clickwise.io.writer import write_table
from clickwise.schema import roles
from clickwise.schema.config import LogConfig
from clickwise.schema.times import iso_time
from clickwise.schema.values import VECTOR_TYPE
from clickwise.system.progress import logger
from clickwise.system.scratch import scratch_errors, scratch_folder


@dataclass
class Source:
    """One file or table of a log, and the ROW numbers that came from it."""

    name: str
    first_row: int
    rows: int
    _find_digest: Callable[[], str] = field(repr=False, compare=False)

    @cached_property
    def digest(self) -> str:
        return self._find_digest()


class _Scratch(ExitStack):
    """A scratch folder that is made when first asked for."""

    _folder: Path | None = None

    def __call__(self) -> Path:
        self._folder = self._folder or self.enter_context(scratch_folder())
        return self._folder


class Log:
    """A log that has been read and checked. `open_log` makes one; use it in a `with` block."""

    name: str
    rows: int
    columns: tuple[str, ...]
    unused: tuple[str, ...]
    layout: dict[str, str]  # the input's own name for each canonical column
    skipped: int = 0
    deletions: np.ndarray  # DELETION: those that it carries, and those that were known before

    def __init__(self, config: LogConfig, memory: int, vector_sizes: Mapping[str, int]) -> None:
        self.config = config
        self._memory = memory
        self._scratch = _Scratch()
        self._store = Store(memory, self._scratch)
        self._sources: list[Source] = []
        self._vector_sizes = dict(vector_sizes)
        self.vectors = {field: DistinctVectors(self._spooled_file()) for field in config.vectors}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._scratch.close()

    def chunks(self, rows: int) -> Iterator[pl.DataFrame]:
        for frame in whole_pages(self._store.frames(), rows):
            cells = [held.cells(frame[field]) for field, held in self.vectors.items() if field in frame.columns]
            yield frame.with_columns(cells) if cells else frame

    def scan(self) -> pl.LazyFrame:
        return self._store.scan()

    def sources(self) -> list[Source]:
        return list(self._sources)

    def digest(self) -> str:
        """Names the rows as they were read and joined. Where files alone made them, their bytes are quicker to hash."""
        digest = xxhash.xxh3_128(str(self.scan().collect_schema()).encode())
        if self._is_of_files and not (self.config.tables or self.config.clicks):
            digest.update(f"{self.rows}{[source.digest for source in self._sources]}".encode())
        else:
            for frame in self.chunks(2**18):
                digest.update(frame.hash_rows().to_numpy().data)
        return digest.hexdigest()

    def _spooled_file(self) -> IO[bytes]:
        file = tempfile.SpooledTemporaryFile(self._memory // 8 + 1, dir=str(self._scratch()))  # noqa: SIM115
        return self._scratch.enter_context(file)

    def _with_codes(self, frame: pl.DataFrame, where: str) -> pl.DataFrame:
        """The rows with a code in place of each vector."""
        if not (fields := [name for name in self.vectors if name in frame.columns]):
            return frame
        for name in fields:
            for cell in frame[name].drop_nulls().head(1):
                self._vector_sizes.setdefault(name, len(cell) // VECTOR_TYPE.itemsize)
        check_sizes(frame, self._vector_sizes, where)
        return frame.with_columns(self.vectors[name].codes(frame[name]) for name in fields)

    def _load(self, inputs: list[Input], need: Collection[str], extras: dict[str, str], keep_unused: bool) -> None:
        config = self.config
        self.name = inputs[0].name + (f" and {len(inputs) - 1} more" if len(inputs) > 1 else "")
        self._is_of_files = all(found.is_file for found in inputs)
        tables = [sides.read_side_table(table, config, self._scratch) for table in config.tables]
        tables = [
            (key, self._with_codes(facts, table.path))
            for (key, facts), table in zip(tables, config.tables, strict=True)
        ]
        layouts = [find_layout(found.names, config, found.name) for found in inputs]
        # A log that has its own clicks and their times, as an exported journal does, needs no click log.
        has_clicks = all({"click", "click_time"} <= layout.keys() for layout in layouts)
        click_keys = [key_column(key, config) for key in config.clicks.keys] if config.clicks and not has_clicks else []
        keys = [*(key for key, _ in tables), *click_keys]
        layouts = [
            _with_extras(sides.with_keys(layouts[i], keys, found), extras, found) for i, found in enumerate(inputs)
        ]
        present = dict.fromkeys(column for layout in layouts for column in layout)
        tables = [
            (key, facts) for key, facts in tables if not (key not in present and {*facts.columns} - {key} <= {*present})
        ]
        if "click" in present and not set(click_keys) <= present.keys():
            click_keys = []
        joined = {column for key, facts in tables for column in facts.columns if column != key}
        listed = [name for name in config.listed if name not in self._vector_sizes]  # A model knows its ads' vectors.
        needed = [*need, *listed, *(key for key, _ in tables), *click_keys, *({"time", "click"} & {*present})]
        for found, layout in zip(inputs, layouts, strict=True):
            made = ["click"] * bool(click_keys) + ["user"] * (config.has_sessions and "session" in layout)
            require(needed, {*layout, *joined, *made}, found.names, config, found.name)
            self._check_stated_names(found, layout, joined)
            if "time" not in layout:
                layout.pop("click_time", None)
        self._note_columns(inputs, layouts, keep_unused)
        order = self._read_rows(inputs, layouts, tables)
        if click_keys:
            self._join_clicks(click_keys, is_needed="click" in need)
        names = self.scan().collect_schema().names()
        if any(name.startswith(KEY_PREFIX) for name in names):
            self._store.change(lambda frame: frame.drop(pl.selectors.starts_with(KEY_PREFIX)))
        if not order.in_order:
            self._store.sort_into_pages()
        self.columns = tuple(name for name in dict.fromkeys((*roles.ROLES, *config.listed)) if name in names)

    def _leave_out_deleted(self, carried: list[np.ndarray]) -> None:
        """An export made before a deletion still has the user's rows. `carried` has each source's deletions."""
        if not len(self.deletions) or "user" not in self.columns:
            return
        clock, deleted = "time", self.deletions
        if "time" not in self.columns:  # Row order is time, and a deletion comes before the file that carries it.
            clock, places = roles.ROW, [each.copy() for each in carried]
            for each, source in zip(places, self._sources, strict=True):
                each["time"] = source.first_row - 1
            deleted = deletions.merged(places)
        if len(deleted) and (count := self._store.drop(lambda rows: deletions.is_deleted(rows, clock, deleted))):
            logger.info("Left out %s rows of users who were deleted afterwards.", f"{count:,}")
        if not self._store.rows:
            raise UserError(f"Every row of {self.name} is of a deleted user.")

    def _leave_out_strays(self, cut_off: int | None) -> None:
        if "time" not in self.columns or (start := first_stray(self.scan(), cut_off)) is None:
            return
        row = self.scan().filter(pl.col("time") >= start).select(roles.ROW).head(1).collect().item()
        source = next(source for source in reversed(self._sources) if source.first_row <= row)
        where = f"{source.name}, row {row - source.first_row + 1}, at {iso_time(start)}"
        count = self._store.drop(lambda rows: rows["time"] >= start)
        if not self._store.rows:
            raise UserError(f"Every row is dated far past the model's cut-off, from {where}. Check the log's times.")
        logger.warning("Left out %s rows that are dated far past the rest. The first is %s.", f"{count:,}", where)

    def _note_columns(self, inputs: list[Input], layouts: list[dict[str, str]], keep_unused: bool) -> None:
        self.layout, self.unused = {}, ()
        for found, layout in zip(inputs, layouts, strict=True):
            used = {name: own for name, own in layout.items() if not name.startswith(roles.KEPT_PREFIX)}
            unused = [name for name in found.names if name not in (*used.values(), deletions.COLUMN)]
            self.layout = used | self.layout
            self.unused = tuple(dict.fromkeys((*self.unused, *unused)))
            if keep_unused:
                layout.update({roles.KEPT_PREFIX + name: name for name in unused})

    def _check_stated_names(self, found: Input, layout: dict[str, str], joined: Collection[str]) -> None:
        """A role that the user named must not vanish without a word, though a later log may lack it."""
        if not layout:
            raise no_column("click", found.names, found.name, "None has a known role: name them under [log.columns].")
        for name in (name for name in self.vectors if name not in (*layout, *joined)):
            logger.warning("%s has no column '%s', so only ads that the model knows have a vector.", found.name, name)
        for role, name in self.config.columns.items():
            if name and role not in (*layout, *joined, *(() if "click" in layout else roles.OUTCOME_ROLES)):
                logger.warning("%s has no column '%s', so it is read without `%s`.", found.name, name, role)

    def _read_rows(
        self, inputs: list[Input], layouts: list[dict[str, str]], tables: list[tuple[str, pl.DataFrame]]
    ) -> OrderCheck:
        order, store = OrderCheck(), self._store
        bad_rows = Store(self._memory // 8, self._scratch)
        set_aside = bad_rows.add if self.config.skip_bad_rows else None
        shapes: list[pl.DataFrame] = []
        for found, layout in zip(inputs, layouts, strict=True):
            first_row = store.rows
            for frame in Converter(found, layout, self.config, self._memory, self._vector_sizes).batches(set_aside):
                if frame.is_empty():
                    continue
                frame = self._with_codes(frame, found.name)
                frame = frame.with_columns(pl.int_range(store.rows, store.rows + frame.height).alias(roles.ROW))
                for key, facts in tables:
                    if key not in frame.columns:  # The log has sessions alone, and the table is of users.
                        frame = frame.with_columns(pl.lit(None, pl.String).alias(key))
                    frame = sides.join_facts(frame, key, facts)
                if self.config.has_sessions and "session" in frame.columns:
                    frame = with_session_users(frame)
                if not self.config.clicks or "click" in layout:
                    frame = settle_outcomes(frame)
                store.add(frame := order.marked(frame))
                if not any(frame.schema == shape.schema for shape in shapes):
                    shapes.append(frame.clear())
            self._sources.append(Source(found.name, first_row, store.rows - first_row, found.digest))
        if bad_rows.rows:
            self._write_aside(bad_rows, inputs[0].name)
        if not store.rows:
            raise UserError(f"{self.name} is empty: it has no {'good ' if bad_rows.rows else ''}rows.")
        if len(shapes) > 1:
            shape = pl.concat(shapes, how="diagonal_relaxed")
            defaults = [
                pl.col(name).fill_null(value) for name, value in roles.DEFAULTS.items() if name in shape.columns
            ]
            store.change(lambda frame: pl.concat([shape, frame], how="diagonal_relaxed").with_columns(defaults))
        return order

    def _write_aside(self, bad_rows: Store, name: str) -> None:
        path = Path(self.config.bad_rows_folder) / (Path(name).name.replace(" ", "-") + BAD_ROWS_SUFFIX)
        refuse_overwriting(path, [source.name for source in self._sources])
        write_table(bad_rows.scan(), path)
        self.skipped = bad_rows.rows
        logger.warning("Skipped %d bad rows of %s. They are in %s.", self.skipped, self.name, path)

    def _join_clicks(self, keys: list[str], *, is_needed: bool) -> None:
        assert self.config.clicks
        path, have = self.config.clicks.path, self.scan().collect_schema()
        clicks = sides.read_click_log(self.config.clicks, self.config, self._scratch)
        matched = sides.attribute_clicks(self.scan(), clicks, keys, path)
        matched = matched if "time" in have else matched.drop("click_time", strict=False)
        if matched.height:
            self._store.change(lambda frame: settle_outcomes(sides.join_clicks(frame, matched)))
        elif "click" not in have:
            # The click log is of another period, so these rows' clicks are unknown rather than none.
            problem = f"No click in {path} matches a row of {self.name}"
            if is_needed:
                raise UserError(f"{problem}. Check `path` and `key` under [log.clicks].")
            logger.warning("%s, so it is read without clicks.", problem)
            self._store.change(settle_outcomes)


def open_log(
    source: Any,
    config: LogConfig,
    *,
    need: Collection[str] = (),
    baseline: str | None = None,
    keep: Sequence[str] = (),
    memory: int = 2 << 30,
    keep_unused: bool = False,
    every_row: bool = False,
    cut_off: int | None = None,
    deleted: np.ndarray = deletions.NO_DELETIONS,
    vector_sizes: Mapping[str, int] | None = None,
) -> Log:
    """Read and check a path, folder, glob, URL or table, or a list of them.

    `need` names canonical columns that must be there, `baseline` a column of probabilities, and `keep` columns to
    pass through untouched, as `keep_unused` does for all that have no other use.
    Rows beyond `memory` bytes go to a scratch folder.

    Unless `every_row` is wanted, those that nothing may learn from are left out: rows with stray times, and rows of
    deleted users. `cut_off`, `deleted` and `vector_sizes` are what a model knows of the logs before this one.
    """
    extras = {roles.KEPT_PREFIX + name: name for name in keep} | ({roles.BASELINE: baseline} if baseline else {})
    log = Log(config, memory, vector_sizes or {})
    try:
        with scratch_errors():
            inputs = sides.inputs_of(source, config, log._scratch)
            log._load(inputs, need, extras, keep_unused)
            carried = [deletions.read_deletions(found, memory) for found in inputs]
            log.deletions = deletions.merged([deleted, *carried])
            if not every_row:
                log._leave_out_deleted(carried)
                log._leave_out_strays(cut_off)
            log.rows = log._store.rows
    except BaseException as error:
        log.__exit__()
        if isinstance(error, BadRowError) and not config.skip_bad_rows:
            raise UserError(f"{error} To leave such rows out, set skip_bad_rows = true under [log].") from None
        raise
    return log


def read_table(
    source: Any, config: LogConfig, *, need: Collection[str] = (), wanted: Callable[[str], bool] = bool
) -> pl.DataFrame:
    """A whole table that is no log, such as the ad catalogue, in input order.

    Roles that describe an ad or a user, and listed features, are canonical. Other `wanted` columns are text.
    """

    def choose(layout: dict[str, str], found: Input) -> dict[str, str]:
        layout = {name: own for name, own in layout.items() if name in (*sides.FACT_ROLES, *config.listed, *need)}
        others = {name: "_".join(name.lower().split()) for name in filter(wanted, found.names)}
        others = {own: name for own, name in others.items() if own not in layout.values()}
        return layout | {name: own for own, name in others.items() if name not in (*roles.ROLES, *layout)}

    with _Scratch() as scratch:
        return sides.read_whole(source, config, scratch, need=need, choose=choose)


def side_lookups(config: LogConfig) -> list[tuple[str, pl.DataFrame]]:
    """Each side table as its canonical key column and its canonical rows, one for each key, in the order of joining."""
    with _Scratch() as scratch:
        lookups = [sides.read_side_table(table, config, scratch) for table in config.tables]
    for table, (key, _) in zip(config.tables, lookups, strict=True):
        if key.startswith(KEY_PREFIX):
            raise UserError(f"Requests cannot be joined to {table.path}: '{table.key}' is no role or listed feature.")
    return lookups


def _with_extras(layout: dict[str, str], extras: dict[str, str], found: Input) -> dict[str, str]:
    for column, wanted in extras.items():
        name = find_column(wanted, found.names, found.name) or layout.get(wanted)
        if name is None:
            purpose = "the baseline" if column == roles.BASELINE else "a column to keep"
            raise no_column(wanted, found.names, found.name, f"It was named as {purpose}.")
        layout[column] = name
    return layout
