from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest

from clickwise.errors import UserError
from clickwise.serving import Engine
from clickwise.serving.export import export
from tests.serving.splitting import outcome
from tests.serving.traffic import FAR, probe, wait_for

ADS = {"ads": [{"ad": "a", "bid": 1}]}


@pytest.fixture(scope="module")
def newer_path(newer_model, tmp_path_factory):
    newer_model.save(path := tmp_path_factory.mktemp("challenger") / "model")
    return path


def arms(engine):
    return [engine.predict(ADS | {"user": f"u{at}"}).get("experiment") for at in range(200)]


def test_users_are_dealt_alike_on_every_replica_and_after_a_restart(model, newer_path, redis_server):
    with Engine(model, redis=redis_server.url) as one, Engine(model, redis=redis_server.url) as two:
        one.challenge(newer_path, share=0.3)
        dealt = arms(one)
        assert 40 < dealt.count("challenger") < 80
        wait_for(lambda: arms(two) == dealt)
        with Engine(model, redis=redis_server.url) as three:
            assert arms(three) == dealt
        two.challenge(newer_path, share=0.6)
        assert all(now == "challenger" for then, now in zip(dealt, arms(two), strict=True) if then == "challenger")
        two.end_challenge()
        wait_for(lambda: set(arms(one)) == {None})


def test_both_fold_every_event_and_promotion_loses_no_request(model, newer_model, newer_path, events, tmp_path):
    with Engine(newer_model) as alone:
        alone.events(events)
        expected = probe(alone, events)
    with Engine(model, data=tmp_path, challenger=newer_path, share=0.5) as engine, ThreadPoolExecutor() as threads:
        engine.events(events)
        asking = threads.submit(lambda: [engine.auction(ADS)["model"] for _ in range(500)])
        assert engine.swap(newer_path)["challenger"] is None
        assert asking.result()[-1] == newer_model.id and probe(engine, events) == expected
    export(tmp_path / "log.parquet", data=tmp_path, until=FAR)
    pairs = pl.read_parquet(tmp_path / "log.parquet").drop_nulls("user").select("experiment", "model").unique()
    assert set(pairs.rows()) == {("control", model.id), ("challenger", newer_model.id)}
    figures = model.evaluate(tmp_path / "log.parquet").metrics
    assert figures["split"]["is_as_asked"] and figures["experiments"]["challenger"]["click_yield_lift"]["low"] < 0


def test_a_challenger_may_be_another_reserve(model):
    with Engine(model, reserve=0.1, challenger_reserve=0.4, share=0.5) as engine:
        pages = [engine.auction(ADS | {"user": at}) for at in range(30)]
        assert {(page["experiment"], page["ads"][0]["price"]) for page in pages} == {
            ("control", 0.1),
            ("challenger", 0.4),
        }
        for bad in {"share": 1.5, "reserve": 1}, {}:
            with pytest.raises(UserError, match=r"share|needs"):
                engine.challenge(**bad)


def test_a_lift_is_found_and_none_is_seldom_seen():
    assert sum(outcome(seed, 3000, 0.2)[0].click_yield_lift.side_of(0) != 0 for seed in range(40)) <= 5
    assert outcome(0, 60_000, 0.5, lift=0.05)[0].click_yield_lift.side_of(0) == 1
    small, split = outcome(1, 2000, 0.5, lift=0.05)
    assert small.traffic_needed["click_yield_lift"] > 2 and split.is_as_asked
    assert not outcome(1, 10_000, 0.5, lost=0.15)[1].is_as_asked
