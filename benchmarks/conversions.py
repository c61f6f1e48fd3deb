"""Late conversions: calibration, RIG against LightGBM on counts, target CPA in a closed loop; and A/B tests."""

import argparse
from pathlib import Path

import numpy as np
import polars as pl

import clickwise
from benchmarks.peers import FEW_VALUES, PRIOR_IMPRESSIONS, boosted_trees, rows_to_fit
from clickwise.evaluation.metrics import measure
from tests.serving.selling import costs_over_targets
from tests.serving.splitting import outcome
from tests.training.shop import Shop, as_known

FORMS = ("counts", "rates", "mature")


def counts_known(log: pl.DataFrame, key: str, usual_rate: float) -> pl.DataFrame:
    """For each click, its key's earlier clicks, and the sales that had come by then."""

    def so_far(rows: pl.DataFrame, time: str) -> pl.Series:
        counts = (
            rows.select(key, time=time).drop_nulls().sort("time").with_columns(n=pl.int_range(pl.len()).over(key) + 1)
        )
        found = log.select(key, "time").join_asof(
            counts, on="time", by=key, allow_exact_matches=False, check_sortedness=False
        )
        return found["n"].fill_null(0)

    clicks, sales = so_far(log, "time"), so_far(log, "conversion_time")
    rate = (sales + PRIOR_IMPRESSIONS * usual_rate) / (clicks + PRIOR_IMPRESSIONS)
    return pl.DataFrame({"clicks": clicks, "sales": sales, "rate": rate})


def counted_lightgbm(
    early: pl.DataFrame, later: pl.DataFrame, categories: list[str], numbers: list[str], form: str
) -> np.ndarray:
    """It is fitted to the labels that were known at the end of `early`, and its counts go on.

    Counts tell it the date, and so it learns that recent clicks never sell. Two other forms spare it that: "rates"
    has no counts, and "mature" also is fitted to the first half alone, whose sales have mostly come.
    """
    log, y = pl.concat([early, later]), as_known(early, early["time"][-1])["conversion"].to_numpy()
    log = log.with_columns(pl.col(categories).fill_null(""))
    few = [name for name in categories if log[name].n_unique() <= FEW_VALUES]
    tables = [
        log.select(pl.col(few).rank("dense"), *numbers),
        *(counts_known(log, key, y.mean()).select("rate" if form != "counts" else pl.all()) for key in categories),
    ]
    x = np.hstack([table.cast(pl.Float32).to_numpy() for table in tables])
    used = len(y) // 2 if form == "mature" else len(y)
    return boosted_trees(x[:used], y[:used], rows_to_fit(used), len(few)).predict(x[len(y) :])


def race(name: str, log: pl.DataFrame, cut: int, categories: list[str], numbers: list[str], **listed: str) -> None:
    """Both are measured on the sales that the later clicks had in the end. The peer is given its best form there."""
    early, later = log[:cut], log[cut:]
    is_click = later["click"].to_numpy() > 0
    model = clickwise.train(early, model="lr", numeric=numbers, **listed)  # type: ignore[arg-type]
    ours, clicks = model.predict(later, output="pconversion")[is_click], later.filter(is_click)
    sales = clicks["conversion"].to_numpy()
    forms = [counted_lightgbm(early.filter(click=1), clicks, categories, numbers, form) for form in FORMS]

    def rig(p: np.ndarray) -> float:
        return measure(sales, np.ones(len(sales)), p).rig or 0

    theirs = max(forms, key=rig)
    rigs = [rig(ours), rig(theirs), max(rig(p * sales.mean() / p.mean()) for p in forms)]
    expected = clicks["truth"].sum() if "truth" in log.columns else sales.sum()
    cells = [*(f"{rig:.4f}" for rig in rigs), *(f"{p.sum() / expected:.3f}" for p in (ours, theirs))]
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with criteo_conversions.parquet")
    options, _ = parser.parse_known_args(argv)
    print("| Log | RIG | LightGBM | Were its level right | Predicted/eventual | LightGBM |\n" + "|---" * 6 + "|")
    for seed in range(5):
        shop = Shop(seed)
        log = pl.concat([shop.log(300_000, 14), shop.log(60_000, 3, 14)])
        race(f"Shop {seed} (simulated)", log, 300_000, ["user", "ad", "campaign", "device"], [])
    if options.data and (path := options.data / "criteo_conversions.parquet").exists():
        log, categories = pl.read_parquet(path), ["user", "ad", "advertiser", "device", "topic", "brand", "audience"]
        race("Criteo", log, len(log) * 3 // 4, categories, ["clicks_last_week"], features="brand,audience")

    early = (shop := Shop(7, ads=150)).log(100_000, 14)
    model = clickwise.train(as_known(early, early["time"][-1]), model="lr")
    ratios = np.array([ratio for sales, ratio in costs_over_targets(model, shop, 14, 28, 1200).values() if sales >= 50])
    print(f"\nTarget CPA, four simulated weeks, {len(ratios)} campaigns with 50 sales or more: ", end="")
    print(f"cost over target is {ratios.min():.2f} to {ratios.max():.2f}, and {ratios.mean():.2f} on average.")

    for lift, users, share, tests in (0, 10_000, 0.1, 200), (0.05, 60_000, 0.5, 20):
        found = sum(outcome(seed, users, share, lift)[0].click_yield_lift.side_of(0) != 0 for seed in range(tests))
        print(f"A lift of {lift:.0%}, {users:,} simulated users, share {share}: {found} of {tests} find a difference.")


if __name__ == "__main__":
    main()
