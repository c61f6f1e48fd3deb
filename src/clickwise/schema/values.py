"""The rules for values, and their use on a request's. `io/text.py` applies the same tables and patterns to columns."""

import json
import math
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from clickwise.errors import UserError
from clickwise.schema import roles
from clickwise.schema.config import LogConfig
from clickwise.schema.limits import MAX_FIELD_LENGTH, MAX_TERMS

BLANKS = " \t\r\n\xa0\u3000"
# Ids that stand for another, or for none: what databases write for a null, and other spellings of a boolean.
RESPELT = {"\\N": None, "NULL": None} | {word: word.lower() for word in ("True", "False", "TRUE", "FALSE")}
RESPELT_WORD = "|".join(map(re.escape, RESPELT))
# An integer that went through a float on its way to text.
WHOLE_FLOAT = r"^(0|-?[1-9][0-9]*)\.0$"
# A list as JSON, Python, NumPy, Spark or PostgreSQL writes it, and the steps that leave its values between separators.
LIST = (
    r"(?s)^(?:(?:ARRAY|array\()?\[.*\](?:, dtype=.*)?\)?|\{.*\}|(?:\w*Array|List)\(.*\)"
    r"""|\((?:["'].*|[-\d]+,.*)?\))$"""
)
LIST_STEPS = (
    (r"""^\w*\(?[\[{(]\s*["']?|["']?,?\s*(?:\](?:, dtype=.*)?\)?|[})])$""", roles.VALUE_SEPARATOR),
    (r"""["']?,\s*["']?|["']\s+["']""", roles.VALUE_SEPARATOR),
    (r"(?:\x1f(?:null|None|nan))+\x1f", roles.VALUE_SEPARATOR),
)
SPACED_NUMBERS = r"^\[[-\d.\s]+\]$"
TERM = r"[^ \t\r\n\x1f]+"
LARGEST_EXACT_FLOAT = 2**53
SHORT_TEXT = 2 * MAX_TERMS  # characters: too few to pass a limit
VECTOR_TYPE = np.dtype("<f4")

NOT_FINITE = "holds NaN, an infinity or something that is no number. Leave an unknown vector out whole."
TOO_LONG = f"is longer than the limit of {MAX_FIELD_LENGTH:,} characters."
TOO_MANY_TERMS = f"has more than the limit of {MAX_TERMS:,} terms."
ROUNDED_ID = "is an id that was stored as a floating-point number, and has lost digits. Store ids as text."
NOT_A_POSITION = "is not a position: write ML-1, SB-2 or a plain rank."

_POSITION = re.compile(r"(?:ml|mainline|(sb|sidebar))?(?:(?<=[a-z])[-_ \u2013]?)?([0-9]{1,6})(?:[.,]0+)?")


def parse_position(value: str | int) -> int:
    """The code of `ML-1`, `sb2` or a plain rank: see `roles.py`."""
    found = _POSITION.fullmatch(str(value).strip(BLANKS).lower())
    if not found:
        raise UserError(f"{quoted(value)} {NOT_A_POSITION}")
    return int(found[2]) + (roles.SIDEBAR if found[1] else 0)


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
    if text is None or text in RESPELT:
        return text and RESPELT[text]
    return text[:-2] if text.endswith(".0") and re.match(WHOLE_FLOAT, text) else text


def multi_separators(config: LogConfig) -> list[str]:
    return [config.multi_separator] if config.multi_separator else [",", ";", "|"]


def unescaped(text: str) -> str:
    """Without the backslashes that a list's writer put before quotes, and before the codes of characters."""

    def meant(found: re.Match[str]) -> str:
        return found[1] or json.loads(f'"{found[0]}"').encode(errors="replace").decode().replace("\0", " ")

    return re.sub(r"""\\(["'\\/])|(?:\\u[0-9a-fA-F]{4})+""", meant, text) if "\\" in text else text


def multi_text(value: Any, config: LogConfig, unknown: Iterable[str] = ()) -> str | None:
    """The canonical form of a multi-valued feature, from a list or from text with separators."""
    if isinstance(value, list | tuple):
        value = roles.VALUE_SEPARATOR.join(filter(None, map(plain_text, value)))
    text = plain_text(value) or ""
    if re.match(LIST, text):
        text = re.sub(r"\s+", ",", text) if re.match(SPACED_NUMBERS, text) else text
        for pattern, replacement in LIST_STEPS:
            text = re.sub(pattern, replacement, text)
        text = unescaped(text)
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


def unknown_numbers(unknown: Iterable[str]) -> set[float]:
    """Those of `unknown_values` that a column of numbers can hold."""
    numbers = set()
    for text in unknown:
        with suppress(ValueError):
            numbers.add(float(text))
    return numbers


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
    if len(text) > SHORT_TEXT and len(re.findall(TERM, text)) > MAX_TERMS:
        raise UserError(f"'{column}' {TOO_MANY_TERMS}")
    return text


def wrong_size(found: int, size: int) -> str:
    return f"has {found:,} numbers, where this field's vectors have {size:,}."


def quoted(value: Any) -> str:
    """A user's value, short and safe to print."""
    if value is None or value == "":
        return "an empty value"
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")
