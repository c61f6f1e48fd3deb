import sys

import numpy as np
import polars as pl
import pytest

import clickwise
from clickwise.evaluation.metrics import measure
from clickwise.models.ensembles import Stack
from clickwise.models.network.stage import Network
from clickwise.models.trees import Trees
from clickwise.serving import Engine
from clickwise.training.auto import gain
from clickwise.training.probe import correction
from tests.serving.traffic import events_of, replay


def numeric_log(chance, rows):
    random = np.random.default_rng(0)
    x, y = random.random((2, rows))
    return pl.DataFrame(
        {"x": x, "y": y, "ad": random.integers(99, size=rows), "click": random.random(rows) < chance(x, y)}
    )


def trained(log, name):
    """On the first three quarters, with the RIG of the rest."""
    early, later = log[: len(log) * 3 // 4], log[len(log) * 3 // 4 :]
    model = clickwise.train(early, model=name, numeric="x,y")
    return model, measure(later["click"].cast(float).to_numpy(), np.ones(len(later)), model.predict(later)).rig


def test_where_sequences_matter_it_is_a_recurrent_network(small_log):
    parts = clickwise.train(small_log).stage.parts
    assert [isinstance(part, Network) and part.shape.recurrent for part in parts] == [True, True]


def test_trees_are_added_where_the_network_misses_sharp_edges():
    log = numeric_log(lambda x, y: 0.05 + 0.5 * ((np.sin(23 * x) > 0) & (np.sin(17 * y) > 0)), 20_000)
    model, rig = trained(log, "auto")
    assert any(isinstance(part, Trees) for part in model.stage.walk())
    assert rig > trained(log, "gru")[1] + 0.005 and rig > trained(log, "gbdt")[1] - 0.005


def test_deeper_networks_join_in_on_a_smooth_function_of_numbers_and_can_be_updated(tmp_path):
    random = np.random.default_rng(0)
    x = random.random((5, 10_000))
    truth = 0.5 + 0.45 * np.sin(5 * x.sum(axis=0))
    log = pl.DataFrame(dict(zip("abcde", x, strict=True)) | {"click": random.random(len(truth)) < truth})
    model = clickwise.train(log[:7500], numeric="a,b,c,d,e")
    assert "mean of 4 runs" in model.report.notes[0]
    model.save(tmp_path / "model")
    clicks, ones = log["click"][8000:].cast(float).to_numpy(), np.ones(2000)
    for each in (model, clickwise.update(clickwise.load(tmp_path / "model"), log[7500:8000])):
        assert measure(clicks, ones, each.predict(log[8000:])).rig > 0.7 * measure(clicks, ones, truth[8000:]).rig


def test_on_noise_it_stays_close_to_the_click_rate():
    model, rig = trained(numeric_log(lambda x, y: 0.1, 8000), "auto")
    assert isinstance(model.stage, Stack) and rig == pytest.approx(0, abs=0.005)


@pytest.fixture(scope="module")
def table():
    """Twelve categories, of which two matter together and none alone, and a price that matters for its topic."""
    random, rows = np.random.default_rng(0), 9000
    values, topics, dear = random.integers(8, size=(12, rows)), random.integers(5, size=rows), random.normal(size=rows)
    truth = 1 / (1 + np.exp(2 - 2 * ((values[0] < 5) == (values[1] % 3 > 0)) + 0.7 * dear))
    columns = {f"c{index}": column.astype(str) for index, column in enumerate(values)}
    columns |= {"time": pl.from_epoch(pl.Series(1_770_000_000 + 60 * np.arange(rows)), "s").dt.replace_time_zone("UTC")}
    columns |= {"page": np.arange(rows).astype(str), "ad": "a", "topic": topics.astype(str), "truth": truth}
    log = pl.DataFrame(columns | {"price": np.exp(2 * topics + dear), "click": 1 * (random.random(rows) < truth)})
    return log[6000:], clickwise.train(log[:6000], features=list(columns)[:12], numeric="price")


def test_categories_that_interact_are_learned_and_an_update_keeps_them(table):
    later, model = table
    clicks, ones = later["click"][1000:].cast(float).to_numpy(), np.ones(2000)
    best = measure(clicks, ones, later["truth"][1000:].to_numpy()).rig
    for each in (model, clickwise.update(model, later[:1000])):
        assert measure(clicks, ones, each.predict(later[1000:])).rig > 0.8 * best


def test_codes_and_relative_numbers_are_served_as_they_score_offline(table, tmp_path):
    later, model = table
    assert {"c0.code", "price.for_topic"} <= set(model.layout.names)
    assert any(len(part.sets) for part in model.stage.walk() if isinstance(part, Trees))
    model.save(tmp_path / "model")
    with Engine(tmp_path / "model") as engine:
        online = replay(engine, events_of(later[:100].drop("truth").with_columns(click_time="time")))
    np.testing.assert_allclose(online, model.predict(later[:100]), rtol=1e-5)


@pytest.mark.parametrize(("effect", "coded"), [(0, False), (0, True), (0.15, False), (0.15, True)])
def test_the_probe_finds_an_interaction_and_no_noise(effect, coded):
    random = np.random.default_rng(0)
    x = random.integers(100, size=(20_000, 6)).astype(np.int16)
    clicks = random.random(len(x)) < 0.2 + effect * (x[:, 1] > 50) * (x[:, 2] % 2 if coded else x[:, 2] > 30)
    labels, judged = np.column_stack([clicks, np.ones(len(x))]), random.random(len(x)) < 0.5
    logits = np.full(len(x), np.log(clicks.mean() / (1 - clicks.mean())))
    added = correction(x, np.arange(6) == 2 if coded else np.zeros(6, bool), labels, logits, judged)
    sureness = gain(labels[judged], logits[judged], logits[judged] + 0.05 * added)
    assert sureness > 10 if effect else sureness < 3


def test_where_trees_would_add_nothing_lightgbm_is_not_imported(early_log, monkeypatch):
    monkeypatch.setitem(sys.modules, "lightgbm", None)  # Importing it now fails.
    assert not any(isinstance(part, Trees) for part in clickwise.train(early_log).stage.walk())
