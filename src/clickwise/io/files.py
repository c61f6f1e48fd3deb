"""The files that a path, a folder, a glob or a URL stands for. Local folders and S3 follow the same rules."""

import glob
import io
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

import polars as pl
import xxhash

from clickwise.errors import UserError
from clickwise.system.progress import logger
from clickwise.system.settings import suggestion

BAD_ROWS_SUFFIX = ".bad-rows.csv"
_HIDDEN = re.compile(r"[.~]|_[^=]*$")
_NOT_A_LOG = re.compile(
    rf"(?i)^((readme|licen[cs]e)(\.txt)?|(.*[-_.])?manifest|thumbs\.db)$|({re.escape(BAD_ROWS_SUFFIX)}|_\$folder\$)$"
    r"|\.(md|rst|html?|pdf|png|jpe?g|svg|toml|ya?ml|ini|cfg|py|ipynb|sql|sh|crc|md5|sha\d*|metadata|done|lock)$"
)
_UNFINISHED_OR_OLD = re.compile(r"(?i)(~|\.(bak|orig|old|te?mp|part|partial|inprogress|crdownload|_copying_))$")
_HOLDS_ROWS = re.compile(r"(?i)[^.].*\.(csv|tsv|jsonl|parquet)")
_COMPRESSED = re.compile(r"(?i)\.(gz|zstd?)$")
_COPY = re.compile(r"(?i)( \(\d+\)|( -)? copy)(?=\.[^/]*$)")
_TABLE_LOGS = {"_delta_log": "a Delta", ".hoodie": "a Hudi"}


@dataclass(frozen=True)
class File:
    name: str  # For messages, so without a signed URL's query.
    location: str  # An absolute path or a URL.
    partitions: tuple[tuple[str, str | None], ...] = ()  # From folders such as `country=DE`.

    @contextmanager
    def open(self) -> Iterator[Any]:
        with reading(self.name), _opened(self.location) as stream:
            yield stream

    def digest(self) -> str:
        digest = xxhash.xxh3_128()
        with self.open() as stream:
            while piece := stream.read(1 << 20):
                digest.update(piece)
        return digest.hexdigest()


@contextmanager
def reading(name: str) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, EOFError) as error:
        reason = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise UserError(f"Cannot read {name}: {reason.rstrip('.')}.") from error


def files_at(source: str | os.PathLike[str]) -> list[File]:
    """In the order of their names, with day2 before day10, for without `time` the order of files is time."""
    source = os.path.expanduser(os.fspath(source).removeprefix("file://"))
    if source.startswith(("http://", "https://")):
        return [File(source.partition("?")[0], source)]
    if os.path.isfile(source):
        return [_file(source, source)]
    if os.path.exists(source) and not os.path.isdir(source):
        raise UserError(f"{source} is not a regular file. Save the log to a file first.")
    with reading(source):
        files = sorted(set(_Listing(source).files()), key=lambda file: _natural(file.name))
    _refuse_copies(files)
    return files


