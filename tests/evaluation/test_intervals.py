import numpy as np
import polars as pl
import pytest

from clickwise.evaluation.intervals import paired_gain, predicted_over_actual
from clickwise.evaluation.metrics import measure
from clickwise.evaluation.resampling import Estimate
from clickwise.evaluation.scored import Scored


def width(estimate):
    return estimate.high - estimate.low


def test_intervals_equal_a_plain_bootstrap_of_users(make_scored):
    scored = make_scored(users=800)
    click, user, rng = scored.column("click"), scored.column("user") - 1, np.random.default_rng(1)

    def figures(weight):
        good, poor = (measure(click * weight, weight, scores) for scores in scored.scores.values())
        return good.rig - poor.rig, good.auc - poor.auc, good.predicted_over_actual

    draws = np.array([figures(rng.multinomial(800, [1 / 800] * 800)[user]) for _ in range(400)])
    gain = paired_gain(scored, "good", "poor")
    estimates = gain.rig, gain.auc, predicted_over_actual(scored, "good")
    for estimate, value, drawn in zip(estimates, figures(np.ones(len(click))), draws.T, strict=True):
        assert estimate.value == pytest.approx(value)
        assert (estimate.low, estimate.high) == pytest.approx(np.quantile(drawn, [0.025, 0.975]), abs=0.6 * drawn.std())
    assert gain == paired_gain(scored, "good", "poor") != paired_gain(scored, "good", "poor", seed=1)


def test_repeating_users_rows_adds_no_confidence(make_scored):
    once = make_scored()
    rows = pl.concat([once.rows.with_columns(pl.col("page") + 10**6 * copy) for copy in range(4)])
    scores = {name: np.tile(values, 4) for name, values in once.scores.items()}
    alone = width(paired_gain(once, "good", "poor").rig)
    assert width(paired_gain(Scored(rows, scores), "good", "poor").rig) == pytest.approx(alone)
    anonymous = Scored(rows.with_columns(user=pl.lit(0, pl.UInt64)), scores)
    assert 0.3 * alone < width(paired_gain(anonymous, "good", "poor").rig) < 0.6 * alone


def test_gain_uses_only_rows_that_both_scored(make_scored):
    full = make_scored()
    kept = full.flag("top")
    gaps = Scored(full.rows, full.scores | {"poor": np.where(kept, full.scores["poor"], np.nan)})
    cut = Scored(full.rows.filter(kept), {name: scores[kept] for name, scores in full.scores.items()})
    for pair in (("good", "poor"), ("poor", "good")):
        assert paired_gain(gaps, *pair) == paired_gain(cut, *pair)


def test_too_little_data_gives_no_interval(make_scored):
    few = make_scored(users=3, pages_each=100)
    gain = paired_gain(few, "good", "poor").rig
    assert gain.value is not None and gain.low is None
    assert paired_gain(Scored(few.rows.with_columns(click=0.0), few.scores), "good", "poor").rig == Estimate()
