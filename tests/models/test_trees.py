import lightgbm
import numpy as np
import pytest

from clickwise.models.config import TreeConfig
from clickwise.models.stage import unpack
from clickwise.training.gbdt import flatten, parameters

COLUMNS = np.array([1, 4, 5, 9, 15])


def grown(leaves, rounds):
    random = np.random.default_rng(0)
    x = (random.normal(size=(5000, 16)) * np.geomspace(1, 9000, 16)).astype(np.int16)
    y = random.random(len(x)) < 0.2 + 0.3 * (x[:, 1] > 0) * (x[:, 15] < -99) + 0.2 * np.cos(x[:, 9] / 200)
    settings = parameters(TreeConfig(leaves=leaves, min_rows=20), 0)
    booster = lightgbm.train(settings, lightgbm.Dataset(x[:, COLUMNS].astype("f4"), y), rounds)
    x[:2] = [[-32000], [32000]]
    return booster, flatten(booster, COLUMNS), x


@pytest.mark.parametrize(("leaves", "rounds"), [(2, 1), (15, 7), (63, 60), (400, 3)])
def test_scores_equal_lightgbms(leaves, rounds):
    booster, trees, x = grown(leaves, rounds)
    expected = booster.predict(x[:, COLUMNS].astype("f4"), raw_score=True)
    assert trees.sums(x) == pytest.approx(expected, abs=1e-5)
    for rows in (0, 1, 20, 33):
        assert (trees.sums(x[:rows]) == trees.sums(x)[:rows]).all()


def test_splits_on_sets_of_codes_equal_lightgbms_and_survive_packing():
    random = np.random.default_rng(0)
    x = random.integers(0, 200, (20_000, 16)).astype(np.int16)
    x[:, 4] %= 3
    y = random.random(len(x)) < 0.1 + 0.5 * (x[:, 1] % 3 == x[:, 4]) * (x[:, 9] > 50) + 0.2 * (x[:, 15] % 2)
    rows = lightgbm.Dataset(x[:, COLUMNS].astype("f4"), y, categorical_feature=[0, 1, 4])
    booster = lightgbm.train(parameters(TreeConfig(), 0), rows, 11)
    trees, x[:2] = unpack(flatten(booster, COLUMNS).pack()), [[0], [255]]
    assert len(trees.sets) > 40
    assert trees.sums(x) == pytest.approx(booster.predict(x[:, COLUMNS].astype("f4"), raw_score=True), abs=1e-5)


def test_rows_share_a_leaf_just_where_they_do_in_lightgbm():
    booster, trees, x = grown(15, 6)
    theirs = booster.predict(x[:, COLUMNS].astype("f4"), pred_leaf=True)
    for ours, other in zip(trees.leaves(x).T, theirs.T, strict=True):
        assert len(set(zip(ours, other, strict=True))) == len(set(ours)) == len(set(other)) == 15
