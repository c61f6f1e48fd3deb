"""Default `train` and `predict` as whole processes, against LightGBM on hand-made counts."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.cases import Case, add_log_options, given_cases, simulated_case
from benchmarks.timing import alternate, clickwise_command, python, show_race
from clickwise.evaluation.metrics import measure

# From so many rows on, the peer takes minutes, and runs once.
LONG = 3_000_000


def race(case: Case, folder: Path, repeats: int) -> None:
    early, later, model, ours, theirs = (
        folder / name for name in ("1.parquet", "2.parquet", "m", "3.parquet", "4.parquet")
    )
    case.early.write_parquet(early)
    case.later.write_parquet(later)
    listed = [f"--{kind}={','.join(getattr(case.config.log, kind))}" for kind in ("features", "numeric", "vectors")]
    steps = (
        clickwise_command("train", early, "-o", model, *listed),
        clickwise_command("predict", model, later, "-o", ours),
    )
    contenders = {
        "clickwise": lambda: [step() for step in steps],
        "counted_lightgbm": python("-m", "benchmarks.peers", early, later, theirs),
    }
    clickwise_command("demo", "-o", folder / "demo")()  # Warms the kernels.
    seconds, clicks = alternate(contenders, repeats), case.later["click"].to_numpy()
    rigs = [
        measure(clicks, np.ones(len(clicks)), pl.read_parquet(out)["pclick"].to_numpy()).rig for out in (ours, theirs)
    ]
    title = f"train + predict, {case.name}, {len(case.early) + len(case.later):,} rows"
    show_race(title, seconds, "RIG {:.4f} against {:.4f}.".format(*rigs))


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_log_options(parser)
    parser.add_argument("--rows", type=int, nargs="*", default=[1_000_000, 7_500_000], help="of the simulated logs")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args(argv)
    with tempfile.TemporaryDirectory() as folder:
        for case in given_cases(options):
            if len(case.early) > 100_000 and "time" in case.early.columns:
                race(case, Path(folder), options.repeats)
        for rows in options.rows:
            race(simulated_case("simulated", rows, seed=11), Path(folder), options.repeats if rows < LONG else 1)


if __name__ == "__main__":
    main()
