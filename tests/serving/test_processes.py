"""What only real processes show: scores over HTTP, kills, a full disk, and the daily cycle."""

import random
import resource
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import numpy as np
import polars as pl
import pytest

import clickwise
from clickwise.serving import Engine
from clickwise.serving.export import export
from tests.serving.traffic import (
    FAR,
    assert_same,
    batches_of,
    clean_environment,
    command,
    events_of,
    probe,
    replay,
    request_of,
    wait_for,
    whole_pages,
)


def run(folder, *arguments):
    done = subprocess.run(command(*arguments), cwd=folder, capture_output=True, text=True, env=clean_environment())
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_a_replayed_log_gets_the_scores_of_predict(model_path, later_log, start_server, tmp_path):
    server, log = start_server(model_path), whole_pages(later_log, 20_010)
    log.write_parquet(tmp_path / "later.parquet")
    run(tmp_path, "predict", model_path, "later.parquet", "-o", "scores.parquet")
    assert len(log) >= 20_000
    assert_same(replay(server.ready(), events_of(log)), pl.read_parquet(tmp_path / "scores.parquet")["pclick"])


def test_twenty_kills_lose_nothing_and_count_nothing_twice(model, model_path, later_log, start_server, tmp_path):
    """The client sends again only what was not acknowledged. Snapshots run all the time, so kills meet them too."""
    events, chance = events_of(later_log), random.Random(0)
    batches, sent = batches_of(events, 4), 0
    for _ in range(20):
        server = start_server(model_path, "--snapshot-every", 0.02).ready()
        fuse, first = sent + chance.randrange(1, 60), sent
        killer = threading.Timer(chance.uniform(0, 0.03), server.kill)
        with suppress(httpx.TransportError):
            while True:
                if sent == fuse:
                    killer.start()
                server.events(batches[sent])
                sent += 1
        killer.join()
        assert server.process.returncode == -signal.SIGKILL and sent > first
    server, events = start_server(model_path).ready(), events[: 4 * (sent + 1)]
    server.events(batches[sent])
    with Engine(model) as never_killed:
        never_killed.events(events)
        assert probe(server, events, 300) == probe(never_killed, events, 300)
    export(tmp_path / "served.parquet", data=tmp_path / "clickwise-data", until=FAR)
    served = pl.read_parquet(tmp_path / "served.parquet")
    assert served["page"].to_list() == [event["page"] for event in events for _ in event.get("ads", ())]
    assert served["click"].sum() == sum(event["type"] == "click" for event in events)


def test_the_daily_cycle_fails_no_request(early_log, later_log, start_server, tmp_path):
    early_log.write_parquet(tmp_path / "first.parquet")
    run(tmp_path, "train", "first.parquet", "-o", "old", "--model", "gru+gbdt")
    server, log = start_server("old"), whole_pages(later_log, 15_000)
    events, stop = events_of(log), threading.Event()
    pages = [at for at, event in enumerate(events) if event["type"] == "page"]
    swap_at, asked = pages[-150], request_of(events[0])
    batches, cut = batches_of(events[:swap_at], 20), log["time"][8000].isoformat()
    server.ready()

    def keep_asking():
        models = set()
        while not stop.wait(0.005):
            models.add(server.call("POST", "/v1/auction", asked)["model"])
        return models

    with ThreadPoolExecutor() as threads:
        asking = threads.submit(keep_asking)
        try:
            list(map(server.events, batches[:-60]))
            run(tmp_path, "export", "-o", "day.parquet", "--until", cut)
            run(tmp_path, "update", "old", "day.parquet", "-o", "new")
            run(tmp_path, "export", "-o", "check.parquet")
            assert "passed" in run(tmp_path, "evaluate", "new", "check.parquet", "--against", "old", "--check")
            sending = threads.submit(lambda: list(map(server.events, batches[-60:])))
            server.swap(tmp_path / "new")
            sending.result()
            scores = replay(server, events[swap_at:])
        finally:
            stop.set()
    old, new = (clickwise.load(tmp_path / name) for name in ("old", "new"))
    assert asking.result() == {old.id, new.id}
    assert_same(scores, new.predict(log)[-len(scores) :])
    assert np.abs(scores - old.predict(log)[-len(scores) :]).max() > 1e-3
    server.swap(tmp_path / "old")
    with Engine(old) as never_swapped:
        never_swapped.events(events)
        assert_same(probe(server, events), probe(never_swapped, events))


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="Only Linux can limit another process's files.")
def test_a_full_disk_gives_503_and_corrupts_nothing(engine, model_path, events, start_server, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # The limit would cut a .pyc short, for good.
    server, batches = start_server(model_path, "--snapshot-every", 0.1).ready(), batches_of(events, 50)
    room = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (150_000, room[1]))
    while (reply := server.http.post("/v1/events", json={"events": batches[0]})).status_code == 200:
        engine.events(batches.pop(0))
    assert (reply.status_code, reply.headers["retry-after"]) == (503, "1")
    assert probe(server, events) == probe(engine, events)
    assert server.metrics()["journal_up"] == 0
    wait_for(lambda: server.metrics()["background_failures_total tend"])

    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, room)
    for batch in batches:
        assert server.events(batch) == engine.events(batch)
    assert server.metrics()["journal_up"] == 1
    server.process.terminate()
    assert server.process.wait() == 0
    assert server.output.read_text().endswith("Stopped.\n") and "Traceback" not in server.output.read_text()
    with Engine(model_path, data=tmp_path / "clickwise-data") as restarted:
        assert probe(restarted, events) == probe(engine, events)


def test_replicas_agree_through_a_kill_and_a_redis_restart(engine, model_path, events, redis_server, start_server):
    options = model_path, "--redis", redis_server.url, "--snapshot-every", 0.5
    replicas, batches = [start_server(*options) for _ in range(2)], iter(batches_of(events, 20))

    def send(count):
        for number, batch in zip(range(count), batches, strict=False):
            assert replicas[number % len(replicas)].events(batch) == engine.events(batch)

    def agree():
        expected = probe(engine, events, 30)
        for replica in replicas:
            wait_for(lambda replica=replica: probe(replica, events, 30) == expected)

    for replica in replicas:
        replica.ready()
    send(20)
    agree()
    replicas.pop().kill()
    send(10)
    replicas.append(start_server(*options).ready())
    send(10)
    agree()

    redis_server.kill()
    for replica in replicas:
        assert replica.http.post("/v1/events", json={"events": events[-1:]}).status_code == 503
        wait_for(lambda replica=replica: replica.metrics()["journal_lag_seconds"] > 0.7)
        assert replica.metrics()["journal_up"] == 0
    agree()
    redis_server.start()
    send(100)
    agree()
    assert [replica.metrics()["journal_up"] for replica in replicas] == [1, 1]
