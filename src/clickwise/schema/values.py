"""The rules for one value, as a request gives it. `text.py` applies the same rules to whole columns."""

import math
import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any

from clickwise.errors import UserError
from clickwise.schema import roles
from clickwise.schema.config import LogConfig
from clickwise.schema.limits import MAX_FIELD_LENGTH, MAX_TERMS

EPOCH, MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
BLANKS = " \t\r\n\xa0\u3000"
DATABASE_NULLS = ("\\N", "NULL")
# An integer that went through a float on its way to text.
WHOLE_FLOAT = r"^(0|-?[1-9][0-9]*)\.0$"
LIST_BRACKETS = r"""^\[["']?|["']?\]$"""
LIST_COMMA = r"""["']?, ?["']?"""
TERM = r"[^ \t\r\n\x1f]+"
LARGEST_EXACT_FLOAT = 2**53

TOO_LONG = f"is longer than the limit of {MAX_FIELD_LENGTH:,} characters."
TOO_MANY_TERMS = f"has more than the limit of {MAX_TERMS:,} terms."
ROUNDED_ID = "is an id that was stored as a floating-point number, and has lost digits. Store ids as text."
NOT_A_POSITION = "is not a position: write ML-1, SB-2 or a plain rank."

_POSITION = re.compile(r"(?:ml|mainline|(sb|sidebar))?(?:(?<=[a-z])[-_ \u2013]?)?([0-9]{1,6})(?:[.,]0+)?")


def parse_position(value: str | int) -> int:
    """The code of `ML-1`, `sb2` or a plain rank: see `schema`."""
    found = _POSITION.fullmatch(str(value).strip(BLANKS).lower())
    if not found:
        raise UserError(f"{quoted(value)} {NOT_A_POSITION}")
    return int(found[2]) + (roles.SIDEBAR if found[1] else 0)


def iso_time(time: int) -> str:
    return (EPOCH + time * MICROSECOND).isoformat().replace("+00:00", "Z")


def parse_time(text: str, config: LogConfig) -> int:
    """Microseconds since 1970 UTC, from any form that a log's times may have."""
    from clickwise.io.times import parse_one  # Polars is slow to import, and the other rules do without it.

    return parse_one(text, config)


def plain_text(value: Any) -> str | None:
    """The canonical form of a query, a title or other text: trimmed, without NULs, and None if empty."""
    if isinstance(value, float):
        if math.isnan(value):
            return None
        if abs(value) >= LARGEST_EXACT_FLOAT:
            raise UserError(f"{value!r} {ROUNDED_ID}")
        value = int(value) if value.is_integer() else value
    if value is None:
        return None
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return text.replace("\0", " ").strip(BLANKS) or None


def id_text(value: Any) -> str | None:
    """The canonical form of an id or a category: 42, 42.0 and "42" are one id, and "007" is another."""
    text = plain_text(value)
    if text is None or text in DATABASE_NULLS:
        return None
    if text in ("True", "False", "TRUE", "FALSE"):
        return text.lower()
    return text[:-2] if text.endswith(".0") and re.match(WHOLE_FLOAT, text) else text


def multi_separators(config: LogConfig) -> list[str]:
    return [config.multi_separator] if config.multi_separator else [",", ";", "|"]


def multi_text(value: Any, config: LogConfig, unknown: Iterable[str] = ()) -> str | None:
    """The canonical form of a multi-valued feature, from a list or from text with separators."""
    if isinstance(value, list | tuple):
        value = roles.VALUE_SEPARATOR.join(filter(None, map(plain_text, value)))
    text = plain_text(value) or ""
    if text.startswith("[") and text.endswith("]"):
        text = re.sub(LIST_COMMA, roles.VALUE_SEPARATOR, re.sub(LIST_BRACKETS, "", text))
    for separator in multi_separators(config):
        text = text.replace(separator, roles.VALUE_SEPARATOR)
    items = map(id_text, text.split(roles.VALUE_SEPARATOR))
    return roles.VALUE_SEPARATOR.join(item for item in items if item and item not in unknown) or None


def unknown_values(config: LogConfig, column: str) -> frozenset[str]:
    """The values, as canonical text, that mean unknown in a canonical column."""
    found: set[str | None] = set()
    for name, values in config.unknown.items():
        if config.canonical(name) == column or (name == "*" and column not in ("click", "time")):
            for value in values if isinstance(values, tuple | list) else [values]:
                found |= {plain_text(value), id_text(value)}
    return frozenset(filter(None, found))


def field_text(value: Any, column: str, config: LogConfig, unknown: frozenset[str] | None = None) -> str | None:
    """All that a file's value goes through in a String column, limits included.

    `unknown` is `unknown_values(config, column)`, for callers that keep it at hand.
    """
    unknown = unknown_values(config, column) if unknown is None else unknown
    if column in config.multi:
        text = multi_text(value, config, unknown)
    elif isinstance(value, list | tuple | dict):
        raise UserError(f"'{column}' takes one value, not several.")
    else:
        text = plain_text(value) if column in roles.TEXT_ROLES else id_text(value)
    if text is None or text in unknown:
        return None
    if len(text) > MAX_FIELD_LENGTH:
        raise UserError(f"'{column}' {TOO_LONG}")
    if len(text) > 2 * MAX_TERMS and len(re.findall(TERM, text)) > MAX_TERMS:
        raise UserError(f"'{column}' {TOO_MANY_TERMS}")
    return text


def quoted(value: Any) -> str:
    """A user's value, short and safe to print."""
    if value is None or value == "":
        return "an empty value"
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")
