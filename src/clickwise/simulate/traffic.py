"""Who searches for what, and which ads each page shows where. Nothing here depends on clicks."""

from dataclasses import dataclass, is_dataclass
from typing import Any

import numpy as np

from clickwise.schema.roles import DAY, SECOND
from clickwise.simulate import words
from clickwise.simulate.market import Ads, Market
from clickwise.simulate.scenario import Scenario

POSITIONS = ["ML-1", "ML-2", "ML-3", "SB-1", "SB-2", "SB-3"]
MAINLINE_SLOTS = 3
SESSIONS_PER_USER_DAY = 0.395
PAGES_PER_SESSION = 1.7
FAVOURITE_PRODUCTS = 3
FAVOURITE_SHARE = 0.65
FAMILIAR_AD_SHARE = 0.6  # of slots, filled with the ad that this user always gets there for this product
BROAD_MATCH_SHARE = 0.25  # of slots, filled with an ad for another product of the topic


@dataclass
class Pages:
    """One day's result pages, in time order."""

    time: np.ndarray  # microseconds since the start of the log
    seat: np.ndarray  # the user's place in the population
    user: np.ndarray
    anonymous: np.ndarray
    device: np.ndarray
    product: np.ndarray
    modifier: np.ndarray
    intent: np.ndarray
    randomized: np.ndarray

    @property
    def topic(self) -> np.ndarray:
        return self.product % len(words.TOPICS)


@dataclass
class Candidates:
    """Ads for those pages, page by page."""

    page: np.ndarray  # index into Pages
    relevance: np.ndarray  # log odds
    ads: Ads


@dataclass
class Impressions(Candidates):
    """Those that are shown, in display order."""

    position: np.ndarray  # index into POSITIONS


def take(table: Any, rows: np.ndarray | slice) -> Any:
    """Some rows of a dataclass of arrays."""
    return type(table)(*(take(part, rows) if is_dataclass(part) else part[rows] for part in vars(table).values()))


def search(scenario: Scenario, market: Market, day: int, rng: np.random.Generator) -> Pages:
    traits = market.traits
    users = traits.occupant("user churn", np.arange(scenario.users), scenario.users, day, scenario.user_churn)
    activity = np.exp(0.9 * traits.normal("activity", users) - 0.9**2 / 2)
    seat = np.repeat(np.arange(scenario.users), rng.poisson(SESSIONS_PER_USER_DAY * activity))
    sessions, user = len(seat), users[seat]
    favourite = traits.uniform("favourite", user, rng.integers(FAVOURITE_PRODUCTS, size=sessions))
    draw = np.where(rng.random(sessions) < FAVOURITE_SHARE, favourite, rng.random(sessions))
    product = (market.products * draw**1.5).astype(np.int64)
    anonymous = rng.random(sessions) < scenario.anonymous_share
    start = rng.beta(2, 1.6, sessions) * DAY

    session = np.repeat(np.arange(sessions), rng.geometric(1 / PAGES_PER_SESSION, sessions))
    pages = len(session)
    waited = np.cumsum(rng.lognormal(5.3, 0.8, pages)) * SECOND
    time = (start[session] + waited - waited[np.searchsorted(session, session)]).astype(np.int64) % DAY
    order = np.argsort(time, kind="stable")
    session = session[order]
    return Pages(
        time=day * DAY + time[order] // 1000 * 1000,
        seat=seat[session],
        user=user[session],
        anonymous=anonymous[session],
        device=np.searchsorted([0.55, 0.92], traits.uniform("device", user[session])),
        product=product[session],
        modifier=(len(words.MODIFIERS) * rng.random(pages) ** 2).astype(np.int64),
        intent=(len(words.INTENTS) * rng.random(pages) ** 2).astype(np.int64),
        randomized=rng.random(pages) < scenario.randomized_share,
    )


def lay_out(pages: Pages, market: Market, day: int, rng: np.random.Generator) -> Impressions:
    offered = match(pages, rng.integers(1, len(POSITIONS) + 1, len(pages.time)), market, day, rng)
    page, relevance, ads = offered.page, offered.relevance, offered.ads
    # Good ads win good slots, so position is confounded with quality unless the page is randomised.
    merit = np.where(pages.randomized[page], 0, ads.quality + relevance + np.log(ads.bid))
    order = np.lexsort((rng.normal(-merit, 0.6), page))
    rank = np.arange(len(page)) - np.searchsorted(page, page)
    depth = np.bincount(page, minlength=len(pages.time))
    mainline = np.maximum(rng.integers(1, MAINLINE_SLOTS + 1, len(depth)), depth - MAINLINE_SLOTS)[page]
    position = np.where(rank < mainline, rank, rank - mainline + MAINLINE_SLOTS)
    return Impressions(**vars(take(offered, order)), position=position)


def match(pages: Pages, draws: np.ndarray | int, market: Market, day: int, rng: np.random.Generator) -> Candidates:
    """The distinct ads among so many draws for each page."""
    page = np.repeat(np.arange(len(pages.time)), draws)
    slot = np.arange(len(page)) - np.searchsorted(page, page)
    user, wanted = pages.user[page], pages.product[page]
    familiar = rng.random(len(page)) < FAMILIAR_AD_SHARE

    def draw(name: str) -> np.ndarray:
        return np.where(familiar, market.traits.uniform(name, user, wanted, slot), rng.random(len(page)))

    topics = len(words.TOPICS)
    topic = wanted % topics
    neighbours = (market.products - topic + topics - 1) // topics
    neighbour = topic + topics * (draw("neighbour") * neighbours).astype(np.int64)
    seat = market.seat(np.where(draw("broad") < BROAD_MATCH_SHARE, neighbour, wanted), draw("seat"))
    page, seat = np.divmod(np.unique(page * market.seats + seat), market.seats)
    ads = market.ads(seat, day)
    same_modifier = (ads.modifier == pages.modifier[page]) & (ads.modifier > 0)
    return Candidates(page, 1.0 * (ads.product == pages.product[page]) + 0.7 * same_modifier, ads)
