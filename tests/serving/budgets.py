"""Simulated days of auctions among campaigns with budgets. Clicks come a while after their pages."""

import heapq
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

START = datetime(2026, 4, 1, tzinfo=UTC)
CLICK_RATE = 0.3


def catalogue(pages_a_day):
    """The `open` campaigns have no budget. The others could spend several times theirs."""
    rows = [(f"open{topic}", f"word{topic}", 0.3, None) for topic in range(3)]
    rows += [(f"c{at}", f"word{at % 3}", 1 + at / 10, round(pages_a_day * 0.002 * (3 + at), 2)) for at in range(6)]
    ads = pl.DataFrame(rows, ["campaign", "keyword", "bid", "daily_budget"], orient="row")
    return ads.join(pl.DataFrame({"n": [1, 2]}), how="cross").select(
        pl.exclude("n"), ad=pl.format("{}-{}", "campaign", "n")
    )


def run_day(day, pages, server_at, random):
    """`server_at(share of the day)` gives a server. Gives the campaigns that were shown in the last tenth of pages."""
    seconds = np.sort(random.beta(5, 3, pages)) * 86_000
    coming, late = [], set()
    for number, second in enumerate(seconds):
        server, time = server_at(number / pages), START + timedelta(days=day, seconds=second)
        request = {"user": f"u{random.integers(10**6)}", "query": f"word{random.integers(3)}", "time": time.isoformat()}
        page = server.auction(request | {"slots": [1, 2], "reserve": 0.1})
        events = [page]
        for ad in page["ads"]:
            late.update([ad["campaign"]] * (number >= 0.9 * pages))
            if random.random() < CLICK_RATE:
                heapq.heappush(coming, (time + timedelta(seconds=random.exponential(60)), page["page"], ad["ad"]))
        while coming and (coming[0][0] <= time or number == pages - 1):
            at, page_id, ad = heapq.heappop(coming)
            events.append({"type": "click", "page": page_id, "ad": ad, "time": at.isoformat()})
        server.events(events)
    return late


def outcomes(spend, ads):
    """By campaign and day: the share of its budget that was spent, and its clicks."""
    days = (
        pl.DataFrame(spend["rows"]).group_by("campaign", "day").agg(pl.sum("spend_micros", "clicks", "charged_clicks"))
    )
    days = days.join(ads.select("campaign", "daily_budget").drop_nulls().unique(), on="campaign")
    return days.with_columns(spent=pl.col("spend_micros") / (pl.col("daily_budget") * 1e6).round())
