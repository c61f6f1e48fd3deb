"""Clickwise beside its peers. Each benchmark also runs alone, with more options: `python -m benchmarks.NAME --help`."""

import argparse
import subprocess
import sys

from benchmarks.cases import add_log_options

TAKE_LOGS = ("accuracy", "pipeline", "updates", "cluster", "conversions")
OF_QUALITY = ("accuracy", "updates", "conversions", "closed_loop", "robots", "budgets")
OF_PARTS = ("selection", "serving", "growth", "recurrent", "counters", "trees", "charts")
OF_COMMANDS = ("commands", "pipeline", "cluster", "ftrl", "cores")
BENCHMARKS = OF_QUALITY + OF_PARTS + OF_COMMANDS

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=BENCHMARKS)
add_log_options(parser)
options = parser.parse_args()
stated = {"--data": [options.data], "--log": options.log or [None], "--config": [options.config]}
logs = [str(word) for option, values in stated.items() if values[0] for word in (option, *values)]
for name in options.only:
    print(f"\n## {name}\n", flush=True)
    # A process each, so that no benchmark's threads or memory weigh on the next.
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *logs * (name in TAKE_LOGS)], check=True)
