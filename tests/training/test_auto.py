import numpy as np
import polars as pl
import pytest

import clickwise
from clickwise.evaluation.metrics import measure
from clickwise.models.ensembles import Boost, Stack
from clickwise.models.network.stage import Network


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
    stage = clickwise.train(small_log).stage
    assert isinstance(stage, Network) and stage.shape.recurrent


def test_trees_are_added_where_the_network_misses_sharp_edges():
    log = numeric_log(lambda x, y: 0.05 + 0.5 * ((np.sin(23 * x) > 0) & (np.sin(17 * y) > 0)), 100_000)
    model, rig = trained(log, "auto")
    assert isinstance(model.stage, Boost) and rig > trained(log, "gru")[1] + 0.005


def test_on_noise_it_stays_close_to_the_click_rate():
    model, rig = trained(numeric_log(lambda x, y: 0.1, 8000), "auto")
    assert isinstance(model.stage, Stack) and rig == pytest.approx(0, abs=0.005)
