"""Time to load a simulated catalogue, to select from it, and to run an auction: `python -m benchmarks.selection`.

Words follow Zipf's law in keywords and queries alike, so the commonest are the whole keyword of thousands of ads.
"""

import argparse
import gc
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from clickwise.auction.gsp import run_auction
from clickwise.events.discounts import Discounts
from clickwise.io.reader import open_log
from clickwise.retrieval.catalogue import Catalogue
from clickwise.retrieval.learn import learn_matching
from clickwise.retrieval.selection import Wish
from clickwise.retrieval.terms import Query
from clickwise.schema.config import LogConfig
from clickwise.schema.times import now
from clickwise.serving.screening import within_budgets
from clickwise.serving.spend.accounts import Accounts
from clickwise.serving.spend.pacing import Pace

WORDS, QUERIES, TARGET_MS = 100_000, 2000, 2
random = np.random.default_rng(0)


def zipf(values: int, count: int) -> np.ndarray:
    return (values ** random.random(count)).astype(np.int64)


def phrases(count: int, shortest: int, longest: int, words: int = WORDS) -> pl.Series:
    lengths = pl.Series(random.integers(shortest, longest + 1, count))
    terms = [pl.when(lengths > at).then(pl.format("w{}", pl.Series(zipf(words, count)))) for at in range(longest)]
    return pl.select(pl.concat_str(terms, separator=" ", ignore_nulls=True)).to_series()


def simulated_ads(count: int) -> pl.DataFrame:
    advertiser, keyword = pl.Series(zipf(count // 20, count)), phrases(count, 1, 4)
    return pl.select(
        ad=pl.format("a{}", pl.int_range(count)),
        campaign=pl.format("c{}-{}", advertiser, pl.Series(random.integers(5, size=count))),
        advertiser=pl.format("v{}", advertiser),
        keyword=keyword,
        match=pl.Series(["exact", "phrase", "broad"]).gather(random.integers(3, size=count)),
        title=keyword + " " + phrases(count, 2, 4),
        body=phrases(count, 6, 12),
        bid=pl.Series(random.lognormal(0, 0.6, count).round(2)),
    )


def learned(ads: pl.DataFrame) -> dict[str, Any]:
    """From a log in which each query is the word after its keyword's first, so that common words have expansions."""
    log = ads.head(200_000).with_columns(
        query=pl.format("w{}", pl.col("keyword").str.extract(r"\d+", 0).cast(pl.Int64) + 1)
    )
    with open_log(log.with_columns(click=random.random(log.height) < 0.1), LogConfig()) as opened:
        return learn_matching(opened, Discounts())


def milliseconds(function: Callable[[Any], Any], inputs: Sequence[Any]) -> tuple[np.ndarray, list[Any]]:
    times, sizes = [], []
    for each in inputs:
        start = time.perf_counter()
        result = function(each)
        times.append(1000 * (time.perf_counter() - start))
        sizes.append(len(result[0]))
    return np.percentile(times, [50, 99]), sizes


def with_controls(ads: pl.DataFrame) -> pl.DataFrame:
    """Two languages. A tenth are paused, half have targets, dates or negative keywords, and all have budgets."""

    def some(share: float, values: pl.Series | list[str]) -> pl.Expr:
        drawn = pl.Series(values).sample(len(ads), with_replacement=True, shuffle=True, seed=0)
        return pl.when(pl.Series(random.random(len(ads)) < share)).then(drawn)

    return ads.with_columns(
        status=some(0.1, ["paused"]),
        language=some(0.5, ["de"]),
        country=some(0.5, ["DE", "FR", "DE|AT", "FR|BE", "ES"]),
        device=some(0.2, ["phone", "desktop"]),
        end=some(0.5, ["2026-01-01", "2030-01-01", "2031-01-01"]),
        negative_keywords=some(0.5, phrases(5000, 1, 2) + ";" + phrases(5000, 1, 1)),
        daily_budget=pl.col("campaign").hash() % 5 * 10,
        reserve=some(0.1, ["0.2"]),
    )


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ads", type=int, default=1_000_000)
    ads = simulated_ads(parser.parse_args(argv).ads)
    state = learned(ads)
    Catalogue(with_controls(ads.head(10)), LogConfig(), state)  # Warms the kernels.
    with tempfile.TemporaryDirectory() as folder:
        with_controls(ads).write_parquet(path := Path(folder) / "ads.parquet")
        start = time.perf_counter()
        catalogue = Catalogue(path, LogConfig(), state)
    print(f"Loaded {len(catalogue):,} simulated ads in {time.perf_counter() - start:.1f} s.\n")
    gc.freeze()  # As the server does.
    accounts = Accounts()
    for payer, budget in set(catalogue.directory.terms[["payer", "budget"]][:-1].tolist()):
        account = accounts.of(payer)
        account["spend"], account["charged_clicks"] = budget // 4, 9
    wish = within_budgets(Wish(), catalogue, Pace(accounts.entries, now(), 0.5, 0.0))

    def select(text: str, excluded: tuple[str, ...] = ()) -> Any:
        query, barred = Query(text), {"advertiser": excluded} if excluded else {}
        occasion = catalogue.eligibility.occasion(query, now(), ("phone", "DE"), barred)
        rows = catalogue.selector.by_query(query, occasion, wish).rows
        return rows, catalogue.columns(rows, catalogue.fields)

    largest = tuple(f"v{number}" for number in range(1, 101))
    cases = {
        "1-5 words": (phrases(QUERIES, 1, 5), select),
        "3-6 of the 20 commonest words": (phrases(QUERIES, 3, 6, 20), select),
        "30 of the 200 commonest words": (phrases(QUERIES, 30, 30, 200), select),
        "3-6 common words, 100 largest advertisers excluded": (
            phrases(QUERIES, 3, 6, 20),
            partial(select, excluded=largest),
        ),
    }
    print(f"| Query | Median, ms | p99, ms | Mean candidates | p99 under {TARGET_MS} ms |\n|---|---|---|---|---|")
    for name, (queries, ask) in cases.items():
        (median, worst), sizes = milliseconds(ask, queries.to_list())
        print(
            f"| {name} | {median:.2f} | {worst:.2f} | {np.mean(sizes):.0f} | {'yes' if worst < TARGET_MS else 'no'} |"
        )

    pages = [
        (*(page[name].to_list() for name in ("ad", "advertiser", "bid")), (random.random(20) / 10).tolist())
        for page in ads.head(20 * QUERIES).iter_slices(20)
    ]
    (median, _), _ = milliseconds(lambda page: run_auction(*page, [1, 2, 3, 4], 0.001, 0.05), pages)
    print(f"\nAn auction of 20 candidates for 4 slots takes {1000 * median:.1f} microseconds (median).")


if __name__ == "__main__":
    main()
