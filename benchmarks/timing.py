"""Timing contenders side by side."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from functools import partial


def alternate(contenders: Mapping[str, Callable[[], object]], repeats: int) -> dict[str, float]:
    """Each one's median seconds. They take turns, so that a change in the machine's load falls on all of them."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(repeats):
        for name, run in contenders.items():
            start = time.perf_counter()
            run()
            seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(times) for name, times in seconds.items()}


def python(*arguments: object) -> Callable[[], object]:
    """A whole Python process, to time."""
    return partial(subprocess.run, [sys.executable, *map(str, arguments)], check=True, capture_output=True)


def clickwise_command(*arguments: object) -> Callable[[], object]:
    return python("-m", "clickwise", *arguments)


def show_race(title: str, seconds: Mapping[str, float], note: str = "") -> None:
    """We come first, and each ratio is a peer's time over ours."""
    (_, ours), *peers = seconds.items()
    against = [f"{name} {theirs:.3g} s ({theirs / ours:.1f}x)" for name, theirs in peers]
    print(f"{title}: {ours:.3g} s; {'; '.join(against)}. {note}", flush=True)
