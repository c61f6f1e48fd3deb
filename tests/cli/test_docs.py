"""The docs' examples that need no server, run as they are written."""

import shlex

import numpy as np
import polars as pl
import pytest

import clickwise
from clickwise.config import make_config
from tests.docs import blocks


def run_lines(run, script):
    commands = [shlex.split(line, comments=True) for line in script.splitlines()]
    return [run(*words[1:]) for words in commands if words[0] == "clickwise" and words[1] != "serve"]


@pytest.fixture
def logs(early_log, later_log):
    return early_log[:6000], later_log[:1500]


def test_the_readmes_commands_and_its_python_agree(run, logs):
    logs[0].write_csv("log.csv")
    logs[1].write_csv("later.csv")
    run_lines(run, blocks("../README.md", "sh")[1])
    exec(*blocks("../README.md", "python"), names := {})
    assert np.allclose(pl.read_parquet("scores.parquet")["pclick"], names["pclick"])


def test_from_train_to_update(run, logs):
    logs[0].write_parquet("week1.parquet")
    logs[1].write_parquet("week2.parquet")
    assert "model/report.html" in run_lines(run, *blocks("models.md", "sh"))[0]
    assert len(pl.read_parquet("scores.parquet")["pclick"]) == len(logs[1])
    assert clickwise.load("new").cut_off > clickwise.load("model").cut_off


@pytest.mark.parametrize("page", ["logs.md", "conversions.md"])
def test_every_example_of_settings_is_taken(page, tmp_path):
    assert blocks(page, "toml")
    for settings in blocks(page, "toml"):
        (path := tmp_path / "clickwise.toml").write_text(settings)
        assert make_config(path).log != make_config(None).log


def test_the_simulators_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    logs, live = blocks("simulator.md", "python")
    exec(logs.replace("235_000", "100"), names := {})
    assert names["log"][-1, "ad"] in names["ads"]["ad"] and len(pl.read_parquet("log.parquet"))
    exec(live, names)
    assert names["log"].group_by("page").len()["len"].max() == 3
