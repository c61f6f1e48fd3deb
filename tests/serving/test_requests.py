"""Predictions and auctions, with a catalogue and side tables, and logs with settings of their own."""

import json
import random
import shutil
import subprocess
import sys
from collections import Counter
from contextlib import suppress

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import clickwise
from clickwise.errors import UserError
from clickwise.schema.config import LogConfig
from clickwise.schema.values import field_text
from clickwise.serving import Engine
from clickwise.serving.export import export
from clickwise.serving.journal.entries import encode_entry
from clickwise.serving.parser import RequestParser
from clickwise.serving.schemas import field_kinds
from tests.serving.traffic import FAR, assert_same, events_of, probe, replay, wait_for, whole_pages

AD_FIELDS = ("ad", "campaign", "advertiser", "keyword", "title", "bid")


@pytest.fixture(scope="module")
def ads(served_log):
    return served_log.select(AD_FIELDS).unique("ad", keep="first", maintain_order=True)


@pytest.fixture(scope="module")
def auction_settings(model, ads):
    with Engine(model, ads=ads) as engine:
        yield engine


@pytest.fixture(scope="module")
def asked(events, ads):
    return {name: events[0][name] for name in ("user", "query", "time")} | {"ads": ads[:20].to_dicts()}


def test_candidates_get_the_top_position_scores_of_predict(engine, model, served_log, events):
    pages = [event | {"ads": [ad | {"position": None} for ad in event["ads"]]} for event in events if "ads" in event]
    scores = [score for page in pages[:200] for score in probe(engine, [page])]
    assert_same(scores, model.predict(served_log, frozen=True, position="ML-1")[: len(scores)])


def test_a_field_that_ads_seldom_have_changes_no_other(auction_settings, asked):
    """Such a request is decoded by the whole schema."""
    ads = [ad | {"pclick": None} for ad in asked["ads"]]
    assert auction_settings.predict(asked | {"ads": ads}) == auction_settings.predict(asked)


def test_a_user_on_each_ad_hides_no_field_that_only_some_ads_have(engine):
    ads = [{"ad": "a", "user": "u", "bid": 1, "title": "Boots"}, {"ad": "b", "user": "u", "bid": 1}]
    page = engine.auction({"ads": ads})
    assert page["user"] == "u" and {ad["ad"]: ad.get("title") for ad in page["ads"]} == {"a": "Boots", "b": None}
    assert not any("user" in ad for ad in page["ads"])


def test_the_journal_gets_each_text_once(auction_settings, asked, ads):
    event = asked | {"type": "page", "page": "p", "ads": ads[:1].select("ad").to_dicts()}
    (page,), _ = auction_settings.handler.entries(json.dumps({"events": [event]}).encode())
    assert [encode_entry(page).count(ads[field][0].encode()) for field in ("ad", "title")] == [1, 1]


def test_pages_get_ids_of_their_own_even_in_a_forked_process():
    script = """
import os
from clickwise.serving.page_ids import new_page_id
new_page_id()
if child := os.fork():
    os.waitpid(child, 0)
print(*(new_page_id() for _ in range(600)))
"""
    ids = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert len({*ids}) == 1200 and {*map(len, ids)} == {24}


def test_requests_scored_together_get_their_own_replies(auction_settings, events):
    pages = [json.dumps(event | {"type": None}).replace('"type": null, ', "") for event in events if "ads" in event]
    requests = [("predict", body.encode()) for body in (*pages[:20], "{", '{"ads": []}', *pages[20:30])]
    together, alone = (
        list(auction_settings.handler.answer(requests)),
        [next(auction_settings.handler.answer([request])) for request in requests],
    )
    assert list(map(str, together)) == list(map(str, alone))
    assert [isinstance(reply, UserError) for reply in together] == [at == 20 for at in range(32)]


