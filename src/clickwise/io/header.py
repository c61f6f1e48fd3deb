"""Finding a delimited file's separator and its header, which may lie under a title."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from clickwise.errors import UserError
from clickwise.io.streams import LINES_IN_A_QUOTED_FIELD, Text
from clickwise.io.writer import ESCAPED
from clickwise.schema.config import FileConfig
from clickwise.schema.values import BLANKS

_SEPARATORS = (",", "\t", ";", "|")
_LINES_SEARCHED = 500
_NUMBER = re.compile(r"[-+]?\d[\d.,]*")
_OTHER_FORMS = {
    "libsvm's form": re.compile(r"[-+]?[\d.]+( qid:\d+)?( \d+:[-+.\de:]+)+ *(#.*)?$"),
    "Vowpal Wabbit's form": re.compile(r"[-+]?[\d.]+( [-+.\d]+){0,2} '?\w*\|\S* [^|]"),
}


class Header(NamedTuple):
    separator: str
    names: list[str]
    end: int  # The lines up to its end.
    usual_width: int = 0
    merit: tuple[int, int] = (0, 0)  # Its known names, and its width.
    has_title: bool = False


def find_header(text: Text, config: FileConfig, known: Callable[[str], bool]) -> Header:
    """`known` says if a name means something to us."""
    lines, name = text.head.split("\n")[:_LINES_SEARCHED], text.file.name
    options = [_best_header(lines, separator, known) for separator in filter(None, (config.separator, *_SEPARATORS))]
    best = max(options, key=lambda option: option.merit)
    if config.separator and options[0].merit[0] == best.merit[0] and options[0].usual_width > 1:
        best = options[0]
    if config.header and best.merit[0] < min(2, len(config.header)):
        fitting = (option for option in options if option.usual_width == len(config.header))
        return Header(next(fitting, best).separator, _distinct(config.header), 0)
    for form in (form for form, pattern in _OTHER_FORMS.items() if pattern.match(lines[0])):
        raise UserError(
            f"{name} is in {form}, which is not read. Export the log that it was made from, with a named column for "
            "each field, as CSV or Parquet: Clickwise does its own hashing and crossing."
        )
    if not best.merit[0] and any(_NUMBER.fullmatch(cell) for cell in best.names):
        raise UserError(f'{name} seems to have no header. Name its columns under [log]: header = ["click", ...].')
    return best._replace(names=_distinct(best.names))


def _best_header(lines: list[str], separator: str, known: Callable[[str], bool]) -> Header:
    """The line with the most known names above the first row of data, or else the first line that is well filled."""
    records, at = [], 0
    while at < len(lines):
        cells, used = record_at(lines, at, separator)
        at += used
        if any(cell.strip() for cell in cells):
            records.append((cells, at))
    if not records:
        return Header(separator, [], at)
    widths = Counter(len(cells) for cells, _ in records)
    # A long title may have more lines than there are rows.
    width = max(widths, key=lambda width: (min(width - 1, 1) * widths[width] * width, width))
    options, is_found = list[Header](), False
    for written, end in records:
        cells = [re.sub(ESCAPED, r"\1", cell.strip(BLANKS)) for cell in written]
        is_full = 2 * sum(map(bool, cells)) > width
        names = sum(known(cell) for cell in set(cells) if len(cell) < 200)
        is_data = is_full and names < 2 and any(cell[:1].isdigit() for cell in cells)
        if is_data and is_found:
            break
        merit = (0 if is_data and options and len(cells) == len(options[0].names) else names, width if is_full else 0)
        options.append(Header(separator, cells, end, width, merit, bool(options)))
        is_found |= all(merit)
    return max(options, key=lambda option: option.merit)


def record_at(lines: Sequence[str], at: int, separator: str, width: int | None = None) -> tuple[list[str], int]:
    """The cells of the record that starts at line `at`, and how many lines it takes.

    A quote within quotes is doubled, or has a backslash before it, as Spark writes. Many writers never quote, so a
    quote that breaks a whole row, or would join several, is just text.
    """
    bare, readings = lines[at].split(separator), list[tuple[list[str], int]]()
    for spell in (str, _with_doubled_quotes) if '"' in lines[at] else ():
        following = (spell(lines[i]) + "\n" for i in range(at, min(at + LINES_IN_A_QUOTED_FIELD, len(lines))))
        reader = csv.reader(following, delimiter=separator, strict=True, skipinitialspace=separator != " ")
        with suppress(csv.Error):
            cells = next(reader)
            if reader.line_num == 1 and width in (None, len(cells)) and not readings:
                return cells, 1
            readings.append((cells, reader.line_num))

    def leaves_a_stub(used: int) -> bool:
        """Whether the next line is too short for a row, where another reading takes it in."""
        after = next(filter(None, lines[at + used : at + max(longer for _, longer in readings)]), "")
        return bool(after) and after.count(separator) + 1 < (width or 0)

    for cells, used in sorted(readings, key=lambda reading: (leaves_a_stub(reading[1]), reading[1])):
        if width is None or (width == len(cells) and not _joins_rows(cells, lines[at : at + used], separator)):
            return cells, used
    # A comma within good quotes makes up for no missing field.
    return next((reading for reading in readings if reading[1] == 1 and separator != "\t"), (bare, 1))


def _joins_rows(cells: list[str], lines: Sequence[str], separator: str) -> bool:
    """Whether two stray quotes have made one cell of lines that are rows: as wide, and with numbers where it has."""
    if len(cells) == 1 or sum("\n" in cell for cell in cells) != 1 or (len(lines) == 2 and separator != "\t"):
        return False
    numeric = [at for at, cell in enumerate(cells) if _NUMBER.fullmatch(cell)]

    def is_row(line: str) -> bool:
        bare = line.split(separator)
        return len(bare) == len(cells) and (not numeric or any(_NUMBER.fullmatch(bare[at]) for at in numeric))

    return is_row(lines[0]) and 2 * sum(map(is_row, lines)) > len(lines)


def _with_doubled_quotes(line: str) -> str:
    return re.sub(r'\\(["\\])', lambda found: '""' if found[1] == '"' else "\\", line)


def _distinct(cells: Sequence[str]) -> list[str]:
    """Name the nameless columns, and mark the repeats, which `find_column` refuses if they are used."""
    seen: Counter[str] = Counter()
    names = []
    for place, cell in enumerate(cells, 1):
        seen[cell] += 1
        names.append(f"column_{place}" if not cell else cell + "'" * (seen[cell] - 1))
    return names
