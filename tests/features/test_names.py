"""An id or a column may have the same name as something else."""

import numpy as np
import polars as pl
import pytest

import clickwise
from clickwise.serving import Engine
from tests.features.folding import random_log


@pytest.mark.parametrize(("name", "crosses"), [("gbdt", []), ("gbdt", [["user", "ad"]]), ("bing-nn", []), ("gru", [])])
def test_deleting_a_user_leaves_the_ad_with_the_same_id(name, crosses):
    log = random_log(3000).with_columns(time=pl.int_range(pl.len()) * 60 + 1_770_000_000)
    settings = {"features": {"crosses": crosses}, "network": {"sequence": "advertiser"}}
    model = clickwise.train(log.with_columns(advertiser="ad"), model=name, config=settings)
    asked = {"time": "2026-02-04T06:00:00Z", "ads": [{"ad": 1, "advertiser": 1}]}
    with Engine(model) as engine:
        before = [engine.predict(asked | {"user": user}) for user in (2, 1)]
        engine.forget(1)
        assert engine.predict(asked | {"user": 2}) == before[0]
        assert engine.predict(asked | {"user": 1}) == engine.predict(asked | {"user": "new"}) != before[1]


@pytest.mark.parametrize("name", ["lr", "effects", "bayesian_lr"])
def test_trees_use_a_number_with_the_name_of_a_learner(name):
    random = np.random.default_rng(0)
    values = random.random(4000)
    log = pl.DataFrame({name: values, "click": random.random(4000) < 0.6 * values})
    low, high = clickwise.train(log, model="gbdt", numeric=[name]).predict(pl.DataFrame({name: [0.05, 0.95]}))
    assert high > 4 * low
