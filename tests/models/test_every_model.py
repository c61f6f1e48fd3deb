"""What every model must do. A name added to MODELS is tested here."""

import numpy as np
import polars as pl
import pytest

import clickwise
from clickwise.models.trees import Trees
from clickwise.serving import Engine
from clickwise.training.recipes import MODELS
from tests.serving.traffic import events_of, replay, whole_pages

# Few and bold steps, to be quick. Few rows may fill a leaf, so that there are trees to test.
QUICK = {"network": {"epochs": 2}, "trees": {"rounds": 8, "min_rows": 20, "rate": 0.15}}
TRAINING_ROWS = 12_000


@pytest.fixture(scope="module")
def logs(small_log):
    early = whole_pages(small_log, TRAINING_ROWS)
    return early, whole_pages(small_log, 150, len(early)), whole_pages(small_log, 3_000, len(early))


@pytest.fixture(scope="module", params=MODELS)
def trained(request, logs):
    return clickwise.train(logs[0], model=request.param, config=QUICK)


@pytest.fixture(scope="module")
def saved(trained, tmp_path_factory):
    trained.save(path := tmp_path_factory.mktemp("every") / "model")
    return path


def test_it_learns(trained):
    figures = trained.report.metrics["models"][trained.name]
    assert figures["rig"] > 0.05
    assert 0.7 < figures["predicted_over_actual"] < 1.4
    grown = [len(part.values) for part in trained.stage.walk() if isinstance(part, Trees)]
    if trained.name in ("gbdt", "gbdt2lr") or "2gbdt" in trained.name:  # Boosting may rightly keep no tree.
        assert all(grown) and grown


def test_it_reloads_with_the_same_scores(trained, saved, logs):
    pclick = trained.predict(logs[2])
    assert np.array_equal(clickwise.load(saved).predict(logs[2]), pclick)
    assert 0 < pclick.min() < pclick.max() < 1


def test_it_serves_the_offline_scores(trained, saved, logs):
    with Engine(saved) as engine:
        online = replay(engine, events_of(logs[1]))
    np.testing.assert_allclose(online, trained.predict(logs[1]), rtol=1e-5)


def test_no_row_sees_its_own_click_or_a_later_one(trained, logs):
    log = logs[1]
    late = pl.col("time") >= log["time"][len(log) // 2]
    flipped = log.drop("click_time", "dwell").with_columns(
        click=pl.when(late).then(1 - pl.col("click")).otherwise("click")
    )
    before, after = trained.predict(log.drop("click_time", "dwell")), trained.predict(flipped)
    unaffected = (log["time"] <= log["time"][len(log) // 2]).to_numpy()
    assert np.array_equal(before[unaffected], after[unaffected])
    assert not np.array_equal(before, after)
