"""A simulated log and its ad catalogue, as tables and as files."""

from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import polars as pl
from polars.io.plugins import register_io_source

from clickwise.errors import UserError
from clickwise.log.schema import DAY, SECOND
from clickwise.log.writer import write_table
from clickwise.progress import progress
from clickwise.simulate import words
from clickwise.simulate.behaviour import Audience
from clickwise.simulate.market import Market, label, pick
from clickwise.simulate.scenario import Scenario
from clickwise.simulate.traffic import POSITIONS, lay_out, search

LOGGED_AD_COLUMNS = ("ad", "campaign", "advertiser", "keyword", "title", "bid")


def simulate(scenario: Scenario) -> pl.DataFrame:
    """The whole log, in time and display order. `truth` is each row's true click probability."""
    return pl.concat(_days(scenario))


def catalogue(scenario: Scenario) -> pl.DataFrame:
    """The ads that are live on the last day."""
    market = Market(scenario)
    return _table(**market.columns(market.ads(np.arange(market.seats), scenario.days - 1)))


def write_log(scenario: Scenario, path: Path, catalogue: Path | None = None) -> None:
    """Write the log a day at a time, and the ad catalogue too if it is given a path."""
    if catalogue is not None and catalogue.resolve() == path.resolve():
        raise UserError(f"The log and the catalogue cannot both go to {path}.")
    schema = simulate(Scenario(users=1, days=1)).schema
    write_table(register_io_source(lambda *_: _days(scenario), schema=schema), path)
    if catalogue is not None:
        write_table(_catalogue(scenario), catalogue)


_catalogue = catalogue  # write_log's parameter hides the name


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
