"""No stray time sets a model's cut-off."""

from datetime import timedelta

import polars as pl
import pytest

import clickwise
from clickwise.serving import Engine
from clickwise.serving.http.metrics import Metrics
from tests.serving.traffic import events_of, probe, read_metrics, whole_pages

CENTURY = timedelta(days=36_500)


def moved(log, span, names=("time", "click_time")):
    return log.with_columns(pl.col(names) + span)


@pytest.fixture(scope="module")
def day(later_log):
    return whole_pages(later_log, 1500)


@pytest.fixture(scope="module")
def future_model(early_log):
    return clickwise.train(moved(early_log.tail(3000), CENTURY), model="lr")


@pytest.mark.parametrize("span", [CENTURY, timedelta(days=40)])
def test_a_stray_row_changes_no_model_and_no_other_score(model, day, span):
    dirty = pl.concat([moved(day.head(1), span), day])
    assert clickwise.train(dirty, model="lr").id == clickwise.train(day, model="lr").id
    assert clickwise.update(model, dirty).id == clickwise.update(model, day).id
    assert (model.predict(dirty)[1:] == model.predict(day)).all()
    with Engine(model, catch_up=dirty) as engine, Engine(model, catch_up=day) as clean:
        assert engine.handler.online_model.label_join.read("cut_off") == clean.handler.online_model.label_join.read(
            "cut_off"
        )
    with pytest.raises(clickwise.UserError, match="far past the model's cut-off"):
        clickwise.update(model, dirty.head(1))


def test_a_stray_click_time_moves_no_clock(model, day):
    dirty = pl.concat([day[:-100], moved(day[-100:], CENTURY, ["click_time"])])
    last = day["time"].dt.epoch("us").max()
    assert clickwise.train(dirty, model="lr").cut_off == clickwise.update(model, dirty).cut_off == last


def test_a_model_of_the_future_is_updated_with_the_future_and_refuses_the_past(future_model, day):
    assert clickwise.update(future_model, moved(day, CENTURY)).cut_off > future_model.cut_off
    with pytest.raises(clickwise.UserError, match="is in the future"):
        clickwise.update(future_model, day)


def test_a_server_learns_though_its_models_cut_off_is_in_the_future(future_model, day, tmp_path):
    events = events_of(day)
    with Engine(future_model, data=tmp_path) as engine:
        before, ages = probe(engine, events), read_metrics(Metrics(engine).text().decode())
        assert ages["model_age_seconds"] == ages["state_age_seconds"] == 0
        engine.events(events)
        assert (after := probe(engine, events)) != before
        counted = read_metrics(Metrics(engine).text().decode())
        assert counted["impressions_total"] == len(day) and counted["state_age_seconds"] > 0
    with Engine(future_model, data=tmp_path) as engine:
        assert probe(engine, events) == after
