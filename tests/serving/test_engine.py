"""Swaps, restarts, deletions and the journal's retention, on both kinds of journal."""

import shutil
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime

import polars as pl
import pytest

import clickwise
from clickwise.api.update import update
from clickwise.errors import UserError
from clickwise.serving import Engine
from clickwise.serving.export import export
from clickwise.serving.journal.entries import Page
from clickwise.simulate import Scenario, simulate
from clickwise.state.storage import split_arrays
from tests.serving.traffic import FAR, assert_same, batches_of, events_of, probe, replay, wait_for, whole_pages


def held(engine):
    return [entry for _, entries in engine.journal.batches() for entry in entries]


@pytest.fixture(scope="module")
def regular(early_log, served_log):
    """The user whom both the model and the journal know best."""
    known = served_log.filter(pl.col("user").is_in(early_log["user"].implode()), pl.col("click") > 0)
    return known["user"].mode().sort()[0]


def is_forgotten(engine, events, user):
    page = next(event for event in events if event.get("user") == user) | {"time": events[-1]["time"]}
    return probe(engine, [page]) == probe(engine, [page | {"user": "never seen"}])


@pytest.mark.parametrize("restart", [False, True])
def test_a_new_model_catches_up_with_the_journal(model, newer_model, served_log, events, journal, restart):
    with Engine(model, **journal) as engine:
        engine.events(events[:-100])
        if not restart:
            assert engine.swap(newer_model)["model"] == newer_model.id
            scores = replay(engine, events[-100:])
    if restart:
        with Engine(newer_model, **journal) as engine:
            scores = replay(engine, events[-100:])
    assert_same(scores, newer_model.predict(served_log)[-len(scores) :])


def test_a_damaged_or_incompatible_model_is_refused(engine, model_path, early_log, events, tmp_path):
    engine.events(events)
    before, damaged = probe(engine, events), shutil.copytree(model_path, tmp_path / "damaged")
    (damaged / "state.safetensors").write_bytes(b"")
    misfit = clickwise.train(early_log[:3000].with_columns(device=pl.col("bid")), model="lr", numeric=["device"])
    for wrong, message in ((damaged, "damaged"), (tmp_path / "none", "no model"), (misfit, "'device' is numeric")):
        with pytest.raises(UserError, match=message):
            engine.swap(wrong)
    assert probe(engine, events) == before


def test_the_journal_is_trimmed_and_a_model_that_it_does_not_reach_is_refused(model, newer_model, later_log, journal):
    events = events_of(whole_pages(later_log, 15_000))
    with Engine(model, **journal, retention_days=1) as engine:
        sizes = []
        for batch in batches_of(events, len(events) // 6 + 1):
            engine.events(batch)
            engine.maintain()
            sizes.append(len(held(engine)))
        assert max(sizes) < len(events) / 3
        times = [entry.time for entry in held(engine)]
        assert (max(times) - min(times)) / 3600e6 == pytest.approx(24, abs=1)
        before = probe(engine, events)
        with pytest.raises(UserError, match="older than the journal"):
            engine.swap(newer_model)
        assert probe(engine, events) == before
    with Engine(model, **journal) as engine:
        assert probe(engine, events) == before


def test_trimming_spares_what_a_replica_has_not_read(model, later_log, redis_server):
    events = events_of(whole_pages(later_log, 8000))
    with (
        Engine(model, redis=redis_server.url, retention_days=1) as ahead,
        Engine(model, redis=redis_server.url) as slow,
    ):
        wait_for(lambda: len(ahead.journal.check_in(model.id, 0)) == 2)
        with slow.replica._writing:  # It is stuck.
            ahead.events(events)
            ahead.maintain()
            assert len(held(ahead)) == len(events)
        wait_for(lambda: ahead.maintain() or len(held(ahead)) < len(events))
        wait_for(lambda: slow.handler.online_model.position == ahead.handler.online_model.position)
        assert probe(slow, events) == probe(ahead, events)


def test_the_journal_and_the_tables_level_off_over_90_days(tmp_path):
    scenario = Scenario(users=150, days=104, user_churn=0.05, ad_churn=0.05, end=datetime(2026, 9, 1))
    log = simulate(scenario).drop("truth")
    week = (pl.col("time") - pl.col("time").min()).dt.total_days() // 7
    journals, tables = [], []
    with Engine(clickwise.train(log.filter(week < 2), model="gru"), data=tmp_path) as engine:
        for number in range(2, 15):
            engine.events(events_of(log.filter(week == number)))
            engine.maintain()
            state = engine.handler.online_model.state()
            del state["stream"]["features"]["bayesian_lr"]  # Its hashed weights fill a table of fixed size.
            tables.append(sum(array.nbytes for array in split_arrays(state)[1].values()))
            with closing(sqlite3.connect(tmp_path / "journal.sqlite")) as database:
                journals += database.execute("PRAGMA page_count").fetchone()
    for sizes in (journals, tables):  # Over these weeks, the traffic so far grows by half.
        assert sum(sizes[-3:]) < 1.15 * sum(sizes[-7:-4])


def test_requests_and_events_go_on_while_a_snapshot_is_written(engine, events, monkeypatch):
    writing, may_finish = threading.Event(), threading.Event()
    monkeypatch.setattr(engine.journal, "write_snapshot", lambda *_: (writing.set(), may_finish.wait(30)))
    engine.events(events[:10])
    with ThreadPoolExecutor() as threads:
        snapshot = threads.submit(engine.maintain)
        assert writing.wait(30) and replay(engine, events[10:50]) and not snapshot.done()
        may_finish.set()


def test_a_damaged_snapshot_gives_way_to_the_journal(model, events, tmp_path):
    with Engine(model, data=tmp_path) as engine:
        engine.events(events)
        before = probe(engine, events)
    (snapshot,) = tmp_path.glob("snapshots/*/stream.safetensors")
    snapshot.write_bytes(snapshot.read_bytes()[:-1])
    with Engine(model, data=tmp_path) as engine:
        assert probe(engine, events) == before


def test_a_journal_of_another_format_is_refused(model, journal):
    with Engine(model, **journal) as engine:
        engine.maintain()
        engine.journal.note(format=99)
    with pytest.raises(UserError, match="format 99"):
        Engine(model, **journal)


def test_a_second_server_on_one_folder_is_refused(model, tmp_path):
    with Engine(model, data=tmp_path), pytest.raises(UserError, match="Another server"):
        Engine(model, data=tmp_path)


def test_concurrent_senders_get_one_order_that_a_restart_repeats(model, events, tmp_path):
    with Engine(model, data=tmp_path, snapshot_seconds=0.05) as engine, ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda batch: (engine.events(batch), probe(engine, events[:3])), batches_of(events, 10)))
        before = probe(engine, events)
    shutil.rmtree(tmp_path / "snapshots")
    with Engine(model, data=tmp_path) as engine:
        assert len(held(engine)) == len(events) and probe(engine, events) == before


