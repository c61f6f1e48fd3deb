"""Filling a page's gaps from the ad catalogue and the side tables, which follow their files."""

import glob
import os
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl

from clickwise.api.model import Model
from clickwise.errors import UserError
from clickwise.io.reader import side_lookups
from clickwise.io.vectors import check_sizes
from clickwise.models.conversions.learner import CONVERSIONS, usual_sale
from clickwise.retrieval.catalogue import Catalogue
from clickwise.retrieval.cells import Columns
from clickwise.retrieval.directory import terms_as_sent
from clickwise.schema.money import NO_BUDGET
from clickwise.schema.roles import SESSION_MARK
from clickwise.serving.arrivals import named_ids
from clickwise.serving.journal.entries import CELL_END, Page
from clickwise.serving.parser import merged
from clickwise.serving.schemas import Kind
from clickwise.system.progress import logger

AUCTION_ROLES = ("ad", "campaign", "advertiser", "placement", "bid")
BLOCK = 4096  # Rows converted at a time, so that a reload never holds the interpreter for long.


def gaps_in(page: Page, fields: Iterable[str]) -> list[str]:
    """Those of these fields that some ad lacks."""
    whole, shared, texts = page.whole, page.shared, page.texts
    return [
        field
        for field in fields
        if field not in whole
        and field not in shared
        and (
            "\0\0" in f"\0{texts[field]}\0"
            if field in texts
            else None in (page.numbers.get(field) or page.vectors.get(field, (None,)))
        )
    ]


def fill(page: Page, columns: Columns, kinds: Mapping[str, Kind]) -> None:
    """Give each ad the canonical values that it lacks. A value in the page wins, for it is what was shown."""
    for field, found in columns.items():
        if field in page.shared:
            continue
        if kinds[field] == "number":
            if found.count(None) < len(found):
                page.numbers[field] = merged(page.numbers.get(field), found)
        elif kinds[field] == "vector":
            page.fill_vectors(field, found)
        elif field in page.texts:
            page.texts[field] = CELL_END.join([a or b for a, b in zip(page.cells(field), found, strict=True)])
        elif any(found):
            page.texts[field] = CELL_END.join(found)
            if all(found):
                page.whole[field] = found


class SideTable:
    def __init__(self, key: str, frame: pl.DataFrame) -> None:
        self.key, self.fields = key, tuple(name for name in frame.columns if name != key)
        frame = frame.with_columns(pl.selectors.string().exclude(key).fill_null(""))
        self._blank = tuple("" if frame.schema[field] == pl.String else None for field in self.fields)
        self._rows: dict[Any, tuple[Any, ...]] = {}
        for block in frame.iter_slices(BLOCK):
            self._rows.update(zip(block[key].to_list(), block.drop(key).rows(), strict=False))

    def fill(self, page: Page, kinds: Mapping[str, Kind], but: Container[str]) -> None:
        if gaps := gaps_in(page, [field for field in self.fields if field not in page.looked_up and field not in but]):
            rows = [self._rows.get(key, self._blank) for key in page.numbers.get(self.key) or page.cells(self.key)]
            columns = zip(self.fields, zip(*rows, strict=True), strict=False)
            fill(page, {field: column for field, column in columns if field in gaps}, kinds)


class Watched[T]:
    """What `build` makes of some files, made again when they change. A bad file leaves the last good `value`."""

    def __init__(self, paths: Sequence[str], build: Callable[[], T]) -> None:
        self._paths, self._build = paths, build
        self._built = self._last_seen = self._stamps()
        self.value, self.is_stale = build(), False

    def refresh(self) -> None:
        """A change is taken once two calls in a row have seen it, so that a file is not read while it is written."""
        stamps, before = self._stamps(), self._last_seen
        self._last_seen = stamps
        if stamps == self._built or stamps != before:
            return
        self._built = stamps
        try:
            value = self._build()
        except UserError as error:
            self.is_stale = True
            logger.warning("%s The last good version stays in use.", error)
            return
        if self._stamps() == stamps:
            self.value, self.is_stale = value, False
            logger.info("Reloaded %s.", ", ".join(self._paths))

    def _stamps(self) -> list[tuple[Any, ...]]:
        stamps: list[tuple[Any, ...]] = []
        for path in self._paths:
            for match in map(Path, [path] if os.path.exists(path) else sorted(glob.glob(path))):
                try:
                    files = sorted(match.rglob("*")) if match.is_dir() else [match]
                    stamps += [(file, (stat := file.stat()).st_mtime_ns, stat.st_size, stat.st_ino) for file in files]
                except OSError:
                    stamps.append((match,))
        return stamps


