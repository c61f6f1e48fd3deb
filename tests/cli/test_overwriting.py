"""No command writes over what it reads."""

import shutil
from pathlib import Path

import msgspec
import polars as pl
import pytest

import clickwise
from clickwise.schema.config import ClickLog, SideTable


def contents():
    return {file: file.read_bytes() for file in Path().rglob("*") if file.is_file()}


@pytest.fixture
def refused(run, model_path, later_log):
    """Runs a command that must be refused, beside a model and a folder of logs."""
    shutil.copytree(model_path, "model")
    Path("logs").mkdir()
    later_log[:3000].write_parquet("logs/day1.parquet")
    later_log[3000:6000].write_parquet("logs/day2.parquet")

    def check(*arguments):
        before = contents()
        said = run(*arguments, status=2)
        assert "left alone" in said or "left as it is" in said
        assert contents() == before

    return check


@pytest.mark.parametrize("log", ["logs", "logs/*.parquet", "**/day?.parquet", "~/logs", "link", "file://{}/logs/"])
def test_predict_spares_its_log_however_it_is_named(refused, tmp_path, monkeypatch, log):
    monkeypatch.setattr("os.path.expanduser", lambda path: str(path).replace("~", str(tmp_path)))
    Path("link").symlink_to("logs")
    Path("alias.parquet").symlink_to("logs/day1.parquet")
    for output in ("logs/day1.parquet", "link/day2.parquet", "alias.parquet", "absent/../logs/day1.parquet"):
        refused("predict", "model", log.format(tmp_path), "-o", output)


def test_predict_spares_side_tables_and_click_logs(refused, model, later_log, tmp_path):
    later_log.select("ad").unique().write_csv("ads.csv")
    later_log.filter(click=1).select("page", "ad").write_csv("clicks.csv")
    tables, clicks = (SideTable(path=f"{tmp_path}/ad*.csv", key="ad"),), ClickLog(path=f"{tmp_path}/clicks.csv")
    log = msgspec.structs.replace(model.config.log, tables=tables, clicks=clicks)
    clickwise.Model(msgspec.structs.replace(model.config, log=log), model.layout, {}, model.stage, model.state).save(
        "m"
    )
    for output in ("ads.csv", "clicks.csv"):
        refused("predict", "m", "logs", "-o", output)


def test_a_models_own_files_are_spared(refused):
    refused("predict", "model", "logs", "-o", "model/weights.safetensors")
    refused("evaluate", "model", "logs", "-o", "model")
    refused("analyze", "logs", "-o", "model")


@pytest.mark.parametrize("command", [["evaluate", "model"], ["analyze"], ["compare", "--models", "lr"]])
def test_a_report_spares_a_log(refused, later_log, command):
    Path("report").mkdir()
    later_log[:3000].write_ndjson("report/metrics.json")
    refused(*command, "report", "-o", "report")


@pytest.mark.parametrize("command", [["train", "--model", "lr"], ["update", "model"]])
def test_a_model_spares_a_log(refused, later_log, command):
    later_log[:3000].write_ndjson("model/metrics.json")
    refused(*command, "model/metrics.json", "-o", "model")


def test_a_config_file_is_spared(refused):
    Path("report.html").write_text("seed = 1")
    refused("analyze", "logs", "--config", "report.html", "-o", ".")
    refused("tune", "logs", "--config", "report.html", "-o", "report.html")
    assert Path("report.html").read_text() == "seed = 1"


def test_an_earlier_output_is_replaced(refused, run):
    for _ in range(2):
        run("predict", "model", "logs", "-o", "model/scores.parquet")
    assert len(pl.read_parquet("model/scores.parquet")) == 6000


def test_a_path_through_a_missing_folder_is_no_way_round(refused):
    refused("train", "logs", "--model", "lr", "-o", "absent/../logs")
    refused("tune", "logs", "--trials", 1, "-o", "absent/../logs/day1.parquet")


def test_simulate_replaces_only_what_was_simulated(refused, run):
    Path("ads.csv").write_text("ad,keyword,bid\nmine,shoes,1\n")
    refused("simulate", "--users", 5, "-o", "logs/day1.parquet")
    refused("simulate", "--users", 5, "-o", "new.csv", "--ads", "ads.csv")
    rows = []
    for users in (5, 50):
        run("simulate", "--users", users, "-o", "new.csv", "--ads", "new.parquet")
        rows.append(len(pl.read_csv("new.csv")))
    assert rows[0] < rows[1]


def test_demo_spares_a_real_log_in_an_earlier_demos_folder(refused):
    Path("logs/.clickwise-demo").touch()
    Path("logs/day1.parquet").rename("logs/log.parquet")
    refused("demo", "-o", "logs")
