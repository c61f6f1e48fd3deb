"""Which model a restart serves."""

import shutil

import pytest

from clickwise.api.update import update
from clickwise.errors import UserError
from clickwise.serving import Engine
from tests.serving.traffic import whole_pages


@pytest.fixture(scope="module")
def newer_path(newer_model, tmp_path_factory):
    newer_model.save(path := tmp_path_factory.mktemp("newer") / "model")
    return path


def served_after_restart(model, journal):
    with Engine(model, **journal) as engine:
        return engine.model.id


def test_a_rollback_outlasts_restarts_until_a_swap_undoes_it(
    model, model_path, newer_model, newer_path, journal, tmp_path
):
    (link := tmp_path / "current").symlink_to(model_path)
    with Engine(link, **journal) as engine:
        engine.swap(newer_path)
        link.unlink()
        link.symlink_to(newer_path)
        engine.swap(model_path)
    assert served_after_restart(link, journal) == model.id
    with Engine(link, **journal) as engine:
        assert (engine.model.id, engine.describe()["path"]) == (model.id, str(model_path))
        engine.swap(link)
    assert served_after_restart(link, journal) == newer_model.id
    assert served_after_restart(model_path, journal) == model.id  # A swap forward rejects nothing.


def test_a_restart_with_a_third_model_switches_to_it(model, model_path, newer_model, newer_path, served_log, tmp_path):
    journal, third = {"data": tmp_path}, update(model, whole_pages(served_log, 500))
    with Engine(newer_path, **journal) as engine:
        engine.swap(model_path)  # This journal has never served it.
    assert served_after_restart(newer_path, journal) == model.id
    assert served_after_restart(third, journal) == third.id


def test_a_rejected_model_is_not_served_for_want_of_the_other(model_path, newer_path, tmp_path):
    journal, old = {"data": tmp_path / "data"}, shutil.copytree(model_path, tmp_path / "old")
    with Engine(newer_path, **journal) as engine:
        engine.swap(old)
    shutil.rmtree(old)
    with pytest.raises(UserError, match="rolled back"):
        Engine(newer_path, **journal)
    shutil.copytree(newer_path, old)
    with pytest.raises(UserError, match="rolled back"):
        Engine(newer_path, **journal)
