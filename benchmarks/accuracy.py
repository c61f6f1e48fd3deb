"""RIG of the default model and of each peer, trained on the earlier part of a log and scoring the later."""

import argparse
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
import polars as pl

import clickwise
from benchmarks.cases import PUBLIC, Case, add_log_options, given_cases, simulated_case
from benchmarks.peers import PEERS, Task
from benchmarks.worlds import world_cases
from clickwise.evaluation.intervals import Judge
from clickwise.evaluation.scored import Scored
from clickwise.evaluation.sections import show

OURS = "clickwise"


def simulated_cases() -> Iterator[Case]:
    for rows in (5_000, 15_000, 50_000, 500_000):
        yield simulated_case(f"{rows:,} simulated rows", rows, seed=11)
    yield simulated_case("Drifting (simulated)", 100_000, seed=12, drift=0.06)


MADE_HERE = {"simulated": simulated_cases, "worlds": world_cases}


def peer_scores(case: Case, peers: Sequence[str]) -> dict[str, np.ndarray]:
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
    return {name: PEERS[name](task)[firsts - cut] for name in peers}


def our_scores(case: Case, seeds: Sequence[int]) -> dict[str, np.ndarray]:
    models = ((seed, clickwise.train(case.early, config=case.config, seed=seed)) for seed in seeds)
    return {f"{OURS} {seed}": model.predict(case.later) for seed, model in models}


def judge(later: pl.DataFrame, scores: dict[str, np.ndarray]) -> Judge:
    rows = later.select(
        "click",
        impressions="impressions" if "impressions" in later.columns else 1,
        user=pl.col("user").rank("dense").fill_null(0).cast(pl.UInt64) if "user" in later.columns else pl.lit(0),
        page=pl.col("page").rle_id() if "page" in later.columns else pl.int_range(pl.len()),
    )
    return Judge(Scored(rows.cast({"user": pl.UInt64, "page": pl.Int64}), scores))


def worst_position(case: Case, found: Judge, ours: str) -> str:
    """Predicted/actual where it is furthest from 1."""
    if "position" not in case.later.columns:
        return ""
    positions, ranked = case.later["position"], found.ranked(ours)
    slices = {name: ranked.where(positions.eq_missing(name).to_numpy()) for name in positions.drop_nulls().unique()}
    ratios = {name: found.calibration(rows) for name, rows in slices.items() if rows.clicks.any()}
    name = max(ratios, key=lambda name: abs(ratios[name].value - 1))
    return f"{name}: {show(ratios[name], '.3f')}"


def table_row(case: Case, seeds: Sequence[int], peers: Sequence[str]) -> list[str]:
    """Each seed's RIG is given. The gain and the calibration are those of the worst seed."""
    ours = our_scores(case, seeds)
    found = judge(case.later, ours | peer_scores(case, peers))
    rigs = {name: found.tally(name).metrics.rig for name in (*ours, *peers)}
    worst = min(ours, key=rigs.__getitem__)
    gain = show(found.gain(worst, max(peers, key=rigs.__getitem__)).rig, "+.4f") if peers else ""
    cells = [case.name, ", ".join(f"{rigs[name]:.4f}" for name in ours), *(f"{rigs[name]:.4f}" for name in peers)]
    return [*cells, gain, show(found.calibration(found.ranked(worst)), ".3f"), worst_position(case, found, worst)]


def main(argv: list[str] | None = None) -> None:
    parser, logs = argparse.ArgumentParser(description=__doc__), [*PUBLIC, *MADE_HERE]
    add_log_options(parser)
    parser.add_argument("--only", nargs="+", choices=logs, help="the logs to run, besides one of your own")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0], help="of Clickwise, such as 0 1 2")
    parser.add_argument("--peers", nargs="+", choices=[*PEERS, "none"], default=list(PEERS))
    options = parser.parse_args(argv)
    for name in PUBLIC.keys() & set(options.only or ()):
        if not (options.data and (options.data / PUBLIC[name][1]).exists()):
            parser.error(f"{name} needs --data, a folder with {PUBLIC[name][1]}")
    only, peers = options.only or logs, [name for name in PEERS if name in options.peers]
    titles = ["Log", OURS, *peers, "Gain over the best peer", "Predicted/actual", "Worst position"]
    print("|", " | ".join(titles), "|\n" + "|---" * len(titles) + "|")
    for case in chain(given_cases(options, only), *(cases() for name, cases in MADE_HERE.items() if name in only)):
        print("|", " | ".join(table_row(case, options.seeds, peers)), "|", flush=True)


if __name__ == "__main__":
    main()
