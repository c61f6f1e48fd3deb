"""A simulated log and its ad catalogue, as tables and as files."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl
from polars.io.plugins import register_io_source

from clickwise.errors import UserError
from clickwise.io.outputs import refuse_overwriting
from clickwise.io.writer import write_table
from clickwise.schema.roles import DAY
from clickwise.simulate.behaviour import Audience
from clickwise.simulate.columns import outcome_columns, request_columns, start_of, table
from clickwise.simulate.market import Market, pick
from clickwise.simulate.scenario import Scenario
from clickwise.simulate.traffic import POSITIONS, lay_out, search
from clickwise.system.progress import progress


def simulate(scenario: Scenario) -> pl.DataFrame:
    """The whole log, in time and display order. `truth` is each row's true click probability."""
    return pl.concat(_days(scenario))


def catalogue(scenario: Scenario) -> pl.DataFrame:
    """The ads that are live on the last day."""
    market = Market(scenario)
    return table(**market.columns(market.ads(np.arange(market.seats), scenario.days - 1)))


def write_log(scenario: Scenario, path: Path | str, catalogue: Path | str | None = None) -> None:
    """Write the log a day at a time, and the ad catalogue too if it is given a path.

    Each replaces only a file that has the columns of a simulated one.
    """
    path, catalogue = Path(path), None if catalogue is None else Path(catalogue)
    if catalogue is not None and catalogue.resolve() == path.resolve():
        raise UserError(f"The log and the catalogue cannot both go to {path}.")
    smallest = Scenario(users=1, days=1)
    schema = simulate(smallest).schema
    _refuse_real(path, schema.names())
    if catalogue is not None:
        _refuse_real(catalogue, _catalogue(smallest).columns)
    write_table(register_io_source(lambda *_: _days(scenario), schema=schema), path)
    if catalogue is not None:
        refuse_overwriting(catalogue, path)  # Names that differ in case may be one file.
        write_table(_catalogue(scenario), catalogue)


_catalogue = catalogue  # write_log's parameter hides the name


def _refuse_real(path: Path, columns: list[str]) -> None:
    """`serve --ads` reads a catalogue and `simulate --ads` writes one, so a slip would cost the real one."""
    file = path.resolve()
    if os.path.isfile(file) and file.stat().st_size:
        scan = pl.scan_csv if path.suffix.lower() == ".csv" else pl.scan_parquet
        with suppress(pl.exceptions.PolarsError, OSError):
            if scan(file, glob=False).collect_schema().names() == columns:
                return
        raise UserError(f"{path} exists and was not simulated, so it is left alone. Name another, or remove it.")


def _days(scenario: Scenario) -> Iterator[pl.DataFrame]:
    start, market, audience, pages_so_far = start_of(scenario), Market(scenario), Audience(scenario), 0
    with progress("Simulating", scenario.days) as advance:
        for day in range(scenario.days):
            rng = np.random.default_rng([scenario.seed, day])
            pages = search(scenario, market, day, rng)
            shown = lay_out(pages, market, day, rng)
            outcomes = audience.respond(pages, shown, audience.draw(pages, shown, rng))
            yield table(
                **request_columns(pages, shown, market, start, pages_so_far),
                position=pick(POSITIONS, shown.position),
                randomized=pl.Series(pages.randomized[shown.page]),
                **outcome_columns(outcomes, start, scenario.days * DAY),
            )
            pages_so_far += len(pages.time)
            advance(1)
