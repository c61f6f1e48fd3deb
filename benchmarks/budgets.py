"""A simulated week of budgets on two replicas and a Redis, with a kill each day and a swap; and query expansion."""

import argparse
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import polars as pl

import clickwise
from benchmarks.cases import simulated
from tests.retrieval.bilingual import shares
from tests.serving import budgets
from tests.serving.conftest import Redis
from tests.serving.traffic import Server, wait_for


def week(folder: Path, pages: int, opened: ExitStack) -> None:
    log, ads, random = simulated(50_000), budgets.catalogue(pages), np.random.default_rng(0)
    for name, rows in ("old", log[:30_000]), ("new", log):
        clickwise.train(rows).save(folder / name)
    ads.write_csv(folder / "ads.csv")
    opened.callback((redis := Redis(folder)).kill)

    def start(model: str) -> Server:
        opened.callback((server := Server(folder, model, "--ads", "ads.csv", "--redis", redis.url)).kill)
        return server.ready()

    servers, ended_early = [start("old"), start("old")], 0

    def servers_of(day: int) -> Callable[[float], Server]:
        def server_at(share: float) -> Server:
            if share == 0.5:
                servers[day % 2].kill()
                servers[day % 2] = start("new" if day > 3 else "old")
            if (day, share) == (3, 0.75):
                for server in servers:
                    server.swap(folder / "new")
            return servers[random.integers(2)]

        return server_at

    for day in range(7):
        late = budgets.run_day(day, pages, servers_of(day), random)
        ended_early += len({*ads.drop_nulls()["campaign"]} - late)
    wait_for(lambda: servers[0].spend() == servers[1].spend())
    days = budgets.outcomes(servers[0].spend(), ads)
    free = days.group_by("campaign").agg(free=1 - pl.sum("charged_clicks") / pl.sum("clicks"))["free"]
    print(f"{pages:,} pages a day. The replicas agree. Campaigns spent {days['spent'].min():.1%} to ", end="")
    print(f"{days['spent'].max():.1%} of a day's budget, and got at most {free.max():.1%} of their clicks free.")
    print(f"{ended_early} of {len(days)} campaign days were not shown in the last tenth of the traffic.")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pages", type=int, default=3000, help="a day; a multiple of 4")
    with tempfile.TemporaryDirectory() as folder, ExitStack() as opened:
        week(Path(folder), parser.parse_args(argv).pages, opened)
    for seed in range(1, 4):
        unrelated, found, bare = shares(seed, 100_000)
        print(f"Expansion: {unrelated:.2%} of placed ads are unrelated, {found:.0%} of synonyms are found, ", end="")
        print(f"and bare function words place {bare} ads.")


if __name__ == "__main__":
    main()
