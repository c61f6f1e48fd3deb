"""Simulated pages and outcomes, spelled out as the columns of a log."""

from datetime import UTC, datetime

import numpy as np
import polars as pl

from clickwise.schema.roles import DAY, SECOND
from clickwise.simulate import words
from clickwise.simulate.behaviour import Outcomes
from clickwise.simulate.market import Market, label, pick
from clickwise.simulate.scenario import Scenario
from clickwise.simulate.traffic import Candidates, Pages

Columns = dict[str, pl.Expr]
LOGGED_AD_COLUMNS = ("ad", "campaign", "advertiser", "keyword", "title", "bid")
QUERIES = [
    f"{modifier} {product} {intent}".strip()
    for product in words.PRODUCTS
    for modifier in words.MODIFIERS
    for intent in words.INTENTS
]


def start_of(scenario: Scenario) -> int:
    """In microseconds since 1970. Every other simulated time counts from it."""
    end = scenario.end or datetime.now(UTC)
    return int(end.replace(tzinfo=end.tzinfo or UTC).timestamp()) * SECOND - scenario.days * DAY


def request_columns(pages: Pages, offered: Candidates, market: Market, start: int, first_page: int) -> Columns:
    """What is known of each ad before it is shown."""
    page, ad_columns = offered.page, market.columns(offered.ads)
    query = (pages.product * len(words.MODIFIERS) + pages.modifier) * len(words.INTENTS) + pages.intent
    return {
        "time": stamp(start + pages.time[page]),
        "page": label("p", first_page + page),
        "user": _only(~pages.anonymous[page], label("u", pages.user[page])),
        "device": pick(words.DEVICES, pages.device[page]),
        "query": pick(QUERIES, query[page]),
        "topic": pick(words.TOPICS, pages.topic[page]),
    } | {name: ad_columns[name] for name in LOGGED_AD_COLUMNS}


def outcome_columns(outcomes: Outcomes, start: int, now: int) -> Columns:
    """What has come of each row by `now`."""
    clicked = outcomes.click & (outcomes.click_time <= now)
    returned = outcomes.click_time + outcomes.dwell * SECOND <= now
    return {
        "click": pl.lit(pl.Series(clicked.astype(np.int8))),
        "click_time": _only(clicked, stamp(start + outcomes.click_time)),
        "dwell": _only(clicked & returned, pl.Series(outcomes.dwell)),
        "truth": pl.lit(pl.Series(outcomes.truth)),
    }


def table(**columns: pl.Expr | pl.Series) -> pl.DataFrame:
    return pl.select(column.alias(name) for name, column in columns.items())


def stamp(time: np.ndarray) -> pl.Expr:
    return pl.lit(pl.Series(time)).cast(pl.Datetime("us", "UTC"))


def _only(where: np.ndarray, value: pl.Expr | pl.Series) -> pl.Expr:
    return pl.when(pl.Series(where)).then(value)
