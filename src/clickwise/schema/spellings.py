"""The names that logs usually give each role."""

import re
import unicodedata
from functools import lru_cache

from clickwise.schema.roles import ROLES

# These are the time only if they hold dates.
DATE_NAMES = ("day", "timeperiod", "gregoriandate", "startdate", "week", "month")
# Besides the role's own name, and best first. Case, spaces, punctuation and a unit at the end do not matter.
_USUAL = {
    "time": "timestamp ts impression_time impression_timestamp event_time event_timestamp event_ts request_time"
    " shown_at served_at datetime unix_time epoch time_utc timestamp_utc date " + " ".join(DATE_NAMES),
    "page": "page_id page_view_id pageview serp_id search_id request_id auction_id",
    "position": "pos ad_position slot rank ad_rank",
    "randomized": "randomised is_randomized is_randomised is_random is_rand",
    "impressions": "impression_count num_impressions n_impressions imps impr",
    "weight": "sample_weight sampling_weight",
    "user": "user_id uid visitor_id visitor customer_id member_id cookie_id",
    "session": "session_id visit_id",
    "ad": "ad_id creative_id creative item_id video_id product_id listing_id advertised_asin",
    "campaign": "campaign_id campaign_name",
    "advertiser": "advertiser_id author_id seller_id merchant_id",
    "topic": "topic_id query_topic query_category tag",
    "placement": "placement_id surface",
    "device": "device_type device_category",
    "country": "country_code country_territory",
    "region": "region_id region_code",
    "age": "age_group age_band age_range user_age",
    "gender": "sex user_gender",
    "query": "search_query query_text search_term search_terms customer_search_term query_id",
    "keyword": "keywords keyword_text bid_keyword search_keyword keyword_id",
    "title": "ad_title headline title_id",
    "body": "ad_body ad_text description ad_description description_id",
    "domain": "display_url ad_domain landing_domain",
    "click": "clicked is_click is_clicked was_clicked has_click clicks click_count clk label",
    "click_time": "click_timestamp click_ts clicked_at",
    "dwell": "dwell_time play_time watch_time time_on_page time_on_site",
    "conversion": "conversions converted is_conversion is_converted purchase purchased",
    "conversion_time": "conversion_timestamp conversion_ts converted_at purchase_time order_time ordered_at",
    "conversion_value": "conv_value order_value purchase_value sale_value sales_amount",
    "bid": "max_cpc bid_price cpc_bid keyword_bid current_max_cpc",
    "click_price": "cost_per_click",
    "experiment": "experiment_id",
}
_UNIT = re.compile(r"(?:[\W_]+|(?<=[a-z])(?=[A-Z]))(?i:(ms|millis|milliseconds)|(us|micros)|(s|secs?|seconds))\W*$")


@lru_cache(maxsize=8192)
def plain(name: str) -> str:
    """A name without case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold()) or name


def words_of(name: str) -> str:
    """
    >>> words_of("gridPosition_v2")
    'grid position v2'
    """
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name).lower().strip()


_SPELLINGS = {
    plain(name): (role, rank) for role in ROLES for rank, name in enumerate([role, *_USUAL.get(role, "").split()])
}


def unit_of(name: str) -> str | None:
    """The unit that a name ends in: "ms" for `play_time_ms` and for `Dwell (ms)`."""
    found = _UNIT.search(name)
    return ("ms", "us", "s")[found.lastindex - 1] if found and found.lastindex else None


def usual_role(name: str) -> tuple[str, int] | None:
    """The role that a column of this name usually has, and the rank of the spelling (0 is best)."""
    if plain(name) in _SPELLINGS:
        return _SPELLINGS[plain(name)]
    found = _SPELLINGS.get(plain(_UNIT.sub("", name)))
    return found if found and found[0] in ("time", "click_time", "conversion_time", "dwell") else None
