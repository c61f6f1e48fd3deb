"""A few quick trees, to tell whether boosting would find anything. Importing LightGBM takes longer than they do."""

from functools import partial
from itertools import pairwise

import numpy as np

from clickwise.kernels.jit import kernel
from clickwise.kernels.scalar import u64
from clickwise.kernels.threads import together
from clickwise.models.stage import CLICKS, IMPRESSIONS

TREES, DEPTH, RATE = 12, 4, 0.2
BINS, BINNING_ROWS = 32, 2000
# A leaf's value is held back by so much curvature, and it needs a quarter as much of its own.
L2 = 20.0
# Of the many sets of a category's values, one fits noise well: it gains about so much for each value.
CHANCE_GAIN = 0.5


@kernel
def _add_up(
    bins: np.ndarray,
    leaves: np.ndarray,
    slopes: np.ndarray,
    curvatures: np.ndarray,
    sums: np.ndarray,
    first: int,
    stop: int,
) -> None:
    for row in range(len(slopes)):
        leaf, slope, curvature = sums[u64(leaves[row])], slopes[row], curvatures[row]
        for column in range(u64(first), u64(stop)):
            leaf[column, u64(bins[row, column]), 0] += slope
            leaf[column, u64(bins[row, column]), 1] += curvature


def _best_split(sums: np.ndarray, codes: np.ndarray) -> tuple[int, np.ndarray]:
    """From a leaf's [column, bin, (slope, curvature)]: the column to split on, and which of its bins move."""
    order = np.tile(np.arange(sums.shape[1]), (len(sums), 1))
    order[codes] = np.argsort(sums[codes, :, 0] / (sums[codes, :, 1] + L2), kind="stable")
    sums[codes] = np.take_along_axis(sums[codes], order[codes, :, None], axis=1)
    left = sums.cumsum(axis=1)
    right = left[:, -1:] - left
    gains = sum(side[..., 0] ** 2 / (side[..., 1] + L2) for side in (left, right))
    gains -= CHANCE_GAIN * (codes * np.count_nonzero(sums[..., 1], axis=1))[:, None]
    gains[np.minimum(left[..., 1], right[..., 1]) < L2 / 4] = -np.inf
    column, cut = np.unravel_index(np.argmax(gains), gains.shape)
    return int(column), (np.argsort(order[column]) > cut) & np.isfinite(gains[column, cut])


def _leaves(bins: np.ndarray, codes: np.ndarray, slopes: np.ndarray, curvatures: np.ndarray) -> np.ndarray:
    """Each row's leaf in one tree, which is grown a level at a time on the rows that have slopes."""
    leaves, width = np.zeros(len(bins), np.int64), int(bins.max()) + 1
    shares = list(pairwise((0, len(codes) // 2, len(codes))))
    for depth in range(DEPTH):
        sums = np.zeros((2**depth, len(codes), width, 2))
        together([partial(_add_up, bins, leaves, slopes, curvatures, sums, *share) for share in shares])
        columns, moves = map(np.array, zip(*(_best_split(leaf, codes) for leaf in sums), strict=True))
        leaves = 2 * leaves + moves[leaves, bins[np.arange(len(bins)), columns[leaves]]]
    return leaves


def _binned(x: np.ndarray, codes: np.ndarray) -> np.ndarray:
    bins, sample = np.empty(x.shape, np.uint8), np.sort(x[:: len(x) // BINNING_ROWS + 1], axis=0)
    for column, values in enumerate(x.T):
        edges = np.unique(sample[np.arange(1, BINS) * len(sample) // BINS, column])
        bins[:, column] = values if codes[column] else np.searchsorted(edges, values)
    return bins


def correction(
    x: np.ndarray, codes: np.ndarray, labels: np.ndarray, logits: np.ndarray, judged: np.ndarray
) -> np.ndarray:
    """What the trees add to the logits of the `judged` rows, having learned from the others. `codes` masks columns."""
    bins, labels, logits = _binned(x[np.argsort(judged, kind="stable")], codes), labels[~judged], logits[~judged]
    count, sums = len(labels), np.zeros(len(x))
    for _ in range(TREES):
        p = 1 / (1 + np.exp(-logits - sums[:count]))
        slopes, curvatures = labels[:, CLICKS] - labels[:, IMPRESSIONS] * p, labels[:, IMPRESSIONS] * p * (1 - p)
        leaves = _leaves(bins, codes, slopes, curvatures)
        slope, curvature = (np.bincount(leaves[:count], each, 2**DEPTH) for each in (slopes, curvatures))
        sums += RATE * (slope / (curvature + L2))[leaves]
    return sums[count:]
