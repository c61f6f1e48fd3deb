"""Growing trees with LightGBM, on top of a model's log odds."""

import math
from typing import Any

import numpy as np

from clickwise.features.codes import CODES
from clickwise.features.feature import Trait
from clickwise.kernels.jit import kernel
from clickwise.kernels.scalar import sigmoid
from clickwise.kernels.threads import usable_threads
from clickwise.models.config import TreeConfig
from clickwise.models.stage import CLICKS, IMPRESSIONS, unpack
from clickwise.models.trees import BY_SET, LEAF, Trees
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
        "num_threads": usable_threads(),
        "verbose": -1,
    }


def sampled(data: Examples) -> tuple[np.ndarray, np.ndarray, float]:
    """About MAX_ROWS rows at most over all shards, their labels, and the shift that thinning non-clicks causes."""
    clicked, count = data.count(data.train & (data.labels[:, CLICKS] != 0)), data.count(data.train)
    rate = min(max(MAX_ROWS - clicked, MAX_ROWS / 2) / max(count - clicked, 1), data.negative_rate)
    labels, shift = data.thinned(rate)
    kept = data.train & (labels[:, IMPRESSIONS] > 0)
    rows = np.flatnonzero(kept)[:: max(round(data.count(kept) / MAX_ROWS), 1)]
    return rows, labels[rows], shift


def grow_trees(data: Examples, base: np.ndarray, columns: np.ndarray, config: TreeConfig, rounds: int | None) -> Trees:
    """Trees that correct the logits `base`: so many `rounds`, or else as many as help on the validation rows.

    Their sample is bounded, so the first shard grows them from that of all.
    """
    rows, labels, shift = sampled(data)
    checked = data.last(data.validation & (data.labels[:, IMPRESSIONS] > 0) & (rounds is None), MAX_ROWS // 2)
    codes = np.flatnonzero(np.isin(columns, data.layout.columns_with(Trait.CODE))).tolist()
    none = Trees(np.zeros((0, 0, 3), np.int16), np.zeros((0, 1), np.float32))

    def dataset(x: np.ndarray, labels: np.ndarray, logits: np.ndarray, **options: Any) -> Any:
        from lightgbm import Dataset

        options |= {"weight": labels[:, IMPRESSIONS].copy(), "init_score": logits, "categorical_feature": codes}
        return Dataset(
            x.take(columns, axis=1).astype(np.float32), labels[:, CLICKS] / labels[:, IMPRESSIONS], **options
        )

    def grow(x: np.ndarray, labels: np.ndarray, logits: np.ndarray, *validation: np.ndarray) -> Trees:
        if rounds == 0 or len(x) < 2 * config.min_rows or not len(columns):
            return none
        import lightgbm  # Slow to import, and prediction does without it.

        train, settings, (x, labels, before) = dataset(x, labels, logits), parameters(config, data.seed), validation
        if not len(x):
            return flatten(lightgbm.train(settings, train, rounds or config.rounds), columns)
        valid, stop = dataset(x, labels, before, reference=train), lightgbm.early_stopping(PATIENCE, verbose=False)
        trees = flatten(lightgbm.train(settings, train, config.rounds, [valid], callbacks=[stop]), columns)
        return trees if losses(labels, before + trees.sums(x)).sum() < losses(labels, before).sum() else none

    train = data.batch.x.take(rows, axis=0), labels, base[rows] + shift
    validation = data.batch.x.take(checked, axis=0), data.labels[checked], base[checked]
    return unpack(data.communicator.on_first(lambda *tables: grow(*tables).pack(), *train, *validation))  # type: ignore[return-value]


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

    def fit(x: np.ndarray, labels: np.ndarray, logits: np.ndarray, times: np.ndarray) -> np.ndarray:
        values, squares = np.zeros_like(trees.values), np.zeros_like(trees.values)
        rate = LEAF_RATE / math.sqrt(len(values) + 1)
        for part in np.array_split(np.argsort(times, kind="stable"), len(x) // 16_384 + 1):
            _learn_leaves(
                np.ascontiguousarray(trees.leaves(x[part])), labels[part], logits[part], rate, values, squares
            )
        return values

    sample = data.batch.x.take(rows, axis=0), labels, base[rows] + shift, data.batch.context["now"][rows]
    return Trees(trees.splits, data.communicator.on_first(fit, *sample), trees.sets)
