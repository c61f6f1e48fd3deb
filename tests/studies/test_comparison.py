import json
import logging
import re

import polars as pl
import pytest

import clickwise
from clickwise.errors import UserError
from clickwise.studies import compare
from clickwise.studies.registry import STUDIES, plan_studies
from clickwise.training.recipes import MODELS

QUICK = {"network": {"epochs": 2}, "trees": {"rounds": 5}}


def studies_of(report):
    return dict(zip(STUDIES, report.metrics["studies"], strict=True))


def column(table, name):
    return {row[0]: row[table["columns"].index(name)] for row in table["rows"]}


@pytest.fixture(scope="module")
def studied(small_log):
    config = QUICK | {"network": {"epochs": 3, "rate": 0.005}}
    return studies_of(compare(small_log, models="gru,bing-nn", config=config))


def test_by_default_every_model_is_compared_on_one_fold_of_each_feature_set(early_log, caplog):
    with caplog.at_level(logging.INFO, "clickwise"):
        metrics = compare(early_log.head(8_000), studies=False, config=QUICK).metrics
    assert caplog.messages.count("Computing features ...") == len({plan.features for plan in MODELS.values()})
    assert set(metrics["models"]) == set(MODELS) and metrics["studies"] == []
    assert next(iter(metrics["models"])) == metrics["pick"]
    for name, model in metrics["models"].items():
        assert (
            None not in (model["auc"], model["page_auc"], model["top"]["rig"]) and model["seconds"] > 0 < model["bytes"]
        )
        assert (model["gain"] is None) == (name == "lr")
    assert {"new ads", "new users"} <= set(metrics["slices"]["novelty"])


def test_a_model_scores_as_it_does_in_train_whatever_it_shares(early_log):
    compared = compare(early_log, models="gbdt2nn,nn2gbdt,nn+gbdt", studies=False, config=QUICK).metrics["models"]
    alone = clickwise.train(early_log, model="nn+gbdt", config=QUICK).report.metrics["models"]
    assert compared["nn+gbdt"]["log_loss"] == alone["nn+gbdt"]["log_loss"]


def test_the_command_writes_a_report_against_production(run, early_log, tmp_path):
    early_log.with_columns(lr=0.05).write_parquet(log := tmp_path / "log.parquet")
    output = run("compare", log, "-o", tmp_path, "--models", "lr,nn", "--studies", "none", "--baseline-column", "lr")
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics["baseline"] == "lr (column)" and metrics["models"]["lr"]["gain"]["rig"]["low"] > 0
    assert f"The pick is {metrics['pick']}" in output and "The pick is" in (tmp_path / "report.html").read_text("utf-8")


def test_every_variant_of_a_study_is_a_different_model(studied):
    for name in ("state", "unfolding", "keys", "layers", "position"):
        rigs = column(studied[name]["tables"][0], "RIG")
        assert len(set(rigs.values())) == len(rigs) > 1, name
    assert len(studied["ensembles"]["tables"][0]["rows"]) == 11


def test_each_study_has_the_papers_claim_an_answer_and_a_chart(studied):
    for name, study in studied.items():
        assert study["claim"].startswith(("Zhang", "Ling")) and study["charts"], name
        assert re.match(r"On this log, for \S+: (yes|no)\. ", study["findings"][0]), name
    assert ": yes. " in studied["visits"]["findings"][0]


def test_studies_cut_the_rows_as_they_say(studied):
    zones = column(studied["sequence"]["tables"][0], "Size")
    assert zones["all rows"] == zones["mainline"] + zones["sidebar"] and zones["top first"] < zones["mainline"]
    past = list(column(studied["history"]["tables"][0], "Size").values())
    assert [size / zones["all rows"] for size in past] == pytest.approx([1, 0.75, 0.5, 0.25, 0.1], abs=0.03)
    sizes = [int(row[0].replace(",", "")) for row in studied["size"]["tables"][0]["rows"]]
    assert [size / sizes[-1] for size in sizes] == pytest.approx([0.125, 0.25, 0.5, 1], rel=0.3)


def test_the_visits_show_what_the_simulator_plants(studied):
    soon, late = (column(studied["visits"]["tables"][0], pause) for pause in ("10 min", "7 days"))
    assert soon["a quick-back"] < -0.2 and soon["no click"] == 0 and soon["a long visit"] > 0.5
    assert late["a quick-back"] - late["no click"] > soon["a quick-back"]


@pytest.mark.parametrize(
    ("change", "unanswered"),
    [
        (lambda log: log.select("ad", "click"), set(STUDIES) - {"ensembles", "size"}),
        (lambda log: log.select("user", "ad", "position", "click"), {"visits"}),
        (lambda log: log.drop("dwell").with_columns(click=pl.col("click") * (pl.col("position") < "S")), set()),
        (lambda log: log.with_columns(click=pl.col("click") * (pl.int_range(pl.len()) < 1_500)), set()),
    ],
    ids=["bare", "no time", "no sidebar clicks", "no late clicks"],
)
def test_a_poor_log_breaks_nothing(early_log, change, unanswered):
    report = compare(change(early_log.head(2_000)), models="zhang-rnn,bing-nn", config=QUICK)
    found = {name: study["findings"][0] for name, study in studies_of(report).items()}
    assert {name for name, finding in found.items() if finding.startswith("Not measured")} == unanswered
    assert report.verdict in report.html()
    assert [claim for claim, _ in report.sections[0].tables[0].rows] == [study.claim for study in STUDIES.values()]


def test_studies_follow_the_models_unless_they_are_named():
    assert plan_studies(None, ["lr", "nn"]) == []
    assert {model for _, model in plan_studies(None, ["rnn", "gru", "dnn"])} == {"gru"}
    assert plan_studies(["state", "size"], ["rnn"]) == [("state", "rnn"), ("size", "bing-nn")]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"models": "lr,gur"}, "Did you mean 'gru'"),
        ({"models": " , "}, "at least one"),
        ({"baseline": "best"}, "no model 'best'"),
        ({"studies": "unfold"}, "Did you mean 'unfolding'"),
    ],
)
def test_a_wrong_name_is_refused_before_the_log_is_read(options, message):
    with pytest.raises(UserError, match=message):
        compare("missing.parquet", **options)


@pytest.mark.parametrize("command", ["compare", "analyze", "tune"])
def test_an_output_that_cannot_be_written_is_refused_first(run, command, log_file):
    with pytest.raises(UserError, match="Cannot write in"):
        run(command, "missing.parquet", "-o", log_file / "inside")


def test_the_analyze_command_writes_its_verdict(run, log_file, tmp_path):
    output = run("analyze", log_file, "-o", tmp_path / "new", "--column", "topic=")
    metrics = json.loads((tmp_path / "new" / "metrics.json").read_text())
    assert metrics["verdict"] in output and metrics["effects"]["topic"]["outcome"] == "not measured"
    assert metrics["findings"][0].lower() == f"dwell: {metrics['sections'][0]['findings'][0].lower()}"
