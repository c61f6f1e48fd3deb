"""The journal that replicas share: a Redis stream, with the snapshots beside it."""

import json
import secrets
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from clickwise.serving.journal.contract import (
    MODELS,
    SEQUENCE_BITS,
    Journal,
    UnavailableError,
    UnwritableError,
    snapshot_bytes,
)
from clickwise.serving.journal.redis_link import RedisLink
from clickwise.state.storage import Parts, read_folder, write_folder
from clickwise.system.scratch import scratch_folder

# A replica that has not checked in for so long no longer holds the journal back.
LEASE_SECONDS = 600
# Redis may be set anew, or restarted with other settings, under a running server.
RECHECK_SECONDS = 2
PIECE_BYTES = (1 << 20) - 64  # With Redis's header, it still fits an allocation of 1 MiB.
# The share of `maxmemory` that a snapshot leaves to events.
HEADROOM = 0.1
MOVE_ENTRIES = 256

# In each script, KEYS[1] is the stream, KEYS[2] its head while a purge rebuilds it, and KEYS[3] never exists.
# A full Redis lets a script write on if its first write needs no memory. Retention must, or it could not make room.
EVEN_IF_FULL = "redis.call('DEL', KEYS[3])"
# ARGV is the number of deleted users, their hashes, and the entries. A tombstone holds the id of the last entry.
APPEND = """
local users = tonumber(ARGV[1])
local last = users > 0 and redis.call('XREVRANGE', KEYS[1], '+', '-', 'COUNT', 1)[1]
for at = 2, users + 1 do redis.call('HSET', KEYS[4], ARGV[at], last and last[1] or '0-0') end
for at = users + 2, #ARGV do redis.call('XADD', KEYS[1], '*', 'e', ARGV[at]) end
"""
READ = """
local found = redis.call('XRANGE', KEYS[2], ARGV[1], '+', 'COUNT', ARGV[2])
if #found < tonumber(ARGV[2]) then
    for _, entry in ipairs(redis.call('XRANGE', KEYS[1], ARGV[1], '+', 'COUNT', ARGV[2] - #found)) do
        found[#found + 1] = entry
    end
end
return found
"""
HOLDS = "return #redis.call('XRANGE', KEYS[1], ARGV[1], ARGV[1]) + #redis.call('XRANGE', KEYS[2], ARGV[1], ARGV[1])"
# One step of a rebuild. The last gives the new stream the old one's name, and returns 1.
MOVE = """
local found = redis.call('XRANGE', KEYS[1], '-', '+', 'COUNT', ARGV[1])
for _, entry in ipairs(found) do redis.call('XADD', KEYS[2], entry[1], 'e', entry[2][2]) end
local left = redis.call('XLEN', KEYS[1]) - #found
if left > 0 then
    redis.call('XTRIM', KEYS[1], 'MAXLEN', left)
    return 0
end
if redis.call('EXISTS', KEYS[2]) == 1 then redis.call('RENAME', KEYS[2], KEYS[1]) end
return 1
"""
# ARGV is commands, each after its number of words.
COMMANDS = """
local at = 1
while at <= #ARGV do
    redis.call(unpack(ARGV, at + 1, at + ARGV[at]))
    at = at + ARGV[at] + 1
end
"""


def _stream_id(position: int) -> str:
    return f"{position >> SEQUENCE_BITS}-{position & (1 << SEQUENCE_BITS) - 1}"


def _position(stream_id: bytes) -> int:
    millisecond, sequence = stream_id.split(b"-")
    return (int(millisecond) << SEQUENCE_BITS) + int(sequence)


