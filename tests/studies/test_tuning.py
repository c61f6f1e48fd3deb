import sys

import numpy as np
import optuna
import polars as pl
import pytest

from clickwise.config import make_config
from clickwise.errors import UserError
from clickwise.studies import tune, tuning
from clickwise.studies.space import suggest
from clickwise.training.recipes import plan_of
from clickwise.training.training_set import open_training_set

# Far too timid a network, which any trial should beat.
POOR = {"model": "zhang-nn", "network": {"epochs": 1, "l2": 10.0}}


@pytest.fixture(scope="module")
def data(early_log):
    with open_training_set(early_log, make_config(), None, None, "1GB") as training_set:
        return training_set.fold("zhang")[1]


def test_it_mends_poor_settings_and_writes_what_it_measured(early_log, tmp_path):
    ads = early_log.select("ad", domain="advertiser").unique("ad")
    ads.write_csv(tmp_path / "ads.csv")
    log = {"tables": [{"path": str(tmp_path / "ads.csv"), "key": "ad"}], "columns": {"user": "visitor"}}
    found = tune(early_log.rename({"user": "visitor"}), config=POOR | {"log": log}, trials=3)
    assert found.trials == 3 and found.gain.low > 0 and found.config.network.l2 < 1
    found.write(tmp_path / "tuned.toml")
    assert make_config(tmp_path / "tuned.toml") == found.config


def test_the_held_out_rows_never_steer_the_search_and_can_overrule_it(early_log):
    late = pl.int_range(pl.len()) > 0.9 * len(early_log)
    log = early_log.drop("dwell", "click_time")
    found = tune(log, config=POOR, trials=2)
    overruled = tune(
        log.with_columns(click=pl.when(late).then(1 - pl.col("click")).otherwise("click")), config=POOR, trials=2
    )
    assert found.best and overruled.best == found.best
    assert overruled.gain.value < 0 and overruled.config == make_config(POOR) and "unchanged" in overruled.verdict


def test_folds_learn_from_the_past_alone(data):
    pages, folds = data.batch.context["page"], tuning.time_folds(data)
    for fold in folds:
        assert pages[fold.train].max() < pages[fold.validation].min()
        assert not (fold.validation & ~data.train & ~data.validation).any()
    assert np.sum([fold.validation for fold in folds], axis=0).max() == 1


@pytest.mark.parametrize(
    ("name", "network", "trees"),
    [
        ("auto", {"dense", "hidden", "unfold"}, True),
        ("gbdt2nn", {"dense"}, True),
        ("zhang-rnn", {"hidden", "unfold"}, False),
        ("zhang-lr", set(), False),
        ("rnn-bag", {"dense", "hidden", "unfold"}, False),
    ],
)
def test_only_settings_that_the_model_uses_are_searched(data, name, network, trees):
    changes = suggest(optuna.create_study().ask(), plan_of(name).recipe, make_config(), data)
    assert set(changes["network"]) == {"l2", "epochs", "rate"} | network and ("trees" in changes) == trees
    make_config(changes)


def test_it_stops_when_the_time_is_spent(early_log, monkeypatch):
    class Clock:
        """Each fit takes a minute."""

        now = 0

        def monotonic(self):
            return self.now

    def timed_loss(*arguments, loss=tuning._loss):
        clock.now += 60
        return loss(*arguments)

    monkeypatch.setattr(tuning, "time", clock := Clock())
    monkeypatch.setattr(tuning, "_loss", timed_loss)
    assert tune(early_log, config=POOR, minutes=10).trials == 2 and clock.now == 600
    assert tune(early_log, config=POOR, minutes=2).verdict.startswith("The budget in minutes ran out")


def test_the_command_writes_a_config_once(run, log_file, tmp_path):
    arguments = "tune", log_file, "-o", tmp_path / "tuned.toml", "--model", "zhang-lr", "--trials", 1
    assert "--config" in run(*arguments) and make_config(tmp_path / "tuned.toml").model == "zhang-lr"
    with pytest.raises(UserError, match="exists"):
        run(*arguments)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "lr"}, "nothing to tune"),
        ({"minutes": 0}, "over 0 minutes"),
        ({"minutes": float("nan")}, "over 0 minutes"),
        ({"trials": 0}, "at least 1 trial"),
        ({}, "too few"),
    ],
)
def test_what_cannot_be_tuned_is_refused(options, message):
    with pytest.raises(UserError, match=message):
        tune(pl.DataFrame({"ad": list("abcabc"), "click": [0, 1, 0, 0, 0, 1]}), **options)


def test_without_optuna_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(UserError, match=r"clickwise\[tune\]"):
        tune("missing.parquet")
