"""Columns of ids, text, multiple values and positions, by the rules in `schema/values.py`."""

from contextlib import suppress

import polars as pl

from clickwise.errors import UserError
from clickwise.io.faults import Column
from clickwise.schema import values as rules
from clickwise.schema.config import LogConfig
from clickwise.schema.limits import MAX_FIELD_LENGTH, MAX_TERMS
from clickwise.schema.roles import VALUE_SEPARATOR

_SPREADSHEET_ROUNDED = r"^[0-9][.,][0-9]+[eE]\+[1-9][0-9]$"
# All that cleaning could change, in values joined by and wrapped in the byte 1. One search of the joined text is
# several times faster than cleaning, and most columns need none.
_UNTIDY = (f"[{rules.BLANKS}]\1|\1[{rules.BLANKS}\1]", r"\x00")
_UNTIDY_ID = (rf"\.0\x01|[eE]\+|(?:{rules.RESPELT_WORD})\x01",)


def texts(column: Column, *, ids: bool) -> pl.Series:
    """`id_text` of each value, or `plain_text` where they are not `ids`."""
    text = _as_string(column, column.values)
    if not column.values.dtype.is_numeric() and _is_untidy(text, ids=ids):
        text = pl.select(_tidy(pl.lit(text), ids=ids)).to_series()
        if ids:
            column.reject(text.str.contains(_SPREADSHEET_ROUNDED), rules.ROUNDED_ID)
    return _within_limits(column, column.without_unknown(text))


def multi_texts(column: Column, config: LogConfig) -> pl.Series:
    """`multi_text` of each value."""
    values = column.values.arr.to_list() if column.values.dtype == pl.Array else column.values
    if isinstance(values.dtype, pl.List):
        if values.dtype.inner.is_nested():
            column.refuse(values.is_not_null(), "is a list of lists or records, which cannot be a feature.")
        values = values.cast(pl.List(pl.String)).list.join(VALUE_SEPARATOR)
    text = _tidy(pl.lit(_as_string(column, values)), ids=False)
    text = pl.lit(_unlisted(pl.select(text).to_series()))
    for separator in rules.multi_separators(config):
        text = text.str.replace_all(separator, VALUE_SEPARATOR, literal=True)
    items = text.str.split(VALUE_SEPARATOR).list.eval(_null_if(_tidy(pl.element(), ids=True), *column.unknown))
    return _within_limits(column, pl.select(_null_if(items.list.join(VALUE_SEPARATOR), "")).to_series())


def _unlisted(text: pl.Series) -> pl.Series:
    if not (is_list := text.str.contains(rules.LIST)).any():
        return text
    items = text.str.replace_all(r"\s+", ",").zip_with(text.str.contains(rules.SPACED_NUMBERS), text)
    for pattern, replacement in rules.LIST_STEPS:
        items = items.str.replace_all(pattern, replacement)
    escaped = items.filter(items.str.contains("\\", literal=True)).unique()
    items = items.replace(escaped, list(map(rules.unescaped, escaped))) if len(escaped) else items
    return items.zip_with(is_list, text)


def positions(column: Column) -> pl.Series:
    text = _as_string(column, column.values)
    codes: dict[str, int | None] = {}
    for value in text.unique().drop_nulls():
        with suppress(UserError):
            name = rules.id_text(value)
            codes[value] = None if name is None or name in column.unknown else rules.parse_position(name)
    result = text.replace_strict(codes, default=None, return_dtype=pl.Int32) if codes else text.clear(len(text))
    if result.null_count() > text.null_count():
        column.reject(~text.is_in(list(codes)), f"{rules.NOT_A_POSITION} If it means unknown, list it in `unknown`.")
    return result.cast(pl.Int32)


def _as_string(column: Column, values: pl.Series) -> pl.Series:
    if values.dtype.is_nested():
        column.refuse(values.is_not_null(), "holds several values. Only a feature listed in `multi` may.")
        return pl.Series(dtype=pl.String).extend_constant(None, len(values))
    if values.dtype.is_decimal():
        return values.cast(pl.String).str.replace(r"\.0*$|(\.[0-9]*[1-9])0+$", "${1}")
    if not values.dtype.is_float():
        try:
            return values.cast(pl.String)
        except pl.exceptions.PolarsError as error:
            if values.dtype == pl.Binary and (values.bin.size() == 16).all():  # Parquet's UUID type
                return values.bin.encode("hex").str.replace(r"(.{8})(.{4})(.{4})(.{4})", "$1-$2-$3-$4-")
            raise UserError(f"{column.faults.name}, column '{values.name}': cannot be read as text.") from error
    values = values.fill_nan(None)
    rounded = values.abs() >= (rules.LARGEST_EXACT_FLOAT if values.dtype == pl.Float64 else 2**24)
    column.reject(rounded, rules.ROUNDED_ID)
    text = values.cast(pl.Int64, strict=False).cast(pl.String)
    fractional = (values != values.floor()).arg_true()
    if len(fractional):
        # Through the shortest text, so that a 32-bit 0.1 stays 0.1; then as Python writes it.
        text = text.scatter(fractional, [repr(float(value)) for value in values[fractional].cast(pl.String)])
    return text


def _is_untidy(text: pl.Series, *, ids: bool) -> bool:
    empty = pl.Series([""])
    joined = pl.concat([empty, text, empty], rechunk=False).str.join("\1")
    joined.append(empty)  # Polars copies a lone value several times for each search.
    return any(joined.str.contains(pattern).any() for pattern in (*_UNTIDY, *(_UNTIDY_ID if ids else ())))


def _tidy(text: pl.Expr, *, ids: bool) -> pl.Expr:
    text = text.str.replace_all("\0", " ", literal=True).str.strip_chars(rules.BLANKS)
    if not ids:
        return _null_if(text, "")
    return text.str.replace(rules.WHOLE_FLOAT, "${1}").replace(rules.RESPELT | {"": None})


def _null_if(text: pl.Expr, *values: str) -> pl.Expr:
    return text.replace(dict.fromkeys(values)) if values else text


def _within_limits(column: Column, text: pl.Series) -> pl.Series:
    if (text.str.len_bytes() > rules.SHORT_TEXT).any():
        column.reject(text.str.len_chars() > MAX_FIELD_LENGTH, rules.TOO_LONG)
        column.reject(text.str.count_matches(rules.TERM) > MAX_TERMS, rules.TOO_MANY_TERMS)
    return text
