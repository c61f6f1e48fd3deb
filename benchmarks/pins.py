"""Features and scores of every model, to hold a refactoring to the last bit. They repeat on one kind of processor."""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import xxhash

import clickwise
from benchmarks.cases import Case, add_log_options, given_cases, simulated_case
from clickwise.config import make_config
from clickwise.training.recipes import MODELS

SOME_MODELS = ("auto", "lr", "gbdt", "bing-nn", "zhang-rnn")
MAX_ROWS = 20_000


def cases(options: argparse.Namespace) -> Iterator[tuple[Case, tuple[str, ...]]]:
    case = simulated_case("simulated", 10_000, seed=3)
    yield case, tuple(MODELS)
    crossed = make_config({"features": {"crosses": [["topic", "user"], ["device", "ad"]]}})
    yield Case("crossed", case.early, case.later, crossed), SOME_MODELS
    timeless = (rows.drop("time", "click_time", "position") for rows in (case.early, case.later))
    yield Case("timeless", *timeless, case.config), SOME_MODELS
    for case in given_cases(options):
        yield Case(case.name, case.early[-MAX_ROWS:], case.later[:MAX_ROWS], case.config), SOME_MODELS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="the pins: written if it does not exist, and else checked")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    add_log_options(parser)
    options, found = parser.parse_args(), {}
    for case, names in cases(options):
        for name in (name for name in names if name in options.models):
            model = clickwise.train(case.early, model=name, config=case.config)
            arrays = {"features": model.kept["x"], "scores": model.predict(case.later)}
            arrays["frozen scores at the top"] = model.predict(case.later, frozen=True, position=1)
            for kind, array in arrays.items():
                found[f"{case.name}, {name}, {kind}"] = xxhash.xxh3_64_hexdigest(np.ascontiguousarray(array).data)
    if not options.file.exists():
        options.file.write_text(json.dumps(found, indent=1))
    pinned = json.loads(options.file.read_text())
    changed = [name for name, digest in found.items() if pinned.get(name) != digest]
    print(*changed, f"{len(changed)} of {len(found)} pins changed.", sep="\n")
    sys.exit(bool(changed))


if __name__ == "__main__":
    main()
