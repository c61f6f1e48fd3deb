import pytest

import clickwise


def reports(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.name in ("report.html", "metrics.json")}


def test_a_saved_model_has_its_own_report_or_none(model_path, later_log, tmp_path):
    clickwise.train(later_log[:2000], model="lr", output=tmp_path)
    for loaded_from in (model_path, tmp_path):
        clickwise.load(loaded_from).save(tmp_path)
        assert reports(tmp_path) == reports(model_path) != {}
    clickwise.update(clickwise.load(tmp_path), later_log[:1000]).save(tmp_path)
    assert not reports(tmp_path)


def test_predictions_never_replace_an_input(model, later_log, tmp_path):
    later_log[:100].write_parquet(file := tmp_path / "day1.parquet")
    before = file.read_bytes()
    for log in (file, tmp_path, tmp_path / "*.parquet"):
        with pytest.raises(clickwise.UserError, match="one of the inputs"):
            model.write_predictions(log, file)
    assert file.read_bytes() == before
