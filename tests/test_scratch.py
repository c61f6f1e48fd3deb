import subprocess
import sys
import tempfile

import pytest

from clickwise.errors import UserError
from clickwise.system.scratch import REUSABLE, salvage, scratch_folder

KILLED = """
import os, sys
from clickwise.system.scratch import scratch_folder
with scratch_folder() as folder:
    (folder / sys.argv[1]).mkdir()
    (folder / sys.argv[1] / "work").write_text("done")
    os.kill(os.getpid(), 9)
"""


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path


def leave_behind(name):
    assert subprocess.run([sys.executable, "-c", KILLED, name]).returncode == -9


def test_a_folder_goes_after_ctrl_c(home):
    with pytest.raises(KeyboardInterrupt), scratch_folder() as folder:
        (folder / "work").touch()
        raise KeyboardInterrupt
    assert not any(home.iterdir())


def test_a_killed_runs_folder_goes_with_the_next_run(home):
    leave_behind("chunks")
    assert any(home.iterdir())
    with scratch_folder() as folder:
        assert list(home.iterdir()) == [folder]


def test_folders_in_use_and_the_users_own_are_left_alone(home):
    (own := home / "clickwise-notes").mkdir()
    with scratch_folder() as first, scratch_folder() as second:
        salvage(second / f"a{REUSABLE}", "a")
        assert set(home.iterdir()) == {own, first, second}


def test_reusable_work_waits_for_the_run_that_asks(home):
    for name in "ab":
        leave_behind(name + REUSABLE)
    with scratch_folder() as folder:
        salvage(wanted := folder / f"a{REUSABLE}", "a")
        assert (wanted / "work").read_text() == "done"
        assert list(home.iterdir()) == [folder]


def test_an_unusable_place_is_named(home, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(home / "missing"))
    with pytest.raises(UserError, match=r"missing.*Set TMPDIR"), scratch_folder():
        pass
