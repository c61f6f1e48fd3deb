from collections import Counter
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

import clickwise
from clickwise.cli import app
from clickwise.errors import UserError
from clickwise.schema.money import MICROS
from clickwise.schema.roles import DAY
from clickwise.serving import Engine
from clickwise.serving.export import export
from clickwise.serving.journal.entries import Click, Page
from clickwise.serving.spend.ledger import Ledger
from clickwise.serving.spend.report import spend_table
from tests.serving import budgets
from tests.serving.traffic import FAR, wait_for

ADS = pl.DataFrame({"ad": ["a", "b", "free"], "campaign": ["c", "c", None], "daily_budget": [None, 1.0, None]})
NOON = datetime(2026, 4, 1, 12)


def clicked(page, ad="a", price=0.3, user=None, **later):
    time = (NOON + timedelta(**later)).isoformat()
    shown = {"type": "page", "page": page, "user": user, "time": time, "ads": [{"ad": ad, "price": price}]}
    return [shown, {"type": "click", "page": page, "ad": ad, "time": time}]


def totals(engine, **choice):
    rows = engine.spend(**choice)["rows"]
    return [sum(row[name] for row in rows) for name in ("impressions", "clicks", "charged_clicks", "spend_micros")]


def test_a_click_is_charged_its_price_once(model):
    with Engine(model) as engine:
        engine.events(clicked("p1", price=0.1, user="u") * 2 + clicked("p2", price=0.2)[::-1])
        engine.events([*clicked("p3", user="u", hours=23), clicked("p4")[0]])
        assert totals(engine) == [4, 3, 2, 300_000]
        engine.events(clicked("p5", user="u", hours=25) + clicked("p6", "b", user="u", hours=25))
        assert totals(engine, since="2026-04-02 15:00") == [3, 3, 2, 600_000]
        assert totals(engine, until="2026-04-02", ad="a") == [3, 2, 2, 300_000]
        with pytest.raises(UserError, match="not by 'adv'"):
            engine.spend(adv="v")


def test_a_budget_is_the_campaigns_and_its_day_is_the_models(early_log):
    model = clickwise.train(early_log[:3000], model="lr", config={"log": {"time_zone": "Asia/Tokyo"}})
    with Engine(model, ads=ADS) as engine:
        engine.events([event for at in range(5) for event in clicked(at, "ab"[at % 2], hours=11, minutes=at)])
        assert totals(engine) == [5, 5, 3, 900_000]
        request = {"ads": [{"ad": "a", "bid": 1}, {"ad": "free", "bid": 1}], "reserve": 0.2, "explain": True}
        last, first = (engine.auction(request | {"time": time}) for time in ("2026-04-01T14:59Z", "2026-04-01T15:00Z"))
        assert last["explain"][-1]["reason"].startswith("budget spent: 0.1 of 1") and len(first["ads"]) == 2


