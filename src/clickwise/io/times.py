"""Columns of times, as microseconds since 1970 UTC."""

from collections.abc import Callable, Iterable
from contextlib import suppress

import polars as pl

from clickwise.errors import UserError
from clickwise.io.faults import Column, null_where
from clickwise.io.numbers import MISSING
from clickwise.schema.config import TIME_UNITS, LogConfig
from clickwise.schema.roles import DAY, SECOND
from clickwise.schema.spellings import unit_of
from clickwise.schema.times import EARLIEST, FIRST_GUESSED, TOO_LATE, now
from clickwise.schema.values import BLANKS

_ISO = [f"%Y-%m-%d{gap}%H:%M:%S%.f{offset}" for gap in "T " for offset in ("%#z", "")] + ["%Y-%m-%d"]
_NAMED_MONTHS = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y")
_DATE_AND_CLOCK = (
    r"(?i)^(?<date>.+?)(?:(?:T|,? +|:)(?<hour>\d{1,2}):(?<minute>\d\d)(?::(?<second>\d\d(?:[.,]\d+)?))?"
    r"\s*(?<half>[ap]m)?\s*(?<offset>Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)?(?: UTC)?)?$"
)
_YEAR_LAST = r"^(?<a>\d{1,2})(?<mark>[/.-])(?<b>\d{1,2})[/.-](?<year>\d{4}|\d\d)\b"
_DIGITS_ONLY = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
# An epoch number below the bound is in that unit: each bound is the year 5138.
_EPOCH_BOUNDS = {"s": 1e11, "ms": 1e14, "us": 1e17, "ns": float("inf")}
_FURTHEST_GUESSED = 15 * 365 * DAY
_EXCEL_1970 = 25_569
_SET_FORMAT = 'Set `time_format` under [log], such as "%d/%m/%Y %H:%M:%S"'


