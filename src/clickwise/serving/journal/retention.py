"""Keeping the journal small: old entries go, and so do those of deleted users, once no server needs them."""

import threading
from itertools import takewhile

from clickwise.events.text import hash_ids
from clickwise.serving.journal.contract import LEDGERS, Journal
from clickwise.serving.journal.entries import Click, Conversion, Dwell, Entry, Forget, Page, encode_entry

# Between batches, so that requests get the interpreter.
PAUSE_SECONDS = 0.001


def covered(journal: Journal, servers: list[tuple[str, int]]) -> int:
    """The position that every live server has passed, and has a snapshot at or after, as the ledger has."""
    snapshots, ledger = journal.snapshots(), max(journal.snapshots(LEDGERS).values(), default=0)
    return min(min(position, snapshots.get(model, 0), ledger) for model, position in servers)


def drop_snapshots(journal: Journal, servers: list[tuple[str, int]]) -> None:
    """Keep those of the models in use, and the latest other one, to swap back to, while the journal reaches it."""
    trimmed, in_use = journal.notes().get("trimmed", 0), {model for model, _ in servers}
    idle = [(model, position) for model, position in journal.snapshots().items() if model not in in_use]
    for model, position in idle:
        if model != idle[-1][0] or position < trimmed:
            journal.drop_snapshot(model)


def trim(journal: Journal, through: int, horizon: int, stopping: threading.Event) -> None:
    """Drop entries from the start, up to a position or to the first whose time is after `horizon`."""
    reach = journal.notes().get("reach")
    for positions, entries in journal.batches():
        old = list(
            takewhile(lambda at: at[0] <= through and at[1].time <= horizon, zip(positions, entries, strict=True))
        )
        if times := [entry.time for _, entry in old if isinstance(entry, Page)]:
            reach = max(times if reach is None else [reach, *times])
        if old:  # The note comes first, so that no reader misses entries without knowing.
            trimmed = max(old[-1][0], journal.notes().get("trimmed", 0))
            journal.note(trimmed=trimmed, **({} if reach is None else {"reach": reach}))
            journal.trim(trimmed)
        if len(old) < len(entries) or stopping.wait(PAUSE_SECONDS):
            return


def expired_bytes(journal: Journal, horizon: int) -> int:
    """How much `trim` would drop, if a snapshot covered it all."""
    entries = (entry for _, batch in journal.batches() for entry in batch)
    return sum(len(encode_entry(entry)) for entry in takewhile(lambda entry: entry.time <= horizon, entries))


def user_hashes(entries: list[Entry]) -> list[int]:
    """The hash of each entry's user. Only a page has one."""
    return hash_ids([entry.first("user") if isinstance(entry, Page) else "" for entry in entries]).tolist()


def scrub(journal: Journal, through: int, stopping: threading.Event) -> None:
    """Remove the pages and outcomes of users whose deletions are at or before a position."""
    done = journal.notes().get("scrubbed", 0)
    pending = [position for position in journal.tombstones().values() if done <= position < through]
    if not pending:
        return
    deleted_at: dict[int, int] = {}
    for positions, entries in journal.batches(min(pending)):
        found = zip(positions, entries, strict=True)
        deleted_at |= {entry.user: at for at, entry in found if isinstance(entry, Forget) and at <= through}
        if stopping.wait(PAUSE_SECONDS):
            return
        if positions[-1] >= through:
            break
    last, pages = max(deleted_at.values(), default=through), set()
    for positions, entries in journal.batches() if deleted_at else ():
        users = user_hashes(entries)
        theirs = [at < deleted_at.get(user, 0) for at, user in zip(positions, users, strict=True)]
        pages |= {entry.page for entry, is_theirs in zip(entries, theirs, strict=True) if is_theirs}  # type: ignore[union-attr]
        gone = [
            at
            for at, entry, is_theirs in zip(positions, entries, theirs, strict=True)
            if is_theirs or (at < last and isinstance(entry, Click | Dwell | Conversion) and entry.page in pages)
        ]
        if gone:
            journal.remove(gone)
        if stopping.wait(PAUSE_SECONDS):
            return
        if positions[-1] >= last:
            break
    journal.note(scrubbed=last)


def purge(journal: Journal, stopping: threading.Event) -> bool:
    """Get rid of the bytes of scrubbed entries. False if it must be tried again."""
    notes = journal.notes()
    if notes.get("purged", 0) < notes.get("scrubbed", 0):
        if not journal.purge(stopping):
            return False
        journal.note(purged=notes["scrubbed"])
    return True
