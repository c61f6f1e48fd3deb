"""Output that appears whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from clickwise.errors import UserError

MANIFEST = "manifest.json"
REPORT_FILES = ("report.html", "metrics.json")


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Give a path to write a file or a folder at, which replaces `target` if the block ends well.

    A folder replaces a folder whole, so the caller must know that the old one may go.
    """
    target = target.resolve()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        workshop = Path(tempfile.mkdtemp(prefix=f".{target.name}.", dir=target.parent))
    except OSError as error:
        raise UserError(f"Cannot write {target}: {error.strerror}.") from error
    draft, old = workshop / target.name, workshop / f"{target.name}.old"
    try:
        yield draft
        for file in [draft] if draft.is_file() else filter(Path.is_file, draft.rglob("*")):
            with file.open("rb+") as written:
                os.fsync(written.fileno())
        if draft.is_dir() and target.is_dir():
            target.rename(old)
        draft.replace(target)
    except OSError as error:
        raise UserError(f"Cannot write {target}: {error.strerror or error}.") from error
    finally:
        if old.exists() and not target.exists():
            old.rename(target)
        shutil.rmtree(workshop)
