"""The longest that an auction takes over HTTP while events bring millions of new keys. Linux only."""

import argparse
import os
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime, timedelta
from itertools import cycle, takewhile
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import polars as pl

import clickwise
from benchmarks.http_load import load, post
from benchmarks.serving import auctions, encode, running
from clickwise.serving import Engine
from clickwise.simulate import Scenario, write_log
from clickwise.state.table import HashTable

ADS, BATCH, HOURS, REST_SECONDS, SNAPSHOT_SECONDS = 4, 50, 96, 0.002, 10


def new_traffic(pages: int) -> Iterator[bytes]:
    """Every user, query and ad is new."""
    start, step = time.time() - 3600 * HOURS, 3600 * HOURS / pages
    for first in range(0, pages, BATCH):
        events: list[dict[str, object]] = []
        for page in range(first, first + BATCH):
            names = [f"new {page} {place}" for place in range(ADS)]
            ads = [{"ad": name, "campaign": name, "advertiser": name, "position": 1} for name in names]
            when = {"page": f"p{page}", "time": datetime.fromtimestamp(start + page * step, UTC)}
            events.append(when | {"type": "page", "user": f"u{page}", "query": f"q{page}", "ads": ads})
            events += [when | {"type": "click", "ad": names[0]}] * (page % 5 == 0)
        yield post("/v1/events", encode({"events": events}))


def send(port: int, pages: int) -> None:
    load(port, new_traffic(pages), 1)


def probe(port: int, requests: Iterator[bytes]) -> Iterator[float]:
    """The seconds of each. It sleeps between them, since a paced load would take a core from the server."""
    for request in requests:
        yield load(port, [request], 1)[1].item()
        time.sleep(REST_SECONDS)


def keys_of(engine: Engine) -> int:
    stores = engine.handler.online_model.stream.fold.stores
    tables = (table for name, own in stores.items() if name != "timeline" for table in own.values())
    return sum(table.used.item() for table in tables if isinstance(table, HashTable))


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pages", type=int, default=180_000)
    pages, cores = parser.parse_args(argv).pages, ",".join(map(str, os.sched_getaffinity(0)))
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(1, get_context("spawn")) as sender:
        path, ads, model, data = (Path(scratch, name) for name in ("log.parquet", "ads.parquet", "model", "data"))
        write_log(Scenario(users=15_000, end=datetime.now(UTC) - timedelta(hours=HOURS + 1)), path, ads)
        log = pl.read_parquet(path).drop("truth")
        clickwise.train(log, output=model)
        with Engine(model) as engine:
            before = keys_of(engine)
        requests = cycle(auctions(log, pl.read_parquet(ads)))
        serve = "clickwise", "serve", model, "--data", data, "--snapshot-every", SNAPSHOT_SECONDS, "--port"
        with running(cores, *serve) as server:
            sent = sender.submit(send, server.port, pages)
            took = 1000 * np.array(list(probe(server.port, takewhile(lambda _: not sent.done(), requests))))
            sent.result()
        with Engine(model, data=data) as engine:
            added = keys_of(engine) - before
    usual, slow = np.percentile(took, [50, 99])
    print(f"{len(took):,} auctions while {added:,} new keys arrived: ", end="")
    print(f"median {usual:.1f} ms, p99 {slow:.1f} ms, longest {took.max():.1f} ms.")


if __name__ == "__main__":
    main()
