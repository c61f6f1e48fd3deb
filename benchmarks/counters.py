"""Counter features from a frame of text keys, against Polars window expressions that give the same numbers."""

import argparse

import numpy as np
import polars as pl
from msgspec.structs import replace

from benchmarks.cases import simulated
from benchmarks.timing import alternate, show_race
from clickwise.events.replay import CHUNK_ROWS
from clickwise.features.coec import LONG_HALF_LIFE, RECENT_HALF_LIFE, Coec
from clickwise.features.config import LABEL_WINDOW, FeatureConfig
from clickwise.features.design import design
from clickwise.features.layout import Layout
from clickwise.features.pipeline import Fold, replay
from clickwise.io.reader import Log, open_log
from clickwise.kernels.scalar import FEATURE_UNIT
from clickwise.schema.config import LogConfig
from clickwise.schema.roles import SECOND

KEYS = (("user",), ("user", "ad"), ("ad",), ("campaign",), ("advertiser",), ("query",), ("keyword",), ("query", "ad"))
# Each statistic's column and half-life.
SUMS = {name: (name, LONG_HALF_LIFE) for name in ("impressions", "clicks", "expected")}
SUMS |= {f"recent_{name}": (name, RECENT_HALF_LIFE) for name in ("clicks", "expected")}
WINDOW = LABEL_WINDOW


def counters_alone(log: Log) -> Layout:
    return replace(design(log, FeatureConfig(), "linear"), features=tuple(Coec.of(KEYS, lambda _: list(SUMS))))


def ours(log: Log, layout: Layout) -> list[np.ndarray]:
    return [folded.batch.x for _, folded in replay(Fold(layout), log.chunks(CHUNK_ROWS))]


def counted(log: Log) -> pl.LazyFrame:
    seconds = (pl.col("time") - pl.min("time")) / SECOND
    return log.scan().with_columns(
        time=seconds, impressions=1, clicks="click", expected=pl.mean("click").over("position")
    )


def same_in_polars(log: Log) -> list[pl.DataFrame]:
    """Decayed sums of each key's rows whose label windows have closed."""
    rows, growth = counted(log), {name: 2 ** (pl.col("time") / half_life) for name, (_, half_life) in SUMS.items()}
    tables = []
    for key in KEYS:
        sums = {name: (pl.col(column) * growth[name]).cum_sum().over(key) for name, (column, _) in SUMS.items()}
        closed = rows.select(*key, pl.col("time") + WINDOW, **sums)
        known = rows.select(*key, "time").join_asof(closed, on="time", by=key, check_sortedness=False)
        tables.append(known.select((pl.col(name).fill_null(0) / growth[name] + 1).log(2) for name in SUMS))
    return pl.collect_all(tables)


def plain_windows(log: Log) -> pl.DataFrame:
    """Less than we give: no decay, no recent horizon, and a row sees the clicks of its own page."""
    sums = pl.col("impressions", "clicks", "expected")
    return counted(log).select((sums.cum_sum().over(key) - sums).name.prefix(str(key)) for key in KEYS).collect()


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    options = parser.parse_args(argv)
    columns = dict.fromkeys(("time", "page", "position", "click", *sum(KEYS, ())))
    with open_log(simulated(options.rows, seed=11).select(*columns), LogConfig(), memory=2**34) as log:
        layout = counters_alone(log)
        theirs = np.hstack([table.to_numpy() for table in same_in_polars(log)])
        gap = np.abs(np.concatenate(ours(log, layout))[:, : theirs.shape[1]] / FEATURE_UNIT - theirs).mean()
        contenders = {"clickwise": lambda: ours(log, layout), "Polars, same features": lambda: same_in_polars(log)}
        seconds = alternate(contenders | {"Polars, plain leaky sums": lambda: plain_windows(log)}, 5)
        title = f"Counters, {len(KEYS)} keys, {log.rows:,} simulated rows"
        show_race(title, seconds, f"The features differ by {gap:.3f} on average, in log2.")


if __name__ == "__main__":
    main()
