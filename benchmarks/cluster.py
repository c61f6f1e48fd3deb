"""RIG, bytes sent and the driver's CPU time on Ray, beside one machine: `python -m benchmarks.cluster EARLY LATER`.

The cluster's nodes share this machine, in a network namespace, so it says nothing of speed. The bytes are all that
crossed the namespace's loopback, Ray's own messages included.
"""

import argparse
import json
import tempfile
import time
from functools import partial
from itertools import pairwise
from pathlib import Path

import polars as pl
from tests.cluster import namespace

import clickwise

# The line of the log that starts each step.
STEPS = {"Read ": "design", "Computing features": "features", "Training ": "fit", "Measuring": "report and state"}


def run(early: Path, later: Path, model: str, address: str | None) -> list[str]:
    marks: list[tuple[str, float, int]] = []

    def mark(step: str) -> None:
        marks.append((step, time.process_time(), namespace.loopback_bytes()))

    with namespace.when_logged({line: partial(mark, step) for line, step in STEPS.items()}):
        trained = clickwise.train(early, model=model, ray=address)
    mark("predict")
    predicted = len(trained.predict(later, ray=address))
    mark("end")
    with tempfile.TemporaryDirectory() as folder:
        trained.evaluate(later).write(Path(folder))
        rig = json.loads(Path(folder, "metrics.json").read_text())["models"][model]["rig"]
    rows, lines = pl.scan_parquet(early).select(pl.len()).collect().item(), [f"RIG {rig:.4f}"]
    for (step, cpu, sent), (_, cpu_after, sent_after) in pairwise(marks):
        count = predicted if step == "predict" else rows
        lines.append(
            f"{step:>18}: {(cpu_after - cpu) / count * 1e6:5.1f} us of the driver's CPU a row, "
            f"{(sent_after - sent) / count:5.0f} bytes a row, {(sent_after - sent) / 1e6:5.0f} MB"
        )
    return lines


def main(argv: list[str] | None = None) -> None:
    from benchmarks.cluster import run  # By a name that the namespace can import, which __main__ is not.

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("early", type=Path, help="a Parquet log to train on")
    parser.add_argument("later", type=Path, help="a later one to measure on")
    parser.add_argument("--model", default="auto")
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args(argv)
    job = options.early.resolve(), options.later.resolve(), options.model
    with namespace.isolated() as inside:
        inside(run, *job, None)  # Kernels are compiled and loaded.
        print("One machine:", *inside(run, *job, None), sep="\n", flush=True)
        address = inside(namespace.start_cluster, options.workers)
        print(f"Ray, {options.workers} workers:", *inside(run, *job, address), sep="\n")


if __name__ == "__main__":
    main()
