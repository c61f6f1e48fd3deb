"""The tools that a user could pick instead. Each scores the rows of a log from `cut` on.

The two that keep learning see every click and dwell of a strictly earlier time, with no delay.
As a whole process: `python -m benchmarks.peers EARLY.parquet LATER.parquet OUT.parquet` runs `counted_lightgbm`.
"""

import sys
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

NO_FEATURES = ("time", "page", "click", "click_time", "dwell", "truth", "bid", "randomized")
CROSSES = (("user", "ad"), ("user", "advertiser"), ("user", "topic"), ("query", "ad"), ("query", "keyword"))
FEW_VALUES = 64
PRIOR_IMPRESSIONS = 10
VALIDATION_SHARE = 0.15


def rows_to_fit(rows: int) -> int:
    return int(rows * (1 - VALIDATION_SHARE))


@dataclass
class Task:
    log: pl.DataFrame  # In time order, with `time` as a number.
    cut: int
    categories: list[str]
    numbers: list[str]

    @classmethod
    def of(cls, log: pl.DataFrame, cut: int) -> Task:
        for name, kind in log.select(pl.selectors.array()).schema.items():
            log = log.with_columns(pl.col(name).arr.to_struct([f"{name} {at}" for at in range(kind.size)])).unnest(name)
        names = [name for name in log.columns if name not in NO_FEATURES]
        numbers = [name for name in names if log.schema[name].is_float()]
        categories = [name for name in names if name not in numbers]
        log = log.with_columns(pl.col(categories).cast(pl.String).fill_null(""), pl.col("time").to_physical())
        return cls(log, cut, categories, numbers)

    @property
    def clicks(self) -> np.ndarray:
        return self.log["click"].to_numpy()

    @property
    def fit(self) -> int:
        return rows_to_fit(self.cut)


def running_counts(log: pl.DataFrame, key: tuple[str, ...], usual_rate: float) -> pl.DataFrame:
    """For each row, what its key had done before the row's time."""
    dwell = pl.max("dwell") if "dwell" in log.columns else pl.lit(None, pl.Float64)
    moments = log.group_by(*key, "time").agg(rows=pl.len(), clicks=pl.sum("click"), dwell=dwell).sort("time")
    time, rows, clicks = pl.col("time"), pl.col("rows"), pl.col("clicks")
    shown, clicked = rows.cum_sum() - rows, clicks.cum_sum() - clicks
    features = {"gap": time - time.shift()}
    if "user" in key:
        features["lately"] = (clicks / rows).ewm_mean(half_life=2).shift()
        features["last_dwell"] = pl.col("dwell").forward_fill().shift()
        features["since_click"] = time - pl.when(clicks > 0).then(time).forward_fill().shift()
    features |= {"shown": shown, "clicked": clicked}
    known = moments.select(*key, "time", **{name: feature.over(key) for name, feature in features.items()})
    rate = (pl.col("clicked") + PRIOR_IMPRESSIONS * usual_rate) / (pl.col("shown") + PRIOR_IMPRESSIONS)
    known = known.with_columns(clicked=rate)
    joined = log.select(*key, "time").join(known, on=[*key, "time"], how="left", maintain_order="left")
    return joined.select(pl.col(*features).cast(pl.Float32))


def boosted_trees(x: np.ndarray, y: np.ndarray, fit: int, categories: int) -> Any:
    """LightGBM, stopped early on the rows from `fit` on and then refitted on all. Categories come first in `x`."""
    import lightgbm

    options = {"categorical_feature": list(range(categories))}
    settings = {"objective": "binary", "learning_rate": 0.04, "num_leaves": 31, "min_data_in_leaf": 100}
    settings |= {"feature_fraction": 0.7, "verbose": -1}
    early, stop = lightgbm.Dataset(x[:fit], y[:fit], **options), lightgbm.early_stopping(30, verbose=False)
    trial = lightgbm.train(settings, early, 1000, [early.create_valid(x[fit:], y[fit:])], callbacks=[stop])
    return lightgbm.train(settings, lightgbm.Dataset(x, y, **options), trial.best_iteration)


