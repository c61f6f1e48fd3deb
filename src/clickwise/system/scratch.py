"""Folders under TMPDIR for what does not fit in memory. A run removes its own, and those of runs that were killed."""

import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from clickwise.errors import UserError
from clickwise.system.files import abandoned, held

PREFIX = "clickwise-"
# Finished work that a later run can use has this suffix, and waits for `salvage`.
REUSABLE = ".reusable"
MAKING = threading.Lock()


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with scratch_errors():
        folder = Path(tempfile.mkdtemp(prefix=PREFIX))
    with held(folder):
        for other in abandoned(folder, PREFIX):
            if not any(other.glob(f"*{REUSABLE}")):
                shutil.rmtree(other, ignore_errors=True)
        yield folder


class Scratch(ExitStack):
    """A scratch folder that is made when first asked for."""

    _folder: Path | None = None
    _is_kept = False

    def __call__(self) -> Path:
        with MAKING:
            self._folder = self._folder or self.enter_context(scratch_folder())
        return self._folder

    def keep(self) -> None:
        """Let it outlast the `with` block that it is in, until it is closed."""
        self._is_kept = True

    def __exit__(self, *error: Any) -> None:
        is_kept, self._is_kept = self._is_kept, False
        if not is_kept:
            super().__exit__(*error)


def salvage(wanted: Path, run: str) -> None:
    """Move a killed run's folder of this name, if any, into our scratch folder.

    All else that was left is removed, but for the folders of this `run`'s other shards.
    """
    for other in abandoned(wanted.parent, PREFIX):
        with suppress(OSError):
            (other / wanted.name).rename(wanted)
        if not any(other.glob(f"{run}*")):
            shutil.rmtree(other, ignore_errors=True)


@contextmanager
def scratch_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"Cannot use {tempfile.gettempdir()} for scratch files: {error}. Set TMPDIR.") from error
