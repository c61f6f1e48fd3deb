import logging

import polars as pl
import pytest

import clickwise
from clickwise.models.calibrator import SLOPE
from clickwise.training.sgd import Descent


@pytest.fixture(scope="module")
def days(later_log):
    return later_log.with_columns(day=pl.col("time").dt.date()).partition_by("day", include_key=False)


def rig(model, log):
    return model.evaluate(log).metrics["models"][model.name]["rig"]


@pytest.mark.parametrize("name", ["auto", "lr", "gru+gbdt"])
def test_daily_updates_keep_up_with_a_full_retrain(early_log, days, name):
    model = clickwise.train(early_log, model=name, config={"trees": {"rounds": 30}})
    for day in days[:4]:
        model = clickwise.update(model, day)
    retrained = clickwise.train(pl.concat([early_log, *days[:4]]), config=model.config)
    assert model.cut_off == retrained.cut_off
    assert rig(model, pl.concat(days[4:])) > 0.96 * rig(retrained, pl.concat(days[4:]))


def test_the_same_day_twice_counts_once(model, days, caplog):
    caplog.set_level(logging.INFO, "clickwise")
    once = clickwise.update(model, days[1])
    assert clickwise.update(once, days[1]).id == once.id != model.id
    assert f"Skipped all {len(days[1]):,} rows" in caplog.text
    assert clickwise.update(once, pl.concat(days[1:3])).id == clickwise.update(once, days[2]).id
    assert f"Skipped {len(days[1]):,} that" in caplog.text


def test_without_time_a_file_is_known_by_its_content(early_log, tmp_path):
    for name, part in zip("ab", early_log.drop("time", "click_time").iter_slices(3000), strict=False):
        part.write_parquet(tmp_path / f"{name}.parquet")
    once = clickwise.update(clickwise.train(tmp_path / "a.parquet"), tmp_path / "b.parquet")
    assert clickwise.update(once, tmp_path).id == once.id


def test_the_old_model_is_left_as_it_was(model, days):
    before = model.predict(days[2])
    clickwise.update(model, days[1])
    assert (model.predict(days[2]) == before).all()


def test_the_kept_sample_is_bounded(model, days, monkeypatch):
    monkeypatch.setattr("clickwise.training.sampling.KEPT_ROWS", 2000)
    assert 1000 < len(clickwise.update(model, days[1]).kept["labels"]) <= 2000


def test_an_update_keeps_the_slope_that_a_server_would_have_learned(model, later_log):
    def slope(stream):
        return stream.scorer.calibrator.beliefs["value"][SLOPE]

    model.catch_up(served := model.start(), later_log)
    assert abs(slope(served) - slope(model.start())) > 0.002
    assert slope(clickwise.update(model, later_log).start()) == pytest.approx(slope(served), abs=0.001)


@pytest.mark.parametrize(("kept", "expected"), [(100_000, 4), (1_000, 1)])
def test_an_update_passes_less_often_over_a_small_part_of_the_past(early_log, later_log, monkeypatch, kept, expected):
    monkeypatch.setattr("clickwise.training.sampling.KEPT_ROWS", kept)
    model, passes, epoch = clickwise.train(early_log, model="gru", config={"network": {"epochs": 4}}), [], Descent.epoch
    monkeypatch.setattr(Descent, "epoch", lambda *arguments: passes.append(epoch(*arguments)))
    clickwise.update(model, later_log.head(2_000))
    assert len(passes) == expected
