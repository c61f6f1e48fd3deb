"""The SQLite journal's files: with other readers, on a full disk, and on systems that cannot sync a folder."""

import errno
import os
import resource
import shutil
import sqlite3
from contextlib import closing, contextmanager
from unittest.mock import patch

import pytest

from clickwise.errors import UserError
from clickwise.serving import Engine
from clickwise.serving.export import export
from clickwise.serving.journal.contract import UnavailableError
from tests.serving.traffic import FAR, events_of, later, probe, wait_for, whole_pages


@contextmanager
def full_disk():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        with patch("sys.dont_write_bytecode", True):  # The limit would cut a .pyc short, for good.
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_deleted_user_leaves_the_files_as_soon_as_a_reader_lets_go(model, events, tmp_path):
    def is_on_disk():
        return any(b"ada@example.com" in file.read_bytes() for file in tmp_path.glob("journal.sqlite*"))

    with Engine(model, data=tmp_path) as engine, closing(sqlite3.connect(tmp_path / "journal.sqlite")) as reader:
        wait_for(engine.journal.snapshots)
        engine.events([events[0] | {"user": "ada@example.com"}, *events[1:200]])
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM entries").fetchall()
        engine.forget("ada@example.com")
        engine.maintain()
        assert is_on_disk()
        reader.rollback()
        wait_for(lambda: not is_on_disk(), 10)


def test_a_server_starts_on_a_full_disk_and_recovers(model, events, tmp_path):
    with Engine(model, data=tmp_path) as engine:
        engine.events(events[:200])
        before = probe(engine, events[:200])
    with full_disk():
        engine = Engine(model, data=tmp_path)
        assert probe(engine, events[:200]) == before
        with pytest.raises(UnavailableError):
            engine.events(events[200:300])
    with engine:
        engine.events(events[200:300])
        rows = export(tmp_path / "log.parquet", data=tmp_path, until=FAR)
    assert rows == sum(len(event.get("ads", ())) for event in events[:300])


def test_rows_caught_up_on_with_no_room_for_a_snapshot_are_saved_later(
    model, served_log, events, tmp_path, monkeypatch
):
    with Engine(model, data=tmp_path) as engine:
        engine.events(events[:200])
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=0))
    with Engine(model, data=tmp_path, catch_up=served_log) as engine:
        caught_up = probe(engine, events)
        monkeypatch.undo()
    with Engine(model, data=tmp_path) as engine:
        assert probe(engine, events) == caught_up


def test_a_snapshot_leaves_the_last_of_the_disk_to_events(model, events, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=100_000))
    with Engine(model, data=tmp_path) as engine:
        with pytest.raises(UserError, match="no room for a snapshot"):
            engine.maintain()
        assert engine.events(events[:5]) == {"accepted": 5} and not any((tmp_path / "snapshots").iterdir())


@pytest.mark.parametrize("could_shrink", [True, False])
def test_trimming_shrinks_the_file(model, later_log, tmp_path, could_shrink):
    events, file = events_of(whole_pages(later_log, 8000)), tmp_path / "journal.sqlite"
    with Engine(model, data=tmp_path) as engine:
        engine.events(events)
    if not could_shrink:  # As the first release made it.
        with closing(sqlite3.connect(file)) as database:
            database.executescript("PRAGMA auto_vacuum = NONE; VACUUM;")
    size = file.stat().st_size
    with Engine(model, data=tmp_path) as engine:
        assert len(engine.journal.read(0, 10**6)) == len(events)
        engine.events([later(events[-1], days=15)])
        engine.maintain()
        assert file.stat().st_size < size / 10


def test_snapshots_do_not_pile_up_where_a_folder_cannot_be_opened(model, events, tmp_path, monkeypatch):
    def open_as_on_windows(path, *arguments, real=os.open, **options):
        if path == tmp_path / "snapshots":
            raise PermissionError(errno.EACCES, "Permission denied")
        return real(path, *arguments, **options)

    monkeypatch.setattr(os, "open", open_as_on_windows)
    with Engine(model, data=tmp_path) as engine:
        for event in events[:3]:
            engine.events([event])
            engine.maintain()
    assert len(list((tmp_path / "snapshots").iterdir())) == 1
