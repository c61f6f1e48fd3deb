"""What each process of a Ray cluster spends on `train`, beside one process with one thread. Linux only.

The cluster's nodes share this machine, in a network namespace, so it says nothing of a cluster's speed. A node's CPU
time is that of its worker, its reading tasks and Ray's own processes. The bytes are all that crossed the loopback.
"""

import argparse
import os
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl
import psutil

import clickwise
from benchmarks.cases import Case, add_log_options, given_cases, simulated
from benchmarks.scale import CLICKWISE, folder_bytes
from clickwise.evaluation.metrics import measure
from tests.distributed import namespace


class Spent(NamedTuple):
    driver_seconds: float
    worker_seconds: float  # Of the busiest process,
    node_seconds: float  # of the busiest node,
    worker_bytes: int  # and the most user state and scratch that any had.
    sent: int


def node_seconds(seen: dict[int, tuple[int, float]]) -> Counter[int]:
    """By each node's first process. `seen` keeps the processes that have ended."""
    for raylet in (process for process in psutil.process_iter(["name"]) if process.info["name"] == "raylet"):
        for process in (raylet, *raylet.children(recursive=True)):
            with suppress(psutil.Error):
                seen[process.pid] = raylet.pid, sum(process.cpu_times()[:2])
    totals = Counter[int]()
    for node, seconds in seen.values():
        totals[node] += seconds
    return totals


def spend(log: Path, model: Path, workers: int) -> Spent:
    """Runs inside the namespace."""
    where = ("--ray", namespace.start_cluster(workers)) if workers else ("--threads", "1")
    seen, own = dict[int, tuple[int, float]](), Path(tempfile.mkdtemp())
    before, sent, scratch = node_seconds(seen), namespace.loopback_bytes(), 0
    command = [*CLICKWISE, "train", log, "-o", model, *where]
    driver = subprocess.Popen(command, env=os.environ | {"TMPDIR": str(own)}, stdout=subprocess.DEVNULL)
    while not (ended := os.wait4(driver.pid, os.WNOHANG))[0]:
        node_seconds(seen)
        scratch = max(scratch, *map(folder_bytes, namespace.node_folders if workers else [own]))
        time.sleep(1)
    assert ended[1] == 0, "`train` failed."
    users = max(file.stat().st_size for file in model.glob("users-*.safetensors"))
    node = max((node_seconds(seen) - before).values(), default=0)
    worker = max((seconds for _, seconds in seen.values()), default=0)
    return Spent(sum(ended[2][:2]), worker, node, users + scratch, namespace.loopback_bytes() - sent)


def rig_of(case: Case, shards: int, seed: int) -> float:
    model = clickwise.train(case.early, config=msgspec.structs.replace(case.config, shards=shards), seed=seed)
    return measure(case.later["click"].to_numpy(), np.ones(len(case.later)), model.predict(case.later)).rig


def main(argv: list[str] | None = None) -> None:
    from benchmarks.cluster import spend  # By a name that the namespace can import, which __main__ is not.

    parser = argparse.ArgumentParser(description=__doc__)
    add_log_options(parser)
    parser.add_argument("--rows", type=int, default=4_100_000, help="of the simulated log")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args(argv)
    for case in given_cases(options, ("search", "market")):  # Threads give the same models as Ray's workers do.
        one, four = (np.mean([rig_of(case, shards, seed) for seed in range(options.seeds)]) for shards in (1, 4))
        print(f"{case.name}: RIG {four:.4f} on four shards, {one:.4f} on one ({four / one - 1:+.2%}).", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        simulated(options.rows, seed=11).write_parquet(log := Path(folder, "log.parquet"))
        rows = pl.scan_parquet(log).select(pl.len()).collect().item()
        print(f"\n{rows:,} simulated rows. Shares are of one process with one thread.\n")
        print("| Workers | Driver's CPU | Busiest worker's | Its node's | User state and scratch | Bytes sent a row |")
        print("|---" * 6 + "|")
        for workers in (0, 2, 4):
            with namespace.isolated() as inside:
                spent = inside(spend, log, Path(folder, f"model{workers}"), workers)
            if not workers:
                alone = spent
                print(f"| 0 | {spent.driver_seconds:.0f} s | | | {spent.worker_bytes / 1e6:,.0f} MB | |", flush=True)
                continue
            shares = *(seconds / alone.driver_seconds for seconds in spent[:3]), spent.worker_bytes / alone.worker_bytes
            cells = " | ".join(f"{share:.0%}" for share in shares)
            print(f"| {workers} | {cells} | {spent.sent / rows:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
