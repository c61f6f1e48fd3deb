"""No click is sold that its advertiser did not ask for, whether the catalogue or the caller brings the ads."""

import logging
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

from clickwise.retrieval.catalogue import Catalogue
from clickwise.retrieval.selection import Wish
from clickwise.schema.config import LogConfig
from clickwise.serving import Engine
from clickwise.serving.schemas import MAX_ADS
from clickwise.serving.screening import within_budgets
from clickwise.serving.spend.pacing import NO_ACCOUNTS, Pace

ADS = """Ad ID,Campaign,Keyword,Match type,Max. CPC,Status,Campaign status,Country,Age,Negative keywords,\
Start,End,Budget,Reserve,Topic,Note
ok,c0,boots,,1,Eligible,,de|AT,18-24;65+,free,2026-03-20,2026-03-20,,0.4,Shoes,x
paused,c1,boots,,1,Paused,,,,,,,,,shoes,
half,c1,boots,,1,removed,,,,,,,,,,
half,c1,kids,,1,enabled,,,,,,,,,,
sibling,c2,boots,,1,,,,,,,,,,,
other,c2,hats,,1,,paused,,,,,,,,,
abroad,c3,boots,,1,,,FR,,,,,,,,
older,c3,boots,,1,,,,25-34,,,,,,,
listed,c4,boots,,1,,,,,"free; ""red kid""; [boots]",,,,,,
minus,c4,boots,,1,,,,,,,,,,,
minus,c4,-kids red,,,,,,,,,,,,,
campaign,c5,boots,,1,,,,,,,,,,,
,c5,kid,Negative phrase,,,,,,,,,,,,
,c0,boots,Negative broad,,Removed,,,,,,,,,,
early,c6,boots,,1,,,,,,2026-03-21,,,,,
late,c6,boots,,1,,,,,,,2026-03-19,,,,
broke,c7,boots,,1,,,,,,,,,,,
,c7,,,,,,,,,,,0,,,
dear,c8,boots,,1,,,,,,,,,2,,
"""
REQUEST = {"query": "red kids boots", "country": "DE", "age": 21, "time": "2026-03-20T23:59:00", "explain": True}
REASONS = {
    **dict.fromkeys(("ok", "half"), "placed"),
    **dict.fromkeys(("paused", "sibling"), "paused"),
    **dict.fromkeys(("abroad", "older"), "not targeted"),
    **dict.fromkeys(("listed", "minus", "campaign"), "negative keyword"),
    **{"early": "not started", "late": "ended", "broke": "budget spent", "dear": "below reserve"},
}


@pytest.fixture(scope="module")
def engine(model, tmp_path_factory):
    (path := tmp_path_factory.mktemp("ads") / "ads.csv").write_text(ADS)
    with Engine(model, ads=path, reserve=0.1) as engine:
        yield engine


@pytest.mark.parametrize("ads", [None, [{"ad": ad, "bid": 1} for ad in REASONS]])
def test_each_control_holds_and_is_named(engine, ads):
    reply = engine.auction(REQUEST | {"ads": ads})
    assert {each["ad"]: each["reason"].partition(":")[0].partition(" at ")[0] for each in reply["explain"]} == REASONS
    prices = {ad["ad"]: ad["price"] for ad in reply["ads"]}
    assert prices.keys() == {"ok", "half"} and prices["ok"] >= 0.4 and prices["half"] >= 0.1


def test_negative_keywords_match_by_their_type(engine):
    def shown(query):
        return {each["ad"] for each in engine.auction(REQUEST | {"query": query})["explain"] if "bid" in each}

    assert {"listed", "minus"} & shown("kids red boots") == {"listed"}
    assert {"listed", "minus", "campaign"} & shown("boots") == {"minus", "campaign"}


def test_words_that_were_harmless_before_do_not_hide_a_negative_keyword(engine):
    def shown(query):
        return [ad["ad"] for ad in engine.auction(REQUEST | {"query": query, "ads": [{"ad": "ok"}]})["ads"]]

    queries = ("warm socks", "socks warm", "warm FREE socks", "warm socks", "free", "socks,free")
    assert list(map(shown, queries)) == [["ok"], ["ok"], [], ["ok"], [], []]


def test_a_targeted_ad_needs_the_field(engine):
    assert not engine.auction(REQUEST | {"country": None, "ads": [{"ad": "ok"}]})["ads"]


def test_a_new_ad_is_held_to_its_campaigns_budget(engine):
    assert not engine.auction(REQUEST | {"ads": [{"ad": "new", "campaign": "c7", "bid": 1}]})["ads"]


def test_a_topic_selects_its_ads(engine):
    assert [ad["ad"] for ad in engine.auction(REQUEST | {"query": None, "topic": "shoes"})["ads"]] == ["ok"]


def test_a_bad_catalogue_leaves_the_last_good_one(model, tmp_path, caplog):
    caplog.set_level(logging.INFO, "clickwise")
    (path := tmp_path / "ads.csv").write_text(ADS)
    with Engine(model, ads=path) as engine:
        path.write_text(ADS.replace("Paused", "Sleeping"))
        for _ in range(2):
            engine.handler.lookups.refresh()
        assert len(engine.auction(REQUEST)["ads"]) == 2
    assert "mean nothing here: Note." in caplog.text and "row 2 (line 3), column 'Status': 'Sleeping'" in caplog.text


def test_an_ad_without_a_campaign_has_a_budget_of_its_own(model):
    ads = pl.DataFrame({"ad": ["7", "8"], "campaign": [None, "7"], "daily_budget": [0, 5]})
    with Engine(model, ads=ads) as engine:
        page = engine.auction({"ads": [{"ad": "7", "bid": 9}, {"ad": "8", "bid": 9}], "explain": True})
    assert [(each["ad"], each.get("bid")) for each in page["explain"]] == [("8", 5), ("7", None)]


def test_no_kernel_is_left_to_load_once_a_server_is_ready(model_path, tmp_path):
    (tmp_path / "ads.csv").write_text(ADS.replace(",,0.4,", ",9,0.4,"))
    script = f"""
from numba.core.dispatcher import Dispatcher
from clickwise.serving import Engine

with Engine({str(model_path)!r}, ads="ads.csv") as engine:
    Dispatcher.compile = lambda kernel, _: print(kernel.py_func.__qualname__) or 1 / 0
    for ads in None, [dict(ad="ok"), dict(ad="broke")]:
        page = engine.auction({REQUEST!r} | dict(ads=ads, user="u", exclude=["late"]))
        engine.events([page, dict(type="click", page=page["page"], ad="ok", time=page["time"])])
    print(sum(row["clicks"] for row in engine.spend()["rows"]))
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "2\n", done.stderr


@pytest.mark.parametrize("limit", [0, 1, 50, MAX_ADS + 100, 3 * MAX_ADS])
def test_selection_passes_over_spent_budgets_until_it_has_enough(limit):
    random, count = np.random.default_rng(limit), 2 * MAX_ADS
    ads = pl.DataFrame({"ad": np.arange(count), "daily_budget": random.choice([0, 5, 5], count)})
    catalogue = Catalogue(ads, LogConfig())
    rows, order = catalogue.rows_of(ads["ad"].cast(pl.String).to_list()), random.permutation(count)
    chosen, held = [], []
    for at in order.tolist():
        if len(chosen) < limit:
            (chosen if ads["daily_budget"][at] else held).append(at)
    wish = within_budgets(Wish(), catalogue, Pace(NO_ACCOUNTS, 0, 0.5, 0.0))
    assert [places.tolist() for places in wish.choose(rows, order, limit)] == [chosen, held]
