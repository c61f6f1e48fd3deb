"""From what a user names as her log to the files and tables in it, each giving raw batches."""

import glob
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
import xxhash

from clickwise.errors import UserError
from clickwise.io import streams
from clickwise.io.delimited import Delimited, open_delimited
from clickwise.io.json_lines import JsonLines
from clickwise.schema.config import FileConfig
from clickwise.schema.limits import MAX_COLUMNS
from clickwise.schema.values import plain_text
from clickwise.system.settings import suggestion

BAD_ROWS_SUFFIX = ".bad-rows.csv"
_LOG_FILE = re.compile(r"(?i)(\.(csv|tsv|txt|log|jsonl?|ndjson|parquet|pq|arrow|feather)|^part-[^.]*)(\.(gz|zstd?))?$")
_NOT_A_LOG = re.compile(rf"(?i)^[._]|^(readme|licen[cs]e)|{re.escape(BAD_ROWS_SUFFIX)}$")
_ROWS_TO_MEASURE = 256  # A list's cell may be a vector of kilobytes.
_UNREAD_FORMATS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"BZh91", b"\xfd7zXZ")


@dataclass(frozen=True)
class Input:
    """One file or table. `batches(columns, memory)` gives at least those columns, in pieces that suit `memory`."""

    name: str
    names: list[str]
    batches: Callable[[Sequence[str], int], Iterator[pl.DataFrame]]
    digest: Callable[[], str]
    is_file: bool = True
    location: str | None = None  # The path or URL that gives just this input.
    scan: pl.LazyFrame | None = None  # If any of its rows can be read without those before.

    def __post_init__(self) -> None:
        if len(self.names) > MAX_COLUMNS:
            raise UserError(f"{self.name} has more than the limit of {MAX_COLUMNS:,} columns.")

    def part(self, rows: range) -> "Input":
        assert self.scan is not None
        return _from_scan(self.name, self.scan.slice(rows.start, len(rows)), None, seekable=True)


def find_inputs(
    source: Any, config: FileConfig, known: Callable[[str], bool], scratch: Callable[[], Path]
) -> list[Input]:
    """`known` says if a column name means something to us, and `scratch` gives a folder for downloads."""
    inputs, seen = [], set()
    for item in source if isinstance(source, list | tuple) else [source]:
        if not isinstance(item, str | os.PathLike):
            inputs.append(_from_table(item))
        elif "://" in str(item):
            inputs += _from_url(str(item), config, known, scratch)
        else:
            for path in files_at(Path(item).expanduser()):
                if path.resolve() in seen:
                    raise UserError(f"{path} is named twice, so its rows would count twice.")
                seen.add(path.resolve())
                inputs.append(replace(_from_file(path, str(path), config, known), location=str(path.resolve())))
    if not inputs:
        raise UserError("No log was given.")
    return inputs


def files_at(path: Path) -> list[Path]:
    """The files that a file, a folder or a glob stands for."""
    if os.path.isfile(path):
        return [path]
    if os.path.isdir(path):
        inside = (file for file in path.rglob("*") if file.is_file() and _LOG_FILE.search(file.name))
        found = [file for file in inside if not any(map(_NOT_A_LOG.search, file.relative_to(path).parts))]
        if not found:
            raise UserError(f"The folder {path} holds no CSV, TSV, JSON Lines or Parquet file.")
        return sorted(found, key=_natural)
    if os.path.exists(path):
        raise UserError(f"{path} is not a regular file. Save the log to a file first.")
    matches = [Path(match) for match in glob.glob(str(path), recursive=True) if not _NOT_A_LOG.search(Path(match).name)]
    if not matches:
        beside = os.listdir(path.parent) if os.access(path.parent, os.R_OK) and path.parent.is_dir() else []
        raise UserError(f"There is no file {path}.{suggestion(path.name, beside)}")
    return list(dict.fromkeys(file for match in sorted(matches, key=_natural) for file in files_at(match)))


