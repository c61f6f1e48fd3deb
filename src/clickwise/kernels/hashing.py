"""Hashing ids and terms. Files and requests both come through here."""

import numpy as np

from clickwise.kernels.jit import fixed_kernel, kernel
from clickwise.kernels.scalar import mix, u64

CELL_END = "\0"
FNV_START, FNV_PRIME = u64(0xCBF29CE484222325), u64(0x100000001B3)
_UNSPLIT = np.zeros(1, np.uint8), np.empty((0, 0, 2), np.int32), np.empty(0, np.uint32)


@kernel
def hash_cells(data: bytes, separators: np.ndarray, ids: np.ndarray, spans: np.ndarray, terms: np.ndarray) -> int:
    """Hash UTF-8 cells that lie column after column, each ended by a NUL. An empty cell hashes to 0.

    The last columns, one for each in `spans`, are split at their separator, and their terms are kept too.
    Gives the number of terms, or -1 if there are not as many cells as that takes.
    """
    cursor, count = u64(0), 0
    first_split = len(separators) - spans.shape[1]
    for column in range(len(separators)):
        separator = separators[column]
        for row in range(len(ids)):
            if cursor == u64(len(data)):
                return -1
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
    return count if cursor == u64(len(data)) else -1


@fixed_kernel
def _hash_column(data: bytes, whole: tuple[np.ndarray, np.ndarray, np.ndarray], ids: np.ndarray) -> None:
    hash_cells(data, whole[0], ids[:, None], whole[1], whole[2])


def hash_joined(values: str, count: int) -> np.ndarray:
    """The hashes of `count` ids that are joined by NULs."""
    _hash_column((values + CELL_END).encode(), _UNSPLIT, ids := np.empty(count, u64))
    return ids


def hash_ids(values: list[str]) -> np.ndarray:
    """The hashes that these ids have in the fold."""
    return hash_joined(CELL_END.join(value.replace(CELL_END, "") for value in values), len(values))
