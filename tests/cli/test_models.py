"""`demo`, `simulate`, `train`, `predict`, `evaluate` and `update`, as a user runs them."""

import json
import os
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import clickwise

HEADER = "time,user,ad,click\n"
GOOD = "".join(
    f"2026-03-01T10:{row // 60:02}:{row % 60:02},u{row % 7},a{row % 5},{row % 3 // 2}\n" for row in range(99)
)


def in_new_process(*arguments, **environment):
    command = [sys.executable, "-m", "clickwise", *map(str, arguments)]
    return subprocess.run(command, env=os.environ | environment, check=True, capture_output=True, text=True).stdout


def test_help_has_examples_and_loads_no_heavy_library():
    code = "import sys, clickwise.cli; print(*{'numpy', 'polars', 'numba', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
    assert "clickwise train log.parquet" in in_new_process("--help")


@pytest.mark.parametrize("option", ["--relevance", "--randomize", "--reserve", "--retention"])
@pytest.mark.parametrize("value", ["nan", "-1", "much"])
def test_serve_refuses_a_number_out_of_range(run, option, value):
    assert option[2:] in run("serve", "model", option, value, status=2).lower()


def test_demo_trains_and_says_how_to_serve(run, tmp_path):
    said = run("demo", "-o", "a demo")
    assert "simulated" in said and "serve 'a demo/model' --ads 'a demo/ads.parquet'" in said
    figures = json.loads((tmp_path / "a demo/model/metrics.json").read_text())["models"]
    assert figures["auto"]["rig"] > figures["lr"]["rig"] + 0.01 > 0.1
    (tmp_path / "log.parquet").write_text("mine")
    assert "left alone" in run("demo", "-o", ".", status=2)


def test_the_daily_commands(run, tmp_path):
    run("simulate", "-o", "log.csv", "--users", 600, "--end", "2026-03-15")
    log = pl.read_csv("log.csv")
    for name, days in {"early": (0, 8), "middle": (7, 12), "late": (12, 16)}.items():
        log.filter(pl.col("time").str.slice(8, 2).cast(int).is_between(*days, "left")).write_csv(f"{name}.csv")
    said = run("train", "early.csv", "-o", "model", "--baseline-column", "truth", "--test-from", "2026-03-06")
    assert all(word in said for word in ("AUC", "RIG", "Log loss", "Predicted/actual", "truth", "model/report.html"))
    assert "in-sample" in run("predict", "model", "log.csv", "-o", "scores.csv", "--keep", "page,ad")
    scores = pl.read_csv("scores.csv")
    assert (
        scores.drop("pclick").equals(log.select("page", "ad"))
        and np.corrcoef(scores["pclick"], log["truth"])[0, 1] > 0.6
    )
    assert "Skipped" in run("update", "model", "middle.csv", "-o", "new")
    assert "passed" in run("evaluate", "new", "log.csv", "--against", "model", "--check", "-o", "report")
    assert {file.name for file in (tmp_path / "report").iterdir()} == {"report.html", "metrics.json"}
    pl.read_csv("early.csv").with_columns(pl.col("click").shuffle(0)).drop("click_time", "dwell").write_csv("noise.csv")
    run("train", "noise.csv", "-o", "bad")
    assert "failed" in run("evaluate", "bad", "late.csv", "--against", "new", "--check", status=1)
    assert "cut-off" in run("evaluate", "new", "early.csv", status=2)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (None, ["log.csv"]),
        ("", ["log.csv", "empty"]),
        (HEADER, ["log.csv", "empty"]),
        ("time,user\n2026-03-01,u\n", ["log.csv", "click"]),
        (HEADER + GOOD + "2026-03-02T10:00:00,u,a,2\n", ["log.csv", "101", "click"]),
        (HEADER + GOOD + "yesterday,u,a,1\n", ["log.csv", "101", "time"]),
        (HEADER + GOOD.replace(",1\n", ",0\n"), ["log.csv", "click"]),
    ],
)
def test_a_bad_log_gets_one_message_and_no_output(run, tmp_path, text, words):
    if text is not None:
        (tmp_path / "log.csv").write_text(text)
    message = run("train", "log.csv", "-o", "model", status=2).splitlines()[-1]
    assert message.startswith("Error: ") and all(word in message for word in words)
    assert {file.name for file in tmp_path.iterdir()} <= {"log.csv"}


def test_a_reloaded_model_scores_the_same_in_a_new_process(early_log, later_log, tmp_path):
    (model := clickwise.train(early_log[:8000], model="gru+gbdt")).save(tmp_path / "model")
    (shuffled := later_log.sample(fraction=1, shuffle=True, seed=0)).write_parquet(tmp_path / "later.parquet")
    in_new_process("predict", tmp_path / "model", tmp_path / "later.parquet", "-o", tmp_path / "out.parquet")
    assert (pl.read_parquet(tmp_path / "out.parquet")["pclick"].to_numpy() == model.predict(shuffled)).all()


def test_one_seed_gives_one_model_whatever_the_threads(early_log, tmp_path):
    early_log.write_parquet(log := tmp_path / "log.parquet")
    one_thread = dict.fromkeys(("OMP_NUM_THREADS", "POLARS_MAX_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    in_new_process("train", log, "-o", tmp_path / "model", "--model", "gru+gbdt", "--seed", 3, **one_thread)
    ids = [clickwise.train(log, model="gru+gbdt", seed=seed).id for seed in (3, 4)]
    assert clickwise.load(tmp_path / "model").id == ids[0] != ids[1]