def counted_lightgbm(task: Task) -> np.ndarray:
    """LightGBM on hand-made running counts."""
    log, y, fit, cut = task.log, task.clicks, task.fit, task.cut
    few = [name for name in task.categories if log[name].n_unique() <= FEW_VALUES]
    keys = [(name,) for name in task.categories if name not in few]
    keys += [cross for cross in CROSSES if set(cross) <= set(task.categories)]
    plain = log.select(pl.col(few).rank("dense"), *task.numbers).cast(pl.Float32)
    tables = [plain] * bool(plain.width) + [running_counts(log, key, y[:cut].mean()) for key in keys]
    x = np.hstack([table.to_numpy() for table in tables])
    return boosted_trees(x[:cut], y[:cut], fit, len(few)).predict(x[cut:])


def online_vw(task: Task) -> np.ndarray:
    """Vowpal Wabbit's FTRL, at whichever of three rates does best on the last fifth of the training rows."""
    import vowpalwabbit

    log, y, cut = task.log, task.clicks, task.cut
    values = [pl.col(name).str.replace_all(r"[\s:|]", "_") for name in task.categories]
    values += [(pl.col(name).rank() * 16 // len(log)).fill_null(-1).cast(pl.Int32) for name in task.numbers]
    words = [pl.format(f"{index}_{{}}", value) for index, value in enumerate(values)]
    lines = log.select(pl.concat_str(pl.lit("|"), *words, separator=" ")).to_series().to_list()
    moments = [0, *(np.flatnonzero(np.diff(log["time"].to_numpy())) + 1), len(log)]

    def follow(rate: float) -> np.ndarray:
        options = f"--ftrl --ftrl_alpha {rate} --ftrl_beta 1 -b 24 --loss_function logistic --link logistic --quiet"
        learner, p = vowpalwabbit.Workspace(options), np.empty(len(log))
        for start, stop in pairwise(moments):
            p[start:stop] = [learner.predict(line) for line in lines[start:stop]]
            for row in range(start, stop):
                learner.learn(f"{1 if y[row] else -1} {lines[row]}")
        return p

    late = slice(cut * 4 // 5, cut)
    return max(map(follow, (0.03, 0.1, 0.3)), key=lambda p: np.log(np.where(y, p, 1 - p)[late]).sum())[cut:]


def frozen_catboost(task: Task) -> np.ndarray:
    import catboost

    x, y, fit, cut = task.log.select(task.categories + task.numbers).to_pandas(), task.clicks, task.fit, task.cut
    model = catboost.CatBoostClassifier(400, 0.12, early_stopping_rounds=30, silent=True, allow_writing_files=False)
    model.fit(x[:fit], y[:fit], task.categories, eval_set=(x[fit:cut], y[fit:cut]))
    return model.predict_proba(x[cut:])[:, 1]


def frozen_dcn_v2(task: Task) -> np.ndarray:
    """It reads a number as its rank, scaled to a variance of 1."""
    from benchmarks.deep_cross import fit_and_score

    rank = (pl.col(task.numbers).rank() - 0.5) / pl.col(task.numbers).count()
    codes = task.log.select(pl.col(task.categories).rank("dense") - 1)
    numbers = task.log.select(((rank - 0.5) * 12**0.5).fill_null(0))
    codes, numbers = (part.to_numpy().reshape(len(task.log), part.width) for part in (codes, numbers))
    return fit_and_score(codes, numbers, task.clicks, task.fit, task.cut)


def training_rate(task: Task) -> np.ndarray:
    return np.full(len(task.log) - task.cut, task.clicks[: task.cut].mean())


PEERS = {peer.__name__: peer for peer in (counted_lightgbm, online_vw, frozen_catboost, frozen_dcn_v2, training_rate)}

if __name__ == "__main__":
    early, later = map(pl.read_parquet, sys.argv[1:3])
    pclick = counted_lightgbm(Task.of(pl.concat([early, later]), len(early)))
    pl.DataFrame({"pclick": pclick}).write_parquet(sys.argv[3])
