import json
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from scipy.special import logit

import clickwise
from clickwise.errors import UserError
from clickwise.studies import explain


@pytest.fixture(scope="module")
def gru(early_log):
    return clickwise.train(early_log, model="gru", config={"network": {"epochs": 4, "rate": 0.005}})


@pytest.fixture(scope="module")
def log(later_log):
    """Newest first, so that a row's place in the input is not its place in time."""
    return later_log.head(6_000).reverse()


def moves(explanation):
    return {cause.name: cause.log_odds for cause in explanation.causes}


def first_row(log, *conditions):
    return log.with_row_index().filter(*conditions)["index"][0]


@pytest.mark.parametrize("frozen", [False, True])
def test_it_explains_the_very_score_that_predict_gives(gru, log, frozen):
    pclick = gru.predict(log, frozen=frozen)
    for row in (0, first_row(log, pl.col("position") == "SB-2"), len(log) - 1):
        found = explain(gru, log, row, frozen=frozen)
        assert found.pclick == pclick[row] and found.fields["ad"] == log["ad"][row] and not found.in_sample
        assert logit(found.typical) + sum(moves(found).values()) == pytest.approx(logit(found.pclick), abs=1e-4)


@pytest.mark.parametrize("name", ["zhang-rnn", "gbdt2gru", "zhang-lr"])
def test_the_causes_leave_nothing_over(early_log, log, name):
    model = clickwise.train(early_log, model=name, config={"network": {"epochs": 2}, "trees": {"rounds": 5}})
    model.state["scorer"]["beliefs"].view(np.float64)[:] = 0  # A calibrator that changes nothing.
    found = explain(model, log, first_row(log, pl.col("position") == "SB-2", pl.col("user").is_not_null()))
    assert abs(moves(found).get("(calibrator)", 0)) < 1e-4
    assert found.causes[0].name == "(position)" and found.causes[0].log_odds < -1


@pytest.mark.parametrize(("dwell", "sign"), [(3.0, -1), (300.0, 1)])
def test_a_visit_shows_as_the_users_history_with_the_ad(gru, later_log, dwell, sign):
    visit = later_log.head(1).with_columns(user=pl.lit("new"), click=1, click_time="time", dwell=dwell)
    again = visit.with_columns(pl.col("time", "click_time") + timedelta(minutes=20), page=pl.lit("next"))
    found = explain(gru, pl.concat([visit, again]), 1)
    assert sign * moves(found)["user*ad"] > 0.1
    assert sign * (found.pclick - found.without_history) > 0
    assert list(found.by_pages) == [0, 1] and found.by_pages[1] == pytest.approx(found.pclick, rel=1e-4)
    assert found.by_pages[0] != found.by_pages[1] and "history with this ad" in str(found)


def test_an_anonymous_row_owes_nothing_to_a_state_but_may_to_the_ads_above(gru, log):
    top, low = (
        explain(gru, log, first_row(log, pl.col("user").is_null(), pl.col("position") == p)) for p in ("ML-1", "ML-2")
    )
    assert not {"(state)", "(ads above)", "(position)"} & set(moves(top)) and not top.by_pages
    assert "(ads above)" in moves(low) and "(state)" not in moves(low)


def test_the_lr_is_taken_apart(early_log, log):
    found = explain(clickwise.train(early_log, model="lr"), log, 0)
    assert {"lr.ad", "lr.query"} <= set(moves(found)) and not any(cause.is_history for cause in found.causes)
    assert found.without_history is None


def test_a_log_without_time_or_users_is_explained_too(early_log, later_log):
    early, later = (log.select("ad", "advertiser", "click").head(5_000) for log in (early_log, later_log))
    model = clickwise.train(early, model="nn", config={"network": {"epochs": 1}})
    assert explain(model, later, 4_000).pclick == model.predict(later)[4_000]


def test_the_command_prints_text_or_json(run, gru, early_log, tmp_path):
    gru.save(tmp_path / "model")
    early_log.head(50).with_columns(query=pl.lit("\x1b[2Jboots")).write_csv(tmp_path / "log.csv")
    arguments = "explain", tmp_path / "model", tmp_path / "log.csv", "--row"
    text, found = run(*arguments, 3), json.loads(run(*arguments, 3, "--json"))
    assert f"pClick is {found['pclick']:.4f}" in text and found["in_sample"] and "before the model's cut-off" in text
    assert "\\x1b[2Jboots" in text
    for row in (-1, 50):
        with pytest.raises(UserError, match="rows are 0 to 49"):
            run(*arguments, row)
