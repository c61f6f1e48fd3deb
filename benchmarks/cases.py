"""The logs that benchmarks run on, each split in time."""

import argparse
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import polars as pl
from msgspec.structs import replace

from clickwise.config import Config, make_config
from clickwise.io.reader import open_log
from clickwise.schema import roles
from clickwise.schema.config import LogConfig
from clickwise.simulate import Scenario, simulate

EXAMPLES = Path(__file__).parents[1] / "examples"
ROWS_PER_USER = 32  # In two simulated weeks, roughly.
# Each public log's title and files. Its settings, if it needs any, are examples/NAME.toml.
PUBLIC = {
    "search": ("search (simulated)", "search_week1.parquet", "search_week2.parquet"),
    "kuairand": ("KuaiRand", "kuairand_early.csv.gz", "kuairand_late.csv.gz"),
    "kdd2012": ("KDD Cup 2012", "kdd2012_track2.tsv.gz"),
    "criteo": ("Criteo", "criteo.tsv.gz"),
    "avazu": ("Avazu", "avazu.csv.gz"),
    "open_bandit": ("Open Bandit", "open_bandit_random.csv.gz"),
    "market": ("market (simulated)", "market_early.parquet", "market_late.parquet"),
    "market_vectors": ("market with vectors (simulated)", "market_early.parquet", "market_late.parquet"),
    "criteo_crosses": ("Criteo crosses", "criteo_crosses_early.parquet", "criteo_crosses_late.parquet"),
    "census": ("census", "census_early.parquet", "census_late.parquet"),
    "telescope": ("telescope", "telescope_early.parquet", "telescope_late.parquet"),
}
TEST_SHARE = 0.25


@dataclass
class Case:
    name: str
    early: pl.DataFrame
    later: pl.DataFrame
    config: Config


def simulated(rows: int, **scenario: float) -> pl.DataFrame:
    users = rows // ROWS_PER_USER
    return simulate(Scenario(users=users, end=datetime(2026, 3, 15), **scenario)).drop("truth")


def split(log: pl.DataFrame, test_share: float) -> tuple[pl.DataFrame, pl.DataFrame]:
    cut = int(len(log) * (1 - test_share))
    if "time" in log.columns and (first := log["time"].search_sorted(log["time"][cut])) > cut // 2:
        cut = first
    return log[:cut], log[cut:]


def simulated_case(name: str, rows: int, **scenario: float) -> Case:
    return Case(name, *split(simulated(rows, **scenario), 0.5), Config())


def file_case(name: str, files: list[Path], stated: LogConfig) -> Case:
    """Read by our reader into role columns, so that every contender gets the same rows. One file is split."""
    parts = []
    for file in files:
        with open_log(file, stated) as log:
            frame = pl.concat(log.chunks(log.rows)).select(log.columns)
        parts.append(frame.with_columns(_readable(frame)))
    plain = LogConfig(features=stated.features, numeric=stated.numeric, multi=stated.multi, vectors=stated.vectors)
    return Case(name, *(parts if len(parts) == 2 else split(parts[0], TEST_SHARE)), Config(log=plain))


def public_settings(name: str, data: Path) -> LogConfig:
    """Its side tables lie with its files."""
    file = EXAMPLES / f"{name}.toml"
    stated = make_config(file if file.exists() else None).log
    return replace(stated, tables=tuple(replace(t, path=str(data / Path(t.path).name)) for t in stated.tables))


def _readable(frame: pl.DataFrame) -> Iterator[pl.Expr]:
    yield pl.selectors.by_name("time", "click_time", require_all=False).cast(pl.Datetime("us", "UTC"))
    for cells in frame.select(pl.selectors.binary()):
        yield pl.col(cells.name).bin.reinterpret(dtype=pl.Array(pl.Float32, cells.bin.size().max() // 4))
    if "position" in frame.columns:
        names = {code: roles.position_name(code) for code in frame["position"].drop_nulls().unique()}
        yield pl.col("position").replace_strict(names, return_dtype=pl.String)


def add_log_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, help="a folder with the public logs that docs/benchmarks.md names")
    parser.add_argument("--log", type=Path, nargs="+", help="a log of your own: one file to split, or two")
    parser.add_argument("--config", type=Path, help="the settings of that log")


def given_cases(options: argparse.Namespace, only: Collection[str] = PUBLIC) -> Iterator[Case]:
    for name, (title, *files) in PUBLIC.items() if options.data else ():
        if name in only and (options.data / files[0]).exists():
            yield file_case(title, [options.data / file for file in files], public_settings(name, options.data))
    if options.log:
        yield file_case(options.log[0].name, options.log, make_config(options.config).log)
