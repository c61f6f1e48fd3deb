"""The seconds that each command and Python call takes, on a small and a large simulated log, with warm kernels."""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

import clickwise
from benchmarks.cases import ROWS_PER_USER, simulated, split
from benchmarks.timing import alternate, clickwise_command


def jobs(rows: int, folder: Path) -> dict[str, Callable[[], object]]:
    """Each takes `rows` rows, unless its name says otherwise."""
    early, later = split(simulated(2 * rows, seed=11), 0.5)
    first, second, few, path, out = (
        folder / name for name in ("1.parquet", "2.parquet", "3.csv", "model", "o.parquet")
    )
    early.write_parquet(first)
    later.write_parquet(second)
    later.head(100).write_csv(few)
    model = clickwise.train(early, output=path)
    commands = {
        "--help": ["--help"],
        "simulate": ["simulate", "-o", folder / "simulated.parquet", "--users", rows // ROWS_PER_USER],
        "train": ["train", first, "-o", path],
        "predict": ["predict", path, second, "-o", out],
        "predict, 100 rows": ["predict", path, few, "-o", out],
        "evaluate": ["evaluate", path, second, "-o", folder / "report"],
        "update": ["update", path, second, "-o", folder / "new"],
        "analyze": ["analyze", first, "-o", folder / "report"],
        "explain": ["explain", path, second, "--row", len(later) // 2],
    }
    return {f"`clickwise` {name}": clickwise_command(*arguments) for name, arguments in commands.items()} | {
        "`clickwise` init": lambda: clickwise_command("init", first, "-o", Path(tempfile.mkdtemp(dir=folder), "a"))(),
        "Python `train`": lambda: clickwise.train(early),
        "Python `load`": lambda: clickwise.load(path),
        "Python `predict`": lambda: model.predict(later),
        "Python `predict`, 100 rows": lambda: model.predict(later.head(100)),
        "Python `evaluate`": lambda: model.evaluate(later),
    }


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[10_000, 1_000_000])
    sizes, columns = parser.parse_args(argv).rows, []
    for rows in sizes:
        with tempfile.TemporaryDirectory() as folder:
            columns.append(alternate(jobs(rows, Path(folder)), 3))
    print("| Seconds |", *(f"{rows:,} rows |" for rows in sizes), "\n" + "|---" * (len(sizes) + 1) + "|")
    for name in columns[0]:
        print(f"| {name} |", *(f"{column[name]:.2f} |" for column in columns))


if __name__ == "__main__":
    main()
