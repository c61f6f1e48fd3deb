"""CSV, TSV and the like, with every field as text.

Polars fills a short row with nulls, and lets a stray quote swallow the rows after it. So its result counts only if the
block's lines and separators add up. Otherwise the odd lines are respelt or set aside, and it reads the block again.
"""

import re
from collections.abc import Iterator, Sequence

import polars as pl

from clickwise.io.faults import LINE, MALFORMED, RECORD, noting_undecoded
from clickwise.io.header import Header, record_at
from clickwise.io.streams import Text
from clickwise.io.writer import ESCAPED
from clickwise.schema.spellings import plain, usual_role
from clickwise.schema.values import BLANKS
from clickwise.system.progress import logger

_TOTAL = r"(?:Grand [Tt]otal|Totals?|TOTAL|Gesamt|Summe|Totale|Totaal|Totalt|Łącznie|Итого|合計|总计)"
_TOTAL_LINE = re.compile(rf'[\W_]*{_TOTAL}(?P<sure> ?[:\uff1a]|"?[,;|\t]"? *-*"?[,;|\t])?(?(sure)|"?[,;|\t])')
_SEVERAL = re.compile(r" *(?:[2-9]|1\d|1\D\d{3}(?<!000))")  # A count over 1, however it is written.
_FOOTER = re.compile(r"©|\(c\) |Copyright|\(\d+ rows?\b|\d+ rows? (selected|affected)")


