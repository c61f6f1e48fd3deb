"""Time, memory and scratch space of default `clickwise train` on simulated logs: `python -m benchmarks.scale`.

`--days 14 140` is the first paper's size and ten times that. It takes about 45 GB under TMPDIR.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

CLICKWISE = (sys.executable, "-m", "clickwise")
GB = 1e9
# In a process of its own: a child's peak memory starts from that of its parent.
COUNT = """import sys, polars as pl
counts = pl.scan_parquet(sys.argv[1]).select(pl.len(), pl.col("user", "ad").n_unique())
print(*counts.collect(engine="streaming").row(0))"""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    memory: int
    scratch: int


def folder_bytes(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                total += Path(parent, name).stat().st_size
    return total


def measure(*arguments: str | Path, quiet: bool = False) -> Cost:
    """Run a command, and print each line of its output with the time and the resident memory at that moment."""
    with tempfile.TemporaryDirectory() as scratch, tempfile.NamedTemporaryFile("r") as output:
        with open(output.name, "w") as sink:
            command, environment = [*CLICKWISE, *arguments], os.environ | {"TMPDIR": scratch}
            child = subprocess.Popen(command, env=environment, stdout=sink, stderr=sink)
        start, disk = time.perf_counter(), 0
        while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
            pages = int(Path(f"/proc/{child.pid}/statm").read_text().split()[1])
            for line in (line for line in output.readlines() if not line.endswith("%\n") and not quiet):
                resident = pages * os.sysconf("SC_PAGE_SIZE") / GB
                print(f"{time.perf_counter() - start:7.0f} s {resident:5.2f} GB  {line}", end="", flush=True)
            disk = max(disk, folder_bytes(Path(scratch)))
            time.sleep(0.5)
        _, status, usage = ended
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode or not quiet:
            print(output.read())
        if child.returncode:
            sys.exit(child.returncode)
        return Cost(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024, disk)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, default=235_000)
    parser.add_argument("--days", type=int, nargs="+", default=[14], help="each is compared with the first")
    parser.add_argument("--logs", type=Path, help="a folder that keeps the simulated logs for the next run")
    options = parser.parse_args(argv)
    lines, first = [], None
    with tempfile.TemporaryDirectory() as work:
        for days in options.days:
            log, model = (options.logs or Path(work)) / f"{options.users}x{days}.parquet", Path(work, f"model{days}")
            if not log.exists():
                size = "--users", str(options.users), "--days", str(days), "--end", "2026-03-15"
                subprocess.run([*CLICKWISE, "simulate", "-o", log, *size], check=True)
            rows, users, ads = map(int, subprocess.check_output([sys.executable, "-c", COUNT, log]).split())
            cost = measure("train", log, "-o", model)
            first = first or cost
            lines.append(
                f"| {days} | {rows:,} | {users:,} | {ads:,} | {cost.seconds:.0f} | {cost.seconds / first.seconds:.1f}x "
                f"| {cost.cpu_seconds / rows * 1e6:.1f} | {cost.memory / GB:.2f} | {cost.scratch / GB:.2f} "
                f"| {folder_bytes(model) / GB:.2f} |"
            )
    print("| Days | Rows | Users | Ads | Seconds | Ratio | CPU us a row | Peak GB | Scratch GB | Model GB |")
    print("|---" * 10 + "|", *lines, sep="\n")


if __name__ == "__main__":
    main()
