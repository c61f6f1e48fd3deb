"""A text file as blocks of whole lines in UTF-8, however it is compressed and encoded."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from clickwise.errors import UserError
from clickwise.schema.limits import MAX_LINE_BYTES

HEAD_BYTES = 1 << 18
LINES_IN_A_QUOTED_FIELD = 1_000


@contextmanager
def _inflated(path: Path, name: str) -> Iterator[Any]:
    try:
        with path.open("rb") as file:
            magic = file.peek(4)[:4]
            if magic.startswith(b"\x1f\x8b"):
                yield gzip.GzipFile(fileobj=file)
            elif magic == b"\x28\xb5\x2f\xfd":
                import pyarrow

                yield io.BufferedReader(pyarrow.CompressedInputStream(file, "zstd"))
            else:
                yield file
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"Cannot read {name}: {getattr(error, 'strerror', None) or error}.") from error


def blocks(path: Path, name: str, encoding: str, size: int, *, quoted: bool = False) -> Iterator[bytes]:
    """Blocks of about `size` bytes. With `quoted`, none ends inside a quoted field."""
    with _inflated(path, name) as file:
        head = file.read(HEAD_BYTES)
    encoding = "utf-8" if _is_plainly_utf8(head, encoding) else codecs.lookup(encoding).name
    if encoding == "utf-8" and (head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or head[1:4:2] == b"\0\0"):
        raise UserError(f'{name} is not UTF-8. It looks like UTF-16: set encoding = "utf-16" under [log].')
    with _inflated(path, name) as file:
        stream: IO[Any] = file
        if encoding != "utf-8" or (b"\r" in head and b"\n" not in head):
            stream = io.TextIOWrapper(file, encoding)
        try:
            block = _read(stream, name, size, quoted).removeprefix(codecs.BOM_UTF8)
            while block:
                yield block
                block = _read(stream, name, size, quoted)
        except UnicodeError as error:
            raise UserError(f"{name} is not in {encoding}. Set `encoding` under [log] to what it is.") from error


def decoded(block: bytes, name: str, first_line: int) -> str:
    try:
        return block.decode()
    except UnicodeDecodeError as error:
        line = first_line + block.count(b"\n", 0, error.start)
        raise UserError(
            f"{name}, line {line}: the text is not UTF-8. Set `encoding` under [log], such as "
            'encoding = "cp1252" for a Western spreadsheet, or save the file as UTF-8.'
        ) from error


def _is_plainly_utf8(head: bytes, stated: str) -> bool:
    """A model reads later logs with the settings of its first, and our own exports are always UTF-8."""
    is_utf8 = b"\0" not in head and "\ufffd" not in head.decode(errors="replace")[:-1]
    return is_utf8 and (not head.isascii() or "a".encode(stated) != b"a")


def _read(stream: IO[Any], name: str, size: int, quoted: bool) -> bytes:
    def as_bytes(piece: str | bytes) -> bytes:
        return piece.encode() if isinstance(piece, str) else piece

    def next_line() -> bytes:
        line = as_bytes(stream.readline(MAX_LINE_BYTES))
        if len(line) >= MAX_LINE_BYTES:
            raise UserError(f"{name} has a line longer than the limit of {MAX_LINE_BYTES >> 20} MB.")
        return line

    pieces = [as_bytes(stream.read(size)), next_line()]
    quotes = sum(piece.count(b'"') for piece in pieces if b'"' in piece) if quoted else 0
    while quotes % 2 and pieces[-1] and len(pieces) < LINES_IN_A_QUOTED_FIELD:
        pieces.append(next_line())
        quotes += pieces[-1].count(b'"')
    return b"".join(pieces) if pieces[1] else pieces[0]
