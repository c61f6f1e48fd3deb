"""Saves that are killed, that meet each other, or that go into a mount point."""

import itertools
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import clickwise
from clickwise.state.storage import read_folder, write_folder
from clickwise.system.files import staged

OLD = {"a": np.zeros(3), "gone": np.zeros(3)}
NEW = {"a": np.ones(3), "added": np.ones(3)}
# For each folder and count that it is sent, a fork saves NEW, and is killed before that many changes to the disk.
KILLER = """
import itertools, os, sys, pathlib, numpy as np
from clickwise.state.storage import write_folder
for line in sys.stdin:
    last, folder = line.rstrip().split(" ", 1)
    if not os.fork():
        steps = itertools.count()
        def hear(event, _):
            if event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir") and next(steps) == int(last):
                os.kill(os.getpid(), 9)
        sys.addaudithook(hear)
        write_folder(pathlib.Path(folder), "model", {"a": np.ones(3), "added": np.ones(3)})
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""
# A training that is interrupted, its resumption, and another over that.
TRAININGS = """
import logging, sys, clickwise
from unittest.mock import patch
logging.basicConfig(level="INFO")
log, output = sys.argv[1:]
try:
    with patch.object(clickwise.Model, "save", side_effect=KeyboardInterrupt):
        clickwise.train(log, model="lr", output=output)
except KeyboardInterrupt:
    clickwise.train(log, model="lr", output=output)
print(clickwise.train(log, model="lr", seed=7, output=output).id)
"""


def read(folder):
    return {name: part.tolist() for name, part in read_folder(folder, "model").items()}


def is_whole(found):
    return found in [{name: part.tolist() for name, part in parts.items()} for parts in (OLD, NEW)]


@pytest.mark.parametrize("before", ["nothing", "empty", "model"])
def test_a_save_killed_at_any_step_loses_nothing_and_is_cleared_up(tmp_path, before):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", KILLER], **pipes) as killer:
        for step in itertools.count():
            folder = tmp_path / str(step) / "model"
            (folder if before == "empty" else folder.parent).mkdir(parents=True)
            if before == "model":
                write_folder(folder, "model", OLD)
            print(step, folder, file=killer.stdin, flush=True)
            if (status := int(killer.stdout.readline())) == 0:
                break
            assert status == -signal.SIGKILL
            if before == "model" or (folder / "a.json").exists():
                assert is_whole(read(folder))
            for hidden in folder.parent.rglob(".*"):  # One that was killed unmarked is given an hour.
                if not (hidden / "locked").exists():
                    os.utime(hidden, (0, 0))
            write_folder(folder, "model", {"last": 1})
            assert read_folder(folder, "model") == {"last": 1}
            assert {path.name for path in folder.parent.rglob("*")} == {"model", "manifest.json", "last.json"}
    assert step > 3 and "added" in read(folder)


def test_a_draft_in_use_is_not_cleared_up(tmp_path):
    with staged(tmp_path / "slow") as slow:
        slow.write_text("slow")
        os.utime(slow.parent, (0, 0))
        with staged(tmp_path / "quick") as quick:
            quick.write_text("quick")
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"slow": "slow", "quick": "quick"}


def test_saves_and_loads_at_once_see_whole_models(tmp_path):
    write_folder(folder := tmp_path / "model", "model", OLD)

    def save_and_load(parts):
        write_folder(folder, "model", parts)
        return read(folder)

    with ThreadPoolExecutor(4) as pool:
        assert all(map(is_whole, pool.map(save_and_load, [OLD, NEW] * 20)))


def test_training_into_a_volume_under_a_read_only_parent(early_log, tmp_path):
    if sys.platform != "linux" or subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("There are no private mounts here.")
    early_log[:5000].write_parquet(tmp_path / "log.parquet")
    (tmp_path / "volume" / "lost+found").mkdir(parents=True)
    (tmp_path / "root" / "model").mkdir(parents=True)
    mounts = 'mount --bind root root && mount -o remount,bind,ro root && mount --bind volume root/model && exec "$@"'
    inside = [sys.executable, "-c", TRAININGS, "log.parquet", "root/model"]
    command = ["unshare", "-rm", "sh", "-c", mounts, "sh", *inside]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Stages already fitted" in done.stderr
    saved = clickwise.load(tmp_path / "volume")
    assert (saved.id, saved.config.seed) == (done.stdout.strip(), 7)
    assert not list((tmp_path / "volume").glob(".*"))
