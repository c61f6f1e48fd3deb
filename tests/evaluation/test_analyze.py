from datetime import UTC, datetime
from functools import cache

import polars as pl
import pytest

from clickwise.errors import UserError
from clickwise.evaluation.analyze import analyze
from clickwise.io.reader import open_log
from clickwise.schema.config import LogConfig
from clickwise.simulate import Scenario, simulate

OFF = {"dwell_effect": 0, "quick_back_effect": 0, "topic_effect": 0}


@cache
def simulated(**settings):
    log = simulate(Scenario(end=datetime(2026, 3, 1, 7, tzinfo=UTC), **settings))
    return log.select("time", "page", "user", "topic", "ad", "position", "randomized", "click", "dwell")


def analysed(frame, **options):
    return analyze(open_log(frame, LogConfig()), **options)


def outcomes(report):
    return {name: effect["outcome"] for name, effect in report.metrics["effects"].items()}


@pytest.mark.parametrize("seed", range(2))
def test_finds_the_planted_effects(seed, tmp_path):
    report = analysed(simulated(seed=seed))
    assert report.verdict.startswith("Order matters")
    quotients = {name: effect["contrast"]["quotient"] for name, effect in report.metrics["effects"].items()}
    assert quotients["dwell"]["low"] > 1 > quotients["quick_back"]["high"]
    assert quotients["topic"]["low"] > 1
    report.write(tmp_path)
    assert (tmp_path / "report.html").read_text(encoding="utf-8").count("<figure") == 4


@pytest.mark.parametrize(("seed", "drift"), [(0, 0), (1, 0), (2, 0.05), (3, -0.05)])
def test_finds_none_when_they_are_off(seed, drift):
    report = analysed(simulated(seed=seed, drift=drift, **OFF))
    assert set(outcomes(report).values()) == {"no effect found"}
    assert report.verdict.startswith("There is no sign")


def test_keen_users_alone_would_fool_a_plain_comparison():
    log = simulated(seed=0, drift=0, **OFF)
    keen = pl.col("click").mean().over("user") > 0.06
    # Keen users stay long, and the rest come back at once.
    report = analysed(log.with_columns(pl.col("dwell") * pl.when(keen).then(5).otherwise(0.3)))
    assert report.metrics["effects"]["dwell"]["contrast"]["forwards"] > 1.5
    assert outcomes(report)["dwell"] == "no effect found"


def test_topic_interest_is_not_taken_for_a_dwell_effect():
    found = outcomes(analysed(simulated(dwell_effect=0, quick_back_effect=0)))
    assert found == {"dwell": "no effect found", "quick_back": "no effect found", "topic": "an effect"}


@pytest.mark.parametrize(
    ("dropped", "off"),
    [
        (["dwell"], {"dwell", "quick_back"}),
        (["time", "page"], {"quick_back"}),
        (["topic", "position"], {"topic"}),
        (["user"], {"dwell", "quick_back", "topic"}),
    ],
)
def test_a_missing_column_switches_figures_off(dropped, off, tmp_path):
    report = analysed(simulated(users=300).drop(dropped))
    assert {name for name, outcome in outcomes(report).items() if outcome == "not measured"} == off
    report.write(tmp_path)
    assert f"the log has no {dropped[0]} column" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "change",
    [
        lambda log: log.head(20),
        lambda log: log.with_columns(click=0),
        lambda log: log.with_columns(user=pl.lit(None, pl.String)),
        lambda log: log.with_columns(impressions=3),
        lambda log: log.select("click"),
    ],
)
def test_a_log_that_cannot_tell_says_so(change, tmp_path):
    report = analysed(change(simulated(users=300)))
    report.write(tmp_path)
    assert report.verdict == "This log cannot show whether order matters."


def test_a_large_log_is_cut_to_whole_users():
    log = simulated(seed=0)
    report = analysed(log, most_rows=150_000)
    assert report.metrics["rows"] == pytest.approx(150_000, rel=0.06)
    assert report.metrics["rows_in_log"] == log.height
    assert report.metrics == analysed(log, most_rows=150_000).metrics
    assert report.verdict.startswith("Order matters")


def test_a_log_without_clicks_is_refused():
    with pytest.raises(UserError, match="click"):
        analysed(simulated(users=300).drop("click", "dwell"))
