import logging

import msgspec
import numpy as np
import polars as pl
import pytest

import clickwise
from clickwise.config import make_config
from clickwise.models.network.stage import Network
from clickwise.training.examples import losses
from clickwise.training.recipes import Lr, Net, network_settings
from clickwise.training.trainer import Trainer
from clickwise.training.training_set import open_training_set


def figures(model, log):
    return model.evaluate(log).metrics["models"][model.name]


def test_the_default_beats_the_lr_on_the_next_week_and_is_calibrated(model, early_log, later_log):
    ours = figures(model, later_log)
    assert ours["rig"] > figures(clickwise.train(early_log, model="lr"), later_log)["rig"] + 0.01
    assert ours["predicted_over_actual"] == pytest.approx(1, abs=0.04)


@pytest.mark.parametrize(
    ("early", "later", "config", "rig"),
    [
        ("search_week1.parquet", "search_week2.parquet", None, 0.191),
        ("kuairand_early.csv.gz", "kuairand_late.csv.gz", "examples/kuairand.toml", 0.148),
    ],
)
def test_accuracy_on_the_public_logs(shared_data, request, early, later, config, rig):
    model = clickwise.train(shared_data / early, config=config and request.config.rootpath / config)
    found = figures(model, shared_data / later)
    assert found["rig"] > rig and found["predicted_over_actual"] == pytest.approx(1, abs=0.01)


def test_tables_of_any_library_give_the_same_scores(model, later_log):
    log = later_log[:2000]
    assert all((model.predict(table) == model.predict(log)).all() for table in (log.to_pandas(), log.to_arrow()))


def test_unseen_ids_missing_values_and_repeated_ads_score_finitely(model, later_log):
    log, names = later_log[:300], ["user", "ad", "query", "title", "topic", "device"]
    unseen = log.with_columns(pl.col(names) + " new", position=pl.lit("SB-99"))
    missing = log.with_columns(pl.lit(None, pl.String).alias(name) for name in (*names, "position", "page"))
    for odd in (unseen, missing, pl.concat([log, log]), log[:1]):
        scores = model.predict(odd)
        assert len(scores) == len(odd) and ((scores > 0) & (scores < 1)).all()


def test_without_users_the_network_has_no_cell_and_train_says_so(early_log, caplog):
    caplog.set_level(logging.INFO, "clickwise")
    model = clickwise.train(early_log.drop("user"), model="gru")
    assert isinstance(model.stage, Network) and not model.stage.shape.recurrent
    assert "no recurrent cell" in caplog.text


def test_clicks_alone_give_their_rate():
    clicks = pl.DataFrame({"click": np.random.default_rng(0).random(6000) < 0.2})
    assert clickwise.train(clicks[:4000]).predict(clicks[4000:]) == pytest.approx([0.2] * 2000, abs=0.04)


def test_a_client_that_sends_no_dwell_is_still_calibrated(model, later_log):
    with_dwell, without = (model.predict(log).mean() for log in (later_log, later_log.drop("dwell")))
    assert without == pytest.approx(with_dwell, rel=0.03)


def test_the_saved_state_belongs_to_the_final_weights(early_log):
    model = clickwise.train(early_log, model="gru")
    with open_training_set(early_log, model.config, None, None, "1GB") as training_set:
        network = model.stage.fresh()
        for chunk in training_set.fold("standard")[0]:
            network.score(chunk.folded.batch, True)
    saved, again = model.state["scorer"]["networks"][0], network.states.state(model.start().fold.timeline.now)
    by_key = [state["payload"][np.argsort(state["entries"]["key"])] for state in (saved, again)]
    assert len(by_key[0]) > 500 and (by_key[0] == by_key[1]).all()


def test_a_later_stage_sees_scores_as_poor_as_unseen_rows_get(early_log):
    config = make_config({"network": {"epochs": 60, "l2": 0, "dense": [128]}})
    with open_training_set(early_log[:8000], config, None, None, "1GB") as training_set:
        data, trainer = training_set.fold("standard")[1], Trainer(config)
    own, out_of_fold = trainer.fit(Net("none"), data).scores, trainer.out_of_fold_scores(Net("none"), data, None, False)
    online = trainer.fit(Lr(), data).scores  # It scores each row before it learns it.
    in_sample, given, unseen = (
        losses(data.labels, each.logit)[data.train].mean() for each in (own, out_of_fold, online)
    )
    assert in_sample < 0.8 * unseen and given > unseen


def test_a_stated_setting_wins_over_a_preset_even_where_it_is_our_default():
    stated = make_config({"network": {"hidden": 32}})
    reloaded = msgspec.convert(msgspec.to_builtins(stated), type(stated))
    settings = network_settings(Net("rnn", "zhang"), reloaded.network)
    assert (settings.hidden, settings.unfold) == (32, 3)
