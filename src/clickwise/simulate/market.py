"""Advertisers, their campaigns and their ads."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from clickwise.simulate import words
from clickwise.simulate.scenario import Scenario
from clickwise.simulate.traits import Traits

MIN_ADS_PER_PRODUCT = 12
ADS_PER_CAMPAIGN = 6
CAMPAIGNS_PER_PRODUCT = 2  # of one advertiser, who sells all the products of one topic


@dataclass
class Ads:
    ad: np.ndarray
    campaign: np.ndarray
    advertiser: np.ndarray
    product: np.ndarray
    modifier: np.ndarray
    offer: np.ndarray
    quality: np.ndarray  # log odds
    bid: np.ndarray


class Market:
    """A fixed number of seats for ads. Seat s sells product s % products, and low seats are shown most."""

    def __init__(self, scenario: Scenario) -> None:
        self.seats = scenario.live_ads
        self.churn = scenario.ad_churn
        self.products = min(max(self.seats // MIN_ADS_PER_PRODUCT, 1), len(words.PRODUCTS))
        self.traits = Traits(scenario.seed)

    def seat(self, product: np.ndarray, draw: np.ndarray) -> np.ndarray:
        """Turn uniform draws into seats of a product: a few popular ones and a long tail."""
        rivals = (self.seats - product + self.products - 1) // self.products
        return product + self.products * (rivals * draw**3).astype(np.int64)

    def ads(self, seat: np.ndarray, day: int) -> Ads:
        traits, topics = self.traits, len(words.TOPICS)
        ad = traits.occupant("ad churn", seat, self.seats, day, self.churn)
        rank, product = np.divmod(seat, self.products)
        campaign = rank // ADS_PER_CAMPAIGN * self.products + product
        advertiser = rank // (ADS_PER_CAMPAIGN * CAMPAIGNS_PER_PRODUCT) * topics + product % topics
        offer = traits.choice("offer", len(words.OFFERS), ad)
        quality = (
            0.4 * traits.normal("advertiser", advertiser)
            + 0.3 * traits.normal("campaign", campaign)
            + 0.35 * traits.normal("ad", ad)
            + np.array(list(words.OFFERS.values()))[offer]
        )
        modifier = (len(words.MODIFIERS) * traits.uniform("modifier", ad) ** 2).astype(np.int64)
        bid = np.round(0.05 + 0.7 * np.exp(0.5 * traits.normal("bid", ad)), 2)
        return Ads(ad, campaign, advertiser, product, modifier, offer, quality, bid)

    def columns(self, ads: Ads) -> dict[str, pl.Expr]:
        """The catalogue's columns, as expressions, so that only those selected are spelled out."""
        brands = [start + end for start in words.BRAND_STARTS for end in words.BRAND_ENDS]
        brand = pick(brands, self.traits.choice("brand", len(brands), ads.advertiser))
        keywords = [f"{modifier} {product}".strip() for product in words.PRODUCTS for modifier in words.MODIFIERS]
        keyword = ads.product * len(words.MODIFIERS) + ads.modifier
        headline = pick(map(str.title, keywords), keyword)
        promise = pick(words.PROMISES, self.traits.choice("promise", len(words.PROMISES), ads.ad))
        return {
            "ad": label("a", ads.ad),
            "campaign": label("c", ads.campaign),
            "advertiser": label("v", ads.advertiser),
            "keyword": pick(keywords, keyword),
            "match": pick(words.MATCHES, self.traits.choice("match", len(words.MATCHES), ads.ad)),
            "title": pl.format("{} {} - {}", brand, headline, pick(words.OFFERS, ads.offer)),
            "body": pl.format("Find {} at {}. {}", pick(keywords, keyword), brand, promise),
            "domain": pl.format("{}{}.example", brand.str.to_lowercase(), label("-", ads.advertiser)),
            "bid": pl.lit(pl.Series(ads.bid)),
        }


def pick(options: Iterable[str], index: np.ndarray) -> pl.Expr:
    return pl.lit(pl.Series(list(options)).gather(index))


def label(prefix: str, number: np.ndarray) -> pl.Expr:
    return prefix + pl.lit(pl.Series(number)).cast(pl.String)
