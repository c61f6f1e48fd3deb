"""FTRL from a text file to a saved model, as whole processes, against Vowpal Wabbit on the same one-hot features."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import clickwise
from benchmarks.cases import simulated, split
from benchmarks.timing import alternate, clickwise_command, python, show_race
from clickwise.evaluation.metrics import measure

FIELDS = ("user", "ad", "campaign", "advertiser", "topic", "device", "position")
# With -d it runs its own C++ driver over the file, with a thread for parsing.
VOWPAL = "import sys, vowpalwabbit; vowpalwabbit.Workspace(arg_list=[*sys.argv[1:], '--quiet']).finish()"


def write_vowpal(log: pl.DataFrame, path: Path) -> None:
    words = [pl.format(f"{index}_{{}}", pl.col(name).fill_null("")) for index, name in enumerate(FIELDS)]
    lines = log.select(pl.concat_str(2 * pl.col("click") - 1, pl.lit("|"), *words, separator=" "))
    lines.write_csv(path, include_header=False, quote_style="never")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=4_500_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args(argv)
    early, later = (part.select(*FIELDS, "click") for part in split(simulated(options.rows, seed=11), 0.04))
    with tempfile.TemporaryDirectory() as folder:
        csv, model, text, test, weights, scores = (Path(folder, name) for name in ("log.csv", *"abcde"))
        early.write_csv(csv)
        write_vowpal(early, text)
        write_vowpal(later, test)
        ours = clickwise_command("train", csv, "-o", model, "--model", "lr")
        ours()  # Warms the kernels.
        settings = "--ftrl", "--ftrl_alpha", 0.1, "--ftrl_beta", 1, "-b", 24, "--loss_function", "logistic"
        theirs = python("-c", VOWPAL, "-d", text, "-f", weights, *settings)
        seconds = alternate({"clickwise": ours, "Vowpal Wabbit": theirs}, options.repeats)
        python("-c", VOWPAL, "-t", "-d", test, "-i", weights, "-p", scores)()
        found = clickwise.load(model).predict(later, frozen=True), 1 / (1 + np.exp(-np.loadtxt(scores)))
    losses = [measure(later["click"].to_numpy(), np.ones(len(later)), pclick).log_loss for pclick in found]
    show_race(f"FTRL, {len(early):,} simulated rows", seconds, "Log loss {:.4f} against {:.4f}.".format(*losses))


if __name__ == "__main__":
    main()
