"""Simulated auctions among campaigns that bid by a target, in the shop of `tests/training/shop.py`."""

import heapq
from datetime import timedelta
from itertools import count

import polars as pl

from clickwise.serving import Engine
from tests.training.shop import START

CANDIDATES, CLICK_RATE = 6, 0.3


def costs_over_targets(model, shop, first_day, days, pages_a_day):
    """For each campaign: its sales, and its cost for each over its target. Sales that are yet to come count too."""
    random, campaigns = shop.random, shop.campaign
    targets = random.uniform(8, 25, campaigns.max() + 1).round(2)
    ads = pl.DataFrame({"ad": [f"a{at}" for at in range(len(campaigns))], "campaign": [f"c{at}" for at in campaigns]})
    coming, order, sales = [], count(), dict.fromkeys(ads["campaign"], 0)
    with Engine(model, ads=ads.with_columns(target_cpa=targets[campaigns]), reserve=0.05) as engine:
        for number in range(days * pages_a_day):
            time = START + timedelta(days=first_day + number / pages_a_day)
            user, is_phone = random.integers(len(shop.keenness)), random.integers(2)
            request = {"user": f"u{user}", "device": ("desktop", "phone")[is_phone], "time": time.isoformat()}
            candidates = [{"ad": f"a{at}"} for at in random.integers(len(campaigns), size=CANDIDATES)]
            events = [page := engine.auction(request | {"ads": candidates, "slots": [1, 2]})]
            for ad in (ad for ad in page["ads"] if random.random() < CLICK_RATE):
                about = {"page": page["page"], "ad": ad["ad"]}
                events.append(about | {"type": "click", "time": time.isoformat()})
                if random.random() < shop.chance(user, int(ad["ad"][1:]), is_phone):
                    heapq.heappush(coming, (time + timedelta(random.exponential(shop.delay_days)), next(order), about))
                    sales[ad["campaign"]] += 1
            while coming and coming[0][0] <= time:
                at, _, about = heapq.heappop(coming)
                events.append(about | {"type": "conversion", "time": at.isoformat()})
            engine.events(events)
        spend = pl.DataFrame(engine.spend()["rows"]).group_by("campaign").agg(pl.sum("spend"))
    return {name: (sales[name], cost / max(sales[name], 1) / targets[int(name[1:])]) for name, cost in spend.rows()}
