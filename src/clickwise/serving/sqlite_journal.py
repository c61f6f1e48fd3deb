"""The journal of a single server: SQLite and snapshot folders, in one data folder."""

import json
import os
import shutil
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from clickwise.errors import UserError
from clickwise.models.storage import read_folder, write_folder
from clickwise.serving.entries import now
from clickwise.serving.journal import Journal, UnavailableError, position_at

FILE = "journal.sqlite"
SETUP = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
PRAGMA secure_delete = ON;
PRAGMA journal_size_limit = 16000000;
CREATE TABLE IF NOT EXISTS entries (position INTEGER PRIMARY KEY, body BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS tombstones (user TEXT PRIMARY KEY, position INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS notes (name TEXT PRIMARY KEY, value TEXT NOT NULL);
"""


class SqliteJournal(Journal):
    def __init__(self, folder: Path, *, read_only: bool = False) -> None:
        self.name, self._shelf = str(folder), folder / "snapshots"
        self._lock = threading.Lock()
        if read_only and not (folder / FILE).is_file():
            raise UserError(f"There is no journal in {folder}. Name the folder that `serve` was given as --data.")
        with ExitStack() as opened:
            try:
                if not read_only:
                    self._take_over(folder, opened)
                address = f"{(folder / FILE).absolute().as_uri()}?mode={'ro' if read_only else 'rwc'}"
                self._database = sqlite3.connect(address, uri=True, check_same_thread=False)
                opened.callback(self._database.close)
                if not read_only:
                    self._database.executescript(SETUP)
                (last,) = self._database.execute("SELECT max(position) FROM entries").fetchone()
            except (OSError, sqlite3.Error) as error:
                raise UserError(f"Cannot open the journal in {folder}: {error}.") from error
            self.check_format()
            self._last = max(last or 0, self.notes().get("trimmed", 0), *self.snapshots().values())
            self._opened = opened.pop_all()

    def _take_over(self, folder: Path, opened: ExitStack) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            opened.enter_context(FileLock(folder / "server.lock", timeout=0, thread_local=False))
        except Timeout:
            raise UserError(f"Another server is using {folder}. Stop it, or give this one its own --data.") from None
        (folder / FILE).touch(mode=0o600)
        self._shelf.mkdir(mode=0o700, exist_ok=True)
        for draft in self._shelf.glob(".*-*-*.*"):  # Left by a server that was killed while it wrote.
            shutil.rmtree(draft)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock, self._database:
                yield self._database
        except sqlite3.Error as error:
            raise UnavailableError(f"Cannot use the journal in {self.name}: {error}.") from error

    def append(self, bodies: Sequence[bytes], forgotten: Sequence[int] = ()) -> None:
        with self._transaction() as database:
            first = max(self._last + 1, position_at(now()))
            database.executemany("INSERT INTO entries VALUES (?, ?)", enumerate(bodies, first))
            for user in forgotten:
                database.execute("REPLACE INTO tombstones VALUES (?, ?)", (str(user), self._last))
            self._last = first + len(bodies) - 1

    def read(self, after: int, limit: int) -> list[tuple[int, bytes]]:
        with self._transaction() as database:
            query = "SELECT position, body FROM entries WHERE position > ? ORDER BY position LIMIT ?"
            return database.execute(query, (after, limit)).fetchall()

    def wait(self, after: int, seconds: float) -> None:
        time.sleep(seconds)

    def remove(self, positions: Sequence[int]) -> None:
        with self._transaction() as database:
            database.executemany("DELETE FROM entries WHERE position = ?", zip(positions))
        with self._transaction() as database:  # The write-ahead log has copies.
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def trim(self, through: int) -> None:
        with self._transaction() as database:
            database.execute("DELETE FROM entries WHERE position <= ?", (through,))

    def tombstones(self) -> dict[int, int]:
        with self._transaction() as database:
            return {int(user): position for user, position in database.execute("SELECT * FROM tombstones")}

    def notes(self) -> dict[str, Any]:
        with self._transaction() as database:
            return {name: json.loads(value) for name, value in database.execute("SELECT * FROM notes")}

    def note(self, **notes: Any) -> None:
        with self._transaction() as database:
            database.executemany("REPLACE INTO notes VALUES (?, ?)", [(k, json.dumps(v)) for k, v in notes.items()])

    def _folders(self, model: str = "*") -> list[Path]:
        """Snapshots are named WHEN-POSITION-MODEL. Each has a new name, so that one is always whole."""
        return sorted(self._shelf.glob(f"[0-9]*-[0-9]*-{model}"))

    def snapshots(self) -> dict[str, int]:
        names = [folder.name.split("-", 2) for folder in self._folders()]
        return {model: int(position) for _, position, model in names}

    def write_snapshot(self, model: str, position: int, parts: dict[str, Any]) -> None:
        older = self._folders(model)
        when = max([now(), *(int(folder.name.split("-")[0]) + 1 for folder in self._folders())])
        write_folder(self._shelf / f"{when}-{position}-{model}", "snapshot", parts)
        shelf = os.open(self._shelf, os.O_RDONLY)
        try:
            os.fsync(shelf)  # The new name must outlast a power cut before the old one goes.
        finally:
            os.close(shelf)
        for folder in older:
            shutil.rmtree(folder)

    def read_snapshot(self, model: str) -> dict[str, Any]:
        return read_folder(self._folders(model)[-1], "snapshot")

    def drop_snapshot(self, model: str) -> None:
        for folder in self._folders(model):
            shutil.rmtree(folder)

    def close(self) -> None:
        with self._lock:
            self._opened.close()