def test_an_auction_ranks_and_prices_by_predicts_scores_in_any_order(auction_settings, asked):
    request = asked | {"page": "p", "slots": ["ML-1", "ML-2", "SB-1"], "one_per_advertiser": False}
    pclicks = auction_settings.predict(asked)["pclick"]
    best = sorted(((ad["bid"] * p, ad["ad"], p) for ad, p in zip(asked["ads"], pclicks, strict=True)), reverse=True)
    page = auction_settings.auction(request)
    assert [(ad["ad"], ad["pclick"], ad["position"], ad["price"]) for ad in page["ads"]] == [
        (ad, p, slot, pytest.approx(rival[0] / p, abs=1e-6))
        for (_, ad, p), rival, slot in zip(best, best[1:], request["slots"], strict=False)
    ]
    for seed in range(20):
        assert auction_settings.auction(request | {"ads": random.Random(seed).sample(asked["ads"], 20)}) == page


def test_missing_fields_come_from_the_catalogue(auction_settings, engine, asked):
    bare = asked | {"page": "p", "ads": [{"ad": ad["ad"]} for ad in asked["ads"]]}
    assert auction_settings.auction(bare) == engine.auction(asked | {"page": "p"})
    assert auction_settings.predict(bare) == engine.predict(asked) != engine.predict(bare)


@pytest.mark.parametrize("source", ["sent", "selected"])
@pytest.mark.parametrize("owner", ["ad", "campaign", "advertiser"])
def test_a_request_excludes_ads_and_is_told_so(auction_settings, asked, source, owner):
    request = asked if source == "sent" else {"query": asked["ads"][0]["keyword"]}
    winner = auction_settings.auction(request)["ads"][0]
    page = auction_settings.auction(request | {"exclude": {f"{owner}s": [winner[owner]]}, "explain": True})
    assert winner[owner] not in [ad[owner] for ad in page["ads"]]
    reasons = {entry["ad"]: entry["reason"] for entry in page["explain"]}
    assert reasons[winner["ad"]] == f"excluded: by its {owner} id"
    assert all(reasons[ad["ad"]].startswith("placed at") for ad in page["ads"])


@pytest.mark.parametrize("change", [{"ads": []}, {"threshold": 1e6}, {"slots": []}, {"ads": None, "query": "zzzz"}])
def test_a_page_may_be_empty(auction_settings, asked, change):
    page = auction_settings.auction(asked | change | {"explain": True})
    assert page["ads"] == [] and auction_settings.events([page]) == {"accepted": 1}


def test_an_auctions_reply_is_an_event_and_is_exported_whole(model, ads, asked, tmp_path):
    with Engine(model, data=tmp_path, randomize=0.5) as engine:
        pages = [engine.auction(asked | {"experiment": "=B", "explain": True}) for _ in range(60)]
        engine.events(
            [*pages, {"type": "click", "page": pages[0]["page"], "ad": pages[0]["ads"][1]["ad"], "time": asked["time"]}]
        )
    orders = [{tuple(ad["ad"] for ad in page["ads"]) for page in pages if page["randomized"] == s} for s in (0, 1)]
    assert len(orders[0]) == 1 < len(orders[1])
    export(tmp_path / "log.parquet", data=tmp_path, until=FAR)
    names = ("page", "ad", "position", "pclick", "price", "bid", "model", "experiment", "randomized")
    log = pl.read_parquet(tmp_path / "log.parquet")
    assert log.select(names).rows() == [tuple((p | ad)[name] for name in names) for p in pages for ad in p["ads"]]
    assert (log["click"] > 0).arg_true().to_list() == [1]


def test_the_catalogue_reloads_and_a_bad_file_leaves_the_last_good_one(model, tmp_path):
    def shown():
        return [ad["ad"] for ad in engine.auction({"query": "red boots"})["ads"]]

    (path := tmp_path / "ads.csv").write_text("ad,keyword,bid\n007,red boots,1\n")
    with Engine(model, ads=path) as engine:
        assert shown() == ["007"]
        path.write_text("ad,keyword,bid\n7,red boots,1\n")
        wait_for(lambda: shown() == ["7"])
        path.write_text("ad,keyword,bid\n8,red boots,much\n")
        wait_for(lambda: engine.handler.lookups.is_stale)
        assert shown() == ["7"]


