"""Default `train` and `predict` on one core and on two, and their peak memory. Linux only."""

import argparse
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from benchmarks.cases import simulated_case
from benchmarks.scale import GB, measure
from benchmarks.timing import alternate, clickwise_command


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=7_500_000, help="of the simulated log")
    parser.add_argument("--repeats", type=int, default=1)
    options, cores, peaks = parser.parse_args(argv), sorted(os.sched_getaffinity(0)), []
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, get_context("spawn")) as helper:
        early, later, model, scores = (Path(folder, name) for name in ("1.parquet", "2.parquet", "m", "3.parquet"))
        rows = helper.submit(write_logs, options.rows, early, later).result()  # A child's peak starts from ours.
        helper.shutdown()
        clickwise_command("demo", "-o", Path(folder, "demo"))()  # Warms the kernels.

        def run(count: int) -> None:
            os.sched_setaffinity(0, cores[:count])
            steps = ("train", early, "-o", model), ("predict", model, later, "-o", scores)
            peaks.extend(measure(*step, quiet=True).memory for step in steps)

        one, two = alternate({"one": lambda: run(1), "two": lambda: run(2)}, options.repeats).values()
    serial = 2 * two / one - 1  # By Amdahl's law.
    print(f"train + predict, {rows:,} simulated rows: {one:.0f} s on one core, {two:.0f} s on two ({one / two:.2f}x).")
    print(f"At most {serial:.0%} stays serial. Peak memory {max(peaks) / GB:.2f} GB.")


def write_logs(rows: int, early: Path, later: Path) -> int:
    case = simulated_case("simulated", rows, seed=11)
    case.early.write_parquet(early)
    case.later.write_parquet(later)
    return len(case.early) + len(case.later)


if __name__ == "__main__":
    main()
