"""Rankers in a simulated closed loop: each takes over after a week, and learns only from the ads that it shows."""

import argparse
from copy import deepcopy
from datetime import datetime
from itertools import pairwise

import numpy as np
import polars as pl
from msgspec.structs import replace

from benchmarks.click_models import Bids, ClickModel, Clickwise, CountedLightGbm, SmoothedCounts, Truth, WellInformed
from clickwise.auction.gsp import run_auction
from clickwise.simulate import NOT_SHOWN, Live, Scenario, catalogue
from clickwise.simulate.behaviour import EXAMINATION
from clickwise.simulate.traffic import POSITIONS

WORLD = Scenario(users=8000, ads=4000, days=14, ad_churn=0.03, end=datetime(2026, 3, 15))
FIRST_DAYS, SLOTS = 7, 4
STARTS = {"bids": Bids, "informed": WellInformed}
RANKERS = {"bids": Bids, "counts": SmoothedCounts, "lightgbm": CountedLightGbm, "clickwise": Clickwise, "truth": Truth}


class Auction:
    """A ranker that fills each page by bid x pClick, at second prices, and keeps what happened."""

    def __init__(self, model: ClickModel) -> None:
        self.model = model
        self.winners: list[pl.DataFrame] = []
        self.observed: list[tuple[pl.DataFrame, pl.DataFrame]] = []

    def choose(self, candidates: pl.DataFrame) -> np.ndarray:
        pclick = self.model.pclick(candidates if self.model.reads_truth else candidates.drop("truth")).astype(float)
        ads, bids, scores = candidates["ad"].to_list(), candidates["bid"].to_list(), pclick.tolist()
        slot, price = np.full(len(ads), NOT_SHOWN), np.zeros(len(ads))
        for first, stop in pairwise([*candidates["page"].is_first_distinct().arg_true(), len(ads)]):
            page = slice(first, stop)
            outcome = run_auction(ads[page], [None] * (stop - first), bids[page], scores[page], range(SLOTS))
            slot[page][outcome.winners], price[page][outcome.winners] = outcome.positions, outcome.prices
        scored = candidates.select("page", "ad", "bid", "truth", pclick=pclick, slot=slot, price=price)
        self.winners.append(scored.filter(slot != NOT_SHOWN))
        return slot

    def observe(self, shown: pl.DataFrame, events: pl.DataFrame) -> None:
        self.observed.append((shown, events))
        self.model.observe(shown, events)


def take_over(live: Live, old: Auction, model: ClickModel) -> pl.DataFrame:
    """The winners of the remaining days, with their expected `clicks`."""
    live, auction = deepcopy(live), Auction(model)
    for shown, events in old.observed:
        model.observe(shown, events)
    while live.day < live.scenario.days:
        model.train(live.log().drop("truth"))
        live.play_day(auction)
    winners = pl.concat(auction.winners)
    return winners.with_columns(clicks=winners["truth"] * EXAMINATION[winners["slot"].to_numpy()])


def figures(winners: pl.DataFrame, old_ads: pl.Series) -> dict[str, float]:
    """They rest on expected clicks, so luck enters only through what the ranker learned."""
    clicks, pages = pl.col("clicks"), pl.col("page").n_unique()
    return winners.select(
        value=clicks.dot("bid"),
        click_yield=clicks.sum() / pages,
        revenue=1000 * clicks.dot("price") / pages,
        new_ads=clicks.filter(~pl.col("ad").is_in(old_ads.implode())).sum() / clicks.sum(),
        **{
            name: pl.col("pclick").filter(slot=slot).sum() / pl.col("truth").filter(slot=slot).sum()
            for slot, name in enumerate(POSITIONS[:SLOTS])
        },
    ).row(0, named=True)


def compare(scenario: Scenario, start: str, rankers: list[str]) -> None:
    live, old = Live(scenario), Auction(STARTS[start](scenario.seed))
    for _ in range(FIRST_DAYS):
        live.play_day(old)
    old_ads = catalogue(replace(scenario, days=FIRST_DAYS))["ad"]
    found = {
        name: figures(take_over(live, old, model(scenario.seed)), old_ads)
        for name, model in RANKERS.items()
        if name in ("counts", "truth", *rankers)
    }
    counts, best = found["counts"], found["truth"]
    titles = [f"Start: {start}", "Share of the best value", "Gap closed", "Clicks a page", "Revenue per 1,000 pages"]
    titles += [f"pClick/truth, {' '.join(POSITIONS[:SLOTS])}", "New ads' clicks (due)"]
    print("|", " | ".join(titles), "|\n" + "|---" * len(titles) + "|")
    for name, own in found.items():
        closed = (own["value"] - counts["value"]) / (best["value"] - counts["value"])
        ratios = "" if name == "bids" else " ".join(f"{own[slot]:.3f}" for slot in POSITIONS[:SLOTS])
        cells = [name, f"{own['value'] / best['value']:.4f}", f"{closed:.1%}", f"{own['click_yield']:.4f}"]
        cells += [f"{own['revenue']:.1f}", ratios, f"{own['new_ads']:.1%} ({best['new_ads']:.1%})"]
        print("|", " | ".join(cells), "|")
    print(flush=True)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rankers", nargs="+", choices=RANKERS, default=RANKERS, help="counts and truth always run")
    parser.add_argument("--starts", nargs="+", choices=STARTS, default=STARTS, help="who ranks the first week")
    parser.add_argument("--seed", type=int, default=0, help="of the world, and of Clickwise")
    parser.add_argument("--users", type=int, default=WORLD.users)
    options = parser.parse_args(argv)
    for start in options.starts:
        compare(replace(WORLD, seed=options.seed, users=options.users), start, options.rankers)


if __name__ == "__main__":
    main()
