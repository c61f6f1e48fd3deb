"""The tables of docs/studies.md: every model and study on the search log and KuaiRand."""

import argparse
import time
from pathlib import Path
from typing import Any

from benchmarks.cases import simulated
from clickwise.evaluation.resampling import Estimate
from clickwise.evaluation.sections import show
from clickwise.studies import compare
from clickwise.studies.registry import STUDIES

ROOT = Path(__file__).parents[1]
# Each log's files, and its options. The test span is its second file.
LOGS: dict[str, tuple[str, dict[str, Any]]] = {
    "Search": ("search_week*.parquet", {"test_from": "2026-03-09"}),
    "KuaiRand": (
        "kuairand_*.csv.gz",
        {"test_from": "2022-05-04T04:05:22.7", "config": ROOT / "examples/kuairand.toml"},
    ),
}
ZHANG_TABLE_2 = {"zhang-lr": "0.8748 / 0.223", "zhang-nn": "0.8851 / 0.2376", "zhang-rnn": "0.8894 / 0.2616"}
# Three quarters of them are learned from, which is the paper's 3.7 million.
LARGE_ROWS = 4_930_000
Metrics = dict[str, Any]


def point(metrics: Metrics, study: str, model: str, x: str | int, series: int = 0, chart: int = 0) -> Any:
    """A RIG gain from one of a study's charts, by its label or its place."""
    charts = [found for found in _study(metrics, study)["charts"] if model in found["title"].replace(":", "").split()]
    line = charts[chart]["series"][series] if charts else None
    return line and line["y"][line["x"].index(x) if isinstance(x, str) else x]


def cell(metrics: Metrics, study: str, model: str, row: str, column: str = "RIG gain") -> Any:
    for table in _study(metrics, study)["tables"]:
        if table["title"] == model:
            return next(found[table["columns"].index(column)] for found in table["rows"] if found[0] == row)


def _study(metrics: Metrics, name: str) -> Metrics:
    found = (study for study in metrics["studies"] if study["title"] == STUDIES[name].title)
    return next(found, {"charts": [], "tables": []})


def gains(m: Metrics) -> dict[str, Any]:
    return {
        "`zhang-rnn` over `zhang-nn`": point(m, "sequence", "zhang-rnn", "all rows", 1),
        "`zhang-rnn` over `zhang-lr`": point(m, "sequence", "zhang-rnn", "all rows"),
        "`zhang-rnn`, state off": cell(m, "state", "zhang-rnn", "state off"),
        "`zhang-rnn` over `zhang-nn`, longest histories": point(m, "history", "zhang-rnn", -1, 1),
        "`zhang-rnn`, 1 step over 3": cell(m, "unfolding", "zhang-rnn", "1 step"),
        "`zhang-rnn`, 8 steps over 3": cell(m, "unfolding", "zhang-rnn", "8 steps"),
        "`zhang-rnn`, another seed": cell(m, "unfolding", "zhang-rnn", "3 steps, another seed"),
        "`gru` over `nn`": point(m, "sequence", "gru", "all rows", 1),
        "`gru`, state off": cell(m, "state", "gru", "state off"),
        "`bing-nn` boosted, over `bing-nn`": cell(m, "ensembles", "bing-nn", "nn+gbdt"),
        "The same, in AUC": cell(m, "ensembles", "bing-nn", "nn+gbdt", "AUC gain"),
        "The same in RIG, from an eighth of the users": point(m, "size", "bing-nn", 0),
        "`bing-nn` stacked, over `bing-nn`": cell(m, "ensembles", "bing-nn", "stack"),
        "`dnn` over `bing-nn`": cell(m, "ensembles", "bing-nn", "dnn"),
        "Position added, over mixed in": cell(m, "position", "bing-nn", "added as a logit"),
        "Position multiplied, over mixed in": cell(m, "position", "bing-nn", "multiplied"),
    }


def print_tables(logs: dict[str, Metrics]) -> None:
    first, rule = next(iter(logs.values())), "|---" * (len(logs) + 1)
    print(f"| Model | {' | '.join(logs)} | Zhang, Table 2 |\n{rule}|---|")
    for name in sorted(first["models"], key=lambda name: -first["models"][name]["rig"]):
        figures = ["{auc:.4f} / {rig:.4f}".format(**log["models"][name]) for log in logs.values()]
        print(f"| `{name}` | {' | '.join(figures)} | {ZHANG_TABLE_2.get(name, '')} |")
    print(f"\n| Gain | {' | '.join(logs)} |\n{rule}|")
    for label in gains(first):
        if any(found := [gains(log)[label] for log in logs.values()]):
            print(f"| {label} | {' | '.join(show(gain and Estimate(**gain), '+.4f') for gain in found)} |")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared" / "data")
    parser.add_argument("--reports", type=Path, help="also write each log's full report in this folder")
    parser.add_argument("--models", help="only these, with commas between, and their studies")
    only = parser.add_mutually_exclusive_group()
    only.add_argument("--speed", action="store_true", help="only time every model on the search log, studies aside")
    only.add_argument("--large", action="store_true", help="only Zhang's studies, on a simulated log of that size")
    options, metrics = parser.parse_args(argv), {}
    logs: dict[str, tuple[Any, dict[str, Any]]] = {
        name: (str(options.data / files), settings | {"models": options.models, "studies": not options.speed})
        for name, (files, settings) in LOGS.items()
    }
    if options.large:
        settings = {"models": list(ZHANG_TABLE_2), "studies": "sequence,state,history,unfolding", "memory": "8GB"}
        logs = {"Large": (simulated(LARGE_ROWS, seed=11), settings)}
    for name, (log, settings) in logs.items():
        start = time.perf_counter()
        report = compare(log, **settings)
        print(f"{name}: {len(report.metrics['models'])} models in {time.perf_counter() - start:.0f} s")
        print(*report.notes, sep="\n", flush=True)
        if options.reports:
            report.write(options.reports / name.lower())
        if options.speed:
            return
        metrics[name] = report.metrics
    print_tables(metrics)


if __name__ == "__main__":
    main()
