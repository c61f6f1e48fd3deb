import json
import shutil

import numpy as np
import pytest

import clickwise
from clickwise import UserError


@pytest.fixture
def copy(model_path, tmp_path):
    return shutil.copytree(model_path, tmp_path / "model")


def test_a_model_is_json_and_safetensors_with_finite_weights(model_path):
    assert {file.suffix for file in model_path.iterdir()} == {".json", ".safetensors", ".html"}
    assert json.loads((model_path / "manifest.json").read_text())["format"] == 2
    parts = [part.arguments() for part in clickwise.load(model_path).stage.walk()]
    assert all(np.isfinite(value).all() for part in parts for value in part.values() if isinstance(value, np.ndarray))


@pytest.mark.parametrize("damage", ["missing", "cut", "flipped"])
def test_damage_to_any_file_is_refused_by_name(copy, damage):
    names = [*json.loads((copy / "manifest.json").read_text())["files"], "manifest.json"]
    for file in (copy / name for name in names):
        whole = file.read_bytes()
        file.write_bytes(
            whole[: len(whole) // 2] if damage == "cut" else whole[:-2] + bytes([whole[-2] ^ 1, whole[-1]])
        )
        if damage == "missing":
            file.unlink()
        with pytest.raises(UserError, match=file.name):
            clickwise.load(copy)
        file.write_bytes(whole)


def test_a_later_format_is_refused(copy):
    (copy / "manifest.json").write_text((copy / "manifest.json").read_text().replace('"format": 2', '"format": 3'))
    with pytest.raises(UserError, match="format 3"):
        clickwise.load(copy)


def test_saving_replaces_a_model_and_keeps_the_users_own_files(model, copy):
    (copy / "notes").mkdir()
    (copy / "notes" / "why.txt").write_text("mine")
    model.save(copy)
    assert (copy / "notes" / "why.txt").read_text() == "mine" and clickwise.load(copy).id == model.id
    assert [file.name for file in copy.parent.iterdir()] == ["model"]


def test_saving_never_destroys_what_is_not_a_model(model, tmp_path):
    (tmp_path / "manifest.json").write_text('{"name": "another tool"}')
    for target in (tmp_path, tmp_path / "manifest.json"):
        with pytest.raises(UserError, match="left alone"):
            model.save(target)
    assert [file.read_text() for file in tmp_path.iterdir()] == ['{"name": "another tool"}']


def test_a_save_that_fails_leaves_the_old_model(model, copy, monkeypatch):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("safetensors.numpy.save_file", full_disk)
    with pytest.raises(UserError, match="No space"):
        model.save(copy)
    assert clickwise.load(copy).id == model.id and [file.name for file in copy.parent.iterdir()] == ["model"]