@pytest.mark.parametrize("batch", [1, 7, 400])
def test_charges_equal_a_plain_reference_in_any_batches(batch):
    random, entries, spend, last = np.random.default_rng(0), [], Counter(), {}
    for at, time in enumerate((20_000 * DAY + random.integers(DAY // 20, size=200).cumsum()).tolist()):
        user, ad, cents = f"u{random.integers(30)}" * (at % 4 > 0), f"a{at % 3}", int(random.integers(4)) * 10
        shared, prices = {"user": user} if user else {}, {"price": [cents / 100]}
        entries += Page(f"p{at}", time, 1, shared, {"ad": ad}, prices, budgets=[MICROS]), Click(f"p{at}", time, ad)
        is_repeat = user and time - last.get((user, ad), 0) <= DAY
        if cents and not is_repeat and spend[time // DAY, ad] + cents <= 100:
            spend[time // DAY, ad], last[user, ad] = spend[time // DAY, ad] + cents, time
    ledger = Ledger()
    for start in range(0, len(entries), batch):
        ledger.fold(entries[start : start + batch])
    lines = ((number, *row) for number, day in ledger.all_days() for row in day.table()["ad", "spend"].rows())
    assert {(number, ad): micros // 10_000 for number, ad, micros in lines if micros} == spend


def test_clicks_that_the_guard_discounts_are_refunded(model, events, journal):
    with Engine(model, **journal) as engine:
        engine.events(events)
        start = datetime.fromisoformat(events[-1]["time"]).replace(tzinfo=None) - NOON
        flood = [
            event for at in range(400) for event in clicked(f"f{at}", "target", seconds=start.total_seconds() + at / 10)
        ]
        engine.events(flood + clicked("good", "other", user="u", seconds=start.total_seconds() + 900))
        assert totals(engine, ad="target")[2] < 20 and totals(engine, ad="other")[2] == 1
        before = engine.spend()
    with Engine(model, **journal) as engine:
        assert engine.spend() == before


def test_spend_outlives_swaps_trimming_and_deletion(model, newer_model, journal, tmp_path):
    with Engine(model, ads=ADS, retention_days=1, **journal) as engine:
        engine.events([event for at in range(4) for event in clicked(f"p{at}", user=f"u{at}")])
        engine.swap(newer_model)
        engine.events(clicked("gone", "free", user="u0", days=40) + clicked("kept", "free", 0.7, days=40))
        engine.forget("u0")
        before = engine.spend()
        engine.maintain()
        engine.maintain()
        assert engine.journal.notes()["trimmed"] and totals(engine) == [6, 6, 5, 1_900_000]
    with Engine(newer_model, **journal) as engine:
        assert engine.spend() == before
    where = [word for name, value in journal.items() for word in (f"--{name}", str(value))]
    assert "1.90 for 5 charged" in CliRunner().invoke(app, ["spend", *where, "-o", str(tmp_path / "spend.csv")]).output
    assert pl.read_csv(tmp_path / "spend.csv").to_dicts() == before["rows"]
    export(tmp_path / "log.parquet", until=FAR, **journal)
    assert pl.read_parquet(tmp_path / "log.parquet").select("page", "charge").rows() == [("kept", 0.7)]


def test_spend_outlives_a_kill(model_path, start_server):
    server = start_server(model_path, "--reserve", 0.25).ready()
    page = server.auction({"ads": [{"ad": "a", "bid": 1}]})
    server.events([page, {"type": "click", "page": page["page"], "ad": "a"}])
    server.kill()
    assert totals(start_server(model_path).ready(), ad="a") == [1, 1, 1, 250_000]


def test_budgets_last_the_day_and_are_spent(model):
    ads, random = budgets.catalogue(2000), np.random.default_rng(0)
    with Engine(model, ads=ads) as engine:
        *_, late = (budgets.run_day(day, pages, lambda _: engine, random) for day, pages in enumerate((9, 1200, 2000)))
        days = budgets.outcomes(engine.spend(), ads).filter(day="2026-04-03")
    assert days["spent"].is_between(0.95, 1).all() and {*days["campaign"]} <= late
    assert days["charged_clicks"].sum() > 0.97 * days["clicks"].sum()


def test_replicas_of_two_models_agree_and_so_does_the_export(model, newer_model, redis_server, tmp_path):
    ads, random, url = budgets.catalogue(300), np.random.default_rng(0), redis_server.url
    with Engine(model, ads=ads, redis=url) as one, Engine(newer_model, ads=ads, redis=url) as two:
        budgets.run_day(0, 300, lambda _: one if random.random() < 0.5 else two, random)
        wait_for(lambda: one.spend() == two.spend())
        assert 0.5 < budgets.outcomes(one.spend(), ads)["spent"].max() <= 1
        export(tmp_path / "log.parquet", redis=url, until=FAR)
        assert (pl.read_parquet(tmp_path / "log.parquet")["charge"] * 1e6).round().sum() == totals(two)[3]


def test_an_amount_reads_as_its_price_did(engine):
    ads = [{"ad": f"a{number}", "position": number, "price": 1.041222} for number in (1, 2, 3)]
    engine.events([{"type": "page", "page": "p", "ads": ads}, {"type": "click", "page": "p", "ad": "a1"}])
    assert spend_table(engine.replica.ledger, "UTC", None, None)["spend"].to_list() == [1.041222, 0, 0]