def _natural(path: Path | str) -> list[Any]:
    """Sorts day2 before day10, for without `time` the order of files is time."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", str(path)))]


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, OSError) as error:
        reason = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise UserError(f"Cannot read {name}: {reason.rstrip('.')}.") from error


def _from_file(path: Path, name: str, config: FileConfig, known: Callable[[str], bool]) -> Input:
    digest = partial(_file_digest, path)
    with _reading(name), path.open("rb") as file:
        magic = file.read(6)
    if magic.startswith(b"PAR1"):
        return _from_scan(name, pl.scan_parquet(path, glob=False), digest, seekable=True)
    if magic == b"ARROW1":
        return _from_scan(name, pl.scan_ipc(path, glob=False), digest, seekable=True)
    if magic.startswith(_UNREAD_FORMATS):
        raise UserError(f"{name} is a workbook or an archive. Save it as CSV or Parquet; gzip and zstd are read too.")
    head = next(streams.blocks(path, name, config.encoding, streams.HEAD_BYTES), b"")
    if re.match(rb"\s*\[\s*\{", head):
        raise UserError(f"{name} is one JSON array. Save it as JSON Lines, with one object on each line.")
    text: JsonLines | Delimited
    if re.match(rb'\s*(?:(?:#|//|`).*\s*)?\{\s*["}]', head):
        text = JsonLines(path, name, config.encoding)
    else:
        text = open_delimited(path, name, head, config, known)

    def batches(_: Sequence[str], memory: int) -> Iterator[pl.DataFrame]:
        with _reading(name):
            yield from text.batches(min(max(memory // 64, 1), 16 << 20))

    return Input(name, text.names, batches, digest)


def _from_scan(name: str, scan: pl.LazyFrame, digest: Callable[[], str] | None, *, seekable: bool) -> Input:
    def batches(columns: Sequence[str], memory: int) -> Iterator[pl.DataFrame]:
        chosen = scan.select(pl.selectors.by_name(columns))
        with _reading(name):
            lists = chosen.select(pl.selectors.list() | pl.selectors.array()).head(_ROWS_TO_MEASURE).collect()
            row_bytes = 256 * len(columns) + 16 * int(lists.estimated_size()) // max(lists.height, 1)
            rows = max(memory // row_bytes, 1)
            if seekable:  # Slices are read on demand, whereas a stream reads far ahead.
                starts = range(0, scan.select(pl.len()).collect().item(), rows)
                frames: Iterator[pl.DataFrame] = (chosen.slice(start, rows).collect() for start in starts)
            else:
                frames = iter(chosen.collect_batches(chunk_size=rows))
            for frame in frames:
                yield frame.with_columns((pl.selectors.categorical() | pl.selectors.enum()).cast(pl.String))

    with _reading(name):
        names = scan.collect_schema().names()
    return Input(
        name, names, batches, digest or partial(_table_digest, scan), bool(digest), scan=scan if seekable else None
    )


def _from_table(table: Any) -> Input:
    name = "the table"
    if isinstance(table, pl.LazyFrame):
        return _from_scan(name, table, None, seekable=False)
    if type(table).__module__.partition(".")[0] == "pandas" and hasattr(table, "columns"):
        table = _from_pandas(table)
    elif hasattr(table, "__arrow_c_stream__"):
        table = pl.DataFrame(table)
    else:
        raise UserError(f"A log is a path, or a Polars, pandas or Arrow table, not {type(table).__name__}.")
    return _from_scan(name, table.lazy(), None, seekable=True)


def _from_pandas(table: Any) -> pl.DataFrame:
    import pyarrow

    if any(name is not None and name not in table.columns for name in table.index.names):
        table = table.reset_index()
    if table.columns.has_duplicates:
        raise UserError(f"The table has two columns named '{table.columns[table.columns.duplicated()][0]}'.")
    columns = {}
    for name, values in table.items():
        try:
            columns[str(name)] = pl.Series(pyarrow.array(values, from_pandas=True))
        except (pyarrow.ArrowException, OverflowError, TypeError):  # Objects of several types, such as 42 and "a7".
            texts = [None if gap else plain_text(value) for value, gap in zip(values, values.isna(), strict=True)]
            columns[str(name)] = pl.Series(texts, dtype=pl.String)
    return pl.DataFrame(columns)


def _from_url(url: str, config: FileConfig, known: Callable[[str], bool], scratch: Callable[[], Path]) -> list[Input]:
    name = url.partition("?")[0]  # A signed URL's query is a secret.
    if name.endswith((".parquet", ".pq", "/")):
        return [replace(_from_scan(name, pl.scan_parquet(url), None, seekable=True), location=url)]
    # Text is copied to disk, so that it meets the same checks as a local file.
    copies: dict[str, Path] = {}
    with _reading(name):
        for batch in pl.scan_lines(url, include_file_paths="file").collect_batches():
            for (file,), lines in batch.group_by("file", maintain_order=True):
                copy = copies.setdefault(str(file), scratch() / xxhash.xxh3_64_hexdigest(f"{url}{file}".encode()))
                with copy.open("ab") as output:
                    lines.select("line").write_csv(output, include_header=False, quote_style="never")
    if not copies:
        raise UserError(f"There is nothing to read at {name}.")
    return [_from_file(copies[file], file.partition("?")[0], config, known) for file in sorted(copies, key=_natural)]


def _file_digest(path: Path) -> str:
    digest = xxhash.xxh3_128()
    with _reading(str(path)), path.open("rb") as file:
        while piece := file.read(1 << 20):
            digest.update(piece)
    return digest.hexdigest()


def _table_digest(table: pl.LazyFrame) -> str:
    """A digest of the table as JSON Lines, which does not depend on its layout in memory."""
    digest = xxhash.xxh3_128()
    for batch in table.select(~(pl.selectors.binary() | pl.selectors.object())).collect_batches():
        digest.update(batch.write_ndjson().encode())
    return digest.hexdigest()
