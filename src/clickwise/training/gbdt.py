"""Growing trees with LightGBM, on top of a model's log odds."""

import math
from typing import Any

import numpy as np

from clickwise.features.codes import CODES
from clickwise.features.feature import Trait
from clickwise.kernels.jit import kernel
from clickwise.kernels.scalar import sigmoid
from clickwise.models.config import TreeConfig
from clickwise.models.stage import CLICKS, IMPRESSIONS
from clickwise.models.trees import BY_SET, LEAF, Trees
from clickwise.training.communicator import Communicator
from clickwise.training.examples import Examples, losses

PATIENCE = 30
LEAF_RATE = 0.05
MAX_ROWS = 400_000


def flatten(booster: Any, columns: np.ndarray) -> Trees:
    """LightGBM's trees, whose feature i is our `columns[i]`. They must split whole numbers, none of them missing."""
    trees = booster.dump_model()["tree_info"]
    most = max(tree["num_leaves"] for tree in trees)
    splits, values = np.zeros((len(trees), most - 1, 3), np.int16), np.zeros((len(trees), most), np.float32)
    splits[..., LEAF] = -1
    sets = {}
    for index, tree in enumerate(trees):
        waiting = [(tree["tree_structure"], 0)]
        while waiting:
            node, leaf = waiting.pop()
            if "split_index" in node:
                split, threshold = node["split_index"], node["threshold"]
                if node["decision_type"] == "==":  # The codes that stay, as in "1||4".
                    sets[index, split] = moves = np.ones(CODES, bool)
                    moves[list(map(int, str(threshold).split("||")))], threshold = False, BY_SET
                splits[index, split] = leaf, columns[node["split_feature"]], math.floor(threshold)
                waiting += [(node["left_child"], leaf), (node["right_child"], split + 1)]
            else:
                values[index, leaf] = node["leaf_value"]
    members = np.array([sets[place] for place in sorted(sets)], bool).reshape(-1, CODES)
    return Trees(splits, values, np.packbits(members, axis=1))


def parameters(config: TreeConfig, seed: int) -> dict[str, Any]:
    return {
        "objective": "cross_entropy",  # It takes click rates as labels, which merged rows need.
        "learning_rate": config.rate,
        "num_leaves": config.leaves,
        "min_data_in_leaf": config.min_rows,
        "feature_fraction": config.feature_share,
        "lambda_l2": config.l2,
        "max_bin": 255,
        "bin_construct_sample_cnt": 20_000,
        "use_missing": False,
        "enable_bundle": False,
        "deterministic": True,
        "force_col_wise": True,
        "seed": seed,
        "verbose": -1,
    }


def sampled(data: Examples) -> tuple[np.ndarray, np.ndarray, float]:
    """About MAX_ROWS rows at most, their labels, and the shift that thinning out the non-clicks causes."""
    clicked, count = int(np.count_nonzero(data.labels[data.train, CLICKS])), int(np.count_nonzero(data.train))
    rate = min(max(MAX_ROWS - clicked, MAX_ROWS / 2) / max(count - clicked, 1), data.negative_rate)
    labels, shift = data.thinned(rate)
    rows = np.flatnonzero(data.train & (labels[:, IMPRESSIONS] > 0))
    rows = rows[:: max(round(len(rows) / MAX_ROWS), 1)]
    return rows, labels[rows], shift


def grow_trees(
    data: Examples,
    base: np.ndarray,
    columns: np.ndarray,
    config: TreeConfig,
    rounds: int | None,
    communicator: Communicator,
) -> Trees:
    """Trees that correct the logits `base`: so many `rounds`, or else as many as help on the validation rows."""
    rows, labels, shift = sampled(data)
    none = Trees(np.zeros((0, 0, 3), np.int16), np.zeros((0, 1), np.float32))
    if rounds == 0 or len(rows) < 2 * config.min_rows or not len(columns):
        return none
    import lightgbm  # Slow to import, and prediction does without it.

    def dataset(rows: np.ndarray, labels: np.ndarray, shift: float, **options: Any) -> Any:
        x = data.batch.x.take(rows, axis=0).take(columns, axis=1).astype(np.float32)
        return lightgbm.Dataset(
            x,
            labels[:, CLICKS] / labels[:, IMPRESSIONS],
            weight=labels[:, IMPRESSIONS].copy(),
            init_score=base[rows] + shift,
            categorical_feature=np.flatnonzero(np.isin(columns, data.layout.columns_with(Trait.CODE))).tolist(),
            **options,
        )

    train = dataset(communicator.share(rows), communicator.share(labels), shift)
    validation = np.flatnonzero(data.validation & (data.labels[:, IMPRESSIONS] > 0))[-MAX_ROWS // 2 :]
    settings = parameters(config, data.seed)
    if rounds is not None or not len(validation):
        return flatten(communicator.boost(settings, train, rounds or config.rounds), columns)
    valid = dataset(validation, data.labels[validation], 0, reference=train)
    stop = lightgbm.early_stopping(PATIENCE, verbose=False)
    trees = flatten(communicator.boost(settings, train, config.rounds, [valid], callbacks=[stop]), columns)
    labels, before = data.labels[validation], base[validation]
    after = before + trees.sums(data.batch.x[validation])
    return trees if losses(labels, after).sum() < losses(labels, before).sum() else none


@kernel
def _learn_leaves(
    leaves: np.ndarray, labels: np.ndarray, base: np.ndarray, rate: float, values: np.ndarray, squares: np.ndarray
) -> None:
    for row in range(len(leaves)):
        logit = np.float64(base[row])
        for tree in range(len(values)):
            logit += values[tree, leaves[row, tree]]
        error = sigmoid(logit) * labels[row, IMPRESSIONS] - labels[row, CLICKS]
        for tree in range(len(values)):
            leaf = leaves[row, tree]
            squares[tree, leaf] += error * error
            values[tree, leaf] -= rate * error / (1 + math.sqrt(squares[tree, leaf]))


def refit_leaves(data: Examples, base: np.ndarray, trees: Trees) -> Trees:
    """An LR on one-hot leaves, by AdaGrad in time order. Its weights take the place of the leaves' values."""
    rows, labels, shift = sampled(data)
    values, squares = np.zeros_like(trees.values), np.zeros_like(trees.values)
    rate = LEAF_RATE / math.sqrt(len(values) + 1)
    for part in np.array_split(np.arange(len(rows)), len(rows) // 16_384 + 1):
        leaves = np.ascontiguousarray(trees.leaves(data.batch.x[rows[part]]))
        _learn_leaves(leaves, labels[part], base[rows[part]] + shift, rate, values, squares)
    return Trees(trees.splits, values, trees.sets)
