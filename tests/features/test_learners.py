from collections import defaultdict

import numpy as np
import polars as pl
import pytest
from scipy.special import expit, logit

from clickwise.features import bayesian_lr
from clickwise.schema.config import LogConfig
from tests.features.folding import START, folded, happenings, random_log

LOG = random_log().drop("dwell")


def features_of(row, position):
    return [("bias", 0), ("slot", position), ("user", row["user"]), ("ad", row["ad"])]


@pytest.mark.parametrize(("l1", "l2"), [(0, 0), (0.7, 2)])
def test_ftrl_equals_the_published_algorithm(l1, l2):
    """Algorithm 1 of McMahan et al. 2013."""
    z, n, rate, expected = defaultdict(float), defaultdict(float), 0.2, []

    def weight(i):
        return 0 if abs(z[i]) <= l1 else -(z[i] - np.sign(z[i]) * l1) / ((1 + n[i] ** 0.5) / rate + l2)

    for kind, row, priors in happenings(LOG):
        if kind == "score":
            expected.append(logit(priors[1]) + sum(map(weight, features_of(row, 1))))
            continue
        weights = {i: weight(i) for i in features_of(row, row["position"])}
        gradient = expit(logit(row["prior"]) + sum(weights.values())) - row["click"]
        for i, w in weights.items():
            z[i] += gradient - ((n[i] + gradient**2) ** 0.5 - n[i] ** 0.5) / rate * w
            n[i] += gradient**2
    found = folded(LOG, "linear", lr_rate=rate, lr_l1=l1, lr_l2=l2)[0]
    assert found["lr"].to_list() == pytest.approx(expected, abs=0.001)
    assert np.std(expected) > 0.3


@pytest.mark.parametrize("examination", [(), (1, 0.5, 0.3)])
def test_the_bayesian_lr_and_its_users_mean_equal_a_plain_reference(examination):
    """Examination multiplies the probability. Without it, each slot has a weight."""
    evidence, information, slope, squares = (defaultdict(float) for _ in range(4))
    precision, audience = defaultdict(lambda: bayesian_lr.FIRST_PRECISION), defaultdict(list)
    expected, learned = [], 0
    for kind, row, priors in happenings(LOG, examination):
        active = features_of(row, 1 if kind == "score" else row["position"])
        user, ad = active[2:]
        active = [i for i in active if not (examination and i[0] == "slot")]
        variance = {i: 1 / (information[i] + precision[i[0]]) for i in active}
        weight = {i: evidence[i] * variance[i] for i in active}
        if kind == "score":
            seen = np.array(audience[row["ad"]]).reshape(-1, 2)
            left = 0.5 ** ((row["now"] - seen[:, 0]) / (7 * 86_400))
            mean = left @ seen[:, 1] / (left.sum() + 2)
            expected.append((logit(priors[1]) + sum(weight.values()), weight[ad], mean))
            continue
        audience[row["ad"]].append((row["now"], weight[user]))
        seen = examination[row["position"] - 1] if examination else 1
        quality = expit(logit(row["prior"] / seen) + sum(weight.values()))
        p, rate = seen * quality, seen * quality * (1 - quality)
        residual, fisher = (row["click"] - p) * rate / (p * (1 - p)), rate**2 / (p * (1 - p))
        for i in active:
            slope[i[0]] += residual * weight[i] * precision[i[0]] * variance[i]
            damping = 1 + fisher * (sum(variance.values()) - variance[i])
            evidence[i] += (residual + fisher * weight[i]) / damping
            information[i] += fisher / damping
        learned += 1
        for group in list(slope) if learned % bayesian_lr.PRIOR_ROWS == 0 else ():
            squares[group] += slope[group] ** 2
            step = bayesian_lr.PRIOR_RATE * slope.pop(group) / (0.01 + squares[group]) ** 0.5
            precision[group] = np.clip(precision[group] * np.exp(-step), 1, 1000)
    found = folded(LOG, changes={"examination": examination})[0]
    found = found.select("bayesian_lr", "bayesian_lr.ad", "ad.user_weight").to_numpy()
    assert found == pytest.approx(np.array(expected), abs=0.002)
    assert precision["ad"] < precision["user"] / 2  # Ads differ in this log, and users do not.


@pytest.mark.parametrize(("feature_set", "learner"), [("linear", "lr"), ("standard", "bayesian_lr")])
def test_terms_carry_what_was_learned_to_new_queries_and_tags(feature_set, learner):
    random, rows = np.random.default_rng(0), 6000
    buying, new, matching = random.random((3, rows)) < 0.5
    log = pl.DataFrame(
        {
            "time": START + 60 * np.arange(rows),
            "query": [f"{'Buy' if buy else 'free'} word{row}" for row, buy in enumerate(buying)],
            "keyword": [f"word{row}" if same else f"other{row}" for row, same in enumerate(matching)],
            "tags": [["new" if is_new else "old", f"tag{row}"] for row, is_new in enumerate(new)],
            "click": random.random(rows) < expit(1.0 * buying + new + matching - 3),
        }
    )
    scores = folded(log, feature_set, LogConfig(multi=("tags",)))[0][learner].to_numpy()[-1000:]
    slopes = np.linalg.lstsq(np.column_stack([buying, new, matching, np.ones(rows)])[-1000:], scores)[0]
    assert slopes[:3] == pytest.approx([1, 1, 1], abs=0.3)


def test_a_users_queries_on_a_topic_are_followed_at_once():
    random, rows = np.random.default_rng(0), 3000
    buying = random.random(rows) < 0.5
    log = pl.DataFrame(
        {
            "time": START + 60 * np.arange(rows),
            "user": random.integers(30, size=rows),
            "topic": random.integers(3, size=rows),
            "query": np.where(buying, "buy", "free"),
            "click": random.random(rows) < 0.05 + 0.4 * buying,
        }
    )
    found = log.hstack(folded(log)[0].select("bayesian_lr.query", "user*topic.query_weight"))
    growth = 2 ** ((pl.col("time") - START) / (7 * 86_400))
    total, count = ((part.cum_sum() - part) / growth for part in (growth * pl.col("bayesian_lr.query"), growth))
    expected = found.select((total / (count + 2)).over("user", "topic")).to_series()
    assert found["user*topic.query_weight"].to_list() == pytest.approx(expected.to_list(), abs=0.002)
    assert expected.std() > 0.05