AWKWARD = st.sampled_from(["", " ", "\0", "NULL", "\\N", "True", "7", ".0", "-", "a", "\u3000", "é", "|", "n/a", "0"])
VALUE = st.lists(AWKWARD, max_size=3).map("".join) | st.sampled_from([None, 0, 7, 7.0, 7.5, True, 2**53 + 1])
CONFIG = LogConfig(multi=("tags",), unknown={"device": ("n/a", 0)})
PARSER = RequestParser(CONFIG, field_kinds(CONFIG))


@settings(max_examples=400)
@given(st.sampled_from(["ad", "title", "device", "tags"]), st.lists(VALUE, min_size=1, max_size=3))
def test_a_requests_values_follow_the_rules_of_a_files(field, cells):
    for request, sent in (
        ({"ads": [{field: cell} for cell in cells]}, cells),
        ({field: cells[0], "ads": [{}]}, cells[:1]),
    ):
        page = PARSER.page(*PARSER.decode("predict", json.dumps(request).encode()))
        canonical = [field_text(cell, field, CONFIG) or "" for cell in sent]
        assert list(page.cells(field)) == page.columns([field])[0].split("\0") == canonical


FIELDS = st.dictionaries(
    st.sampled_from(["user", "ad", "tags", "bid", "position", "click", "typo"]), st.integers(-1, 2)
)
REQUESTS = st.builds(
    lambda top, ads: top | {"page": "p", "time": "2026-03-14T12:00:00Z", "ads": ads},
    FIELDS,
    st.lists(FIELDS, max_size=2),
)


@settings(max_examples=40)
@given(st.lists(REQUESTS, min_size=2, max_size=3))
def test_earlier_requests_change_no_later_one(requests):
    def outcome(parser, request):
        try:
            page = parser.page(*parser.decode("predict", json.dumps(request).encode()))
            return page, parser.events(json.dumps({"events": [request | {"type": "page"}]}).encode(), needs_ad=False)
        except UserError as error:
            return str(error)

    used = RequestParser(CONFIG, field_kinds(CONFIG))
    for request in requests:
        assert outcome(used, request) == outcome(RequestParser(CONFIG, field_kinds(CONFIG)), request)


SETTINGS = """
[log]
features = ["tier"]
numeric = ["quality", "size"]
multi = ["tags"]
dwell_unit = "ms"
time_format = "%d/%m/%Y %H:%M:%S%.f"
time_zone = "Asia/Tokyo"
separator = ";"
columns = { user = "visitor" }
unknown = { size = -1 }

[[log.tables]]
path = "advertisers.csv"
key = "advertiser"
"""


