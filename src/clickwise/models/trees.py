"""Boosted trees in flat arrays, scored 32 rows at a time with no branches.

A tree is its splits in the order that they were made: split i moves some rows of a leaf to the new leaf i + 1.
"""

from functools import partial
from typing import Any

import numpy as np

from clickwise.events.records import Batch
from clickwise.kernels.jit import inlined, kernel, routine
from clickwise.kernels.scalar import u64
from clickwise.kernels.simd import SHORT_LANES, aligned, broadcast, load, padded, shorts, split_leaf, store
from clickwise.kernels.threads import together
from clickwise.models.stage import Packed, Scores, Stage

# So many trees are walked together, since each split has to wait for the one before.
ABREAST = 4
PARALLEL_WORK = 2**18  # Rows times trees.


@inlined
def _split(leaves: Any, splits: Any, at: int, columns: Any, new_leaf: Any) -> Any:
    values = load(columns, np.int64(splits[u64(at + 1)]) * SHORT_LANES)
    return split_leaf(leaves, broadcast(splits, at), values, broadcast(splits, at + 2), new_leaf)


@routine
def _gather(x: Any, start: int, used: Any, columns: Any) -> int:
    rows = min(SHORT_LANES, len(x) - start)
    for row in range(rows):
        for index in range(len(used)):
            columns[u64(index * SHORT_LANES + row)] = x[u64(start + row), u64(used[index])]
    return rows


@kernel
def _score(x: Any, used: Any, splits: Any, values: Any, columns: Any, leaves: Any, sums: Any, found: Any) -> None:
    """Add each row's leaf values to `sums`, and write its leaves to `found` if that has room."""
    count = values.shape[1] - 1
    for start in range(0, len(x), SHORT_LANES):
        rows = _gather(x, start, used, columns)
        for tree in range(0, len(values), ABREAST):
            a = b = c = d = shorts(0)
            for split in range(count):
                at, new_leaf = 3 * (tree * count + split * ABREAST), shorts(split + 1)
                a, b = _split(a, splits, at, columns, new_leaf), _split(b, splits, at + 3, columns, new_leaf)
                c, d = _split(c, splits, at + 6, columns, new_leaf), _split(d, splits, at + 9, columns, new_leaf)
            store(leaves, 0, a)
            store(leaves, SHORT_LANES, b)
            store(leaves, 2 * SHORT_LANES, c)
            store(leaves, 3 * SHORT_LANES, d)
            for row in range(rows):
                value = sums[u64(start + row)]
                for other in range(ABREAST):
                    value += values[u64(tree + other), u64(leaves[u64(other * SHORT_LANES + row)])]
                sums[u64(start + row)] = value
            for row in range(rows if len(found) else 0):
                for other in range(ABREAST):
                    found[start + row, tree + other] = leaves[other * SHORT_LANES + row]


class Trees(Stage):
    """`splits` is int16 [tree, split, (leaf, feature, threshold)], with leaf -1 for none; `values` is [tree, leaf]."""

    def __init__(self, splits: np.ndarray, values: np.ndarray) -> None:
        self.splits, self.values = splits, values
        spare = padded(len(splits), ABREAST) - len(splits)
        table = np.pad(splits, ((0, spare), (0, 0), (0, 0)), mode="edge" if len(splits) else "constant")
        self.used, places = np.unique(table[..., 1], return_inverse=True)
        table[..., 1] = places.reshape(table.shape[:2])
        table = table.reshape(len(table) // ABREAST, ABREAST, *table.shape[1:]).swapaxes(1, 2).ravel()
        self.tables = self.used, table, np.pad(values, ((0, spare), (0, 0)))
        sizes = len(self.used) * SHORT_LANES, ABREAST * SHORT_LANES
        self.scratch = [[aligned(size, np.int16) for size in sizes] for _ in range(2)]
        self.no_leaves = np.empty((0, 0), np.int16)

    def arguments(self) -> Packed:
        return {"splits": self.splits, "values": self.values}

    def score(self, batch: Batch, advance: bool) -> Scores:
        sums = self.sums(batch.x)
        return Scores(sums, sums)

    def sums(self, x: np.ndarray) -> np.ndarray:
        sums = np.zeros(len(x), np.float32)
        if len(x) * len(self.values) < PARALLEL_WORK:
            _score(x, *self.tables, *self.scratch[0], sums, self.no_leaves)
        else:
            halves = zip(np.array_split(x, 2), self.scratch, np.array_split(sums, 2), strict=True)
            together([partial(_score, rows, *self.tables, *room, out, self.no_leaves) for rows, room, out in halves])
        return sums

    def leaves(self, x: np.ndarray) -> np.ndarray:
        """The leaf that each row reaches in each tree."""
        found = np.empty((len(x), len(self.tables[2])), np.int16)
        _score(x, *self.tables, *self.scratch[0], np.zeros(len(x), np.float32), found)
        return found[:, : len(self.values)]