class Times:
    """Reads one column of one input, batch by batch, and holds it to one epoch unit and one order of day and month.

    `whole` gives the column again from its start. `stated` is whether `time_format` speaks of this column.
    """

    def __init__(self, config: LogConfig, whole: Callable[[], Iterable[pl.Series]], *, stated: bool = True) -> None:
        self._zone = config.time_zone
        self._whole = whole
        self._pattern = config.time_format if config.time_format and "%" in config.time_format else None
        self._stated_unit = config.time_format if stated and config.time_format in TIME_UNITS else None
        self._unit: str | None = None
        self._day_first: bool | None = None

    def read(self, column: Column) -> pl.Series:
        values = column.values
        if values.dtype in (pl.Datetime, pl.Date):
            time, given = self._microseconds(values), values.is_not_null()
        elif values.dtype.is_nested() or values.dtype in (pl.Binary, pl.Object, pl.Duration):
            time, given = _no_times(values), values.is_not_null()
        elif values.dtype.is_integer() and not (self._pattern or column.unknown):
            time, given = self._from_numbers(column, values), values.is_not_null()
        else:
            time, given = self._from_text(column)
        column.reject(given & time.is_null(), f"is not a time that can be read in {self._zone}. {_SET_FORMAT}.")
        outside = ~time.is_between(EARLIEST, TOO_LATE, closed="left")
        column.reject(outside, f'is not between 1900 and 2199. {_SET_FORMAT} or "ms".')
        return time

    def _from_text(self, column: Column) -> tuple[pl.Series, pl.Series]:
        text = column.values.cast(pl.String)
        if column.values.dtype.is_float():
            text = text.str.strip_suffix(".0")
        text = column.without_unknown(text)
        time = self._parse(text, self._pattern) if self._pattern else _no_times(text)
        if time.null_count() > text.null_count():
            time = time.fill_null(self._from_iso(text))
        if time.null_count() > text.null_count():
            text = text.str.strip_chars(BLANKS) if text.cast(pl.Int64, strict=False).has_nulls() else text
            time = time.fill_null(self._parse(text, self._pattern)) if self._pattern else time
            time = time.fill_null(self._from_numbers(column, _without(text, time)))
        if time.null_count() > text.null_count():
            text = null_where(text, text.str.to_lowercase().is_in(MISSING))
            time = time.fill_null(self._from_other_forms(column, _without(text, time)))
        return time, text.is_not_null()

    def _from_iso(self, text: pl.Series) -> pl.Series:
        """The quick way, for times that are written like the first."""
        first = text.drop_nulls().head(1)
        for pattern in _ISO:
            if first.str.contains(r"^\d{4}-").all() and not self._parse(first, pattern).has_nulls():
                return self._parse(text, pattern)
        return _no_times(text)

    def _from_numbers(self, column: Column, values: pl.Series) -> pl.Series:
        whole = number = values.cast(pl.Int64, strict=False)
        if whole.null_count() > values.null_count():
            number = values.cast(pl.String).str.replace(",", ".").cast(pl.Float64, strict=False).fill_nan(None)
        if number.null_count() == len(number):
            return _no_times(values)
        unit = self._stated_unit or unit_of(column.values.name)
        if unit is None:
            if self._pattern and self._unit is None and not (number >= 1e9).any():
                return _no_times(values)
            unit = self._unit = self._unit or _guess_unit(column, number)
            if self._pattern:  # A number that misses the stated pattern is an epoch time only if it is a recent one.
                number = null_where(number, number < 1e9)
                whole = whole.set(number.is_null(), None)
        if "%" in unit:
            return self._parse(whole.cast(pl.String), unit)
        if unit == "excel":
            milliseconds = ((number - _EXCEL_1970) * (DAY / 1000)).round().cast(pl.Int64, strict=False)
            return self._microseconds(milliseconds.clip(-(10**14), 10**14).cast(pl.Datetime("ms")))
        _refuse_mixed_units(column, number, unit, guessed=unit == self._unit)
        scale = TIME_UNITS[unit]
        exact = whole // 1000 if unit == "ns" else whole.clip(-(2**62) // int(scale), 2**62 // int(scale)) * int(scale)
        return exact.fill_null((number * float(scale)).round().cast(pl.Int64, strict=False))

    def _from_other_forms(self, column: Column, text: pl.Series) -> pl.Series:
        """Spell each time again as ISO 8601, and read that."""
        text = text.str.replace(r"\|(\d{1,2})$", " ${1}:00")  # The hour in Microsoft's reports.
        parts = text.str.extract_groups(_DATE_AND_CLOCK).struct.unnest()
        date = parts["date"].str.replace_all(r"[-/., ]+", " ")
        year_first = date.zip_with(date.str.contains(r"^\d{4} "), date.clear(len(date)))
        day = year_first.str.to_date("%Y %m %d", strict=False).fill_null(self._year_last(column, parts["date"]))
        for pattern in _NAMED_MONTHS:
            named = date.str.to_date(pattern, strict=False)
            day = day.fill_null(null_where(named, named.dt.year() < 100))
        hour, half = pl.col("hour").cast(pl.Int32, strict=False).fill_null(0), pl.col("half").str.to_lowercase()
        hour = pl.when(half.is_null()).then(hour).otherwise(hour % 12 + 12 * (half == "pm"))
        second = pl.col("second").fill_null("00").str.replace(",", ".")
        local = parts.select(pl.format("{}T{}:{}:{}", pl.lit(day), hour, pl.col("minute").fill_null("00"), second))
        offset = parts["offset"].str.replace("(?i)UTC|GMT", "Z")
        with_offset = self._parse(local.to_series() + offset, _ISO[0])
        return with_offset.zip_with(offset.is_not_null(), self._parse(local.to_series(), _ISO[1]))

    def _year_last(self, column: Column, date: pl.Series) -> pl.Series:
        parts = _year_last_parts(date)
        a, b, year = parts["a"], parts["b"], parts["year"]
        dotted = parts["mark"] == "."  # No country puts the month first and uses dots.
        if self._day_first is None and (in_doubt := (a != b) & ~dotted).any():
            self._day_first = self._settle_order()
            if self._day_first is None:
                column.refuse(
                    in_doubt, f"could have the day or the month first, and the file does not say. {_SET_FORMAT}."
                )
        day_first = dotted | bool(self._day_first)
        year = (year + 2000).zip_with(year < 100, year)
        spelt = pl.select(pl.format("{} {} {}", year, b.zip_with(day_first, a), a.zip_with(day_first, b)))
        return spelt.to_series().str.to_date("%Y %m %d", strict=False)

    def _settle_order(self) -> bool | None:
        if self._pattern and "%d" in self._pattern and "%m" in self._pattern:
            return self._pattern.index("%d") < self._pattern.index("%m")
        for values in self._whole():
            parts = _year_last_parts(values.cast(pl.String).str.strip_chars(BLANKS))
            telling = parts.filter((pl.col("a") > 12) != (pl.col("b") > 12))
            if telling.height:
                return bool(telling["a"][0] > 12)
        return None

    def _parse(self, text: pl.Series, pattern: str) -> pl.Series:
        if "%H" in pattern and "%M" not in pattern:  # Polars takes no hour without a minute.
            text, pattern = text + " 00", pattern + " %M"
        try:
            parsed = text.str.to_datetime(pattern, time_unit="us", strict=False, ambiguous="earliest")
        except pl.exceptions.PolarsError as error:
            raise UserError(f"`time_format` '{pattern}' cannot be used: {str(error).splitlines()[0]}") from error
        if "%s" in pattern or pattern.endswith("Z"):
            return parsed.dt.epoch("us")
        return self._microseconds(parsed)

    def _microseconds(self, times: pl.Series) -> pl.Series:
        if times.dtype == pl.Date:
            times = times.cast(pl.Datetime("us"))
        if self._zone != "UTC" and getattr(times.dtype, "time_zone", None) is None:
            times = times.dt.replace_time_zone(self._zone, ambiguous="earliest", non_existent="null")
        return times.dt.epoch("us")


