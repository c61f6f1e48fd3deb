"""Daily updates against a model left alone and a full retrain, and 90 days of them on changing users and ads."""

import argparse
import tempfile
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl

import clickwise
from benchmarks.cases import Case, add_log_options, given_cases, simulated, simulated_case
from benchmarks.scale import folder_bytes
from clickwise.evaluation.metrics import Metrics, measure


def by_day(log: pl.DataFrame) -> list[pl.DataFrame]:
    day = (pl.col("time") - pl.min("time")).dt.total_days()
    return log.with_columns(day=day).partition_by("day", include_key=False)


def figures(days: list[pl.DataFrame], scores: list[np.ndarray]) -> Metrics:
    clicks = pl.concat(days)["click"].to_numpy()
    return measure(clicks, np.ones(len(clicks)), np.concatenate(scores)[-len(clicks) :])


def week(case: Case) -> None:
    """Seven updates, and then all three models on the log's last two days."""
    *start, last_but_one, last = by_day(pl.concat([case.early, case.later]))
    test, updated = [last_but_one, last], clickwise.train(pl.concat(start[:-7]), config=case.config)
    scores = {"left alone": updated.predict(pl.concat([*start[-7:], *test]))}
    for day in start[-7:]:
        updated = clickwise.update(updated, day)
    scores["updated"] = updated.predict(pl.concat(test))
    scores["retrained"] = clickwise.train(pl.concat(start), config=case.config).predict(pl.concat(test))
    print(f"{case.name}: RIG", *(f"{name} {figures(test, [found]).rig:.4f};" for name, found in scores.items()))


def quarter() -> None:
    days = by_day(simulated(300_000, days=91, seed=11, user_churn=0.03, ad_churn=0.03))
    model = clickwise.train(pl.concat(days[:7]))
    for first in range(7, 91, 7):
        scores = []
        for day in days[first : first + 7]:
            scores.append(model.predict(day))
            model = clickwise.update(model, day)
        with tempfile.TemporaryDirectory() as folder:
            model.save(folder)
            size = folder_bytes(Path(folder)) / 1e6
        found = figures(days[first : first + 7], scores)
        print(
            f"Day {first + 7}: RIG {found.rig:.4f}, predicted/actual {found.predicted_over_actual:.3f}, {size:.1f} MB"
        )


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_log_options(parser)
    for case in chain(given_cases(parser.parse_args(argv)), [simulated_case("Simulated", 500_000, seed=11)]):
        if "time" in case.early.columns and len(by_day(pl.concat([case.early, case.later]))) >= 12:
            week(case)
    quarter()


if __name__ == "__main__":
    main()
