"""A small budget moves work to disk. It changes no result, until it calls for a sample."""

import tempfile

import numpy as np
import polars as pl
import pytest

import clickwise
from clickwise.api import evaluate as assess
from clickwise.config import Config
from clickwise.errors import UserError
from clickwise.state import table
from clickwise.training import sampling
from clickwise.training.training_set import open_training_set

SMALL = "2MB"


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def test_an_unsorted_log_on_disk_gives_the_same_model(model, early_log, later_log, scratch, monkeypatch):
    monkeypatch.setattr(table, "PIECE", 1000)
    backwards = early_log.sort("time", descending=True, maintain_order=True)
    small = clickwise.train(backwards, memory=SMALL)
    np.testing.assert_array_equal(small.predict(later_log), model.predict(later_log))
    assert not any(scratch.iterdir())


def test_predictions_on_disk_keep_the_input_order(model, later_log, scratch, tmp_path):
    log = later_log.sample(fraction=1, shuffle=True, seed=0)
    model.write_predictions(log, tmp_path / "out.parquet", keep=["page", "ad"], memory="1MB")
    assert pl.read_parquet(tmp_path / "out.parquet").equals(log.select("page", "ad", pclick=model.predict(log)))
    assert not any(scratch.iterdir())


def test_a_sample_fits_the_budget_and_spans_the_log(small_log, monkeypatch):
    monkeypatch.setattr(sampling, "MIN_ROWS", 10_000)
    with open_training_set(small_log, Config(), None, None, SMALL) as training_set:
        cache, data = training_set.fold("standard")
    assert cache.folder
    assert 8000 < len(data.labels) <= 10_000
    assert data.train.mean() == pytest.approx(0.75, abs=0.08)
    assert data.validation.any()
    assert data.labels[:, 0].mean() == pytest.approx(small_log["click"].mean(), rel=0.2)


def test_a_model_from_a_sample_is_calibrated(early_log, later_log, monkeypatch, caplog):
    monkeypatch.setattr(sampling, "MIN_ROWS", 10_000)
    with caplog.at_level("INFO", "clickwise"):
        model = clickwise.train(early_log, model="gru+gbdt", memory=SMALL)
    assert "learn from a sample" in caplog.text
    assert model.predict(later_log).sum() == pytest.approx(later_log["click"].sum(), rel=0.05)


def test_evaluation_measures_the_same_whole_pages_for_two_models(model, later_log, monkeypatch, tmp_path):
    monkeypatch.setattr(assess, "MIN_ROWS", 5000)
    report, objections = model.assess(later_log, against=model, memory=SMALL)
    report.write(tmp_path)
    assert "Random pages are measured" in (tmp_path / "report.html").read_text()
    first, second = (line.split()[-4:] for line in report.table().splitlines()[1:3])
    assert first == second
    assert not any("worse" in objection for objection in objections)


def test_a_damaged_scratch_file_is_noticed(early_log):
    with open_training_set(early_log, Config(), None, None, SMALL) as training_set:
        cache, _ = training_set.fold("standard")
        (cache.folder / "0").write_bytes((cache.folder / "0").read_bytes()[:-1])
        with pytest.raises(UserError, match="damaged"):
            list(cache)