def parse_time(text: str, config: LogConfig) -> int:
    """One time, in any form that a log's may have."""
    column = Column.alone(pl.Series("value", [str(text)]))
    with suppress(UserError):
        time = Times(config, lambda: [column.values]).read(column)[0]
        if time is not None and not column.faults.found:
            return int(time)
    raise UserError(f"{text!r} is not a time, or could mean two. Write it like 2026-03-04 or 2026-03-04T15:30:00Z.")


def _guess_unit(column: Column, number: pl.Series) -> str:
    """The unit of epoch numbers, or the pattern of dates that are written as digits alone."""
    present = number.drop_nulls()
    pattern = _DIGITS_ONLY.get(len(str(int(present.clip(0, 10**18)[0]))))
    if pattern and str(present[0]).startswith(("200", "201", "202", "203")):
        padded = present.cast(pl.Int64, strict=False).cast(pl.String).str.pad_end(14, "0")
        if padded.str.to_datetime(_DIGITS_ONLY[14], strict=False).null_count() <= len(present) // 100:
            return pattern
    if present.is_between(36_526, 73_050).all() and (present != present.floor()).any():
        column.refuse(
            number.is_not_null(), 'could be a spreadsheet\'s day number. Set time_format = "excel" or "s" under [log].'
        )
    some = present.head(1001)
    some = (some.filter(some != 0) if (some != 0).any() else some).sort()
    typical = abs(some[(len(some) - 1) // 2])
    unit = next((unit for unit, bound in _EPOCH_BOUNDS.items() if typical < bound), "s")
    if not FIRST_GUESSED <= typical * TIME_UNITS[unit] <= now() + _FURTHEST_GUESSED:
        column.refuse(
            number.abs() == typical,
            "is in no unit that gives a date of our time, so its unit is not known. Set `time_format` under [log] "
            'to "s", "ms", "us" or "ns" (also for a time since the log\'s start), to "excel", or to a pattern such '
            'as "%y%m%d%H". If it is no time, put time = "" under [log.columns].',
        )
    return unit


def _refuse_mixed_units(column: Column, number: pl.Series, unit: str, *, guessed: bool) -> None:
    seconds = number.cast(pl.Float64) * (TIME_UNITS[unit] / SECOND)
    recent = seconds.is_between(3e8, 7e9)
    if recent.all():
        return
    # Small numbers may count from the start of the log; they are amiss only beside dates.
    dated = (guessed and unit != "s") or recent.any()
    if dated:
        column.reject(number == 0, "stands for no time at all. If it means unknown, list it in `unknown`.")
    for factor in (1e3, 1e6, 1e9, *((1e-3, 1e-6, 1e-9) if dated else ())):
        column.refuse(
            seconds.is_between(3e8 * factor, 7e9 * factor),
            f"is not in the column's epoch unit ({unit}): the units are mixed. Convert the column to one unit; "
            '`time_format` ("s", "ms", "us" or "ns") says which.',
        )


def _year_last_parts(text: pl.Series) -> pl.DataFrame:
    parts = text.str.extract_groups(_YEAR_LAST).struct.unnest()
    return parts.with_columns(pl.col("a", "b", "year").cast(pl.Int32, strict=False))


def _without(text: pl.Series, time: pl.Series) -> pl.Series:
    """The text that has given no time yet."""
    return text.set(time.is_not_null(), None) if time.null_count() < len(time) else text


def _no_times(like: pl.Series) -> pl.Series:
    return pl.repeat(None, len(like), dtype=pl.Int64, eager=True)