class RedisJournal(Journal):
    """Its keys start with `clickwise:`, or with the URL's `?prefix=`."""

    is_shared = True

    def __init__(self, url: str, *, read_only: bool = False, allow_event_loss: bool = False) -> None:
        self._link = RedisLink(url)
        self.name, self._reaching = self._link.name, self._link.reaching
        self._stream, self._head, self._replica = self._key("journal"), self._key("journal:head"), secrets.token_hex(8)
        self._allow_event_loss, self._recheck_at, self._has_checked_in = allow_event_loss, 0.0, False
        if not read_only:
            self._check_settings()
        self.check_format()

    def _key(self, name: str) -> str:
        return f"{self._link.prefix}:{name}"

    def _check_settings(self) -> None:
        if time.monotonic() >= self._recheck_at:
            self._link.check_settings(allow_event_loss=self._allow_event_loss)
            self._recheck_at = time.monotonic() + RECHECK_SECONDS

    def _run(self, script: str, *arguments: Any, keys: Sequence[str] = ()) -> Any:
        keys = [self._stream, self._head, self._key("nothing"), *keys]
        with self._reaching() as client:
            return client.eval(script, len(keys), *keys, *arguments)

    def _write(self, *commands: Sequence[Any], even_if_full: bool = True) -> None:
        """Run commands as one. A full Redis refuses all that is sent in a MULTI, even what frees memory."""
        words = [word for command in commands for word in (len(command), *command)]
        self._run(EVEN_IF_FULL * even_if_full + COMMANDS, *words, keys=[command[1] for command in commands])

    def append(self, bodies: Sequence[bytes], forgotten: Sequence[int] = ()) -> None:
        self._check_settings()
        script = EVEN_IF_FULL * (len(forgotten) == len(bodies)) + APPEND  # Deletions make room.
        self._run(script, len(forgotten), *forgotten, *bodies, keys=[self._key("tombstones")])

    def read(self, after: int, limit: int) -> list[tuple[int, bytes]]:
        return [(_position(stream_id), body) for stream_id, (_, body) in self._run(READ, _stream_id(after + 1), limit)]

    def probe(self) -> None:
        self._link.probe()

    def has_lost(self, position: int) -> bool:
        if self._run(HOLDS, _stream_id(position)):
            return False
        notes = self.notes()
        return bool(position > max(notes.get("trimmed", 0), notes.get("scrubbed", 0)))

    def wait(self, after: int, seconds: float) -> None:
        with self._reaching() as client:
            client.xread({self._stream: _stream_id(after)}, count=1, block=int(seconds * 1000))

    def remove(self, positions: Sequence[int]) -> None:
        self._write(*[("XDEL", key, *map(_stream_id, positions)) for key in (self._head, self._stream)])

    def trim(self, through: int) -> None:
        self._write(*[("XTRIM", key, "MINID", _stream_id(through + 1)) for key in (self._head, self._stream)])

    def purge(self, stopping: threading.Event) -> bool:
        """XDEL and XTRIM only mark entries, and Redis saves the marked ones too. So move the rest to a new stream.

        That takes no extra memory, readers see both parts as one, and any replica can finish what another began.
        """
        with self._reaching() as client:
            passes = 1 + client.exists(self._head)  # A head that is there already may have marked entries itself.
        for _ in range(passes):
            while not self._run(EVEN_IF_FULL + MOVE, MOVE_ENTRIES):
                if stopping.is_set():
                    return False
        return True

    def tombstones(self) -> dict[int, int]:
        with self._reaching() as client:
            return {int(user): _position(last) for user, last in client.hscan_iter(self._key("tombstones"), count=1000)}

    def _table(self, name: str) -> dict[str, Any]:
        with self._reaching() as client:
            return {key.decode(): json.loads(value) for key, value in client.hgetall(self._key(name)).items()}

    def notes(self) -> dict[str, Any]:
        return self._table("notes")

    def note(self, **notes: Any) -> None:
        self._write(*[("HSET", self._key("notes"), name, json.dumps(value)) for name, value in notes.items()])

    def snapshots(self, shelf: str = MODELS) -> dict[str, int]:
        by_age = sorted(self._table(shelf).items(), key=lambda item: item[1]["written"])
        return {model: snapshot["position"] for model, snapshot in by_age}

    def write_snapshot(
        self, model: str, position: int, parts: dict[str, Any], frees: int = 0, shelf: str = MODELS
    ) -> None:
        """Upload a snapshot folder piece by piece, under a name that expires unless it is finished."""
        draft, key = self._key(f"draft:{self._replica}"), self._key(f"snapshot:{model}")
        self._check_room(snapshot_bytes(parts), key, frees)
        with scratch_folder() as scratch, self._reaching() as client:
            write_folder(folder := scratch / "snapshot", "snapshot", parts)
            client.unlink(draft)
            try:
                if self._upload(folder, draft, even_if_full=frees > 0) != client.hlen(draft):
                    raise UnavailableError(f"Redis at {self.name} lost part of a snapshot while it was written.")
                if position >= self.snapshots(shelf).get(model, 0):  # Or else another replica has written a later one.
                    record = json.dumps({"position": position, "written": client.time()})
                    listing = ("HSET", self._key(shelf), model, record)
                    self._write(("RENAME", draft, key), ("PERSIST", key), listing)
            finally:
                with suppress(UnavailableError):
                    self._write(("UNLINK", draft))

    def _check_room(self, size: int, replaced: str, frees: int) -> None:
        free, limit = self._link.memory()
        if frees:  # Events are being refused as it is, so all that counts is that there is room afterwards.
            with self._reaching() as client:
                free += frees + sum(client.hstrlen(replaced, piece) for piece in client.hkeys(replaced))
        if size > free - (0 if frees else HEADROOM * limit):
            raise UnwritableError(
                f"Redis at {self.name} has no room for a snapshot of {size / 1e6:,.1f} MB beside the events. "
                "Raise its `maxmemory`, or lower --retention."
            )

    def _upload(self, folder: Path, draft: str, *, even_if_full: bool) -> int:
        count = 0
        for file in folder.iterdir():
            with file.open("rb") as stream:
                while piece := stream.read(PIECE_BYTES):
                    adding = ("HSET", draft, f"{count}/{file.name}", piece)
                    self._write(adding, ("EXPIRE", draft, LEASE_SECONDS), even_if_full=even_if_full)
                    count += 1
        return count

    def read_snapshot(self, model: str, shelf: str = MODELS) -> Parts:
        key = self._key(f"snapshot:{model}")
        with scratch_folder() as scratch, self._reaching() as client:
            while True:
                version, folder = self._table(shelf).get(model), Path(tempfile.mkdtemp(dir=scratch))
                for name in sorted(client.hkeys(key), key=lambda name: int(name.split(b"/")[0])):
                    with (folder / Path(name.decode()).name).open("ab") as stream:
                        stream.write(client.hget(key, name) or b"")
                if version == self._table(shelf).get(model):  # Or else it was replaced on the way.
                    return read_folder(folder, "snapshot")

    def drop_snapshot(self, model: str) -> None:
        self._write(("HDEL", self._key(MODELS), model), ("UNLINK", self._key(f"snapshot:{model}")))

    def check_in(self, model: str, position: int) -> list[tuple[str, int]]:
        with self._reaching() as client:
            self._has_checked_in, (second, _) = True, client.time()
            lease = json.dumps([model, position, second + LEASE_SECONDS])
            self._write(("HSET", self._key("replicas"), self._replica, lease))
            replicas = self._table("replicas")
            if lapsed := [name for name, (_, _, until) in replicas.items() if until < second]:
                client.hdel(self._key("replicas"), *lapsed)
        return [(model, position) for model, position, until in replicas.values() if until >= second]

    def claim(self, chore: str, seconds: float) -> bool:
        with self._reaching() as client:
            key = self._key(f"claim:{chore}")
            self._write(("SET", key, self._replica, "NX", "PX", max(int(seconds * 1000), 1)))
            return client.get(key) in (self._replica.encode(), None)

    def close(self) -> None:
        if self._has_checked_in:
            with suppress(UnavailableError):
                self._write(("HDEL", self._key("replicas"), self._replica))
        self._link.close()
