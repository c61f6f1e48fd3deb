"""A report's words point at the right thing, and claim no more than its figures show."""

import json

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

import clickwise
from clickwise.cli import app
from clickwise.evaluation.drawing import draw
from clickwise.evaluation.report import build_report
from clickwise.evaluation.scored import Scored
from clickwise.schema.roles import DAY

DAY_NUMBER = pl.col("time") // DAY


def report_of(rows, **scores):
    return build_report(Scored(rows, scores), title="", baseline=[None, *scores][-1] if len(scores) > 1 else None)


def section(report, title):
    return next(each for each in report.sections if each.title == title)


def without_clicks(rows, where):
    return rows.with_columns(click=pl.when(where).then(0).otherwise("click"))


def test_a_dead_day_among_many_is_named_and_the_line_breaks_there(make_scored):
    scored = make_scored(pages_each=10)
    rows = without_clicks(scored.rows.with_columns(pl.col("time") * 22), DAY_NUMBER == 41)
    report = report_of(rows, good=scored.scores["good"])
    assert "far off for day 1970-02-11 (" in report.verdict and "none came" in report.verdict
    days = section(report, "Days").tables[0].rows
    assert len(days) == 66 and days[41][0] == "1970-02-11" and days[41][-2:] == ["no clicks", "off"]
    drawing = draw(section(report, "Calibration").charts[1])
    assert drawing.crosses == ["no clicks"]
    assert sum(attributes.get("class") == "path" for _, attributes, _ in drawing.panels[0].shapes) == 65 - 2


@pytest.mark.parametrize("clicks_left", [0, 1])
@pytest.mark.parametrize(
    ("where", "name"), [(pl.col("placement") == "p17", "placement p17"), (pl.col("position") == 2, "position ML-2")]
)
def test_the_worst_slice_comes_first_even_if_the_whole_model_is_off(make_scored, where, name, clicks_left):
    scored = make_scored()
    rows = scored.rows.with_columns(placement=pl.format("p{}", pl.col("page") % 20))
    rows = without_clicks(rows, where & (pl.col("click").cum_sum().over(where) > clicks_left))
    report = report_of(rows, good=1.2 * scored.scores["good"])
    assert "too many clicks" in report.verdict and f"far off for {name} (" in report.verdict
    assert any(f"Worst first: {name} (" in finding for finding in report.findings)


def test_a_sound_model_has_no_slice_in_its_headline(make_scored):
    for seed in range(10):
        scored = make_scored(users=400, seed=seed)
        rows = scored.rows.with_columns(pl.col("time") * 22)
        assert "far off" not in report_of(rows, good=scored.scores["good"]).verdict


def test_calibration_is_claimed_as_far_as_its_interval_goes(make_scored):
    def levelled(users):
        scored = make_scored(users=users)
        good = scored.scores["good"]
        report = report_of(scored.rows, good=good * scored.column("click").sum() / good.sum())
        return report.verdict, report.metrics["models"]["good"]["calibration"]

    verdict, ratio = levelled(300)
    assert "within" not in verdict and f"({ratio['low']:.2f} to {ratio['high']:.2f})" in verdict
    verdict, ratio = levelled(4000)
    assert float(verdict.partition("within ")[2].partition("%")[0]) >= 100 * (ratio["high"] - 1)


def test_a_worse_auc_is_not_hidden(make_scored):
    scored = make_scored()
    good, poor = scored.scores.values()
    assert "better than old in RIG, but its AUC is worse" in report_of(scored.rows, new=poor, old=good / 4).verdict


def test_two_clicks_give_no_verdict(make_scored):
    scored = make_scored()
    rows = without_clicks(scored.rows, pl.col("click").cum_sum() > 2)
    report = report_of(rows, new=scored.scores["good"] / 1000, old=scored.scores["poor"])
    assert "too few to judge" in report.verdict and report.metrics["models"]["new"]["gain"]["rig"]["low"] is None


def test_no_placement_or_experiment_vanishes(make_scored):
    scored = make_scored()
    named = pl.when(pl.col("page") % 3 == 0).then(pl.lit("(other)")).otherwise(pl.format("n{}", pl.col("page") % 91))
    rows = scored.rows.with_columns(placement=named, experiment=named)
    metrics = report_of(rows, good=scored.scores["good"]).metrics
    sizes = {name: models["good"]["rows"] for name, models in metrics["slices"]["placement"].items()}
    assert sum(sizes.values()) == len(rows) and sizes["(other)"] == len(rows.filter(placement="(other)"))
    assert sum(arm["pages"] for arm in metrics["experiments"].values()) == rows["page"].n_unique()


def test_train_takes_a_production_score_that_starts_late_and_says_what_it_counts(early_log):
    late = pl.when(pl.int_range(pl.len()) > pl.len() // 2).then(0.05)
    log = early_log.with_columns(production=late, experiment=pl.col("user").hash() % 2)
    report = clickwise.train(log, model="lr", baseline_column="production").report
    assert report.metrics["models"]["production"]["rows"] == report.metrics["rows"]
    assert f"the log's last {report.metrics['rows']:,} rows" in section(report, "Experiments").text


def test_a_baseline_that_wins_is_kept(small_log):
    log = small_log.with_columns(truth=0.01 + 0.5 * pl.col("click"))
    report = clickwise.compare(log, models="lr,zhang-lr", studies=False, baseline_column="truth")
    assert report.verdict.startswith("Keep truth.") and report.metrics["pick"] is None
    assert "Train it" not in report.html()


def test_a_check_names_both_folders_and_its_outcome(early_log, later_log, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shuffled = early_log.with_columns(click=np.random.default_rng(0).permutation(early_log["click"]), dwell=None)
    clickwise.train(early_log, model="lr").save("old")
    clickwise.train(shuffled.drop("click_time", strict=False), model="lr").save("new")
    later_log.write_parquet("later.parquet")
    arguments = ["evaluate", "new", "later.parquet", "--against", "old", "--check", "--frozen", "-o", "report"]
    assert CliRunner().invoke(app, arguments).exit_code == 1
    metrics = json.loads((tmp_path / "report" / "metrics.json").read_text())
    assert metrics["verdict"].startswith("new (lr) is worse than old (lr)")
    assert metrics["verdict"].endswith("It fails the release check.") and metrics["objections"]
    assert list(metrics["models"]) == ["lr", "lr (against)"]
