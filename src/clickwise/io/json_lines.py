"""JSON Lines, with every value read as text, so that no id passes through a float."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from clickwise.errors import UserError
from clickwise.io import streams
from clickwise.io.faults import LINE, MALFORMED, RECORD
from clickwise.schema.limits import MAX_COLUMNS

_SURVEY_BYTES = 8 << 20


class JsonLines:
    def __init__(self, path: Path, name: str, encoding: str) -> None:
        self._file = path, name, encoding
        # A key may first appear on the last line, so the whole file is searched for keys.
        keys: dict[str, None] = {}
        for block in streams.blocks(*self._file, _SURVEY_BYTES):
            try:
                keys |= dict.fromkeys(pl.scan_ndjson(block, infer_schema_length=None).collect_schema())
            except pl.exceptions.PolarsError:
                keys |= dict.fromkeys(
                    key
                    for line in block.decode(errors="replace").split("\n")
                    for key in _object(_without_nan(line)) or ()
                )
            if len(keys) > MAX_COLUMNS:
                break
        if not keys:
            raise UserError(f"{name} has no line that is a whole JSON object. JSON Lines has one on each line.")
        self.names = list(keys)

    def batches(self, size: int) -> Iterator[pl.DataFrame]:
        line = 1
        for block in streams.blocks(*self._file, size):
            lines = block.count(b"\n") + (not block.endswith(b"\n"))
            frame = None
            with suppress(pl.exceptions.PolarsError):
                frame = pl.read_ndjson(block, schema=dict.fromkeys(self.names, pl.String))
            # Polars takes a line that is JSON but no object for a row of nulls.
            if frame is not None and frame.height == lines == block.count(b"\n{") + block.startswith(b"{"):
                yield frame.with_columns(pl.int_range(line, line + lines).alias(LINE))
            else:
                yield self._carefully(block, line)
            line += lines

    def _carefully(self, block: bytes, first_line: int) -> pl.DataFrame:
        good, notes = [], []
        for number, line in enumerate(streams.decoded(block, self._file[1], first_line).split("\n"), first_line):
            if line := _without_nan(line.strip()):
                is_object = _object(line) is not None
                good.append(line if is_object else "{}")
                problem = "is not a JSON object. JSON Lines has one whole object on each line."
                notes.append((number, None, None) if is_object else (number, problem, line))
        schema = dict.fromkeys(self.names, pl.String)
        frame = pl.read_ndjson("\n".join(good).encode(), schema=schema) if good else pl.DataFrame(schema=schema)
        extra = pl.DataFrame(notes, schema={LINE: pl.Int64, MALFORMED: pl.String, RECORD: pl.String}, orient="row")
        return frame.hstack(extra)


def _object(line: str) -> dict[str, Any] | None:
    try:
        value = msgspec.json.decode(line)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _without_nan(line: str) -> str:
    """Python writes a missing number as a bare NaN, which is not JSON."""
    return re.sub(r'("(?:[^"\\]|\\.)*+"?)|NaN', lambda found: found[1] or "null", line) if "NaN" in line else line
