"""Columns of numbers and of yes or no, however they are written."""

from collections.abc import Iterable

import polars as pl

from clickwise.io.faults import Column, null_where
from clickwise.schema.values import BLANKS, unknown_numbers

MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n", "-", "--")
_TRUTH = dict.fromkeys(("true", "t", "yes", "y"), "1") | dict.fromkeys(("false", "f", "no", "n"), "0")
_EITHER_MARK = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_WITH_MARK = {
    ",": r"^[+-]?((\d*|\d{1,3}(\.\d{3})+),\d+([eE][+-]?\d+)?|\d{1,3}(\.\d{3})+)$",
    ".": r"^[+-]?((\d*|\d{1,3}(,\d{2,3})*,\d{3})\.\d+([eE][+-]?\d+)?|\d{1,3}(,\d{2,3})*,\d{3})$",
}
_GROUP_SPACE = r"(\d)[ '\u2019\u00a0\u202f](\d{3})"
_LARGEST = 3e38  # what a 32-bit float holds


class Numbers:
    """Reads the numbers of one input, and learns its decimal mark on the way.

    `1,5` and `1,234.5` say what they mean. `1,234` follows the rest of its column, or else the `decimal` setting,
    or else the rest of the file.
    """

    def __init__(self, stated_mark: str | None) -> None:
        self._stated_mark = stated_mark
        self._marks: dict[str, set[str]] = {}

    def read(self, columns: Iterable[Column]) -> list[pl.Series]:
        """Each column as finite Float64."""
        columns = list(columns)
        quick = [_cast(column.values) for column in columns]
        textual = {i: column for i, column in enumerate(columns) if column.values.dtype == pl.String}
        odd = {i for i, column in textual.items() if quick[i].null_count() > column.values.null_count()}
        if odd or self._stated_mark == "," or any("," in marks for marks in self._marks.values()):
            cleaned = {i: self._study(column) for i, column in textual.items() if i in odd or _has_point(column)}
            for i, text in cleaned.items():
                quick[i] = self._from_text(columns[i], text)
        return [_finite(column, number) for column, number in zip(columns, quick, strict=True)]

    def _study(self, column: Column) -> pl.Series:
        text = column.values.str.strip_chars(BLANKS)
        lower = text.str.to_lowercase()
        text = null_where(column.without_unknown(text), lower.is_in(MISSING))
        text = lower.replace_strict(_TRUTH, default=None).fill_null(text).zip_with(text.is_not_null(), text)
        text = text.str.strip_chars(BLANKS + "$€£¥₹%").str.replace("\u2212", "-", literal=True)
        text = text.str.replace_all(_GROUP_SPACE, "${1}${2}").str.replace_all(_GROUP_SPACE, "${1}${2}")
        clear = text.filter(~text.str.contains(_EITHER_MARK))
        marks = self._marks.setdefault(column.values.name, set())
        marks.update(mark for mark, pattern in _WITH_MARK.items() if clear.str.contains(pattern).any())
        return text

    def _from_text(self, column: Column, text: pl.Series) -> pl.Series:
        marks = self._marks[column.values.name] or set(self._stated_mark or "") or set().union(*self._marks.values())
        either = text.str.contains(_EITHER_MARK)
        if len(marks) != 1:
            column.refuse(
                either & (text.str.contains(",", literal=True) | bool(marks)),
                'could hold a decimal mark or a thousands mark. Set decimal = "," or decimal = "." under [log].',
            )
        comma = text.str.contains(_WITH_MARK[","]) & (~either | (marks == {","}))
        ungrouped = text.str.replace_all(",", "", literal=True).zip_with(text.str.contains(_WITH_MARK["."]), text)
        pointed = text.str.replace_all(".", "", literal=True).str.replace(",", ".", literal=True)
        number = _cast(pointed.zip_with(comma, ungrouped))
        number = (number / 100).zip_with(column.values.str.contains("%", literal=True), number)
        column.reject(number.is_null() & text.is_not_null(), column.not_a_number)
        return number


def without_thousands_marks(counts: pl.Series) -> pl.Series:
    """A count has no fraction, so `1,234` and `1.234` are thousands, unless all are written like `12.000`."""
    if counts.dtype != pl.String:
        return counts
    grouped = counts.str.contains(r"^\s*[1-9]\d{0,2}([.,]\d{3})+\s*$")
    if not grouped.any() or counts.str.contains(r"\.000\s*$").all():
        return counts
    return counts.str.replace_all("[.,]", "").zip_with(grouped, counts)


def _has_point(column: Column) -> bool:
    return bool(column.values.str.contains(".", literal=True).any())


def _cast(values: pl.Series) -> pl.Series:
    if values.dtype == pl.Duration:
        return values.dt.total_microseconds() / 1e6
    if values.dtype.is_nested() or values.dtype.is_temporal() or values.dtype in (pl.Binary, pl.Object):
        return pl.repeat(None, len(values), dtype=pl.Float64, eager=True)
    if values.dtype == pl.String and str(values.first()).lower() in _TRUTH:
        return values.str.to_lowercase().replace_strict(_TRUTH, default=None).cast(pl.Float64)
    return values.cast(pl.Float64, strict=False)


def _finite(column: Column, number: pl.Series) -> pl.Series:
    if column.values.dtype != pl.String and number.null_count() > column.values.null_count():
        column.refuse(column.values.is_not_null(), "is not a number.")
    if not column.values.dtype.is_integer():
        number = number.fill_nan(None)
    if column.unknown:
        number = null_where(number, number.is_in(list(unknown_numbers(column.unknown))))
    column.reject(number.abs() > _LARGEST, "is infinite or too large. If it means unknown, list it in `unknown`.")
    return number
