"""Folders under TMPDIR for what does not fit in memory. A run removes its own, and those of runs that were killed."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from clickwise.errors import UserError

PREFIX = "clickwise-"
# The system lets go of the lock when its process dies. The mark says that the lock had been taken.
LOCK, MARK = "lock", "locked"
# Finished work that a later run can use has this suffix, and waits for `salvage`.
REUSABLE = ".reusable"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with scratch_errors():
        folder = Path(tempfile.mkdtemp(prefix=PREFIX))
    try:
        with FileLock(folder / LOCK, thread_local=False):
            (folder / MARK).touch()
            for other in _abandoned(folder):
                if not any(other.glob(f"*{REUSABLE}")):
                    shutil.rmtree(other, ignore_errors=True)
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def salvage(wanted: Path) -> None:
    """Move a killed run's folder of this name, if any, into our scratch folder, and remove what else was left."""
    for other in _abandoned(wanted.parent):
        with suppress(OSError):
            (other / wanted.name).rename(wanted)
        shutil.rmtree(other, ignore_errors=True)


@contextmanager
def scratch_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"Cannot use {tempfile.gettempdir()} for scratch files: {error}. Set TMPDIR.") from error


def _abandoned(ours: Path) -> Iterator[Path]:
    """This user's scratch folders that no process holds. Each is ours until the next is asked for."""
    for folder in ours.parent.glob(f"{PREFIX}*"):
        with suppress(OSError):  # It is in use, or another run has just removed it.
            if folder != ours and folder.lstat().st_uid == ours.stat().st_uid and (folder / MARK).exists():
                with FileLock(folder / LOCK, blocking=False):
                    yield folder
