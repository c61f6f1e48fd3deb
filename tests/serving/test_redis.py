"""A Redis that is wrongly set, full, frozen or emptied."""

import shutil
import signal
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

import pytest
import redis

from clickwise.errors import UserError
from clickwise.serving import Engine
from clickwise.serving.export import export
from clickwise.serving.journal.backends import open_journal
from clickwise.serving.journal.contract import UnavailableError
from tests.serving.traffic import FAR, batches_of, events_of, later, probe, wait_for, whole_pages

ADA = {"user": "ada@example.com", "query": "a private matter"}


def limit_memory(server, spare):
    server.client.config_set("maxmemory", server.client.info("memory")["used_memory"] + spare)


def accepts(engine, events):
    with suppress(UnavailableError):
        return engine.events(events)


@pytest.mark.parametrize(
    ("commands", "advice"),
    [
        (["CONFIG SET appendonly no", "ACL SETUSER default -config"], "appendonly yes"),
        (["CONFIG SET maxmemory 1gb", "CONFIG SET maxmemory-policy allkeys-lru"], "noeviction"),
        (["ACL SETUSER default -info"], "run INFO"),
    ],
)
def test_a_redis_that_may_lose_events_needs_consent(model, events, redis_server, tmp_path, commands, advice):
    for command in commands:
        redis_server.client.execute_command(*command.split())
    with pytest.raises(UserError, match=f"{advice}.*--allow-event-loss"):
        Engine(model, redis=redis_server.url)
    with Engine(model, redis=redis_server.url, allow_event_loss=True) as engine:
        assert engine.events(events[:1]) == {"accepted": 1}
    assert export(tmp_path / "log.parquet", redis=redis_server.url, until=FAR) == len(events[0]["ads"])


def test_events_are_refused_once_redis_stops_keeping_them(model, events, redis_server):
    redis_server.client.config_set("maxmemory", "1gb")
    redis_server.client.config_set("maxmemory-policy", "volatile-lru")  # It spares keys that never expire.
    with Engine(model, redis=redis_server.url) as engine:
        assert accepts(engine, events[:1])
        redis_server.client.config_set("appendonly", "no")
        wait_for(lambda: not accepts(engine, events[:1]), 10)
        redis_server.client.config_set("appendonly", "yes")
        assert accepts(engine, events[:1])


def test_an_old_redis_is_refused(redis_server, monkeypatch):
    info = redis_server.client.info() | {"redis_version": "6.0.16"}
    monkeypatch.setattr(redis.Redis, "info", lambda *_: info)
    with pytest.raises(UserError, match=r"6\.0\.16.*6\.2 or later"):
        open_journal(None, redis_server.url)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("ssl=true", "rediss://"),
        ("ssl_ca_certs=ca.pem", "rediss://"),
        ("colour=red", "'colour'"),
        ("decode_responses=true", "'decode_responses'"),
        ("socket_timeout=-1", "valid options"),
    ],
)
def test_a_wrong_option_in_the_url_gets_a_clear_error(redis_server, option, message):
    with pytest.raises(UserError, match=message):
        open_journal(None, f"{redis_server.url}?client_name=ads&{option}")


@pytest.mark.parametrize("is_trimmed", [False, True])
def test_a_deleted_user_is_in_no_file_that_redis_writes(model, events, redis_server, is_trimmed):
    client = redis_server.client
    client.config_set("rdbcompression", "no")

    def traces():
        client.save()
        client.bgrewriteaof()
        wait_for(lambda: not client.info("persistence")["aof_rewrite_in_progress"])
        wait_for(lambda: len(list(redis_server.folder.rglob("*.incr.aof"))) <= 1)
        saved = b"".join(file.read_bytes() for file in redis_server.folder.rglob("*") if file.is_file())
        return [text for text in ADA.values() if text.encode() in saved]

    with Engine(model, redis=redis_server.url, retention_days=1) as engine:
        engine.events([events[0] | ADA, *(later(event, days=2 * is_trimmed) for event in events[1:600])])
        assert traces() == [*ADA.values()]
        engine.forget(ADA["user"])
        before = engine.journal.read(0, 1000)
        wait_for(lambda: engine.maintain() or engine.journal.notes().get("scrubbed"))
        assert traces() == []
        assert engine.journal.read(0, 1000)[-590:] == before[-590:]


