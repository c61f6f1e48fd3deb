"""A feature declares itself in one place, and all else follows."""

from datetime import timedelta
from typing import ClassVar

import msgspec
import numpy as np
import polars as pl
import pytest

import clickwise
from clickwise.events.records import SCORE, SHOW
from clickwise.features.feature import Feature, Output, write
from clickwise.features.layout import Layout
from clickwise.features.pipeline import Fold, peek_frame
from clickwise.features.sets import FEATURE_SETS
from clickwise.kernels.jit import fixed_kernel
from clickwise.kernels.record import Record, f4, i4, u8
from clickwise.kernels.scalar import FEATURE_UNIT, u64
from clickwise.serving import Engine
from clickwise.state.storage import read_folder, write_folder
from clickwise.state.stores import Array, Scope, Stores
from clickwise.state.table import HashTable, claim, find, owned_key
from tests.serving.traffic import assert_same, events_of, replay

IDLE = 3 * 86_400


class Visit(Record):
    key: u8
    stamp: i4
    odd: f4


@fixed_kernel
def _run(user_field, column, table, chunk):
    for index in range(len(chunk.steps)):
        step = chunk.steps[index]
        user = chunk.rows.ids[step.row, user_field]
        key = owned_key(1, user, user)
        entry = table.entries[find(table.entries, key)]
        odd = entry.odd if step.now - entry.stamp <= IDLE else 0
        if step.kind == SCORE:
            write(chunk.x, step.scored, column, odd)
        elif step.kind == SHOW and user != u64(0):
            entry = claim(table, key)
            entry.key, entry.stamp, entry.odd = key, step.now, 1 - odd


class Parity(Feature, frozen=True):
    """Whether the user has seen an odd number of ads."""

    INPUTS: ClassVar = ("user",)

    def offers(self):
        return [Output("parity", "parity")]

    def stores(self):
        return Stores(visits=HashTable(Visit, Scope.USER, IDLE, grows={SHOW: 1}))

    def start(self, layout, columns, stores):
        user, column = layout.fields.index("user"), columns["parity"]
        return lambda chunk, _: _run.bound(user, column, stores["visits"].places, chunk)


@pytest.fixture(scope="module")
def log():
    """Users click on every second ad that they see."""
    random, rows = np.random.default_rng(0), 6000
    log = pl.DataFrame(
        {"page": range(rows), "user": random.integers(200, size=rows), "ad": random.integers(50, size=rows)}
    )
    time = pl.datetime(2026, 3, 1, time_zone="UTC") + pl.duration(seconds=20 * pl.col("page"))
    click = (pl.int_range(pl.len()).over("user") % 2 == 1) & pl.Series(random.random(rows) < 0.6)
    return log.with_columns(time=time, click=click, click_time=pl.when(click).then(time))


@pytest.fixture(scope="module")
def model(log, tmp_path_factory):
    FEATURE_SETS["standard"].designs.append(Parity.design)
    try:
        clickwise.train(log[:5500], model="gbdt", output=(folder := tmp_path_factory.mktemp("toy")))
    finally:
        FEATURE_SETS["standard"].designs.pop()
    return clickwise.load(folder)


def visits(stream):
    return len(stream.state()["features"]["Parity"]["visits"]["entries"])


def test_it_is_trained_on_saved_and_served(model, log):
    later, offline = log[5500:], model.predict(log[5500:])
    is_odd = log.select(pl.int_range(pl.len()).over("user") % 2 == 1).to_series().to_numpy()[5500:]
    assert offline[is_odd].min() > 0.3 and offline[~is_odd].max() < 0.1
    with Engine(model) as engine:
        assert_same(replay(engine, events_of(later)), offline)
    assert model.state["features"]["Parity"]["visits"]["scope"] == "user"


def test_it_expires(model, log):
    days = log[:5].with_columns(time=log["time"][-1] + pl.duration(days=pl.int_range(5)), user=999, click=False)
    stream = model.start()
    assert visits(stream) == 200
    model.catch_up(stream, days.drop("click_time"))
    assert visits(stream) == 1


def test_it_is_deleted(model, log):
    odd = log[:5500].group_by("user").len().filter(pl.col("len") % 2 == 1)["user"].sort()[:2]
    asked = log[:2].with_columns(user=odd, time=log["time"][5500] + timedelta(seconds=1))
    with Engine(model) as engine, model.open(asked) as opened:
        engine.forget(odd[0])
        stream = engine.handler.online_model.stream
        found = peek_frame(stream.fold, next(opened.chunks(10))).x[:, model.layout.column("parity")]
        assert (found / FEATURE_UNIT).tolist() == [0, 1] and visits(stream) == 199


def test_a_misspelt_name_is_an_error(model):
    class Follower(Parity, frozen=True):
        def needs(self):
            return ("pairity",)

    def fold(*features):
        return Fold(msgspec.structs.replace(model.layout, features=features))

    with pytest.raises(KeyError, match="Parity has no output 'pairity'"):
        fold(Parity(outputs=("pairity",)))
    with pytest.raises(KeyError, match="Follower needs 'pairity'"):
        fold(Parity(), Follower())
    with pytest.raises(KeyError, match="'pairity'"):
        model.layout.column("pairity")


def test_a_layout_comes_back_as_it_was_stored(model):
    assert Layout.unpack(msgspec.json.decode(msgspec.json.encode(model.layout))) == model.layout


def test_state_opens_under_a_schema_with_a_new_field_but_not_one_that_lacks_a_field(tmp_path):
    class Wider(Record):
        added: f4
        odd: f4
        stamp: i4
        key: u8

    write_folder(tmp_path / "old", "model", {"state": Array(Visit, 2, key=7, stamp=8, odd=1).state(0)})
    (wider := Array(Wider, 2)).restore(read_folder(tmp_path / "old", "model")["state"])
    assert wider.values.tolist() == [(0, 1, 8, 7)] * 2
    with pytest.raises(clickwise.UserError, match="has added"):
        Array(Visit, 2).restore(wider.state(0))
