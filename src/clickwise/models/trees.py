"""Boosted trees in flat arrays, scored 32 rows at a time with no branches.

A tree is its splits in the order that they were made: split i moves some rows of a leaf to the new leaf i + 1.
A split on a category's code first turns the code into 0 or 1, by its set of codes.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from clickwise.events.records import Batch
from clickwise.features.codes import CODES
from clickwise.kernels.jit import fixed_kernel, inlined, routine
from clickwise.kernels.prepared import Call, Prepared
from clickwise.kernels.record import Record, i4
from clickwise.kernels.scalar import f32, u64
from clickwise.kernels.simd import SHORT_LANES, aligned, broadcast, load, padded, shorts, split_leaf, store
from clickwise.kernels.threads import together
from clickwise.models.stage import Scores, Stage

# So many trees are walked together, since each split has to wait for the one before.
ABREAST = 4
PARALLEL_WORK = 2**18  # Rows times trees.
LEAF, FEATURE, THRESHOLD = range(3)
SPLIT = THRESHOLD + 1
BY_SET = -(2**15)  # No feature is so low.


class SetSplit(Record):
    tree: i4
    source: i4  # Among the used features.
    target: i4  # The spare column that takes its answers.


class Forest(NamedTuple):
    """Trees as one thread walks them."""

    used: np.ndarray  # The features that they split on. `splits` counts among these.
    splits: np.ndarray
    values: np.ndarray
    set_splits: np.ndarray  # SetSplit
    members: np.ndarray  # uint8 [set split, code]
    columns: np.ndarray  # Room for those features of 32 rows, with the spare columns,
    leaves: np.ndarray  # and for the leaves that the rows are at.


@inlined
def _split(leaves: Any, splits: np.ndarray, at: int, columns: np.ndarray, new_leaf: Any) -> Any:
    values = load(columns, np.int64(splits[u64(at + FEATURE)]) * SHORT_LANES)
    return split_leaf(leaves, broadcast(splits, at + LEAF), values, broadcast(splits, at + THRESHOLD), new_leaf)


@routine
def _gather(x: np.ndarray, start: int, used: np.ndarray, columns: np.ndarray) -> int:
    rows = min(SHORT_LANES, len(x) - start)
    for row in range(rows):
        for index in range(len(used)):
            columns[u64(index * SHORT_LANES + row)] = x[u64(start + row), u64(used[index])]
    return rows


@inlined
def _look_up(split: SetSplit, members: np.ndarray, at: int, columns: np.ndarray) -> None:
    for lane in range(SHORT_LANES):
        code = columns[u64(split.source * SHORT_LANES + lane)] & (CODES - 1)
        columns[u64(split.target * SHORT_LANES + lane)] = members[u64(at), u64(code)]


@fixed_kernel
def _score(forest: Forest, x: np.ndarray, sums: np.ndarray, found: np.ndarray) -> None:
    """Write the sum of each row's leaf values, if there is a tree, and its leaves to `found` if that has room."""
    used, splits, values, set_splits, members, columns, leaves = forest
    count = values.shape[1] - 1
    for start in range(0, len(x), SHORT_LANES):
        rows, done = _gather(x, start, used, columns), 0
        for tree in range(0, len(values), ABREAST):
            while done < len(set_splits) and set_splits[done].tree < tree + ABREAST:
                _look_up(set_splits[done], members, done, columns)
                done += 1
            a = b = c = d = shorts(0)
            for split in range(count):
                at, new_leaf = SPLIT * (tree * count + split * ABREAST), shorts(split + 1)
                a, b = _split(a, splits, at, columns, new_leaf), _split(b, splits, at + SPLIT, columns, new_leaf)
                at += 2 * SPLIT
                c, d = _split(c, splits, at, columns, new_leaf), _split(d, splits, at + SPLIT, columns, new_leaf)
            store(leaves, 0, a)
            store(leaves, SHORT_LANES, b)
            store(leaves, 2 * SHORT_LANES, c)
            store(leaves, 3 * SHORT_LANES, d)
            for row in range(rows):
                value = sums[u64(start + row)] if tree else f32(0)
                for other in range(ABREAST):
                    value += values[u64(tree + other), u64(leaves[u64(other * SHORT_LANES + row)])]
                sums[u64(start + row)] = value
            for row in range(rows if len(found) else 0):
                for other in range(ABREAST):
                    found[start + row, tree + other] = leaves[other * SHORT_LANES + row]


class Trees(Stage):
    """`splits` is int16 [tree, split, (leaf, feature, threshold)], with leaf -1 for none; `values` is [tree, leaf].

    A split with the threshold BY_SET moves the codes in the next row of `sets`, which has a bit for each code.
    """

    stored = ("splits", "values", "sets")

    def __init__(self, splits: np.ndarray, values: np.ndarray, sets: np.ndarray | None = None) -> None:
        self.splits, self.values = splits, values
        self.sets = np.zeros((0, CODES // 8), np.uint8) if sets is None else sets
        spare = padded(len(splits), ABREAST) - len(splits)
        table = np.pad(splits, ((0, spare), (0, 0), (0, 0)), mode="edge" if len(splits) else "constant")
        used, places = np.unique(table[..., FEATURE], return_inverse=True)
        table[..., FEATURE] = places.reshape(table.shape[:2])
        trees, turns = np.nonzero(splits[..., THRESHOLD] == BY_SET)
        targets = len(used) + np.arange(len(trees)) - np.searchsorted(trees, trees - trees % ABREAST)
        set_splits = np.array(list(zip(trees, table[trees, turns, FEATURE], targets, strict=True)), SetSplit)
        table[trees, turns, FEATURE], table[trees, turns, THRESHOLD] = targets, 0
        table = table.reshape(len(table) // ABREAST, ABREAST, *table.shape[1:]).swapaxes(1, 2).ravel()
        tables = used, table, np.pad(values, ((0, spare), (0, 0))), set_splits, np.unpackbits(self.sets, axis=1)
        sizes = targets.max(initial=len(used) - 1) * SHORT_LANES + SHORT_LANES, ABREAST * SHORT_LANES
        self.forests = [Forest(*tables, *(aligned(size, np.int16) for size in sizes)) for _ in range(2)]
        self.no_leaves = np.empty((0, 0), np.int16)

    def prepare(self, batch: Batch, advance: bool) -> Prepared[Scores]:
        sums = np.zeros(len(batch.x), np.float32)
        return Prepared([self._summing(batch.x, sums)], Scores(sums, sums))

    def sums(self, x: np.ndarray) -> np.ndarray:
        self._summing(x, sums := np.zeros(len(x), np.float32))()
        return sums

    def _summing(self, x: np.ndarray, sums: np.ndarray) -> Call:
        if len(x) * len(self.values) < PARALLEL_WORK:
            return _score.bound(self.forests[0], x, sums, self.no_leaves)
        halves = zip(self.forests, np.array_split(x, 2), np.array_split(sums, 2), strict=True)
        return partial(together, [_score.bound(*half, self.no_leaves) for half in halves])

    def leaves(self, x: np.ndarray) -> np.ndarray:
        """The leaf that each row reaches in each tree."""
        found = np.empty((len(x), len(self.forests[0].values)), np.int16)
        _score(self.forests[0], x, np.zeros(len(x), np.float32), found)
        return found[:, : len(self.values)]
