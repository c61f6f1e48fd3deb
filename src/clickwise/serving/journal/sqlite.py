"""The journal of a single server: SQLite and snapshot folders, in one data folder."""

import json
import shutil
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from clickwise.errors import UserError
from clickwise.schema.times import now
from clickwise.serving.journal.contract import (
    LEDGERS,
    MODELS,
    Journal,
    UnavailableError,
    UnwritableError,
    position_at,
    snapshot_bytes,
)
from clickwise.state.storage import Parts, read_folder, write_folder
from clickwise.system.files import DRAFT
from clickwise.system.progress import logger

FILE = "journal.sqlite"
BUSY_MILLISECONDS = 5000
# What a snapshot leaves free for events: so many bytes, or on a small disk this share of it.
HEADROOM_BYTES, HEADROOM_SHARE = 64 << 20, 0.05
MOVE_ENTRIES, PAUSE_SECONDS = 1024, 0.001
COLUMNS = "(position INTEGER PRIMARY KEY, body BLOB NOT NULL)"
SETUP = f"""
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
PRAGMA secure_delete = ON;
PRAGMA journal_size_limit = 16000000;
CREATE TABLE IF NOT EXISTS entries {COLUMNS};
CREATE TABLE IF NOT EXISTS tombstones (user TEXT PRIMARY KEY, position INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS notes (name TEXT PRIMARY KEY, value TEXT NOT NULL);
"""


