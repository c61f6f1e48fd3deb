"""From what a user names as her log to the files and tables in it, each giving raw batches."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import polars as pl

from clickwise.errors import UserError
from clickwise.io import streams, tables
from clickwise.io.delimited import Delimited
from clickwise.io.files import File, files_at, reading
from clickwise.io.header import find_header
from clickwise.io.json_lines import JsonLines
from clickwise.schema.config import LogConfig
from clickwise.schema.limits import MAX_COLUMNS
from clickwise.schema.spellings import plain, usual_role

_UNREAD_FORMATS = {
    (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"BZh91", b"\xfd7zXZ", b"7z\xbc\xaf", b"\x04\x22\x4d\x18"): (
        "a workbook or an archive"
    ),
    (b"Obj\x01",): "an Avro file",
    (b"ORC\x0a", b"ORC\x00", b"ORC\x11"): "an ORC file",
    (b"SQLite format 3",): "a database",
    (b"\x80\x04\x95", b"\x80\x05\x95"): "a pickle",
}
_HEAD_MEMORY = 64 << 20


@dataclass(frozen=True)
class Input:
    """One file or table. `batches(columns, memory)` gives at least those columns, in pieces that suit `memory`."""

    name: str
    names: list[str]
    batches: Callable[[Sequence[str], int], Iterator[pl.DataFrame]]
    digest: Callable[[], str]
    file: File | None = None
    scan: pl.LazyFrame | None = None  # If any of its rows can be read without those before.
    is_text: bool = False
    is_report: bool = False  # An ad platform's, as it was downloaded.

    def __post_init__(self) -> None:
        if len(self.names) > MAX_COLUMNS:
            raise UserError(f"{self.name} has more than the limit of {MAX_COLUMNS:,} columns.")

    def part(self, rows: range) -> Input:
        assert self.scan is not None
        return _from_scan(self.name, self.scan.slice(rows.start, len(rows)))

    def head(self, columns: Sequence[str]) -> pl.DataFrame:
        """Its first few thousand rows."""
        return next(self.batches(columns, _HEAD_MEMORY), pl.DataFrame(schema=dict.fromkeys(columns, pl.String)))


def find_inputs(source: Any, config: LogConfig) -> list[Input]:
    """The inputs in `source` that have any columns."""
    stated = set(map(plain, (*config.columns.values(), *config.listed, *config.header))) - {""}
    inputs, seen = [], set()
    for item in source if isinstance(source, list | tuple) else [source]:
        if not isinstance(item, str | os.PathLike | File):
            inputs.append(_from_scan("the table", tables.scan_table(item), seekable=not isinstance(item, pl.LazyFrame)))
            continue
        for file in [item] if isinstance(item, File) else files_at(item):
            if file.location in seen:
                raise UserError(f"{file.name} is named twice, so its rows would count twice.")
            seen.add(file.location)
            inputs.append(_from_file(file, config, lambda name: plain(name) in stated or bool(usual_role(name))))
    if not any(found.names for found in inputs):
        raise UserError(f"{inputs[0].name} is empty." if inputs else "No log was given.")
    return [found for found in inputs if found.names]


def _from_file(file: File, config: LogConfig, known: Callable[[str], bool]) -> Input:
    with streams.inflated(file) as stream:
        head = stream.read(streams.HEAD_BYTES)
    for kind in (kind for magic, kind in _UNREAD_FORMATS.items() if head.startswith(magic)):
        raise UserError(f"{file.name} is {kind}. Save it as CSV or Parquet; gzip and zstd are read too.")
    if head.startswith((b"PAR1", b"ARROW1")):
        with reading(file.name):
            is_arrow = head.startswith(b"ARROW1")
            scan = pl.scan_ipc(file.location, glob=False) if is_arrow else tables.scan_parquet(file, config.time_zone)
            scan = scan.with_columns(**_partitions(file, scan.collect_schema().names()))
        return replace(_from_scan(file.name, scan), digest=file.digest, file=file)
    text = streams.Text(file, head, config.encoding)
    if re.match(r"\s*\[\s*\{", text.head):
        raise UserError(f"{file.name} is one JSON array. Save it as JSON Lines, with one object on each line.")
    is_json = re.match(r'\s*(?:(?:#|//|`).*\s*)?\{\s*["}]', text.head)
    rows = JsonLines(text) if is_json else Delimited(text, find_header(text, config, known))
    partitions = _partitions(file, rows.names) if rows.names else {}

    def batches(columns: Sequence[str], memory: int) -> Iterator[pl.DataFrame]:
        own = [name for name in columns if name not in partitions]
        with reading(file.name):
            for frame in rows.batches(own, min(max(memory // 64, 1), 16 << 20)):
                yield frame.with_columns(**partitions)

    return Input(file.name, [*rows.names, *partitions], batches, file.digest, file, None, True, rows.is_report)


def _partitions(file: File, names: Sequence[str]) -> dict[str, pl.Expr]:
    """A column of the file itself wins."""
    own = set(map(plain, names))
    return {name: pl.lit(value, pl.String) for name, value in file.partitions if plain(name) not in own}


def _from_scan(name: str, scan: pl.LazyFrame, *, seekable: bool = True) -> Input:
    with reading(name):
        flat, names = tables.flattened(scan)

    def batches(columns: Sequence[str], memory: int) -> Iterator[pl.DataFrame]:
        with reading(name):
            yield from tables.batches_of(flat, columns, memory, seekable=seekable)

    return Input(name, names, batches, partial(tables.table_digest, scan), scan=scan if seekable else None)
