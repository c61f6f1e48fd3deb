import polars as pl

from clickwise.evaluation.release import check
from clickwise.evaluation.scored import Scored


def test_a_better_or_equal_model_passes(make_scored):
    scored = make_scored()
    assert check(scored, "good", "poor") == []
    assert check(scored, "good", "good") == []


def test_a_worse_model_fails(make_scored):
    (reason,) = check(make_scored(), "poor", "good")
    assert "poor is worse than good" in reason


def test_miscalibration_must_pass_both_noise_and_tolerance(make_scored):
    def reasons(users, ratio, **options):
        scored = make_scored(users=users)
        good = scored.scores["good"]
        scored.scores["new"] = good * ratio * scored.column("click").sum() / good.sum()
        return check(scored, "new", "poor", **options)

    (reason,) = reasons(8000, 1.08)
    assert "miscalibrated" in reason
    assert reasons(8000, 1.04) == []
    assert len(reasons(8000, 1.04, tolerance=0.02)) == 1
    assert reasons(60, 1.08) == []


def test_rows_that_prove_nothing_do_not_pass(make_scored):
    scored = make_scored()
    (reason,) = check(Scored(scored.rows.with_columns(click=pl.lit(0.0)), scored.scores), "good", "poor")
    assert "too few" in reason
