"""What does not matter in a keyword or a query: case, accents, apostrophes, width, and spaces in unspaced scripts."""

import re
import unicodedata

from anyascii import anyascii

from clickwise.events.text import CELL_END, UNSPACED, caseless

APOSTROPHE = "'"
ANY_APOSTROPHE = "['`\u00b4\u02bc\u2018\u2019\u2032\uff07]"
_ANY_APOSTROPHE = re.compile(ANY_APOSTROPHE)
# The marks that Unicode's collation takes for accents. Those of Indic scripts, Thai and kana make other letters.
_ACCENT = re.compile("[\u0300-\u036f\u0591-\u06ed\u1ab0-\u1aff\u1dc0-\u1dff\ufe00-\ufe2f]")
_SHORT_I = "\u0438\u0306"  # It is a letter of its own in Cyrillic.
# A symbol is part of a word in c++, c# and .net.
# The pattern starts with one set of characters, which `re` looks for three times as fast.
_LOOSE_SYMBOL = re.compile(
    r"[+#.](?:(?<!\.)(?:(?<![^\s\0.'][+#])[+#]*|(?=[^\W\d]))|(?<=\.)(?:(?<=[^\s\0]\.)|(?![a-z])))"
)
_SPACE_WITHIN_SCRIPT = re.compile(rf"(?<={UNSPACED.pattern[:-1]}) +(?={UNSPACED.pattern[:-1]})")
_KATAKANA = re.compile("([\u30a0-\u30ff]+)")


class _Letters(dict[int, str]):
    """A table for `str.translate`, over decomposed text."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        category = unicodedata.category(character)
        if category == "Cf" or (category in ("Mn", "Lm") and _ACCENT.match(character)):
            plain = ""
        elif category[0] == "L" and unicodedata.name(character, "").startswith("LATIN"):
            plain = anyascii(character).lower()  # Such as ø and ł, which do not decompose.
        else:
            plain = character if category[0] in "LMN" else " "
        return self.setdefault(code, plain)


_LETTERS = _Letters({ord(kept): kept for kept in (*"+#.\u0439", APOSTROPHE, CELL_END)} | {ord("♯"): "#"})


def fold(text: str) -> str:
    """Plain words between spaces, with their apostrophes still in them.

    >>> fold("Écouteurs, C++ & +Søren’s №1").split()
    ['ecouteurs', 'c++', "soren's", 'no1']
    """  # noqa: RUF002
    text = caseless(_ANY_APOSTROPHE.sub(APOSTROPHE, text))
    if text.isascii():
        text = text.translate(_LETTERS)
    else:
        decomposed = unicodedata.normalize("NFD", text).replace(_SHORT_I, "\u0439")
        text = unicodedata.normalize("NFC", decomposed.translate(_LETTERS))
    return _LOOSE_SYMBOL.sub(" ", text)


def readings(folded: str) -> list[str]:
    """An apostrophe may be left out, as in `mens`, or part two words, as in `l'ordinateur`."""
    return [folded.replace(APOSTROPHE, gap) for gap in ("", " ")] if APOSTROPHE in folded else [folded]


def as_characters(text: str) -> str:
    """For exact and phrase match, each character of an unspaced script is a term."""
    return text if text.isascii() else UNSPACED.sub(lambda run: f" {' '.join(run[0])} ", text)


def as_pairs(text: str) -> str:
    """For broad match, each pair of such characters is. A word in katakana stands apart from its neighbours."""

    def pairs(run: re.Match[str]) -> str:
        words = filter(None, _KATAKANA.split(run[0]))
        return f" {' '.join(word[at : at + 2] for word in words for at in range(max(len(word) - 1, 1)))} "

    return text if text.isascii() else UNSPACED.sub(pairs, text)


def without_spaces(query: str) -> str:
    return query if query.isascii() else _SPACE_WITHIN_SCRIPT.sub("", query)