class Delimited:
    """`is_report` says that it looks like an ad platform's download, which writes `--` for a missing value."""

    def __init__(self, text: Text, header: Header) -> None:
        self._text, self._header, self.names = text, header, header.names
        roles = {found[0]: at for at, found in enumerate(map(usual_role, self.names)) if found}
        self._click_at = roles.get("click")
        self.is_report = header.has_title or "impr" in map(plain, self.names)
        self._may_have_totals = self.is_report or "impressions" in roles or ("bid" in roles and "click" not in roles)
        self._total = _TOTAL if self._may_have_totals else rf"^\W*{_TOTAL}"
        self._mark = mark = rf"\x{ord(header.separator):02x}"
        field = rf'(?:"(?:[^"\n]|"")*"|[^"\n{mark}]*)'
        self._row = rf"(?:{field}{mark}){{{max(len(self.names) - 1, 0)}}}{field}\r?"
        self._blank = rf'^[\s"{mark}]*$'
        self._header_line = text.head.split("\n")[header.end - 1] if header.end and len(self.names) > 1 else None
        self._follows_gap, self._told = False, False

    def batches(self, columns: Sequence[str], size: int) -> Iterator[pl.DataFrame]:
        line, wanted = 1, list(columns)
        for block in self._text.blocks(size, quoted=True):
            while line <= self._header.end and block:
                block, line = block.partition(b"\n")[2], line + 1
            if block:
                frame, lines = self._as_it_is(block, line) or self._mended(block, line)
                yield noting_undecoded(self._unescaped(frame, wanted) if b"'" in block else frame, block)
                line += lines

    def _parsed(self, rows: bytes) -> pl.DataFrame:
        schema, gaps = dict.fromkeys(self.names, pl.String), ["--", " --"] if self.is_report else None
        return pl.read_csv(rows, has_header=False, separator=self._header.separator, schema=schema, null_values=gaps)

    def _as_it_is(self, block: bytes, line: int) -> tuple[pl.DataFrame, int] | None:
        """Its rows and its number of lines, if each line is one whole row."""
        separator, has_quotes = self._header.separator, b'"' in block
        last_line = block[block.rfind(b"\n", 0, -1) + 1 :]
        if _text(block if self._may_have_totals else last_line).str.contains(self._total).item():
            return None
        if has_quotes and _text(block).str.contains(rf'\\"|{self._mark} [ "]').item():
            return None
        try:
            frame = self._parsed(block)
        except pl.exceptions.PolarsError, OSError:  # It takes a block that starts with x^ for zlib.
            return None
        if has_quotes and frame.height != block.count(b"\n") + (not block.endswith(b"\n")):
            return None
        if frame[:, -1].has_nulls():
            quoted = frame.select(pl.all().str.count_matches(separator, literal=True).sum()) if has_quotes else None
            inside = 0 if quoted is None else sum(quoted.row(0))
            if block.count(separator.encode()) - inside != frame.height * (frame.width - 1):
                return None
        fullest = min(frame, key=pl.Series.null_count)
        suspects = frame.filter(((fullest < "!") | (fullest == fullest.name)).fill_null(True))
        may_be_filler = [((cells < "!") | (cells == cells.name)).fill_null(True) for cells in suspects]
        if (pl.DataFrame(may_be_filler).sum_horizontal() >= max(frame.width - 1, 1)).any():
            return None
        self._follows_gap = False
        return frame.with_columns(pl.int_range(line, line + frame.height).alias(LINE)), frame.height

    def _mended(self, block: bytes, first_line: int) -> tuple[pl.DataFrame, int]:
        """Without the lines that are no rows, and with the others in standard quoting. A malformed row is empty."""
        column = _text(block.removesuffix(b"\n")).str.split("\n").explode().str.strip_chars_end("\r")
        is_filler = column.str.contains(self._blank) | column.str.strip_prefix("\ufeff").eq_missing(self._header_line)
        is_odd = ~column.str.contains(f"^{self._row}$") | is_filler.shift(1, fill_value=self._follows_gap)
        has_total = column.str.contains(self._total)
        is_odd |= has_total | has_total.shift(1, fill_value=False)
        lines, separator, width = column.to_list(), self._header.separator, len(self.names)
        dropped, faults, rows, done = set(is_filler.arg_true()), {}, list(lines), 0
        for at in (is_odd & ~is_filler).arg_true():
            if at < done:
                continue
            cells, used = record_at(lines, at, separator, width)
            done, follows_gap = at + used, at - 1 in dropped if at else self._follows_gap
            dropped.update(range(at + 1, done))
            if self._is_note(cells, follows_gap) or self._is_total(lines, at, cells):
                dropped.add(at)
                self._tell(lines[at], first_line + at)
            elif len(cells) == width:
                rows[at] = separator.join('"' + cell.replace('"', '""') + '"' if cell else "" for cell in cells)
            else:
                rows[at], faults[first_line + at] = separator * (width - 1), (self._problem(len(cells)), lines[at])
        self._follows_gap = len(lines) - 1 in dropped
        kept = (~pl.int_range(len(lines), eager=True).is_in(list(dropped))).arg_true()
        # The first row is ours, so that none passes for a compressed stream.
        whole = "\n".join([separator.join("0" * width), *pl.Series(rows).gather(kept), ""])
        frame = self._parsed(whole.encode())[1:].with_columns((kept.cast(pl.Int64) + first_line).alias(LINE))
        notes = pl.DataFrame(
            [(line, *fault) for line, fault in faults.items()], [LINE, MALFORMED, RECORD], orient="row"
        )
        return frame.join(notes, on=LINE, how="left", maintain_order="left") if faults else frame, len(lines)

    def _is_note(self, cells: list[str], follows_gap: bool) -> bool:
        """A sentence on a line of its own, such as a report's footer."""
        first, is_alone = cells[0].strip(BLANKS), len(cells) < len(self.names) or len(cells) > 2
        if not is_alone or any(cell.strip() for cell in cells[1:]):
            return False
        return bool(_FOOTER.match(first) or (follows_gap and re.search(r"[^\W\d]{2}.* ", first)))

    def _is_total(self, lines: list[str], at: int, cells: list[str]) -> bool:
        """`Total` alone may be a query, unless empty cells follow it, or no row does.

        Among single impressions, it is a total only as the last row, and with more clicks than one of them can have.
        """
        if not (found := _TOTAL_LINE.match(lines[at])):
            return False
        is_last = at + 1 == len(lines) or not re.search(r"\d.*[,;|\t]|[,;|\t].*\d", lines[at + 1])
        if self._may_have_totals:
            return bool(found["sure"] or is_last)
        return is_last and any(_SEVERAL.match(cell) for place, cell in enumerate(cells) if place == self._click_at)

    def _tell(self, text: str, line: int) -> None:
        if not self._told:
            logger.info("%s: left out totals and notes, from line %d on: %r", self._text.file.name, line, text[:40])
        self._told = True

    def _problem(self, count: int) -> str:
        return (
            f"is {'short' if count < len(self.names) else 'long'}: it has {count} fields, and the header has "
            f"{len(self.names)}. Put quotes around values that hold {self._header.separator!r}, or set `separator` "
            "under [log]."
        )

    def _unescaped(self, frame: pl.DataFrame, names: list[str]) -> pl.DataFrame:
        marked = (frame[name] for name in names if frame[name].str.starts_with("'").any())
        return frame.with_columns(column.str.replace(ESCAPED, "${1}") for column in marked)


def _text(block: bytes) -> pl.Series:
    return pl.Series([block]).cast(pl.String)
