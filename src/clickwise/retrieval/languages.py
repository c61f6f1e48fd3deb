"""The languages that keywords are matched in."""

import locale
import re
from collections.abc import Iterable
from contextlib import suppress

from Stemmer import Stemmer, algorithms

from clickwise.errors import UserError
from clickwise.schema.values import quoted

ENGLISH = "en"
NOT_A_LANGUAGE = "is not a language. Write a code such as de or pt-BR, or a name such as German."
_CODES = {alias[:2] for alias in locale.locale_alias if alias[2:3] == "_"}
_SAME_STEMS = {"nb": "no", "nn": "no", "hr": "sr", "bs": "sr"}


def language_code(text: str) -> str | None:
    """Of a code, a locale or an English name. Those that have a stemmer go by its name, or else by that code."""
    name = re.split(r"[-_ (]", text.strip().lower())[0]
    code = name if name in _CODES else locale.locale_alias.get(name, "")[:2] if len(name) > 3 else None
    code = ENGLISH if name == "english" else code
    return _SAME_STEMS.get(code, code) if code in _CODES else name if name in algorithms() else None


def language_codes(languages: str | Iterable[str]) -> tuple[str, ...]:
    names = re.split(r"[,;|]", languages) if isinstance(languages, str) else list(languages)
    for name in (name for name in names if not language_code(name)):
        raise UserError(f"--language: {quoted(name)} {NOT_A_LANGUAGE}")
    return tuple(dict.fromkeys(filter(None, map(language_code, names)))) or (ENGLISH,)


def stems(words: list[str], language: str) -> list[str]:
    """As they are, in a language that Snowball lacks."""
    with suppress(KeyError):
        return Stemmer(language, 0).stemWords(words)  # One cannot be shared between threads, and costs little.
    return words
