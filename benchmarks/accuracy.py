"""RIG of the default model and of each peer, trained on the earlier part of a log and scoring the later."""

import argparse
from collections.abc import Iterator
from itertools import chain

import numpy as np
import polars as pl

import clickwise
from benchmarks.cases import Case, add_log_options, given_cases, simulated_case
from benchmarks.peers import PEERS, Task
from clickwise.evaluation.intervals import Judge
from clickwise.evaluation.scored import Scored
from clickwise.evaluation.sections import show

OURS = "clickwise"


def simulated_cases() -> Iterator[Case]:
    for rows in (5_000, 15_000, 50_000, 500_000):
        yield simulated_case(f"{rows:,} simulated rows", rows, seed=11)
    yield simulated_case("Drifting (simulated)", 100_000, seed=12, drift=0.06)


def peer_scores(case: Case) -> dict[str, np.ndarray]:
    """The peers get a merged row as so many plain ones, and a log without time gets its row numbers."""
    log = pl.concat([case.early, case.later]).with_row_index("row")
    if "time" not in log.columns or log["time"].n_unique() < 20:
        log = log.with_columns(time="row")
    if "impressions" in log.columns:
        log = log.with_columns(copy=pl.int_ranges(pl.col("impressions").cast(pl.Int64))).explode("copy")
        log = log.with_columns(click=pl.col("copy") < pl.col("click")).drop("copy", "impressions")
    rows = log["row"].to_numpy()
    cut, *_ = firsts = np.searchsorted(rows, len(case.early) + np.arange(len(case.later)))
    task = Task.of(log.drop("row").cast({"click": pl.Int8}), cut)
    return {name: peer(task)[firsts - cut] for name, peer in PEERS.items()}


def judge(case: Case) -> Judge:
    later, pclick = case.later, clickwise.train(case.early, config=case.config).predict(case.later)
    rows = later.select(
        "click",
        impressions="impressions" if "impressions" in later.columns else 1,
        user=pl.col("user").rank("dense").fill_null(0).cast(pl.UInt64) if "user" in later.columns else pl.lit(0),
        page=pl.col("page").rle_id() if "page" in later.columns else pl.int_range(pl.len()),
    )
    return Judge(Scored(rows.cast({"user": pl.UInt64, "page": pl.Int64}), {OURS: pclick} | peer_scores(case)))


def worst_position(case: Case, found: Judge) -> str:
    """Predicted/actual where it is furthest from 1."""
    if "position" not in case.later.columns:
        return ""
    positions, ranked = case.later["position"], found.ranked(OURS)
    slices = {name: ranked.where(positions.eq_missing(name).to_numpy()) for name in positions.drop_nulls().unique()}
    ratios = {name: found.calibration(rows) for name, rows in slices.items() if rows.clicks.any()}
    name = max(ratios, key=lambda name: abs(ratios[name].value - 1))
    return f"{name}: {show(ratios[name], '.3f')}"


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_log_options(parser)
    titles = ["Log", OURS, *PEERS, "Gain over the best peer", "Predicted/actual", "Worst position"]
    print("|", " | ".join(titles), "|\n" + "|---" * len(titles) + "|")
    for case in chain(given_cases(parser.parse_args(argv)), simulated_cases()):
        found = judge(case)
        rigs = {name: found.tally(name).metrics.rig for name in (OURS, *PEERS)}
        gain = found.gain(OURS, max(PEERS, key=rigs.__getitem__)).rig
        cells = [case.name, *(f"{rig:.4f}" for rig in rigs.values()), show(gain, "+.4f")]
        cells += [show(found.calibration(found.ranked(OURS)), ".3f"), worst_position(case, found)]
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