class _Listing:
    def __init__(self, source: str) -> None:
        self._source = source
        self._store, self._path = _file_system(source)
        self._scheme = source[: source.index("://") + 3] if "://" in source else ""

    def files(self) -> list[File]:
        parts = self._path.split("/")
        is_literal = not self._scheme and os.path.isdir(self._path)
        fixed = next((at for at, part in enumerate(parts) if glob.has_magic(part) and not is_literal), len(parts))
        root = "/".join(parts[:fixed]) or "/"
        if fixed == len(parts) and self._store.get_file_info(root).is_file:
            return [_file(self._scheme + root, self._scheme + root)]
        self._refuse_table(root)
        if paths := list(self._matches(root, parts[fixed:])):
            return [_file(self._scheme + os.path.normpath(path), self._scheme + root) for path in paths]
        if self._is_folder(self._path):
            raise UserError(f"The folder {self._source} holds no CSV, TSV, JSON Lines or Parquet file.")
        beside = [entry.base_name for entry in self._entries(os.path.dirname(root) or root)]
        raise UserError(f"There is no file {self._source}.{suggestion(parts[-1], beside)}")

    def _matches(self, folder: str, pattern: Sequence[str]) -> Iterator[str]:
        """A folder that matches stands for all that is under it."""
        first, *rest = pattern or ["*"]
        if first == "**":
            yield from self._matches(folder, rest)
            if not rest:
                return
        entries = self._entries(folder)
        self._refuse_table_log(folder, {entry.base_name for entry in entries})
        for entry in (entry for entry in entries if fnmatchcase(entry.base_name, first)):
            is_named = entry.base_name == first
            if not entry.is_file and (is_named or not _HIDDEN.match(entry.base_name)):
                yield from self._matches(entry.path, pattern if first == "**" else rest)
            elif entry.is_file and not rest and (is_named or _is_log(entry.base_name, self._scheme + entry.path)):
                yield entry.path

    def _entries(self, folder: str) -> list[Any]:
        from pyarrow.fs import FileSelector

        return self._store.get_file_info(FileSelector(folder)) if self._is_folder(folder) else []

    def _is_folder(self, path: str) -> bool:
        return bool(self._store.get_file_info(path).type.name == "Directory")

    def _refuse_table(self, root: str) -> None:
        """The table's log lies above a partition, and Iceberg's beside its data."""
        top = re.sub(r"(/[^/]*=[^/]*)*$", "", root)
        self._refuse_table_log(top, {name for name in _TABLE_LOGS if top != root and self._is_folder(f"{top}/{name}")})
        if top.endswith("/data"):
            self._refuse_table_log(top.removesuffix("/data"), {"metadata"})

    def _refuse_table_log(self, folder: str, names: set[str]) -> None:
        kinds = [kind for name, kind in _TABLE_LOGS.items() if name in names]
        if "metadata" in names and any(".metadata.json" in each.path for each in self._entries(f"{folder}/metadata")):
            kinds.append("an Iceberg")
        if kinds:
            raise UserError(
                f"{self._scheme}{os.path.normpath(folder)} is {kinds[0]} table, whose files may hold a row twice, or "
                "rows that were deleted. Export it to Parquet, or in Python give the table itself, as "
                "`polars.scan_delta` or `polars.scan_iceberg` opens it."
            )


def _is_log(name: str, path: str) -> bool:
    if _UNFINISHED_OR_OLD.search(name) or (_HIDDEN.match(name) and _HOLDS_ROWS.match(name)):
        logger.warning("Passed over %s, by its name. To read it, name it by itself.", os.path.normpath(path))
        return False
    return not (_HIDDEN.match(name) or _NOT_A_LOG.search(name))


def _file(path: str, root: str) -> File:
    """Its partitions are the folders under `root`, and those that `root` ends in."""
    folder = os.path.dirname(path)
    top = re.sub(r"((^|/)[^/]*=[^/]*)*$", "", folder if path == root else os.path.normpath(root))
    pairs = (map(unquote, part.split("=", 1)) for part in folder.removeprefix(top).split("/") if "=" in part[1:])
    partitions = {key: None if value in ("", "__HIVE_DEFAULT_PARTITION__") else value for key, value in pairs}
    return File(path, path if "://" in path else os.path.realpath(path), tuple(partitions.items()))


def _refuse_copies(files: list[File]) -> None:
    by_name = {file.name: file for file in files}
    for file in files:
        packed, copied = (by_name.get(mark.sub("", file.name), file) for mark in (_COMPRESSED, _COPY))
        if packed is not file or (copied is not file and copied.digest() == file.digest()):
            original = copied if packed is file else packed
            raise UserError(f"{file.name} is a copy of {original.name}, so its rows would count twice. Move one away.")


def _natural(name: str) -> list[Any]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", name))]


def _file_system(location: str) -> tuple[Any, str]:
    from pyarrow import fs

    scheme, is_remote, path = location.partition("://")
    if not is_remote:
        return fs.LocalFileSystem(), Path(location).as_posix() if os.path.isabs(location) else f"./{Path(location)}"
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    if scheme == "s3" and endpoint:
        return fs.S3FileSystem(endpoint_override=endpoint), path.rstrip("/")
    try:
        return fs.FileSystem.from_uri(f"{scheme}://{path.partition('/')[0]}")[0], path.rstrip("/")
    except ValueError as error:
        raise UserError(f"Cannot read {location}: {error}.") from error


def _opened(location: str) -> IO[bytes]:
    if location.startswith(("http://", "https://")):
        from urllib.request import urlopen

        return urlopen(location, timeout=60)
    if "://" not in location:
        return open(location, "rb")
    store, path = _file_system(location)
    return io.BufferedReader(store.open_input_stream(path, compression=None), 1 << 20)
