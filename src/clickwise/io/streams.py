"""A text file as blocks of whole lines in UTF-8, however it is compressed and encoded."""

import codecs
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from compression import zstd
from contextlib import contextmanager
from typing import IO, Any

from clickwise.errors import UserError
from clickwise.io.faults import UNDECODED
from clickwise.io.files import File
from clickwise.schema.limits import MAX_LINE_BYTES

HEAD_BYTES = 1 << 18
LINES_IN_A_QUOTED_FIELD = 1_000
# As Spark writes. In a standard file, a quote after a backslash is doubled or ends its field.
_ESCAPED_QUOTE = re.compile(rb'\\"[^",;|\t\r\n]')
# Bytes that are no text get a mark, and are a fault only in a column that is used.
_MARKING = "clickwise.mark"
codecs.register_error(_MARKING, lambda error: (UNDECODED, error.end))


@contextmanager
def inflated(file: File) -> Iterator[Any]:
    with file.open() as stream:
        magic = stream.peek(4)[:4]
        unpack = gzip.open if magic.startswith(b"\x1f\x8b") else zstd.open if magic == b"\x28\xb5\x2f\xfd" else None
        try:
            yield unpack(stream) if unpack else stream
        except (zlib.error, zstd.ZstdError) as error:
            raise OSError(error) from error


class Text:
    def __init__(self, file: File, head: bytes, stated_encoding: str) -> None:
        self.file = file
        self._encoding: str = json.detect_encoding(head)
        # A model reads later logs with the settings of its first, and our own exports are always UTF-8.
        is_utf8 = b"\0" not in head and "\ufffd" not in head.decode(errors="replace")[:-1]
        if self._encoding == "utf-8" and not (is_utf8 and (not head.isascii() or "a".encode(stated_encoding) != b"a")):
            self._encoding = codecs.lookup(stated_encoding).name
        self._is_as_stored = self._encoding in ("utf-8", "utf-8-sig") and (b"\n" in head or b"\r" not in head)
        self.head = next(self.blocks(HEAD_BYTES), b"").decode().replace("\r\n", "\n")

    def blocks(self, size: int, *, quoted: bool = False) -> Iterator[bytes]:
        """Blocks of about `size` bytes. With `quoted`, none ends inside a quoted field."""
        with inflated(self.file) as stored:
            stream = stored if self._is_as_stored else io.TextIOWrapper(stored, self._encoding, _MARKING)
            while block := self._read(stream, size, quoted).removeprefix(codecs.BOM_UTF8):
                yield block if block.isascii() else block.decode(errors=_MARKING).encode()

    def _read(self, stream: IO[Any], size: int, quoted: bool) -> bytes:
        def as_bytes(piece: str | bytes) -> bytes:
            return piece.encode() if isinstance(piece, str) else piece

        def next_line() -> bytes:
            if len(line := as_bytes(stream.readline(MAX_LINE_BYTES))) >= MAX_LINE_BYTES:
                raise UserError(f"{self.file.name} has a line longer than the limit of {MAX_LINE_BYTES >> 20} MB.")
            return line

        pieces = [as_bytes(stream.read(size)) + next_line()]
        escapes = quoted and b"\\" in pieces[0] and bool(_ESCAPED_QUOTE.search(pieces[0]))
        quotes = _quotes(pieces[0], escapes) if quoted else 0
        while quotes % 2 and pieces[-1] and len(pieces) < LINES_IN_A_QUOTED_FIELD:
            pieces.append(next_line())
            quotes += _quotes(pieces[-1], escapes)
        return b"".join(pieces)


def _quotes(text: bytes, escapes: bool) -> int:
    return text.count(b'"') - (text.count(b'\\"') if escapes else 0) if b'"' in text else 0
