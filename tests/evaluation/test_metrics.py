import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import log_loss, roc_auc_score

from clickwise.evaluation.metrics import Metrics, measure, page_auc

# click, non-clicks, score, page: merged rows, weights and ties
ROWS = st.lists(
    st.tuples(
        st.sampled_from([0, 0, 1, 2.5]),
        st.sampled_from([0, 1, 3]),
        st.sampled_from([0, 0.1, 0.2, 0.7, 1]),
        st.integers(0, 3),
    ),
    min_size=1,
    max_size=25,
)


def auc_by_pairs(rows):
    pairs = [(a[0] * b[1], (a[2] > b[2]) + (a[2] == b[2]) / 2) for a in rows for b in rows]
    total = sum(weight for weight, _ in pairs)
    return sum(weight * won for weight, won in pairs) / total if total else None


@settings(derandomize=True, deadline=None, max_examples=150)
@given(ROWS)
def test_aucs_equal_a_count_of_pairs(rows):
    click, skips, p, page = np.array(rows, float).T
    assert measure(click, click + skips, p).auc == pytest.approx(auc_by_pairs(rows))
    pages = [[row for row in rows if row[3] == number] for number in range(4)]
    mixed = [(auc_by_pairs(on), sum(row[0] for row in on)) for on in pages if auc_by_pairs(on) is not None]
    expected = np.average([auc for auc, _ in mixed], weights=[clicks for _, clicks in mixed]) if mixed else None
    assert page_auc(click, click + skips, p, page) == pytest.approx(expected)


@pytest.mark.parametrize("decimals", [1, 12])
def test_figures_equal_scikit_learn(decimals):
    rng = np.random.default_rng(0)
    p = rng.uniform(0.06, 0.6, 5000).round(decimals)
    label, weight = rng.random(5000) < p, rng.uniform(0.5, 4, 5000)
    ours = measure(label * weight, weight, p)
    loss = log_loss(label, p, sample_weight=weight)
    rate = np.average(label, weights=weight)
    assert ours.auc == pytest.approx(roc_auc_score(label, p, sample_weight=weight))
    assert ours.log_loss == pytest.approx(loss)
    assert ours.rig == pytest.approx(1 - loss / log_loss(label, np.full(5000, rate), sample_weight=weight))
    assert ours.predicted_over_actual == pytest.approx(np.average(p, weights=weight) / rate)


def test_undefined_figures_are_none():
    ones, half = np.ones(2), np.full(2, 0.5)
    assert measure(0 * ones, ones, half) == Metrics(None, None, np.log(2), None, 2, 0)
    assert measure(ones, ones, half) == Metrics(None, None, np.log(2), 0.5, 2, 2)
    assert measure(ones, ones, half * np.nan) == Metrics(None, None, None, None, 0, 0)


def test_certain_misses_cost_a_finite_loss():
    assert measure(np.array([1, 0]), np.ones(2), np.array([0, 1], np.float32)).log_loss == pytest.approx(-np.log(1e-7))
