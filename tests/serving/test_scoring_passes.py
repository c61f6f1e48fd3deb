"""A pass that is used again scores as a new one does."""

import weakref

import pytest

import clickwise
from clickwise.serving import Engine, scoring_passes
from tests.serving.traffic import probe, replay, request_of


@pytest.mark.parametrize("name", ["auto", "zhang-rnn", "stack", "gbdt2nn"])
def test_kept_passes_score_as_new_ones_while_tables_grow(name, early_log, events, monkeypatch):
    model = clickwise.train(early_log[-2000:], model=name)
    with Engine(model) as engine:
        kept = replay(engine, events[:600])
    monkeypatch.setattr(scoring_passes, "KEPT_ADS", 0)
    with Engine(model) as engine:
        assert replay(engine, events[:600]) == kept


def test_a_pass_keeps_nothing_of_the_request_before(engine, events):
    page = request_of(events[0])
    bare = {"time": page["time"], "ads": [{} for _ in page["ads"]]}
    first = engine.predict(bare)
    assert engine.predict(page) != first
    assert engine.predict(bare) == first


@pytest.mark.parametrize("copies", [1, 300])
def test_a_pass_has_room_for_the_most_terms(engine, events, copies):
    ad = {"ad": "a", "title": "x " * 400}
    page = request_of(events[0])
    assert {*engine.predict(page | {"ads": [ad] * copies})["pclick"]} == {
        *engine.predict(page | {"ads": [ad]})["pclick"]
    }


def test_passes_let_a_tables_old_places_go_as_soon_as_it_moves(engine, events):
    online, before = engine.handler.online_model, probe(engine, events[:1])
    old = [weakref.ref(table.entries) for table in online.stream.tables()]
    for table in online.stream.tables():
        table.reserve_aside(len(table.entries), online.stream.fold.timeline.now, online.passes)
    assert old and all(entries() is None for entries in old)
    assert probe(engine, events[:1]) == before
