"""The choice of a rate and a penalty for Zhang's models."""

import math
from dataclasses import replace

import numpy as np
import pytest

import clickwise
from clickwise.api.update import PACE
from clickwise.config import make_config
from clickwise.errors import UserError
from clickwise.studies import compare
from clickwise.training import trainer
from clickwise.training.examples import losses
from clickwise.training.grid_search import GRID, MIN_SAVING, Trial, chosen_for, walk
from clickwise.training.recipes import MODELS, network_settings
from clickwise.training.resume import Checkpoints, ResumingTrainer
from clickwise.training.sampling import whole
from clickwise.training.sgd import TRACKS
from clickwise.training.training_set import open_training_set

START = {"rate": 0.03, "l2": 0.003}
RNN = MODELS["zhang-rnn"].recipe


@pytest.fixture(scope="module")
def data(early_log):
    with open_training_set(early_log, make_config(), None, None, "1GB") as training_set:
        return training_set.fold("zhang")[1]


@pytest.fixture
def fits(monkeypatch):
    """The rate and the penalty of each network that is fitted."""
    found, fit_network = [], trainer.fit_network

    def noting(data, shape, config, *rest, **options):
        found.append({name: getattr(config, name) for name in GRID})
        return fit_network(data, shape, config, *rest, **options)

    monkeypatch.setattr(trainer, "fit_network", noting)
    return found


def fitted(data, **network):
    return trainer.Trainer(make_config({"network": network})).fit(RNN, data)


@pytest.mark.parametrize("goal", [START, {"rate": 0.5, "l2": 1e-6}, {"rate": 0.002, "l2": 0.03}])
@pytest.mark.parametrize("overflows", [False, True])
def test_the_walk_finds_the_bottom_of_a_bowl_and_tries_nothing_twice(goal, overflows):
    tried = []

    def attempt(choice):
        tried.append(tuple(choice.values()))
        loss = 100 * sum(math.log(choice[name] / goal[name]) ** 2 for name in goal)
        return Trial(choice, math.inf if overflows and choice["rate"] > goal["rate"] else loss)

    assert walk(attempt, START).choice == goal
    assert len(set(tried)) == len(tried) < 20


def test_the_walk_does_not_follow_savings_that_are_too_small():
    assert walk(lambda choice: Trial(choice, MIN_SAVING * choice["rate"]), START).choice == START


def test_the_choice_is_the_best_tried_and_stating_it_gives_the_same_network(data, fits):
    searched = fitted(data)
    choice, tried = chosen_for(searched.stage), list(fits)
    assert choice in tried and len(tried) >= 5
    assert np.array_equal(fitted(data, **choice).scores.logit, searched.scores.logit)
    assert len(fits) == len(tried) + 1
    least, *others = (
        losses(data.labels, fitted(data, **each).scores.logit)[data.validation].sum() for each in (choice, *tried)
    )
    assert least <= min(others) + MIN_SAVING and least < max(others) - MIN_SAVING


@pytest.mark.parametrize(("stated", "free"), [("rate", "l2"), ("l2", "rate")])
def test_a_stated_setting_is_not_searched(data, fits, stated, free):
    assert list(chosen_for(fitted(data, **{stated: 0.007}).stage)) == [free]
    assert {fit[stated] for fit in fits} == {0.007}


def test_an_overflow_at_every_point_is_an_error(data):
    with pytest.raises(UserError, match="overflowed"):
        fitted(data, l2=1e30)


def test_the_final_fit_starts_afresh_with_the_choice_even_after_resuming(data, fits, tmp_path):
    choice = chosen_for(
        ResumingTrainer(make_config(), {}, lambda stage: Checkpoints(tmp_path).add(*stage)).fit(RNN, data).stage
    )
    fits.clear()
    resumed = ResumingTrainer(make_config(), Checkpoints(tmp_path).stages, id)
    final = resumed.fit(RNN, whole(data), resumed.fit(RNN, data).stage)
    assert fits == [choice] and chosen_for(final.stage) == choice
    assert np.array_equal(final.scores.logit, fitted(whole(data), **choice).scores.logit)


def test_the_choice_is_reported_and_saved_and_an_update_keeps_it(early_log, later_log, fits, tmp_path):
    model = clickwise.train(early_log, model="zhang-lr", output=tmp_path / "model")
    choice = chosen_for(model.stage)
    assert choice != fits[0] and choice == fits[-1]
    assert f"For zhang-lr, the validation rows chose rate = {choice['rate']:g} and l2" in model.report.html()
    fits.clear()
    updated = clickwise.update(clickwise.load(tmp_path / "model"), later_log)
    assert fits == [choice] and chosen_for(updated.stage) == choice


def test_an_update_makes_one_pass_unless_the_epochs_are_stated(data):
    def updated(**network):
        fitter = trainer.Trainer(make_config({"network": START | network}))
        return fitter.fit(RNN, replace(whole(data), pace=PACE), earlier).scores.logit

    earlier = fitted(data, **START).stage
    assert np.array_equal(updated(), updated(epochs=1)) and not np.array_equal(updated(), updated(epochs=3))


def test_a_study_searches_once(early_log, data, fits):
    choice, searched = chosen_for(fitted(data).stage), len(fits)
    report = compare(early_log, models="zhang-rnn", studies="layers")
    assert fits[2 * searched :] == [choice] * 3  # Two more depths, and another seed.
    assert "For zhang-rnn, the validation rows chose" in report.html()


def test_other_networks_are_fitted_once(data, fits):
    assert chosen_for(trainer.Trainer(make_config()).fit(MODELS["dnn"].recipe, data).stage) == {}
    assert len(fits) == 1


def test_dense_weights_step_by_the_mean_of_the_tracks_and_ids_by_the_whole_rate(data):
    def by_sum_and_by_mean(data):
        ours = fitted(data, rate=0.01 * TRACKS, l2=0.001).stage
        settings = network_settings(RNN, make_config({"network": {"rate": 0.01, "l2": 0.001}}).network)
        return trainer.fit_network(data, ours.shape, settings, 0, None, False).flat, ours.flat

    summed, ours = by_sum_and_by_mean(replace(data, batch=data.batch._replace(tokens=np.zeros_like(data.batch.tokens))))
    assert np.array_equal(ours.weights, summed.weights)
    summed, ours = by_sum_and_by_mean(data)
    assert np.abs(ours.embeddings).sum() > 4 * np.abs(summed.embeddings).sum()