def test_no_swap_or_restart_brings_a_deleted_user_back(model, newer_model, events, regular, journal, tmp_path):
    theirs = {event["page"] for event in events if event.get("user") == regular}
    with Engine(model, **journal) as engine:
        engine.events(events)
        assert not is_forgotten(engine, events, regular)
        engine.forget(regular)
        assert is_forgotten(engine, events, regular)
        export(tmp_path / "log.parquet", **journal, until=FAR)
        assert {*pl.read_parquet(tmp_path / "log.parquet")["page"]} == {event["page"] for event in events} - theirs
        engine.maintain()
        assert {getattr(entry, "page", None) for entry in held(engine)}.isdisjoint(theirs)
        assert sum(isinstance(entry, Page) for entry in held(engine)) > 1000
        engine.swap(newer_model)
        assert is_forgotten(engine, events, regular)
    for loaded in (model, newer_model):
        with Engine(loaded, **journal) as engine:
            assert is_forgotten(engine, events, regular)


def test_a_deletion_outlives_its_place_in_the_journal(model, later_log, regular, journal):
    log = whole_pages(later_log, 10_000)
    events = events_of(log.filter(pl.col("user").ne_missing(regular)))
    with Engine(model, **journal, retention_days=1) as engine:
        engine.forget(regular)
        engine.events(events)
        engine.maintain()
        assert all(hasattr(entry, "page") for entry in held(engine))
        engine.swap(update(model, log))  # Trained on a copy that still has the user.
        assert is_forgotten(engine, events_of(log), regular)


def test_a_deleted_users_id_is_left_in_no_file_of_the_journal(model, events, tmp_path):
    def is_on_disk():
        return any(b"ada@example.com" in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())

    with Engine(model, data=tmp_path) as engine:
        engine.events([events[0] | {"user": "ada@example.com"}, *events[1:200]])
        assert is_on_disk()
        engine.forget("ada@example.com")
        engine.maintain()
        assert not is_on_disk()


def test_a_model_without_time_is_served_and_swapped_by_row_order(early_log, served_log, tmp_path):
    untimed = ("time", "click_time", "dwell")
    model, log = clickwise.train(early_log[:8000].drop(untimed), model="gru"), served_log[:1500].drop(untimed)
    events = events_of(log, timed=False)
    with Engine(model, data=tmp_path) as engine:
        assert_same(replay(engine, events), model.predict(log))
        export(tmp_path / "log.parquet", data=tmp_path, until=FAR)
        newer = update(model, tmp_path / "log.parquet")
        engine.swap(newer)
        with Engine(newer) as alone:
            assert probe(engine, events) == probe(alone, events)
