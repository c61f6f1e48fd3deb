"""Splitting text into terms, and hashing ids and terms. Files and requests both come through here."""

import re
import unicodedata

import numpy as np

from clickwise.kernels.jit import kernel
from clickwise.kernels.scalar import mix, u64

CELL_END = "\0"
# Scripts that are written without spaces: Thai, Lao, Myanmar, Khmer, kana and Han.
UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af]+"
)
FNV_START, FNV_PRIME = u64(0xCBF29CE484222325), u64(0x100000001B3)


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
    if text.isascii():
        return text.lower().translate(SEPARATORS)
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
    return UNSPACED.sub(_pairs, folded.translate(SEPARATORS))


def _pairs(match: re.Match[str]) -> str:
    run = match[0]
    return f" {' '.join(run[start : start + 2] for start in range(max(len(run) - 1, 1)))} "


@kernel
def hash_cells(data: np.ndarray, separators: np.ndarray, ids: np.ndarray, spans: np.ndarray, terms: np.ndarray) -> int:
    """Hash UTF-8 cells that lie column after column, each ended by a NUL. An empty cell hashes to 0.

    The last columns, one for each in `spans`, are split at their separator, and their terms are kept too.
    Gives the number of terms.
    """
    cursor, count = u64(0), 0
    first_split = len(separators) - spans.shape[1]
    for column in range(len(separators)):
        separator = separators[column]
        for row in range(len(ids)):
            whole, start, byte = u64(0), count, np.uint8(1)
            while byte != 0:
                term, byte = FNV_START, data[cursor]
                cursor += u64(1)
                while byte != 0 and byte != separator:
                    term, byte = (term ^ u64(byte)) * FNV_PRIME, data[cursor]
                    cursor += u64(1)
                if term != FNV_START:
                    whole = mix(whole, term)
                    if column >= first_split:
                        terms[count] = mix(0, term) >> u64(32)
                        count += 1
            ids[row, column] = whole
            if column >= first_split:
                spans[row, column - first_split, 0], spans[row, column - first_split, 1] = start, count
    return count


def hash_joined(values: str, count: int) -> np.ndarray:
    """The hashes of `count` ids that are joined by NULs."""
    ids, spans = np.empty((count, 1), u64), np.empty((count, 0, 2), np.int32)
    data = np.frombuffer((values + CELL_END).encode(), np.uint8)
    hash_cells(data, np.zeros(1, np.uint8), ids, spans, np.empty(0, np.uint32))
    return ids[:, 0]


def hash_ids(values: list[str]) -> np.ndarray:
    """The hashes that these ids have in the fold."""
    return hash_joined(CELL_END.join(value.replace(CELL_END, "") for value in values), len(values))
