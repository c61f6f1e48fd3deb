"""Folders under TMPDIR for what does not fit in memory. A run removes its own, and those of runs that were killed."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from clickwise.errors import UserError
from clickwise.system.files import abandoned, held

PREFIX = "clickwise-"
# Finished work that a later run can use has this suffix, and waits for `salvage`.
REUSABLE = ".reusable"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with scratch_errors():
        folder = Path(tempfile.mkdtemp(prefix=PREFIX))
    with held(folder):
        for other in abandoned(folder, PREFIX):
            if not any(other.glob(f"*{REUSABLE}")):
                shutil.rmtree(other, ignore_errors=True)
        yield folder


def salvage(wanted: Path) -> None:
    """Move a killed run's folder of this name, if any, into our scratch folder, and remove what else was left."""
    for other in abandoned(wanted.parent, PREFIX):
        with suppress(OSError):
            (other / wanted.name).rename(wanted)
        shutil.rmtree(other, ignore_errors=True)


@contextmanager
def scratch_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"Cannot use {tempfile.gettempdir()} for scratch files: {error}. Set TMPDIR.") from error
