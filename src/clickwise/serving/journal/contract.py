"""The contract of a journal: events in one order, and the snapshots that let old ones go."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

from clickwise.errors import UserError
from clickwise.serving.journal.entries import Entry, decode_entry
from clickwise.state.storage import Parts, split_arrays

FORMAT_VERSION = 2
# Snapshots of models, and of the ledger, are kept apart.
MODELS, LEDGERS = "snapshots", "spend"
# A position is the millisecond of an entry's arrival, and then so many bits that count within it.
SEQUENCE_BITS = 20
READ_ENTRIES = 512


class UnavailableError(UserError):
    """The journal cannot be reached or written just now. What was sent may safely be sent again."""


class UnwritableError(UnavailableError):
    """The journal answers, but takes no more: most often it is full."""


def snapshot_bytes(parts: dict[str, Any]) -> int:
    text, arrays = split_arrays(parts)
    return len(text) + sum(array.nbytes for array in arrays.values())


def position_at(time: int) -> int:
    """The first position of entries that arrive at this microsecond."""
    return max(time, 0) // 1000 << SEQUENCE_BITS


def arrival_of(position: int) -> int:
    return (position >> SEQUENCE_BITS) * 1000


class Journal(ABC):
    """Safe to share between threads.

    Its notes are JSON values: `trimmed` is the last position that retention took, `reach` the time of the latest
    page that it took, `scrubbed` the last deletion whose user's entries are gone, and `purged` the last whose
    bytes are gone too.
    """

    name: str
    is_shared = False  # Whether other servers write to it too.

    @abstractmethod
    def append(self, bodies: Sequence[bytes], forgotten: Sequence[int] = ()) -> None:
        """Store all of the entries or none, with a tombstone for each user that they delete."""

    @abstractmethod
    def read(self, after: int, limit: int) -> list[tuple[int, bytes]]:
        """The first entries after a position, each with its own."""

    @abstractmethod
    def remove(self, positions: Sequence[int]) -> None: ...

    @abstractmethod
    def trim(self, through: int) -> None: ...

    @abstractmethod
    def purge(self, stopping: threading.Event) -> bool:
        """Get rid of the bytes that removed and trimmed entries left behind. False if it must be tried again."""

    @abstractmethod
    def tombstones(self) -> dict[int, int]:
        """Each deleted user's hash, and the last position before the deletion. They outlive trimming."""

    @abstractmethod
    def notes(self) -> dict[str, Any]: ...

    @abstractmethod
    def note(self, **notes: Any) -> None: ...

    @abstractmethod
    def snapshots(self, shelf: str = MODELS) -> dict[str, int]:
        """The position of each model's snapshot, by the model's id, with the latest last."""

    @abstractmethod
    def write_snapshot(
        self, model: str, position: int, parts: dict[str, Any], frees: int = 0, shelf: str = MODELS
    ) -> None:
        """Refuse one that would leave events no room, unless the bytes that it `frees` for trimming make up for it."""

    @abstractmethod
    def read_snapshot(self, model: str, shelf: str = MODELS) -> Parts: ...

    @abstractmethod
    def drop_snapshot(self, model: str) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def check_in(self, model: str, position: int) -> list[tuple[str, int]]:
        """Say how far this server has read. Gives the model and position of every live server."""
        return [(model, position)]

    def claim(self, chore: str, seconds: float) -> bool:
        """Whether this server is the one to do a chore, which no other then does for so long."""
        return True

    def wait(self, after: int, seconds: float) -> None:  # noqa: B027
        """In a shared journal, return after so long, or sooner once another server has appended."""

    def probe(self) -> None:  # noqa: B027
        """Find out whether a journal that stopped answering is back. It may take seconds, so hold no lock."""

    def has_lost(self, position: int) -> bool:
        """Whether an entry that was once read here is gone, though it was neither trimmed nor scrubbed."""
        return False

    def check_format(self) -> None:
        if (found := self.notes().get("format", FORMAT_VERSION)) not in range(1, FORMAT_VERSION + 1):
            raise UserError(
                f"The journal in {self.name} has format {found}, and this release reads up to {FORMAT_VERSION}."
            )

    def batches(self, after: int = 0) -> Iterator[tuple[list[int], list[Entry]]]:
        """The positions and entries from `after` to the end, a few at a time."""
        while found := self.read(after, READ_ENTRIES):
            yield [position for position, _ in found], [decode_entry(body) for _, body in found]
            if len(found) < READ_ENTRIES:
                return
            after = found[-1][0]
