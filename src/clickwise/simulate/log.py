"""A simulated log and its ad catalogue, as tables and as files."""

import os
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import polars as pl
from polars.io.plugins import register_io_source

from clickwise.errors import UserError
from clickwise.io.outputs import refuse_overwriting
from clickwise.io.writer import write_table
from clickwise.schema.roles import DAY, SECOND
from clickwise.simulate import words
from clickwise.simulate.behaviour import Audience
from clickwise.simulate.market import Market, label, pick
from clickwise.simulate.scenario import Scenario
from clickwise.simulate.traffic import POSITIONS, lay_out, search
from clickwise.system.progress import progress

LOGGED_AD_COLUMNS = ("ad", "campaign", "advertiser", "keyword", "title", "bid")


def simulate(scenario: Scenario) -> pl.DataFrame:
    """The whole log, in time and display order. `truth` is each row's true click probability."""
    return pl.concat(_days(scenario))


def catalogue(scenario: Scenario) -> pl.DataFrame:
    """The ads that are live on the last day."""
    market = Market(scenario)
    return _table(**market.columns(market.ads(np.arange(market.seats), scenario.days - 1)))


def write_log(scenario: Scenario, path: Path, catalogue: Path | None = None) -> None:
    """Write the log a day at a time, and the ad catalogue too if it is given a path.

    Each replaces only a file that has the columns of a simulated one.
    """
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
    end = scenario.end or datetime.now(UTC)
    span = scenario.days * DAY
    start = int(end.replace(tzinfo=end.tzinfo or UTC).timestamp()) * SECOND - span
    market, audience, pages_so_far = Market(scenario), Audience(scenario), 0
    queries = [
        f"{modifier} {product} {intent}".strip()
        for product in words.PRODUCTS
        for modifier in words.MODIFIERS
        for intent in words.INTENTS
    ]

    def stamp(time: np.ndarray) -> pl.Expr:
        return pl.lit(pl.Series(start + time)).cast(pl.Datetime("us", "UTC"))

    def only(where: np.ndarray, value: pl.Expr | pl.Series) -> pl.Expr:
        return pl.when(pl.Series(where)).then(value)

    with progress("Simulating", scenario.days) as advance:
        for day in range(scenario.days):
            rng = np.random.default_rng([scenario.seed, day])
            pages = search(scenario, market, day, rng)
            shown = lay_out(pages, market, day, rng)
            outcomes = audience.respond(pages, shown, rng)
            page, ad_columns = shown.page, market.columns(shown.ads)
            query = (pages.product * len(words.MODIFIERS) + pages.modifier) * len(words.INTENTS) + pages.intent
            returned = outcomes.click_time + outcomes.dwell * SECOND <= span
            yield _table(
                time=stamp(pages.time[page]),
                page=label("p", pages_so_far + page),
                user=only(~pages.anonymous[page], label("u", pages.user[page])),
                device=pick(words.DEVICES, pages.device[page]),
                query=pick(queries, query[page]),
                topic=pick(words.TOPICS, pages.topic[page]),
                **{name: ad_columns[name] for name in LOGGED_AD_COLUMNS},
                position=pick(POSITIONS, shown.position),
                randomized=pl.Series(pages.randomized[page]),
                click=pl.Series(outcomes.click.astype(np.int8)),
                click_time=only(outcomes.click, stamp(outcomes.click_time)),
                dwell=only(outcomes.click & returned, pl.Series(outcomes.dwell)),
                truth=pl.Series(outcomes.truth),
            )
            pages_so_far += len(pages.time)
            advance(1)


def _table(**columns: pl.Expr | pl.Series) -> pl.DataFrame:
    return pl.select(column.alias(name) for name, column in columns.items())
