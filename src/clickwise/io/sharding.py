"""Which shard a row belongs to: its user's, or without one its page's."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from clickwise.kernels.hashing import CELL_END, hash_joined
from clickwise.kernels.scalar import mix, u64
from clickwise.schema.roles import ROW
from clickwise.state.table import shard_of

# If any shard would have fewer rows, as where a few users have nearly all, the log stays whole.
MIN_SHARD_ROWS = 1000


def shards_of_rows(frame: pl.DataFrame, count: int) -> np.ndarray:
    """For canonical rows in any order. A row with neither a user nor a page id stands alone."""
    owners = mix.py_func(frame[ROW].to_numpy().astype(u64), np.zeros(len(frame), u64))
    for name in (name for name in ("page", "user") if name in frame.columns):
        if name == "user" or "user" not in frame.columns or frame["user"].has_nulls():
            ids = hash_joined(frame[name].fill_null("").str.join(CELL_END).item(), len(frame))
            owners = np.where(ids != 0, ids, owners)
    return shard_of(owners, count)


def by_shard(frame: pl.DataFrame, count: int, joined: pl.DataFrame | None = None) -> Iterator[tuple[int, pl.DataFrame]]:
    """The rows of each shard that has any, in their order. `joined` has them with their users, if they lack those."""
    marked = frame.with_columns(_shard=shards_of_rows(frame if joined is None else joined, count))
    return ((key[0], rows) for key, rows in marked.partition_by("_shard", as_dict=True, include_key=False).items())