class SqliteJournal(Journal):
    def __init__(self, folder: Path, *, read_only: bool = False) -> None:
        self.name, self._folder = str(folder), folder
        self._lock, self._is_exclusive, self._is_rebuilt = threading.Lock(), False, False
        if read_only and not (folder / FILE).is_file():
            raise UserError(f"There is no journal in {folder}. Name the folder that `serve` was given as --data.")
        with ExitStack() as opened:
            try:
                self._address = f"{(folder / FILE).absolute().as_uri()}?mode={'ro' if read_only else 'rwc'}"
                if read_only:
                    self._database = self._connect("")
                else:
                    self._take_over(folder, opened)
                    self._open_to_write()
                opened.callback(lambda: self._database.close())
                (last,) = self._database.execute("SELECT max(position) FROM entries").fetchone()
            except (OSError, sqlite3.Error) as error:
                raise UserError(f"Cannot open the journal in {folder}: {error}.") from error
            self.check_format()
            if not read_only:
                self._make_shrinkable()
            stored = *self.snapshots().values(), *self.snapshots(LEDGERS).values()
            self._last = max(last or 0, self.notes().get("trimmed", 0), *stored)
            self._opened = opened.pop_all()

    def _take_over(self, folder: Path, opened: ExitStack) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            opened.enter_context(FileLock(folder / "server.lock", timeout=0, thread_local=False))
        except Timeout:
            raise UserError(f"Another server is using {folder}. Stop it, or give this one its own --data.") from None
        (folder / FILE).touch(mode=0o600)
        for shelf in folder / MODELS, folder / LEDGERS:
            shelf.mkdir(mode=0o700, exist_ok=True)
            for draft in {*shelf.glob(f"{DRAFT}*"), *shelf.glob(".*-*-*.*")}:  # Left by a killed server.
                shutil.rmtree(draft)

    def _connect(self, setup: str) -> sqlite3.Connection:
        database = sqlite3.connect(self._address, timeout=BUSY_MILLISECONDS / 1000, uri=True, check_same_thread=False)
        try:
            database.executescript(setup)
        except sqlite3.Error:
            database.close()
            raise
        return database

    def _open_to_write(self) -> None:
        """Sharing the file with readers takes an index on the disk. With no room for that, keep it in memory."""
        try:
            self._database, self._is_exclusive = self._connect(SETUP), False
        except sqlite3.OperationalError:
            self._database, self._is_exclusive = self._connect(f"PRAGMA locking_mode = EXCLUSIVE; {SETUP}"), True

    def _make_shrinkable(self) -> None:
        """Have the file give back the pages that trimming frees. Switching that on takes one rewrite of it."""
        if not self._database.execute("PRAGMA auto_vacuum").fetchone()[0]:
            try:
                self._database.executescript("PRAGMA auto_vacuum = FULL; VACUUM;")
            except sqlite3.OperationalError as error:
                logger.warning("The journal cannot shrink until a start finds room to rewrite it: %s.", error)
            with suppress(UnavailableError):
                self._empty_log()

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock:
                if self._is_exclusive:  # Let exports in as soon as there is room.
                    self._database.close()
                    self._open_to_write()
                with self._database:
                    yield self._database
        except sqlite3.Error as error:
            kind = UnwritableError if getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_FULL else UnavailableError
            raise kind(f"Cannot use the journal in {self.name}: {error}.") from error

    def _empty_log(self) -> bool:
        """Move the write-ahead log into the file. False if a reader needs it: events must not wait for that one."""
        with self._transaction() as database:
            database.execute("PRAGMA busy_timeout = 0")
            try:
                return not database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
            finally:
                database.execute(f"PRAGMA busy_timeout = {BUSY_MILLISECONDS}")

    def append(self, bodies: Sequence[bytes], forgotten: Sequence[int] = ()) -> None:
        with self._transaction() as database:
            first = max(self._last + 1, position_at(now()))
            database.executemany("INSERT INTO entries VALUES (?, ?)", enumerate(bodies, first))
            for user in forgotten:
                database.execute("REPLACE INTO tombstones VALUES (?, ?)", (str(user), self._last))
            self._last = first + len(bodies) - 1

    def read(self, after: int, limit: int) -> list[tuple[int, bytes]]:
        found: list[tuple[int, bytes]] = []
        with self._transaction() as database:
            for table in _parts(database):
                query = f"SELECT position, body FROM {table} WHERE position > ? ORDER BY position LIMIT ?"
                found += database.execute(query, (after, limit - len(found)))
        return found

    def remove(self, positions: Sequence[int]) -> None:
        self._delete("position = ?", positions)

    def _delete(self, condition: str, values: Sequence[int]) -> None:
        with self._transaction() as database:
            for table in _parts(database):
                database.executemany(f"DELETE FROM {table} WHERE {condition}", zip(values))
            self._is_rebuilt = False

    def trim(self, through: int) -> None:
        self._delete("position <= ?", [through])
        with self._transaction() as database:  # Only then does the file shrink.
            database.execute("PRAGMA wal_checkpoint(PASSIVE)")

    def purge(self, stopping: threading.Event) -> bool:
        """`secure_delete` blanks a row, but not the copies that it left when SQLite moved it between pages.

        It does blank a page that is freed. So move all the rows to a new table, a few at a time.
        """
        if not self._is_rebuilt:
            if not self._empty_log():  # It would grow by the whole journal.
                return False
            with self._transaction() as database:
                passes = len(_parts(database))  # A head that is there already may hold such copies itself.
            for _ in range(passes):
                while not self._move():
                    if stopping.wait(PAUSE_SECONDS):
                        return False
            self._is_rebuilt = True
        if not self._empty_log():
            return False
        self._is_rebuilt = False
        return True

    def _move(self) -> bool:
        """One step of a rebuild. The last gives the new table the old one's name, and returns True."""
        with self._transaction() as database:
            database.execute("BEGIN")
            database.execute(f"CREATE TABLE IF NOT EXISTS head {COLUMNS}")
            database.execute("INSERT INTO head SELECT * FROM entries ORDER BY position LIMIT ?", (MOVE_ENTRIES,))
            database.execute("DELETE FROM entries WHERE position <= (SELECT max(position) FROM head)")
            if database.execute("SELECT 1 FROM entries LIMIT 1").fetchone():
                return False
            database.execute("DROP TABLE entries")
            database.execute("ALTER TABLE head RENAME TO entries")
            return True

    def tombstones(self) -> dict[int, int]:
        with self._transaction() as database:
            return {int(user): position for user, position in database.execute("SELECT * FROM tombstones")}

    def notes(self) -> dict[str, Any]:
        with self._transaction() as database:
            return {name: json.loads(value) for name, value in database.execute("SELECT * FROM notes")}

    def note(self, **notes: Any) -> None:
        with self._transaction() as database:
            database.executemany("REPLACE INTO notes VALUES (?, ?)", [(k, json.dumps(v)) for k, v in notes.items()])

    def _folders(self, shelf: str, model: str = "*") -> list[Path]:
        """Snapshots are named WHEN-POSITION-MODEL. Each has a new name, so that one is always whole."""
        return sorted((self._folder / shelf).glob(f"[0-9]*-[0-9]*-{model}"))

    def snapshots(self, shelf: str = MODELS) -> dict[str, int]:
        names = [folder.name.split("-", 2) for folder in self._folders(shelf)]
        return {model: int(position) for _, position, model in names}

    def write_snapshot(
        self, model: str, position: int, parts: dict[str, Any], frees: int = 0, shelf: str = MODELS
    ) -> None:
        size, disk = snapshot_bytes(parts), shutil.disk_usage(self._folder)
        if size > disk.free - (0 if frees else min(HEADROOM_BYTES, HEADROOM_SHARE * disk.total)):
            raise UnwritableError(
                f"The disk of {self.name} has no room for a snapshot of {size / 1e6:,.1f} MB beside the events. "
                "Free some, or lower --retention."
            )
        older = self._folders(shelf, model)
        when = max([now(), *(int(folder.name.split("-")[0]) + 1 for folder in self._folders(shelf))])
        write_folder(self._folder / shelf / f"{when}-{position}-{model}", "snapshot", parts)
        for folder in older:  # The new one is on the disk by now, name and all.
            shutil.rmtree(folder)

    def read_snapshot(self, model: str, shelf: str = MODELS) -> Parts:
        while True:
            folder = self._folders(shelf, model)[-1]
            try:
                return read_folder(folder, "snapshot")
            except UserError:
                if folder == self._folders(shelf, model)[-1]:  # Or else the server has just replaced it.
                    raise

    def drop_snapshot(self, model: str) -> None:
        for folder in self._folders(MODELS, model):
            shutil.rmtree(folder)

    def close(self) -> None:
        with self._lock:
            self._is_exclusive = False  # Or a late call would open it again.
            self._opened.close()


def _parts(database: sqlite3.Connection) -> list[str]:
    """Begin a transaction, and give the tables of entries in order. There is a `head` only during a purge."""
    database.execute("BEGIN")
    has_head = database.execute("SELECT 1 FROM sqlite_master WHERE name = 'head'").fetchone()
    return ["head", "entries"] if has_head else ["entries"]