class Lookups:
    def __init__(self, model: Model, kinds: Mapping[str, Kind], ads: Any, languages: Sequence[str]) -> None:
        config, self._kinds = model.config.log, kinds
        sizes, self._has_sessions = model.layout.vector_sizes, config.has_sessions
        # They are large, and only an ad's is kept apart from the pages, so each fold looks them up again.
        self._unjournalled = [field for field, each in model.layout.vectors.items() if not each.of_ad]

        def read_tables() -> list[SideTable]:
            tables = side_lookups(config)
            for table, (_, frame) in zip(config.tables, tables, strict=True):
                check_sizes(frame, sizes, table.path)
            return [SideTable(*table) for table in tables]

        self._tables = Watched([table.path for table in config.tables], read_tables)
        sale = usual_sale(model.state.get(CONVERSIONS))
        paths = [ads] if isinstance(ads, str) else []
        self.catalogue = Watched(
            paths, lambda: None if ads is None else Catalogue(ads, config, model.matching, sizes, languages, sale)
        )
        self._needed = {*model.layout.fields, *sizes, *AUCTION_ROLES, *(table.key for table in self._tables.value)}

    @property
    def is_stale(self) -> bool:
        return self.catalogue.is_stale or self._tables.is_stale

    def refresh(self) -> None:
        self.catalogue.refresh()
        self._tables.refresh()

    def complete(self, pages: Sequence[Page], *, to_journal: bool = False) -> None:
        """By default only as far as scoring and the auction need. The journal wants all that is known."""
        if (catalogue := self.catalogue.value) is not None:
            wanted = self._kinds if to_journal else self._needed
            lacking = []
            for page in pages:
                if gaps := [field for field in gaps_in(page, catalogue.fields) if field in wanted]:
                    lacking.append((page, gaps))
            if lacking:
                self._fill_from(catalogue, lacking)
        for page in pages:
            self.join_tables(page, self._unjournalled if to_journal else ())

    def _fill_from(self, catalogue: Catalogue, lacking: list[tuple[Page, list[str]]]) -> None:
        rows, stop = catalogue.rows_of([ad for page, _ in lacking for ad in page.cells("ad")]), 0
        columns = catalogue.columns(rows, {field for _, gaps in lacking for field in gaps})
        for page, gaps in lacking:
            start, stop = stop, stop + page.count
            fill(page, {field: columns[field][start:stop] for field in gaps}, self._kinds)

    def add_budgets(self, pages: Sequence[Page]) -> None:
        if pages and (catalogue := self.catalogue.value) is not None and catalogue.has_budgets:
            budgets = iter(terms_as_sent(catalogue.directory, named_ids(pages))["budget"].tolist())
            for page in pages:
                own = list(islice(budgets, page.count))
                page.budgets = own if max(own) != NO_BUDGET else None

    def join_tables(self, page: Page, but: Container[str] = ()) -> None:
        """Each field is looked up once, so that a page in the journal stays the same when a table changes."""
        if tables := self._tables.value:
            for table in tables:
                table.fill(page, self._kinds, but)
            page.looked_up = tuple(field for table in tables for field in table.fields if field not in but)
        if self._has_sessions and "session" in page.shared and "user" not in page.shared and "user" not in page.texts:
            page.shared["user"] = SESSION_MARK + page.shared["session"]
