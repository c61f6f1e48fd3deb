"""Deleted users, as an export carries them: in one column, spread over its rows, by the hash of the id."""

from collections.abc import Callable, Iterable

import numpy as np
import polars as pl

from clickwise.errors import UserError
from clickwise.io.inputs import Input
from clickwise.schema.values import quoted

COLUMN = "clickwise_deletions"
# `number` tells one deletion of a user from the next. The user's rows up to `time` are deleted, and later ones are new.
DELETION = np.dtype([("user", "u8"), ("number", "i8"), ("time", "i8")])
NO_DELETIONS = np.empty(0, DELETION)


def spread_words(words: list[str], rows: int) -> pl.Expr:
    """A column for a table of so many rows, whose first cells hold the words, several if need be."""
    cells = pl.Series([*(" ".join(words[row::rows]) for row in range(min(rows, len(words)))), None], dtype=pl.String)
    return pl.lit(cells).gather(pl.int_range(pl.len()).clip(upper_bound=len(cells) - 1))


def carried_words[T](source: Input, column: str, memory: int, parse: Callable[..., T]) -> list[T]:
    """Each word's parts between colons, parsed. They are read apart from the rows, so none is lost with a bad row."""
    found = []
    for raw in source.batches([column], memory) if column in source.names else ():
        for word in " ".join(raw[column].drop_nulls().cast(pl.String)).split():
            try:
                found.append(parse(*word.split(":")))
            except ValueError, OverflowError, TypeError:
                what = column.removeprefix("clickwise_").removesuffix("s")
                problem = f"{quoted(word)} is not a {what} as `export` writes it. Export the log again."
                raise UserError(f"{source.name}, column '{column}': {problem}") from None
    return found


def deletion_column(deletions: np.ndarray, rows: int) -> pl.Expr:
    return spread_words([f"{user:016x}:{number}:{time}" for user, number, time in deletions.tolist()], rows).alias(
        COLUMN
    )


def read_deletions(source: Input, memory: int) -> np.ndarray:
    def deletion(user: str, number: str, time: str) -> np.ndarray:
        return np.array((int(user, 16), int(number), int(time)), DELETION)

    return np.array(carried_words(source, COLUMN, memory, deletion), DELETION)


def merged(lists: Iterable[np.ndarray]) -> np.ndarray:
    """Each deletion once, at its earliest time: an export gives the latest that it can have had."""
    deletions = np.sort(np.concatenate(list(lists)))
    return deletions[np.unique(_names(deletions), return_index=True)[1]]


def not_among(deletions: np.ndarray, known: np.ndarray) -> np.ndarray:
    names = set(_names(known).tolist())
    return deletions[np.array([name not in names for name in _names(deletions).tolist()], bool)]


def _names(deletions: np.ndarray) -> np.ndarray:
    return deletions[["user", "number"]]


def is_deleted(frame: pl.DataFrame, clock: str, deletions: np.ndarray) -> pl.Series:
    """Which canonical rows came before their user's deletion, by the column `clock`. `deletions` are `merged`."""
    from clickwise.kernels.hashing import hash_ids  # Numba is slow to import, and most logs have no deletions.

    users = hash_ids(frame["user"].fill_null("").to_list())
    last = deletions[np.searchsorted(deletions["user"], users, side="right") - 1]
    return pl.Series((last["user"] == users) & (frame[clock].to_numpy() <= last["time"]))
