"""An open-addressing hash table of records, whose entries expire.

Every record starts with `key` (0 is an empty place) and `stamp`. Readers treat an expired entry as absent, so no
result depends on when the table drops it. A key's high half picks its place, and its low half is that of the id
that owns it, so that all of one user's entries can be found.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from copy import copy
from typing import Any, NamedTuple

import numpy as np

from clickwise.kernels.jit import inlined, kernel
from clickwise.kernels.record import Record, u8
from clickwise.kernels.scalar import mix, u64
from clickwise.kernels.simd import aligned, prefetch
from clickwise.state.notes import NO_NOTES, Notes, note, notes_on, put_notes, take_notes
from clickwise.state.stores import Scope, State, Store, conform
from clickwise.state.sums import LOCAL, Changes, Sums

# The shares of its places that a table uses: at most, after it has grown, and at the end of a log of known length.
FULL, AFTER_REBUILD, AFTER_LAST_REBUILD = 0.72, 0.48, 0.66
STRIDE = 4
OWNER = u64(0xFFFFFFFF)
# A table of more entries than this is moved in pieces, so that its old and its new places are never held together.
PIECE = 2**22
CACHED_KEYS = 8192  # So many keys' entries stay in the processor's cache between two passes.
Alive = Callable[[np.ndarray, int], np.ndarray]
Piece = tuple[np.ndarray, np.ndarray, np.ndarray]  # Entries, their payload, and which to keep.


class Places(NamedTuple):
    """A table, as a kernel that adds to it takes it."""

    entries: np.ndarray
    used: np.ndarray  # one int64
    notes: Notes


class Key(Record):
    key: u8


class Words(NamedTuple):
    """Entries whatever their schema, so that one kernel serves for all."""

    keys: np.ndarray  # Key
    entries: np.ndarray  # uint64 [place, word]
    payload: np.ndarray


@inlined
def owned_key(salt: Any, owner: Any, other: Any) -> Any:
    return (mix(mix(salt, owner), other) & ~OWNER) | (owner & OWNER) | u64(1 << 32)


def shard_of(ids: np.ndarray, shards: int) -> np.ndarray:
    """Which of so many equal hash ranges each id is in, and so every key that it owns."""
    return ((ids & OWNER) * u64(shards)) >> u64(32)


@inlined
def home(entries: np.ndarray, key: Any) -> Any:
    return ((key >> u64(32)) * u64(len(entries))) >> u64(32)


@inlined
def find(entries: np.ndarray, key: Any) -> Any:
    """The place that holds the key, or else the empty one where it belongs."""
    place = home(entries, key)
    while entries[place].key != key and entries[place].key != u64(0):
        place += u64(1)
        if place == u64(len(entries)):
            place = u64(0)
    return place


@inlined
def claim(table: Places, key: Any) -> Any:
    """The key's entry, or else an empty one, to which the caller must give the key."""
    place = find(table.entries, key)
    table.used[0] += table.entries[place].key != key
    note(table.notes, place)
    return table.entries[place]


@kernel
def _claim_each(entries: np.ndarray, used: np.ndarray, keys: np.ndarray, places: np.ndarray) -> None:
    for index in range(len(keys)):
        prefetch(entries, home(entries, keys[min(index + 16, len(keys) - 1)]))
        places[index] = find(entries, keys[index])
        used[0] += entries[places[index]].key != keys[index]
        entries[places[index]].key = keys[index]


@kernel
def _place_of(entries: np.ndarray, key: Any) -> int:
    return find(entries, key)


@kernel
def _move(source: Words, keep: np.ndarray, target: Words) -> None:
    for old in range(len(keep)):
        if keep[old]:
            place = find(target.keys, source.keys[old].key)
            for column in range(source.entries.shape[1]):
                target.entries[place, column] = source.entries[old, column]
            for column in range(source.payload.shape[1]):
                target.payload[place, column] = source.payload[old, column]


