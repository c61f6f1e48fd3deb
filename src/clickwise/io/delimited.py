"""CSV, TSV and the like: finding the header, and reading every field as text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from clickwise.errors import UserError
from clickwise.io import streams
from clickwise.io.faults import LINE, MALFORMED, RECORD
from clickwise.io.writer import ESCAPED
from clickwise.schema.config import FileConfig
from clickwise.schema.values import BLANKS

_SEPARATORS = (",", "\t", ";", "|")
_LINES_SEARCHED = 50
_NUMBER = re.compile(r"[-+]?\d[\d.,]*")


@dataclass(frozen=True)
class Delimited:
    path: Path
    name: str
    encoding: str
    separator: str
    names: list[str]
    lines_before_rows: int

    def batches(self, size: int) -> Iterator[pl.DataFrame]:
        line = 1
        for block in streams.blocks(self.path, self.name, self.encoding, size, quoted=True):
            while line <= self.lines_before_rows and block:
                block, line = block.partition(b"\n")[2], line + 1
            if not block:
                continue
            frame, lines = self._quickly(block, line) or self._carefully(block, line)
            yield self._without_filler(_unescaped(frame, self.names) if b"'" in block else frame)
            line += lines

    def _quickly(self, block: bytes, first_line: int) -> tuple[pl.DataFrame, int] | None:
        """The block's rows and its number of lines, if every row is well formed."""
        body = block.rstrip(b"\r\n") if block.endswith((b"\n\n", b"\n\r\n")) else block
        try:
            schema = dict.fromkeys(self.names, pl.String)
            frame = pl.read_csv(body, has_header=False, separator=self.separator, schema=schema)
        except (pl.exceptions.PolarsError, OSError):  # It takes a block that starts with x^ for zlib.
            return None
        lines = frame.height + max(block.count(b"\n", len(body)) - 1, 0)
        # Polars fills a short row with nulls, so a null in the last column calls for a count of separators.
        if frame[:, -1].has_nulls():
            surplus = block.count(self.separator.encode()) - frame.height * (frame.width - 1)
            if b'"' in block and surplus >= 0:
                surplus -= int(_occurrences(frame, self.separator).sum())
            if surplus:
                return None
        starts = pl.int_range(first_line, first_line + frame.height, eager=True)
        if b'"' in body and body.count(b"\n") + (not body.endswith(b"\n")) != frame.height:
            breaks = _occurrences(frame, "\n")
            if self.separator == "\t" and (_occurrences(frame.filter(breaks > 0), "\t") >= frame.width - 1).any():
                return None  # Two stray quotes may have swallowed the rows between them.
            starts, lines = starts + breaks.cum_sum() - breaks, lines + int(breaks.sum())
        return frame.with_columns(starts.alias(LINE)), lines

    def _carefully(self, block: bytes, first_line: int) -> tuple[pl.DataFrame, int]:
        lines = io.StringIO(streams.decoded(block, self.name, first_line), newline="\n").readlines()
        width, rows, at = len(self.names), [], 0
        while at < len(lines):
            cells, used = _record(lines, at, self.separator, width)
            if len(cells) == width:
                rows.append((*cells, first_line + at, None, None))
            elif any(cell.strip() for cell in cells):
                kind = "short" if len(cells) < width else "long"
                problem = (
                    f"is {kind}: it has {len(cells)} fields, and the header has {width}. Put quotes around values "
                    f"that hold {self.separator!r}, or set `separator` under [log]."
                )
                rows.append((*[None] * width, first_line + at, problem, "".join(lines[at : at + used]).rstrip("\r\n")))
            at += used
        schema = {**dict.fromkeys(self.names, pl.String), LINE: pl.Int64, MALFORMED: pl.String, RECORD: pl.String}
        frame = pl.DataFrame(rows, schema=schema, orient="row")
        return frame.with_columns(pl.selectors.by_name(self.names).replace("", None)), len(lines)

    def _without_filler(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Drop blank rows, and the header where files that were joined end to end repeat it."""
        first = frame[:, 0]
        suspects = ((first < "!") | (first == self.names[0])).fill_null(True).arg_true()
        if not len(suspects):
            return frame
        cells = [pl.nth(i).fill_null("").str.strip_chars(BLANKS) for i in range(len(self.names))]
        filler = pl.all_horizontal(cell == "" for cell in cells)
        if len(cells) > 1:
            filler |= pl.all_horizontal(cell == name for cell, name in zip(cells, self.names, strict=True))
        if MALFORMED in frame.columns:
            filler &= pl.col(MALFORMED).is_null()
        dropped = suspects.filter(frame[suspects].select(filler).to_series())
        return frame.filter(~pl.int_range(pl.len()).is_in(dropped.implode())) if len(dropped) else frame


def open_delimited(path: Path, name: str, head: bytes, config: FileConfig, known: Callable[[str], bool]) -> Delimited:
    """Find the separator and the header in the file's first lines. `known` says if a name means something to us."""
    lines = io.StringIO(head.decode(errors="replace"), newline="\n").readlines()[:_LINES_SEARCHED]
    options = [_best_header(lines, separator, known) for separator in filter(None, (config.separator, *_SEPARATORS))]
    best = max(options, key=lambda option: option.merit)
    if config.separator and options[0].merit[0] == best.merit[0] and options[0].usual_width > 1:
        best = options[0]
    if config.header and best.merit[0] < min(2, len(config.header)):
        fitting = (option for option in options if option.usual_width == len(config.header))
        separator = next(fitting, best).separator
        return Delimited(path, name, config.encoding, separator, _distinct(list(config.header)), 0)
    streams.decoded(b"\n".join(head.split(b"\n", best.end)[: best.end]), name, 1)
    if not best.merit[0] and any(_NUMBER.fullmatch(cell) for cell in best.cells):
        raise UserError(f'{name} seems to have no header. Name its columns under [log]: header = ["click", ...].')
    return Delimited(path, name, config.encoding, best.separator, _distinct(best.cells), best.end)


@dataclass
class _Header:
    separator: str
    cells: list[str]
    end: int
    usual_width: int
    merit: tuple[int, int]


def _best_header(lines: list[str], separator: str, known: Callable[[str], bool]) -> _Header:
    """The line with the most known names above the first row of data, or else the first line that is well filled."""
    records, at = [], 0
    while at < len(lines):
        cells, used = _record(lines, at, separator, None)
        at += used
        if any(cell.strip() for cell in cells):
            records.append(([re.sub(ESCAPED, r"\1", cell.strip(BLANKS)) for cell in cells], at))
    if not records:
        return _Header(separator, [], at, 0, (0, 0))
    width = max(Counter(len(cells) for cells, _ in records).items(), key=lambda item: item[::-1])[0]
    options: list[_Header] = []
    for cells, end in records:
        filled = sum(map(bool, cells))
        is_full = 2 * filled > width
        names = sum(known(cell) for cell in set(cells) if len(cell) < 200)
        is_data = is_full and names < 2 and any(cell[:1].isdigit() for cell in cells)
        if is_data and any(option.merit[0] for option in options):
            break
        merit = (0 if is_data and options and len(cells) == len(options[0].cells) else names, width if is_full else 0)
        options.append(_Header(separator, cells, end, width, merit))
    return max(options, key=lambda option: option.merit)


def _record(lines: list[str], at: int, separator: str, width: int | None) -> tuple[list[str], int]:
    """The cells of the record that starts at line `at`, and how many lines it takes."""
    bare = lines[at].rstrip("\r\n").split(separator)
    if '"' in lines[at]:
        following = (lines[i] for i in range(at, min(at + streams.LINES_IN_A_QUOTED_FIELD, len(lines))))
        reader = csv.reader(following, delimiter=separator, strict=True, skipinitialspace=separator != " ")
        with suppress(csv.Error):
            cells = next(reader)
            taken = lines[at : at + reader.line_num]
            joins_rows = len(taken) > 1 and all(line.count("\t") + 1 == width != 1 for line in taken)
            # Many writers of TSV never quote, so a quote that breaks a whole row, or joins several, is just text.
            if (len(cells) == width and not joins_rows) or len(bare) != width:
                return cells, reader.line_num
    return bare, 1


def _distinct(cells: list[str]) -> list[str]:
    """Name the nameless columns, and mark the repeats, which `layout` refuses if they are used."""
    seen: Counter[str] = Counter()
    names = []
    for place, cell in enumerate(cells, 1):
        seen[cell] += 1
        names.append(f"column_{place}" if not cell else cell + "'" * (seen[cell] - 1))
    return names


def _occurrences(frame: pl.DataFrame, character: str) -> pl.Series:
    counts = pl.all().str.count_matches(character, literal=True)
    return frame.select(pl.sum_horizontal(counts).cast(pl.Int64)).to_series()


def _unescaped(frame: pl.DataFrame, names: list[str]) -> pl.DataFrame:
    marked = (frame[name] for name in names if frame[name].str.starts_with("'").any())
    return frame.with_columns(column.str.replace(ESCAPED, "${1}") for column in marked)
