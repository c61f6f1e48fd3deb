"""Learned factors, found crosses and examination."""

from collections import defaultdict
from functools import partial

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import clickwise
from clickwise.features import bayesian_lr, factors
from clickwise.kernels.hashing import hash_ids
from clickwise.kernels.scalar import mix, uniforms
from clickwise.kernels.simd import LANES
from clickwise.schema.config import LogConfig
from clickwise.serving import Engine
from tests.features.folding import START, folded, happenings, random_log
from tests.serving.traffic import assert_same, events_of, replay


def tastes_log(rows, strength, seed=0):
    """Users and ads are each of two kinds, and like goes with like. No user or ad is better than another."""
    random = np.random.default_rng(seed)
    user, ad = random.integers(100, size=rows), random.integers(40, size=rows)
    match = np.where(user % 2 == ad % 2, 1, -1)
    time = pl.from_epoch(pl.Series(START + 20 * np.arange(rows))).dt.replace_time_zone("UTC")
    click = random.random(rows) < expit(strength * match - 1)
    log = pl.DataFrame({"time": time, "page": range(rows), "user": user, "ad": ad, "click": click})
    return log.with_columns(click_time=pl.when("click").then("time")), match


def first_vector(ad):
    with np.errstate(over="ignore"):
        start = 1 + int(mix.py_func(hash_ids(["factors.ad"])[0], hash_ids([str(ad)])[0])) % factors.STARTS
    return (uniforms(LANES * start + np.arange(LANES), 0) - 0.5) * factors.START_SIZE * 12**0.5


def test_factors_equal_a_plain_reference(monkeypatch):
    log, opinions = random_log(1000).drop("dwell", "position").with_columns(position=1), []
    start = bayesian_lr.BayesianLr.start

    def overhear(*arguments):
        bind = start(*arguments)

        def run(chunk, signals):
            bind(chunk, signals)()
            opinions.extend(signals[bayesian_lr.OPINIONS][chunk.steps["kind"] == bayesian_lr.LEARN])

        return lambda *given: partial(run, *given)

    monkeypatch.setattr(bayesian_lr.BayesianLr, "start", overhear)
    found = folded(log.drop("position"))[0]["factors.interaction"].to_list()
    evidence, information, slope, squares = (defaultdict(lambda: np.zeros(LANES)) for _ in range(4))
    precision = {"ad": factors.ITEM_PRECISION, "all": factors.VIEWER_PRECISION, "user": factors.VIEWER_PRECISION}
    expected, heard, learned = [], iter(opinions), 0
    for kind, row, _ in happenings(log):
        ids = ad, everyone, user = ("ad", row["ad"]), ("all", 0), ("user", row["user"])
        is_known = kind == "learn" or user in evidence
        first = {ad: first_vector(row["ad"]), everyone: 0, user: 0}
        variance = {i: 1 / (information[i] + precision[i[0]]) for i in ids[: 2 + is_known]}
        mean = {i: (evidence[i] + precision[i[0]] * first[i]) * variance[i] for i in variance}
        item, viewer = mean[ad], mean[everyone] + mean.get(user, 0)
        if kind == "score":
            expected.append(item @ viewer)
            continue
        opinion, learned = next(heard), learned + 1
        p = expit(opinion["logit"] + item @ viewer)
        spread = (variance[everyone] + variance[user]) @ (item**2 + variance[ad]) + variance[ad] @ viewer**2
        for i, other in zip(ids, (viewer, item, item), strict=True):
            slope[i[0]] += (row["click"] - p) * other * (mean[i] - first[i]) * precision[i[0]] * variance[i]
            share = other / (1 + p * (1 - p) * (opinion["variance"] + spread - variance[i] * other**2))
            evidence[i] += share * (row["click"] - p + p * (1 - p) * other * mean[i])
            information[i] += share * p * (1 - p) * other
        for part in precision if learned % factors.PRIOR_ROWS == 0 else ():
            squares[part] += slope[part] ** 2
            precision[part] *= np.exp(-factors.PRIOR_RATE * slope.pop(part) / (0.01 + squares[part]) ** 0.5)
    assert found == pytest.approx(expected, abs=0.001)
    assert np.abs(expected).max() > 0.02


def test_factors_learn_tastes_and_stay_quiet_without_them():
    log, match = tastes_log(40_000, 1.0)
    learned = folded(log)[0]["factors.interaction"].to_numpy()[-5000:]
    assert np.corrcoef(learned, match[-5000:])[0, 1] > 0.9
    assert folded(tastes_log(40_000, 0.0)[0])[0]["factors.interaction"][-5000:].std() < learned.std() / 10


def test_served_factors_equal_offline_ones_and_a_forgotten_user_has_none():
    log, match = tastes_log(30_400, 1.0)
    model, later = clickwise.train(log[:30_000], model="lr+gbdt"), log[30_000:]
    offline = model.predict(later)
    assert np.corrcoef(offline, match[30_000:])[0, 1] > 0.8
    with Engine(model) as engine:
        assert_same(replay(engine, events_of(later)), offline)
        engine.forget(7)
        assert len(engine.handler.online_model.stream.state()["features"]["Factors"]["users"]["entries"]) == 99


@pytest.mark.parametrize("impressions", [1, 50])
def test_only_the_fields_that_interact_are_crossed(impressions):
    random, rows = np.random.default_rng(0), 20_000
    values = random.integers(4, size=(5, rows))
    chance = expit(0.4 * values[0] - 0.3 * values[2] + (values[1] == values[3]) - 1.5)
    log = pl.DataFrame(dict(zip("abcde", values, strict=True)))
    log = log.with_columns(impressions=impressions, click=random.binomial(impressions, chance))
    features = folded(log, log_config=LogConfig(features=tuple("abcde")))[1].layout.features
    learner = next(feature for feature in features if feature.name == "bayesian_lr")
    crossed = [{side for side, _ in group.sides} for group in learner.groups if len(group.sides) == 2]
    assert crossed == [{"b", "d"}]


def test_examination_is_told_from_quality_where_good_ads_get_good_slots():
    random, pages, seen = np.random.default_rng(0), 30_000, np.array([1, 0.6, 0.3])
    quality, ads = random.uniform(0.05, 0.6, 100), random.integers(100, size=(pages, 3))
    ads = np.take_along_axis(ads, np.argsort(-quality[ads] + random.normal(0, 0.05, ads.shape)), axis=1)
    clicks, page = random.random(ads.shape) < quality[ads] * seen, np.repeat(np.arange(pages), 3)
    columns = {"ad": ads.ravel(), "position": np.tile([1, 2, 3], pages), "click": clicks.ravel()}
    log = pl.DataFrame({"time": START + 20 * page, "page": page} | columns)
    assert clicks[:, 2].mean() / clicks[:, 0].mean() < 0.15
    assert folded(log)[1].layout.examination == pytest.approx(seen, rel=0.06)