def _words(entries: np.ndarray, payload: np.ndarray) -> Words:
    words = entries.view(u64).reshape(-1, entries.itemsize // 8)
    return Words(words[:, 0].view(Key.dtype), words, payload)


def parts_of(table: State) -> list[State]:
    return table.get("parts", [table])


class HashTable(Store):
    """Entries expire after so long without a stamp, or else `expiry` says which are alive at a time.

    Each may have `width` floats beside it. `grows` has the most keys that each kind of step adds. Unless its
    scope is the user, kernels must `claim` what they change, and shards pool its `sums`: by default, all its floats.
    """

    def __init__(
        self,
        schema: Any,
        scope: Scope,
        expiry: int | Alive,
        *,
        width: int = 0,
        grows: dict[int, int] | None = None,
        sums: Sums | None = None,
    ) -> None:
        self.scope, self.grows = scope, grows or {}
        self.sums = LOCAL if scope == Scope.USER else sums or Sums.of(schema)
        self._is_shared = False
        self.alive: Alive = expiry if callable(expiry) else lambda entries, now: now - entries["stamp"] <= expiry
        self.places = Places(np.zeros(1, schema), np.zeros(1, np.int64), NO_NOTES)
        self.payload = np.zeros((1, width), np.float32)
        self._restored = 0  # The keys that it started with.
        self.retired = False  # It is of no further use, so `state` may take its memory instead of a copy.

    @property
    def entries(self) -> np.ndarray:
        return self.places.entries

    @property
    def used(self) -> np.ndarray:
        return self.places.used

    def reserve(self, room: int, now: int, to_come: float = math.inf) -> Places:
        """Make sure that `room` more keys fit. At most `to_come` rows are to follow for each that it has had."""
        if self.lacks(room):
            places, before = take_notes(self.places.notes, self.entries.dtype)
            keys, pieces = self.entries["key"][places], [(self.entries, self.payload, self._living(now))]
            pieces[0][2][places] = True
            self.places = self.places._replace(notes=NO_NOTES)
            if len(self.entries) > PIECE:
                living = self._living_pieces(pieces.pop()[2], PIECE)
                pieces = [(*piece, np.ones(len(piece[0]), bool)) for piece in living]
            self._rebuild(pieces, room, STRIDE, to_come)
            if self._is_shared:
                self.track()
                put_notes(self.places.notes, self._claimed(keys), before)
        return self.places

    def reserve_aside(self, room: int, now: int, reading: AbstractContextManager) -> None:
        """As `reserve`, for a table that others read under a lock. They wait only for the new places to be put in."""
        if self.lacks(room):
            grown, old = copy(self), (self.entries, self.payload, self._living(now))
            grown.places = self.places._replace(used=self.used.copy())
            grown._rebuild([old], room, STRIDE)
            with reading:
                self.places, self.payload = grown.places, grown.payload

    def track(self) -> None:
        if self.sums.half_lives:
            self._is_shared, self.places = True, self.places._replace(notes=notes_on(self.entries))

    def take_changes(self, now: int, shards: int) -> Changes | None:
        if not self._is_shared:
            return None
        places, before = take_notes(self.places.notes, self.entries.dtype)
        return Changes(self.entries["key"][places], self.sums.take(self.entries, places, before, now, shards))

    def add_changes(self, changes: Changes, now: int) -> None:
        self.reserve(len(changes.keys), now)
        for start in range(0, len(changes.keys), CACHED_KEYS):
            keys, amounts = (part[start : start + CACHED_KEYS] for part in changes)
            self.sums.add(self.entries, self._claimed(keys), amounts, now)

    def entry(self, key: int, now: int) -> np.void:
        """For Python code: the key's entry, which is blank if it is new, and may have expired."""
        self.reserve(1, now)
        place = self._claimed(np.array([key], u64))[0]
        return self.entries[place]

    def living(self, key: int, now: int) -> np.void | None:
        entries = self.entries  # Another thread may put larger ones in their place.
        found = entries[(place := _place_of(entries, u64(key))) : place + 1]
        return found[0] if found["key"][0] and self.alive(found, now)[0] else None

    def lacks(self, room: int) -> bool:
        return self.used.item() + room > FULL * len(self.entries)

    def _claimed(self, keys: np.ndarray) -> np.ndarray:
        _claim_each(self.entries, self.used, keys, places := np.empty(len(keys), np.int64))
        return places

    def forget(self, users: np.ndarray) -> None:
        if self.scope == Scope.USER:
            theirs = np.isin(self.entries["key"] & OWNER, users & OWNER)
            self.payload[theirs] = 0
            blank: np.ndarray = np.zeros(np.count_nonzero(theirs), self.entries.dtype)
            blank["key"], blank["stamp"] = self.entries["key"][theirs], -(2**30)
            self.entries[theirs] = blank

    def state(self, now: int) -> State:
        living, done = self._living(now), 0
        if not self.retired:
            entries, payload = self.entries.compress(living), self.payload.compress(living, axis=0)
            return {"scope": self.scope, "entries": entries, "payload": payload}
        for entries, payload in self._living_pieces(living, PIECE // 16):
            stop = done + len(entries)
            self.entries[done:stop], self.payload[done:stop], done = entries, payload, stop
        return {"scope": self.scope, "entries": self.entries[:done], "payload": self.payload[:done]}

    def restore(self, state: State) -> None:
        """Users' entries may come in `parts`, one from each shard."""
        parts = [(conform(part["entries"], self.entries.dtype), part["payload"]) for part in parts_of(state)]
        room = sum(len(entries) for entries, _ in parts) // 8
        self._rebuild([(*part, np.ones(len(part[0]), bool)) for part in parts], room, STRIDE // 2)
        self._restored = self.used.item()

    def _living(self, now: int) -> np.ndarray:
        blocks = np.array_split(self.entries, 1 + len(self.entries) // 2**15)  # Temporaries stay in the cache.
        return np.concatenate([(block["key"] != 0) & self.alive(block, now) for block in blocks])

    def _living_pieces(self, living: np.ndarray, size: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for piece in (slice(start, start + size) for start in range(0, len(living), size)):
            yield self.entries[piece].compress(living[piece]), self.payload[piece].compress(living[piece], axis=0)

    def _rebuild(self, pieces: list[Piece], room: int, stride: int, to_come: float = math.inf) -> None:
        """Keys keep their order, so the new table's pages are touched only as the pieces are let go."""
        used = sum(int(np.count_nonzero(keep)) for _, _, keep in pieces)
        # A small table grows in long strides, since moving it costs more than the room does.
        usual = max((used + room) / AFTER_REBUILD, min(stride * (used + room), PIECE))
        enough = (used + room + max(used - self._restored, 1) * to_come) / AFTER_LAST_REBUILD
        capacity = int(min(usual, enough)) + 64
        width = self.payload.shape[1]
        self.places = self.places._replace(entries=aligned(capacity, self.entries.dtype))
        self.payload = aligned(capacity * width).reshape(capacity, width)
        self.used[0] = used
        while pieces:
            entries, payload, keep = pieces.pop(0)
            _move(_words(entries, payload), keep, _words(self.entries, self.payload))
