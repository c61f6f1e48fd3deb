"""Output that appears whole or not at all, and work folders that outlive no killed run for long."""

import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from clickwise.errors import UserError

MANIFEST = "manifest.json"
REPORT_FILES = ("report.html", "metrics.json")
# Whatever is kept for a while among the user's files has a name that starts so.
HIDDEN = ".clickwise-"
DRAFT = f"{HIDDEN}draft-"
# The system lets go of the lock when its process dies. The mark says that the lock had been taken.
LOCK, MARK = "lock", "locked"
# A draft with no mark is being made or removed, unless it has been so for this long.
UNMARKED_SECONDS = 3600


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Give a path to write a file or a new folder at, which becomes `target` if the block ends well."""
    target = target.resolve()
    with write_errors(target), draft_in(target.parent) as draft:
        yield draft
        publish(draft, target)


@contextmanager
def draft_in(folder: Path) -> Iterator[Path]:
    """A free path on the same file system as the folder's files. Drafts that killed runs left there are removed."""
    folder.mkdir(parents=True, exist_ok=True)
    with held(Path(tempfile.mkdtemp(prefix=DRAFT, dir=folder))) as ours:
        for other in abandoned(ours, DRAFT, UNMARKED_SECONDS):
            shutil.rmtree(other, ignore_errors=True)
        yield ours / "draft"


def clear_drafts(folder: Path) -> None:
    """Remove the drafts that killed runs left in a folder, if it can be written."""
    with suppress(OSError):
        if any(folder.glob(f"{DRAFT}*")):
            with draft_in(folder):
                pass


def publish(draft: Path, target: Path) -> None:
    """Rename a file or a folder, so that it is whole even after a power cut."""
    for file in [draft] if draft.is_file() else filter(Path.is_file, draft.rglob("*")):
        with file.open("rb+") as written:
            os.fsync(written.fileno())
    sync_names(draft)
    draft.replace(target)
    sync_names(target.parent)


def sync_names(folder: Path) -> None:
    """Make a folder's list of names durable, where the system can: Windows opens no folder."""
    with suppress(OSError), _opened(folder) as descriptor:
        os.fsync(descriptor)


@contextmanager
def folder_lock(folder: Path, *, shared: bool) -> Iterator[None]:
    """Keep a folder's readers and writers apart, where the system can. It needs no right to write."""
    with ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):
                fcntl.flock(stack.enter_context(_opened(folder)), fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
        yield


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | getattr(os, "O_DIRECTORY", 0))
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def held(folder: Path) -> Iterator[Path]:
    """Show that a new work folder is in use, and remove it afterwards."""
    try:
        with ExitStack() as stack:
            with suppress(OSError, NotImplementedError):  # Where nothing can be locked, nothing is taken as abandoned.
                stack.enter_context(FileLock(folder / LOCK, thread_local=False, blocking=False))
                (folder / MARK).touch()
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def abandoned(ours: Path, prefix: str, unmarked_seconds: float = float("inf")) -> Iterator[Path]:
    """This user's work folders beside ours that no process holds. Each is ours until the next is asked for."""
    for folder in ours.parent.glob(f"{prefix}*"):
        with suppress(OSError, NotImplementedError):  # It is in use, or another run has just removed it.
            found = folder.lstat()
            settled = (folder / MARK).exists() or time.time() - found.st_mtime > unmarked_seconds
            if folder != ours and found.st_uid == ours.stat().st_uid and settled:
                with FileLock(folder / LOCK, blocking=False):
                    yield folder


@contextmanager
def write_errors(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"Cannot write {target}: {error.strerror or error}.") from error


def check_writable(folder: Path) -> None:
    """Before long work, and without making the folder."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise UserError(f"Cannot write in {folder}: {nearest} is not a folder that you may write in.")
