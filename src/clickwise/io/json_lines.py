"""JSON Lines, with every value read as text, so that no id passes through a float."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import msgspec
import polars as pl

from clickwise.errors import UserError
from clickwise.io.faults import LINE, MALFORMED, RECORD, noting_undecoded
from clickwise.io.nested import FieldPath, dotted, field_at, field_paths
from clickwise.io.streams import Text
from clickwise.schema.limits import MAX_COLUMNS

_SURVEY_BYTES = 8 << 20
_NO_OBJECT = "is not a JSON object. JSON Lines has one whole object on each line."


class JsonLines:
    is_report = False

    def __init__(self, text: Text) -> None:
        self._text = text
        # A key may first appear on the last line, so the whole file is searched for keys.
        paths: dict[FieldPath, None] = {}
        for block in text.blocks(_SURVEY_BYTES):
            try:
                records: Any = [pl.scan_ndjson(block, infer_schema_length=None).collect_schema()]
            except pl.exceptions.PolarsError:
                records = (_object(_standard(line)) or {} for line in block.decode().split("\n"))
            paths |= dict.fromkeys(path for record in records for path in field_paths(record))
            if len(paths) > MAX_COLUMNS:  # A record may be a map, with a key for each row.
                paths = dict.fromkeys(path[:1] for path in paths)
            if len(paths) > MAX_COLUMNS:
                break
        if not paths:
            raise UserError(f"{text.file.name} has no line that is a whole JSON object. JSON Lines has one on each.")
        self._paths = dotted(list(paths))
        self.names = list(self._paths)

    def batches(self, columns: Sequence[str], size: int) -> Iterator[pl.DataFrame]:
        line, paths = 1, [self._paths.get(name, (name,)) for name in columns or self.names[:1]]
        for block in self._text.blocks(size):
            lines, frame = block.count(b"\n") + (not block.endswith(b"\n")), None
            with suppress(pl.exceptions.PolarsError):
                frame = _parsed(block, paths)
            # Polars takes a line that is JSON but no object for a row of nulls.
            if frame is not None and frame.height == lines == block.count(b"\n{") + block.startswith(b"{"):
                frame = frame.with_columns(pl.int_range(line, line + lines).alias(LINE))
            else:
                frame = _mended(block, paths, line)
            yield noting_undecoded(frame, block)
            line += lines


def _parsed(block: bytes, paths: list[FieldPath]) -> pl.DataFrame:
    def schema(paths: list[FieldPath]) -> dict[str, Any]:
        inner = {top: [path[1:] for path in paths if path[0] == top and path[1:]] for top, *_ in paths}
        return {top: pl.Struct(schema(fields)) if fields else pl.String for top, fields in inner.items()}

    return pl.read_ndjson(block, schema=schema(paths)).select(map(field_at, paths))


def _mended(block: bytes, paths: list[FieldPath], first_line: int) -> pl.DataFrame:
    """Without blank lines. A line that is no object gives an empty row."""
    good, notes = ["{}"], []
    for number, line in enumerate(block.decode().split("\n"), first_line):
        if line := _standard(line.strip()):
            is_object = _object(line) is not None
            good.append(line if is_object else "{}")
            notes.append((number, None, None) if is_object else (number, _NO_OBJECT, line))
    extra = pl.DataFrame(notes, schema={LINE: pl.Int64, MALFORMED: pl.String, RECORD: pl.String}, orient="row")
    # A key may hold a record in one row and something else in the next.
    tops = _parsed("\n".join(good).encode(), list({path[:1]: None for path in paths}))[1:]
    return tops.select(_within_text(path) for path in paths).hstack(extra)


def _within_text(path: FieldPath) -> pl.Expr:
    top, steps = field_at(path[:1]), "".join(f"[{json.dumps(name, ensure_ascii=False)}]" for name in path[1:])
    return top.str.json_path_match(f"${steps}").alias(".".join(path)) if steps else top


def _object(line: str) -> dict[str, Any] | None:
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(line, type=dict)
    return None


def _standard(line: str) -> str:
    """Python writes a bare NaN or Infinity, which is not JSON. NaN is a missing value, but no weight."""
    if "NaN" not in line and "Infinity" not in line:
        return line
    line = re.sub(r'(?i)(weight"\s*:\s*)NaN', r'\1"NaN"', line)
    words = r'("(?:[^"\\]|\\.)*+"?)|(-?Infinity)|NaN'
    return re.sub(words, lambda found: found[1] or (f'"{found[2]}"' if found[2] else "null"), line)