def test_side_tables_and_settings_hold_in_serving_and_for_the_export(early_log, served_log, tmp_path):
    def extended(log):
        size = (pl.col("bid") * 10).round().cast(int) % 5 - 1
        return log.with_columns(size=size, tags=pl.col("keyword").str.replace_all(" ", "|"))

    def written(log, name):
        local = pl.col("time", "click_time").dt.convert_time_zone("Asia/Tokyo").dt.strftime("%d/%m/%Y %H:%M:%S%.f")
        log = log.with_columns(local, (pl.col("dwell") * 1000).round()).rename({"user": "visitor"})
        log.write_csv(tmp_path / name, separator=";")
        return tmp_path / name

    facts = early_log.group_by("advertiser").agg(quality=pl.col("bid").mean(), tier=pl.col("topic").min())
    facts.sort("advertiser")[::2].write_csv(tmp_path / "advertisers.csv")
    (tmp_path / "clickwise.toml").write_text(SETTINGS)
    first, log = written(extended(early_log[-8000:]), "first.csv"), extended(whole_pages(served_log, 1000))
    model, events = clickwise.train(first, config=tmp_path / "clickwise.toml", model="gru"), events_of(log)
    offline = model.predict(written(log, "later.csv"))
    with Engine(model, data=tmp_path / "data") as engine:
        assert_same(replay(engine, events), offline)
        for name in ("served.parquet", "served.csv"):
            export(tmp_path / name, data=tmp_path / "data", until=FAR)
            assert_same(model.predict(tmp_path / name), offline)

        # A table that grows changes new requests, and not what the journal already holds.
        before = probe(engine, events)
        facts.write_csv(tmp_path / "advertisers.csv")
        wait_for(lambda: probe(engine, events) != before)
        after = probe(engine, events)  # The reload may have come in the middle of the last one.
    for snapshot in (tmp_path / "data").glob("snapshots/*"):
        shutil.rmtree(snapshot)
    with Engine(model, data=tmp_path / "data") as engine:
        assert probe(engine, events) == after


NUMBER = st.sampled_from([None, 0, 1, -1, 1e-320, 1e6, 1e9, 10**30, True, "2", "nan", "ML-2"])
TIME = st.sampled_from([None, "1900-01-01", "2026-03-09T10:00:00+14:00", "2026-12-31T23:59:59.999999999Z", "20260310"])
ANY_AD = st.fixed_dictionaries(
    {"ad": VALUE, "bid": st.just(1) | NUMBER},
    optional=dict.fromkeys(("title", "user", "placement"), VALUE) | {"position": NUMBER},
)
ANY_PAGE = st.fixed_dictionaries(
    {"page": VALUE, "ads": st.lists(ANY_AD, max_size=3), "time": TIME},
    optional={"user": VALUE, "query": VALUE, "advertiser": VALUE, "weight": NUMBER, "impressions": NUMBER},
)


def test_odd_requests_are_answered_or_refused_and_never_poison_the_state(model, ads, asked):
    answered = Counter()

    @settings(max_examples=300)
    @given(ANY_PAGE, VALUE, NUMBER)
    def send(page, ad, number):
        about = {"page": page["page"], "ad": ad, "time": page["time"]}
        outcomes = [about | {"type": "click"}, about | {"type": "dwell", "dwell": number}]
        for call, request in (
            (engine.predict, page),
            (engine.auction, page | {"explain": True, "reserve": number or 0}),
            (engine.events, [page | {"type": "page"}]),
            (engine.events, outcomes),
        ):
            with suppress(UserError):
                json.dumps(call(request), allow_nan=False)
                answered[call.__name__] += 1

    with Engine(model, ads=ads) as engine:
        send()
        assert len(answered) == 3 and min(answered.values()) > 30
        assert all(0 < pclick < 1 for pclick in engine.predict(asked)["pclick"])


def test_a_products_price_comes_back_as_the_listed_price(early_log):
    model = clickwise.train(early_log[:3000].with_columns(price=pl.col("bid") * 40), numeric="price")
    ads = [{"ad": "a", "bid": 1, "price": 19.5}, {"ad": "b", "bid": 1, "listed_price": 7.0}, {"ad": "c", "bid": 1}]
    with Engine(model, reserve=0.25) as engine:
        page = engine.auction({"ads": ads, "slots": [1, 2, 3]})
        assert {ad["ad"]: ad.get("listed_price") for ad in page["ads"]} == {"a": 19.5, "b": 7.0, "c": None}
        assert all(0.25 <= ad["price"] == ad["click_price"] <= 1 for ad in page["ads"])
        (shown,), _ = engine.handler.entries(json.dumps({"events": [page]}).encode())
    assert dict(zip(shown.cells("ad"), shown.numbers["price"], strict=True)) == {"a": 19.5, "b": 7.0, "c": None}
