"""`clickwise serve` beside FastAPI and LightGBM, on simulated traffic: `python -m benchmarks.serving`. Linux only.

Each server has one core, and the load comes from another. Both get the same requests, of varied users and ads.
"""

import argparse
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from itertools import cycle, islice
from math import ceil
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl

import clickwise
from benchmarks import serving_peer
from benchmarks.http_load import for_seconds, load, post
from clickwise.simulate import Scenario, write_log

CANDIDATES, REQUESTS, CONNECTIONS, BATCH = 20, 10_000, 32, 500
PAGE_FIELDS, AD_FIELDS = ("user", "query", "topic", "device"), ("ad", "campaign", "advertiser", "keyword", "title")
START_SECONDS, TURN_SECONDS = 180, 0.5
encode = msgspec.json.encode


class Server(NamedTuple):
    port: int
    pid: int
    ready_seconds: float

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@contextmanager
def running(core: int | str, *command: object) -> Iterator[Server]:
    """The command's last argument will be a free port."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    start = time.perf_counter()
    words = ["taskset", "-c", core, sys.executable, "-m", *command, port]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("CLICKWISE_")}
    with subprocess.Popen(list(map(str, words)), env=environment) as process:
        try:
            while process.poll() is None and time.perf_counter() - start < START_SECONDS:
                with suppress(ConnectionRefusedError):
                    load(port, [b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"], 1)
                    break
                time.sleep(0.02)
            yield Server(port, process.pid, time.perf_counter() - start)
        finally:
            process.terminate()


def auctions(log: pl.DataFrame, ads: pl.DataFrame) -> list[bytes]:
    pages = log.select(PAGE_FIELDS).sample(REQUESTS, seed=0).to_dicts()
    drawn = ads.select(*AD_FIELDS, "bid").sample(REQUESTS * CANDIDATES, with_replacement=True, shuffle=True, seed=0)
    lists = (part.to_dicts() for part in drawn.iter_slices(CANDIDATES))
    return [post("/v1/auction", encode(page | {"ads": ads})) for page, ads in zip(pages, lists, strict=True)]


def events(log: pl.DataFrame) -> list[dict[str, object]]:
    ads = pl.struct(*AD_FIELDS, "position")
    pages = log.group_by("page").agg(pl.col("time", *PAGE_FIELDS).first(), ads=ads).with_columns(type=pl.lit("page"))
    clicks = log.filter(pl.col("click") > 0).select("page", "ad", "dwell", time="click_time", type=pl.lit("click"))
    back = pl.col("time") + pl.duration(milliseconds=pl.col("dwell") * 1000)
    dwells = clicks.drop_nulls("dwell").with_columns(time=back, type=pl.lit("dwell"))
    return sorted(pages.to_dicts() + clicks.drop("dwell").to_dicts() + dwells.to_dicts(), key=lambda one: one["time"])


def compare(servers: list[Server], requests: Iterator[bytes], connections: int, seconds: float) -> float:
    """Print a row, and give our requests a second. The servers take short turns, since a machine's speed drifts."""
    answered, spent = np.zeros((2, len(servers)))
    before = np.array([server.cpu_seconds() for server in servers])
    for _ in range(ceil(seconds / TURN_SECONDS)):
        for at, server in enumerate(servers):
            per_second, took = load(server.port, for_seconds(requests, TURN_SECONDS), connections)
            answered[at] += len(took)
            spent[at] += len(took) / per_second
    ours, theirs = answered / spent
    our_cost, their_cost = 1e6 * ([server.cpu_seconds() for server in servers] - before) / answered
    cost = f"{our_cost:.0f} against {their_cost:.0f}"
    print(f"| {connections} | {ours:,.0f} | {theirs:,.0f} | {ours / theirs:.2f}x | {cost} |", flush=True)
    return ours


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="auto")
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--plain", action="store_true", help="a catalogue without controls")
    options, cores = parser.parse_args(argv), sorted(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as opened:
        path, ads, model, trees = (Path(scratch, name) for name in ("log.parquet", "ads.parquet", "model", "trees"))
        write_log(Scenario(users=15_000, end=datetime.now(UTC) - timedelta(days=1)), path, ads)
        log = pl.read_parquet(path).drop("truth")
        is_early = pl.col("time") < log["time"][len(log) * 2 // 3]
        clickwise.train(log.filter(is_early), model=options.model).save(model)
        serving_peer.train(trees)
        # With every control in use, on ads that all run.
        controls = {"status": "enabled", "end": "2100-01-01", "negative_keywords": "free;[how to]", "device": "all"}
        controls |= {"daily_budget": "1000", "reserve": "0.01"}
        pl.read_parquet(ads).with_columns(**{name: pl.lit(each) for name, each in controls.items()}).write_parquet(
            controlled := Path(scratch, "controlled.parquet")
        )
        requests, later = cycle(auctions(log, pl.read_parquet(ads))), events(log.filter(~is_early))
        serve = (
            "clickwise",
            "serve",
            model,
            "--ads",
            ads if options.plain else controlled,
            "--data",
            Path(scratch, "data"),
            "--port",
        )
        with running(cores[0], *serve):  # Compiles what has not been compiled yet.
            os.sched_setaffinity(0, cores[-1:])
        opened.callback(os.sched_setaffinity, 0, cores)
        ours = opened.enter_context(running(cores[0], *serve))
        peer = opened.enter_context(running(cores[0], "benchmarks.serving_peer", trees, ads))

        batches = [post("/v1/events", encode({"events": later[at : at + BATCH]})) for at in range(0, len(later), BATCH)]
        before = ours.cpu_seconds()
        per_second = load(ours.port, batches, 1)[0] * len(later) / len(batches)
        cost = 1e6 * (ours.cpu_seconds() - before) / len(later)
        print(f"\nModel {options.model}, ready in {ours.ready_seconds:.1f} s on one core.")
        print(f"{per_second:,.0f} events a second, in batches of {BATCH}: {cost:.0f} CPU microseconds each.\n")
        print("| Connections | Clickwise, auctions a second | FastAPI + LightGBM | Ratio | CPU microseconds each |")
        print("|---|---|---|---|---|")
        rate = compare([ours, peer], requests, CONNECTIONS, options.seconds * options.rounds) / 2
        for connections in (8, 1):
            compare([ours, peer], requests, connections, options.seconds * options.rounds)
        count = int(rate * options.seconds)
        runs = [load(ours.port, islice(requests, count), CONNECTIONS, rate)[1] for _ in range(options.rounds)]
        usual, slow = 1000 * np.median(np.percentile(runs, [50, 99], axis=1), axis=1)
        print(f"\nAt {rate:,.0f} auctions a second, half of the most: median {usual:.2f} ms, p99 {slow:.2f} ms.")


if __name__ == "__main__":
    main()