def test_a_refusal_quotes_no_event(model, events, redis_server, caplog):
    with Engine(model, redis=redis_server.url) as engine:
        redis_server.client.config_set("maxmemory", 1)
        with pytest.raises(UnavailableError, match="maxmemory") as refusal:
            engine.events([events[0] | ADA])
        assert engine.forget("someone") == {"deleted": "someone"}
    said = f"{refusal.value} {refusal.value.__cause__} {caplog.text}"
    assert [text for text in ("XADD", "\\x", *ADA.values()) if text in said] == []


@pytest.mark.parametrize("has_snapshot", [True, False])
def test_a_full_redis_trims_itself(model, later_log, redis_server, has_snapshot):
    events = events_of(whole_pages(later_log, 10_000))
    with Engine(model, redis=redis_server.url) as engine:
        wait_for(engine.journal.snapshots)
        for batch in batches_of(events[:-1], 200):
            engine.events(batch * 5)  # Repeats make the journal outweigh the state.
        if not has_snapshot:  # Of the latest events, since the server is killed.
            engine.journal.write_snapshot = lambda *_: None
    stream = redis_server.client.memory_usage("clickwise:journal", samples=0)
    limit_memory(redis_server, -stream // 8)
    with Engine(model, redis=redis_server.url, retention_days=1) as engine:
        wait_for(lambda: accepts(engine, events[-1:]), 20)
        assert engine.journal.notes()["trimmed"] and engine.replica.journal_is_up
        before = probe(engine, events)
    with Engine(model, redis=redis_server.url) as engine:
        assert probe(engine, events) == before


def test_a_snapshot_that_does_not_fit_leaves_the_room_to_events(model, events, redis_server):
    with Engine(model, redis=redis_server.url) as engine:
        wait_for(engine.journal.snapshots)
        engine.events(events[:10])
        limit_memory(redis_server, redis_server.client.memory_usage(f"clickwise:snapshot:{model.id}", samples=0) // 2)
        with pytest.raises(UserError, match="no room for a snapshot"):
            engine.maintain()
        assert redis_server.client.keys("*draft*") == []
        assert all(accepts(engine, batch) for batch in batches_of(events[10:100], 10))


def test_no_call_waits_long_for_a_frozen_redis(model, newer_model, events, redis_server):
    with Engine(model, redis=redis_server.url) as engine, ThreadPoolExecutor(24) as threads:
        engine.events(events[:50])
        before = probe(engine, events[:50])
        redis_server.process.send_signal(signal.SIGSTOP)
        try:
            kinds = (engine.events, events[50:60]), (engine.forget, "someone"), (engine.swap, newer_model)
            calls = [threads.submit(*call) for call in kinds * 100]
            assert probe(engine, events[:50]) == before
            assert not wait(calls, timeout=10).not_done
        finally:
            redis_server.process.send_signal(signal.SIGCONT)
        assert all(isinstance(call.exception(), UnavailableError) for call in calls)
        assert wait_for(lambda: accepts(engine, events[50:60])) and engine.model.id == model.id


@pytest.mark.parametrize("keeps_some", [False, True])
def test_replicas_agree_after_redis_loses_events(model, events, redis_server, tmp_path, keeps_some):
    url, user = redis_server.url, next(event["user"] for event in events if event.get("user"))
    with Engine(model, redis=url) as one, Engine(model, redis=url) as other, Engine(model) as expected:
        if keeps_some:
            one.events(events[:100])
            expected.events(events[:100])
            wait_for(one.journal.snapshots)
            shutil.copytree(redis_server.folder, tmp_path, dirs_exist_ok=True)
        one.events(events[100:900])
        one.forget(user)
        wait_for(lambda: other.handler.online_model.position == one.handler.online_model.position)
        redis_server.kill()
        shutil.rmtree(redis_server.folder)
        shutil.copytree(tmp_path, redis_server.folder)
        redis_server.start()
        wait_for(lambda: one.replica.failures["lost_events"] and other.replica.failures["lost_events"], 10)
        expected.forget(user)
        assert other.events(events[900:1000]) == expected.events(events[900:1000])
        with Engine(model, redis=url) as new:
            assert len(new.journal.tombstones()) == 1
            wait_for(lambda: one.handler.online_model.position == other.handler.online_model.position)
            assert all(probe(engine, events[:1000]) == probe(expected, events[:1000]) for engine in (one, other, new))
