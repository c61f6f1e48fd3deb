"""Thinning out non-clicks to a fifth raises the odds fivefold. Uncorrected that stays; corrected twice, it inverts."""

import numpy as np
import pytest
from scipy.special import expit

from clickwise.config import make_config
from clickwise.models.trees import Trees
from clickwise.state.storage import split_arrays
from clickwise.training.recipes import plan_of
from clickwise.training.trainer import Trainer
from clickwise.training.training_set import open_training_set

RATE = 0.2


def folded(log, rate):
    config = make_config({"negative_rate": rate, "network": {"epochs": 4, "rate": 0.005}, "trees": {"rounds": 40}})
    with open_training_set(log, config, None, None, "1GB") as training_set:
        return Trainer(config), *training_set.fold("standard")


@pytest.fixture(scope="module")
def thinned(small_log):
    return folded(small_log, RATE)


@pytest.mark.parametrize("name", ["gru", "gbdt", "gbdt2lr", "lr+gbdt", "nn+gbdt", "nn2gbdt", "gbdt2nn", "bag"])
def test_it_is_corrected_once_before_the_calibrator_could_hide_it(thinned, name):
    trainer, _, data = thinned
    fitted = trainer.fit(plan_of(name).recipe, data)
    assert expit(fitted.scores.logit[data.train]).sum() / data.labels[data.train, 0].sum() == pytest.approx(1, abs=0.1)
    if name in ("gbdt", "lr+gbdt"):
        assert any(len(part.values) for part in fitted.stage.walk() if isinstance(part, Trees))


def test_learners_lose_rows_and_counters_do_not(thinned, small_log):
    (trainer, cache, data), (other_trainer, other_cache, other_data) = thinned, folded(small_log, 1)
    assert np.array_equal(data.batch.x, other_data.batch.x)
    ours, theirs = (split_arrays([each.state])[1] for each in (cache, other_cache))
    assert ours and all(ours[name].tobytes() == theirs[name].tobytes() for name in theirs)
    clicks, impressions = data.thinned(data.negative_rate)[0].sum(axis=0)
    # All the clicks that the traffic guard leaves.
    assert clicks == data.labels.sum(axis=0)[0] == pytest.approx(small_log["click"].sum(), rel=0.02)
    assert (impressions - clicks) / (len(small_log) - clicks) == pytest.approx(RATE, rel=0.05)
    recipe = plan_of("gru").recipe
    assert not np.allclose(trainer.fit(recipe, data).scores.logit, other_trainer.fit(recipe, other_data).scores.logit)
