"""What each release stored opens whole, and scores as it did then. `make.py` made the archives."""

import json
import shutil
import tarfile
from dataclasses import replace
from pathlib import Path

import msgspec
import numba
import numpy as np
import polars as pl
import pytest

import clickwise
from clickwise.events.records import Step
from clickwise.serving import Engine
from clickwise.serving.export import export
from clickwise.state.stores import conform
from tests.features.folding import NO_LIMITS
from tests.serving.conftest import Redis
from tests.serving.traffic import FAR, assert_same, events_of, probe
from tests.stored.make import MODELS


@pytest.fixture(scope="module", params=sorted(Path(__file__).parent.glob("format*.tar.xz")), ids=lambda path: path.name)
def stored(request, tmp_path_factory):
    with tarfile.open(request.param) as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("stored"), filter="data")
    return folder


@pytest.fixture(scope="module")
def later(stored):
    return pl.read_parquet(stored / "later.parquet")


@pytest.fixture(scope="module")
def scores(stored):
    return json.loads((stored / "scores.json").read_text())


@pytest.mark.parametrize("name", MODELS)
def test_a_model_scores_as_it_did_also_once_it_is_saved_again(stored, later, scores, name, tmp_path):
    clickwise.load(stored / name).save(tmp_path / "again")
    for model in map(clickwise.load, (stored / name, tmp_path / "again")):
        assert model.id == scores[name]["id"]  # Snapshots go by it.
        assert_same(model.predict(later, frozen=True), scores[name]["frozen"])
        # The traffic guard is newer than format 1, and what it discounts is learned differently.
        unguarded = replace(model, layout=msgspec.structs.replace(model.layout, limits=NO_LIMITS))
        assert_same(unguarded.predict(later), scores[name]["learning"])
        assert model.predict(later) == pytest.approx(scores[name]["learning"], abs=1e-5 if model.layout.timed else 0.1)


@pytest.mark.parametrize("name", ["auto", "gru+gbdt", "timeless"])
def test_a_model_can_be_updated(stored, later, name):
    model = clickwise.load(stored / name)
    updated = clickwise.update(model, later)
    assert updated.id != model.id and len(updated.kept["labels"]) == len(model.kept["labels"]) + len(later)


@pytest.mark.parametrize("kind", ["data", "redis"])
def test_a_server_goes_on_from_its_snapshot_and_journal(stored, later, scores, kind, tmp_path, request, caplog):
    if kind == "data":
        journal = {"data": shutil.copytree(stored / "data", tmp_path / "data")}
    else:
        if not shutil.which("redis-server"):
            pytest.skip("redis-server is not installed.")
        # Redis reads a dump as the start of its append-only file.
        shutil.copy(stored / "dump.rdb", tmp_path / "appendonly.aof")
        request.addfinalizer((server := Redis(tmp_path)).kill)
        journal = {"redis": server.url}
    events = events_of(later.drop("rating", "tags", "shelf"))
    deleted = next(event["user"] for event in reversed(events) if event.get("user"))
    with caplog.at_level("INFO", "clickwise"), Engine(stored / "auto", **journal) as engine:
        assert_same(probe(engine, events), scores[kind])
    assert f"Folded {len(events) - 150 + 1} events" in caplog.text  # The first 150 are in the snapshot.
    assert export(tmp_path / "log.parquet", until=FAR, **journal) == later["user"].ne_missing(deleted).sum()


def test_sessions_do_not_stand_in_for_the_users_of_a_model_that_never_read_them(stored, later):
    model, anonymous = clickwise.load(stored / "auto"), later.with_columns(user=None)
    assert model.predict(anonymous.with_columns(session_id=1)).tolist() == model.predict(anonymous).tolist()


def test_records_from_a_file_get_the_type_that_kernels_know():
    from_file = np.zeros(1, np.dtype(Step.dtype.descr))
    assert numba.from_dtype(from_file.dtype) != numba.from_dtype(Step.dtype)
    assert numba.from_dtype(conform(from_file, Step).dtype) == numba.from_dtype(Step.dtype)
