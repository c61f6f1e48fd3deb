"""Splitting text into terms, and hashing ids and terms. Files and requests both come through here."""

import re
import unicodedata
from collections.abc import Callable

from clickwise.kernels.hashing import CELL_END as CELL_END
from clickwise.kernels.hashing import hash_cells as hash_cells
from clickwise.kernels.hashing import hash_ids as hash_ids
from clickwise.kernels.hashing import hash_joined as hash_joined

# Scripts that are written without spaces: Thai, Lao, Myanmar, Khmer, kana and Han.
UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af]+"
)


class Separators(dict[int, int]):
    """A table for `str.translate` that turns all but letters, marks and digits into spaces."""

    def __missing__(self, code: int) -> int:
        self[code] = code if unicodedata.category(chr(code))[0] in "LMN" else ord(" ")
        return self[code]


SEPARATORS = Separators({ord(CELL_END): ord(CELL_END)})


def normalise(text: str) -> str:
    """Text as terms between spaces, in one case and Unicode form. Unspaced scripts become pairs of characters.

    >>> normalise("Cheap BOOTS, 東京都").split()
    ['cheap', 'boots', '東京', '京都']
    """
    return UNSPACED.sub(_pairs, caseless(text).translate(SEPARATORS))


def caseless(text: str) -> str:
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())


def alphabet_of(spelling: Callable[[str], str], separator: str) -> bytes:
    """With it `hash_cells` reads ASCII as `spelling` gives it. Text that has been through `spelling` is unchanged."""
    return spelling(bytes(range(128)).decode()).replace(separator, CELL_END).encode() + bytes(range(128, 256))


def _pairs(match: re.Match[str]) -> str:
    run = match[0]
    return f" {' '.join(run[start : start + 2] for start in range(max(len(run) - 1, 1)))} "
