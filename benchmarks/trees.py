"""Scoring the same trees with our kernel and with LightGBM's `predict`, on one thread or all, whichever is faster."""

import argparse
from collections.abc import Callable
from functools import partial

import lightgbm
import numpy as np

from benchmarks.timing import alternate, show_race
from clickwise.training.gbdt import flatten

FEATURES = 50
# The serving peer's trees, and those that we grow by default: how many, and their leaves.
FORESTS = ((200, 63), (100, 15))


def each(score: Callable[[np.ndarray], object], batches: list[np.ndarray]) -> Callable[[], object]:
    return lambda: [score(batch) for batch in batches]


def main(argv: list[str] | None = None) -> None:
    argparse.ArgumentParser(description=__doc__).parse_args(argv)
    random = np.random.default_rng(0)
    x = (random.normal(size=(200_000, FEATURES)) * 1024).astype(np.int16)
    floats = x.astype(np.float32)
    clicks = np.sin(floats / 700) @ random.normal(size=FEATURES) / 4 + random.logistic(size=len(x)) > 2
    for rounds, leaves in FORESTS:
        settings = {"objective": "binary", "num_leaves": leaves, "verbose": -1}
        booster = lightgbm.train(settings, lightgbm.Dataset(floats[:50_000], clicks[:50_000]), rounds)
        trees = flatten(booster, np.arange(FEATURES))
        gap = np.abs(trees.sums(x) - booster.predict(floats, raw_score=True)).max()
        for rows, calls in ((20, 2000), (len(x), 1)):
            contenders = {"clickwise": each(trees.sums, np.split(x[: rows * calls], calls))}
            for threads in (1, 0):
                predict = partial(booster.predict, raw_score=True, num_threads=threads)
                contenders[f"{threads}"] = each(predict, np.split(floats[: rows * calls], calls))
            ours, *theirs = (seconds / calls for seconds in alternate(contenders, 5).values())
            title = f"{rounds} trees of {leaves} leaves, {rows:,} rows"
            show_race(title, {"clickwise": ours, "LightGBM": min(theirs)}, f"Largest difference {gap:.0e}.")


if __name__ == "__main__":
    main()
