"""Hashing ids and terms. Files and requests both come through here."""

from collections.abc import Sequence

import numpy as np

from clickwise.kernels.jit import fixed_kernel, inlined
from clickwise.kernels.scalar import mix, u64

CELL_END = "\0"
FNV_START, FNV_PRIME = u64(0xCBF29CE484222325), u64(0x100000001B3)
AS_IT_IS = np.arange(256, dtype=np.uint8)


@inlined
def _term(data: bytes, cursor: int, alphabet: np.ndarray) -> tuple[int, int]:
    """The digest of the bytes up to the next that the alphabet makes 0, and the place after that."""
    term = FNV_START
    while alphabet[data[cursor]] != 0:
        term, cursor = (term ^ u64(alphabet[data[cursor]])) * FNV_PRIME, cursor + u64(1)
    return term, cursor + u64(1)


@fixed_kernel
def hash_cells(data: bytes, alphabets: np.ndarray, ids: np.ndarray, spans: np.ndarray, terms: np.ndarray) -> int:
    """Hash UTF-8 cells that lie column after column, each ended by a NUL. An empty cell hashes to 0.

    A column's alphabet has what each byte is read as, and 0 for those that part terms.
    The terms of the last columns, one for each in `spans`, are kept too.
    Gives the number of terms, or -1 if there are not as many cells as that takes.
    """
    cursor, count = u64(0), 0
    first_split = len(alphabets) - spans.shape[1]
    for column in range(len(alphabets)):
        alphabet = alphabets[column]
        for row in range(len(ids)):
            if cursor == u64(len(data)):
                return -1
            whole, start, byte = u64(0), count, np.uint8(1)
            while byte != 0:
                term, cursor = _term(data, cursor, alphabet)
                byte = data[cursor - u64(1)]
                if term != FNV_START:
                    whole = mix(whole, term)
                    if column >= first_split:
                        terms[count] = mix(0, term) >> u64(32)
                        count += 1
            ids[row, column] = whole
            if column >= first_split:
                spans[row, column - first_split, 0], spans[row, column - first_split, 1] = start, count
    return count if cursor == u64(len(data)) else -1


@inlined
def hash_unsplit(data: bytes, ids: np.ndarray) -> None:
    """As `hash_cells`, for cells that are not split, into `ids` [column, row]."""
    cursor = u64(0)
    for column in range(len(ids)):
        for row in range(ids.shape[1]):
            term, cursor = _term(data, cursor, AS_IT_IS) if cursor < len(data) else (FNV_START, cursor)
            ids[column, row] = mix(u64(0), term) if term != FNV_START else u64(0)


@fixed_kernel
def _hash_columns(data: bytes, ids: np.ndarray) -> None:
    hash_unsplit(data, ids)


def hash_joined(values: str, count: int) -> np.ndarray:
    """The hashes of `count` ids that are joined by NULs."""
    _hash_columns((values + CELL_END).encode(), ids := np.empty((1, count), u64))
    return ids[0]


def hash_ids(values: Sequence[str]) -> np.ndarray:
    """The hashes that these ids have in the fold."""
    if (joined := CELL_END.join(values)).count(CELL_END) >= len(values):
        joined = CELL_END.join([value.replace(CELL_END, "") for value in values])
    return hash_joined(joined, len(values))
