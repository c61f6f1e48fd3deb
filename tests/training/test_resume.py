import os
import signal
import subprocess
import sys

import polars as pl
import pytest

import clickwise
from clickwise.training.resume import Checkpoints
from clickwise.training.trainer import Trainer

OPTIONS = {"model": "gru+gbdt", "memory": "2MB"}
# The command line, which sends itself a signal as the trees start.
INTERRUPTED = """
import logging, os, sys
from clickwise.cli import main
number = int(sys.argv.pop(1))
def hear(record):
    if record.getMessage().startswith("Growing trees"):
        os.kill(os.getpid(), number)
    return True
logging.getLogger("clickwise").addFilter(hear)
main()
"""


@pytest.fixture(scope="module")
def log(early_log, tmp_path_factory):
    early_log.head(len(early_log) // 2).write_parquet(path := tmp_path_factory.mktemp("resume") / "log.parquet")
    return path


@pytest.fixture(scope="module")
def unbroken(log):
    return clickwise.train(log, **OPTIONS)


@pytest.fixture
def interrupted(log, tmp_path, monkeypatch):
    """The output of a training that was interrupted after two stages."""
    add = Checkpoints.add

    def add_and_stop(self, name, stage):
        add(self, name, stage)
        if len(self.stages) == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoints, "add", add_and_stop)
        clickwise.train(log, output=tmp_path / "model", **OPTIONS)
    return tmp_path / "model"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_resumed_training_gives_the_same_model(log, unbroken, tmp_path, monkeypatch, caplog, number):
    (scratch := tmp_path / "scratch").mkdir()
    arguments = [str(int(number)), "train", log, "-o", tmp_path / "model", "--model", "gru+gbdt", "--memory", "2MB"]
    environment = os.environ | {"TMPDIR": str(scratch)}
    done = subprocess.run([sys.executable, "-c", INTERRUPTED, *arguments], env=environment, capture_output=True)
    assert done.returncode not in (0, 2), done.stderr
    assert b"Traceback" not in done.stderr
    assert any(scratch.iterdir()) == (number == signal.SIGKILL)
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    with caplog.at_level("INFO", "clickwise"):
        clickwise.train(log, output=tmp_path / "model", **OPTIONS)
    assert "Stages already fitted" in caplog.text
    assert ("Computing features" in caplog.text) == (number != signal.SIGKILL)
    assert clickwise.load(tmp_path / "model").id == unbroken.id
    assert {path.name for path in tmp_path.iterdir()} == {"model", "scratch"}
    assert not any(scratch.iterdir())


def test_finished_stages_are_not_fitted_again(log, interrupted, monkeypatch):
    (folder,) = interrupted.parent.glob(".model.resume/*")
    finished, fitted, fit = set(Checkpoints(folder).stages), set(), Trainer._fit

    def noted(self, recipe, data, *rest):
        fitted.add(f"{recipe} on {data.name}")
        return fit(self, recipe, data, *rest)

    monkeypatch.setattr(Trainer, "_fit", noted)
    clickwise.train(log, output=interrupted, **OPTIONS)
    assert len(finished) == 2
    assert fitted and not fitted & finished


@pytest.mark.parametrize("change", ["rows", "seed"])
def test_another_log_or_setting_starts_afresh(log, interrupted, caplog, change):
    flipped = pl.read_parquet(log).with_columns(device=pl.col("device").reverse())
    with caplog.at_level("INFO", "clickwise"):
        clickwise.train(flipped if change == "rows" else log, seed=int(change == "seed"), output=interrupted, **OPTIONS)
    assert "Training a" in caplog.text
    assert "Resuming" not in caplog.text


def test_a_damaged_stage_is_fitted_again(log, unbroken, interrupted, caplog):
    (file,) = interrupted.parent.glob(".model.resume/*/1/stage.json")
    file.write_text("{")
    with caplog.at_level("INFO", "clickwise"):
        assert clickwise.train(log, output=interrupted, **OPTIONS).id == unbroken.id
    assert "Stages already fitted: 1" in caplog.text
