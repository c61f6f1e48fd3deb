"""Threads as shards. The cluster's tests show that Ray gives the same models."""

import threading
import time
from functools import partial

import numpy as np
import polars as pl
import pytest

import clickwise
from clickwise.errors import UserError
from clickwise.features.pipeline import replay as fold_frames
from clickwise.io.reader import open_log
from clickwise.kernels.threads import capped, together
from clickwise.serving import Engine
from clickwise.state.communicator import on_threads
from clickwise.state.table import HashTable
from clickwise.training import backend, feature_cache
from tests.conftest import rig
from tests.serving.traffic import assert_same, events_of, replay

SHARDS = {"shards": 3}


@pytest.fixture(scope="module")
def sharded(early_log, tmp_path_factory):
    clickwise.train(early_log, config=SHARDS, output=(folder := tmp_path_factory.mktemp("sharded") / "model"))
    assert {file.name for file in folder.glob("users-*.json")} == {f"users-{rank}.json" for rank in range(3)}
    return clickwise.load(folder)


def test_shards_learn_as_well_as_one(sharded, early_log, later_log):
    alone = clickwise.train(early_log)
    assert sharded.id != alone.id and sharded.cut_off == alone.cut_off
    assert rig(later_log, sharded.predict(later_log)) == pytest.approx(
        rig(later_log, alone.predict(later_log)), rel=0.03
    )
    ours, theirs = (model.start().fold.stores for model in (sharded, alone))
    assert ours["History"]["pasts"].used == theirs["History"]["pasts"].used
    assert len(ours["timeline"].buffer) == len(theirs["timeline"].buffer)
    ours, theirs = (own["timeline"].slots.values["impressions"] for own in (ours, theirs))
    np.testing.assert_allclose(ours, theirs, rtol=0.01)


def test_small_pieces_score_alike_once_they_are_joined(sharded, later_log, monkeypatch):
    monkeypatch.setattr(feature_cache, "CHUNK_ROWS", len(later_log) // 2)

    def scores(arrange):
        stream = sharded.start()
        with open_log(later_log, sharded.config.log) as log:
            pieces = [folded for _, folded in arrange(fold_frames(stream.fold, log.chunks(200)))]
        return pieces, np.concatenate([stream.scorer.fold(folded).pclick for folded in pieces])

    (small, expected), (joined, found) = scores(iter), scores(partial(feature_cache._in_chunks, follow=id))
    assert len(joined) == 2 and len({folded.base for folded in small}) > 2
    np.testing.assert_array_equal(found, expected)


def test_the_number_of_threads_changes_no_model(sharded, early_log):
    assert clickwise.train(early_log, config=SHARDS, threads=1).id == sharded.id


def test_a_server_scores_as_predict_does_and_grows_no_table_while_scoring_waits(sharded, later_log, monkeypatch):
    with Engine(sharded) as engine:
        lock, rebuild, waited = engine.handler.online_model.passes._lock, HashTable._rebuild, []
        monkeypatch.setattr(HashTable, "_rebuild", lambda *given: waited.append(lock.locked()) or rebuild(*given))
        log = later_log.filter(pl.col("time") < later_log["time"][1500])
        served = replay(engine, events_of(log))
        strangers = later_log[len(log) :].with_columns(pl.col("user", "ad") + "new")
        for start in range(0, len(events := events_of(strangers)), 500):
            engine.events(events[start : start + 500])
    assert len(waited) > 3 and not any(waited)
    assert_same(served, sharded.predict(log))


@pytest.mark.parametrize("without", [("time", "click_time"), ("user",), ("time", "click_time", "user", "page")])
def test_logs_without_time_or_users_are_sharded_too(early_log, later_log, without):
    early, later = early_log.drop(without), later_log.drop(without)
    alone, sharded = (clickwise.train(early, config={"shards": count}) for count in (1, 3))
    assert "3 shards" in " ".join(sharded.report.html().split())
    assert rig(later, sharded.predict(later)) == pytest.approx(rig(later, alone.predict(later)), abs=0.005)


def test_a_log_of_one_user_stays_whole(early_log):
    log = early_log.with_columns(user=pl.lit("guest"))
    assert clickwise.train(log, model="lr", config=SHARDS).id == clickwise.train(log, model="lr").id


def test_a_sharded_model_is_updated(sharded, later_log):
    assert clickwise.update(sharded, later_log).cut_off > sharded.cut_off


def test_one_shards_error_stops_them_all():
    def job(communicator):
        if communicator.total(1) == 3 and communicator.rank == 1:
            raise UserError("Its own complaint.")
        return communicator.total(1)

    with pytest.raises(UserError, match="own complaint"):
        on_threads([job] * 3)


@pytest.mark.parametrize("threads", [1, 3])
def test_no_more_threads_work_at_once_than_the_cap(threads):
    working, most = set(), []

    def work():
        working.add(threading.get_ident())
        time.sleep(0.02)
        most.append(len(working))
        working.remove(threading.get_ident())

    with capped(threads):
        together([partial(together, [work] * 3)] * 3)
    assert len(most) == 9 and max(most) <= threads


@pytest.mark.parametrize(
    ("threads", "rows", "gigabytes", "shards"),
    [(2, 10**8, 64, 1), (16, 10**8, 64, 8), (16, 10**6, 64, 2), (16, 10**5, 64, 1), (16, 10**8, 8, 2)],
)
def test_the_usual_shards_suit_the_cores_the_log_and_the_container(
    threads, rows, gigabytes, shards, tmp_path, monkeypatch
):
    (limit := tmp_path / "memory.max").write_text(str(gigabytes << 30))
    monkeypatch.setattr(backend, "CONTAINER_LIMITS", [limit])
    monkeypatch.setattr(backend.psutil, "virtual_memory", lambda: type("Machine", (), {"total": 1 << 40}))
    with capped(threads):
        assert backend.usual_shards(rows) == shards
