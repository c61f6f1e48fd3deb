"""The journal that replicas share: a Redis stream, with the snapshots beside it."""

import json
import secrets
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from clickwise.errors import UserError
from clickwise.models.storage import read_folder, write_folder
from clickwise.progress import logger
from clickwise.scratch import scratch_folder
from clickwise.serving.journal import SEQUENCE_BITS, Journal, UnavailableError

TIMEOUT_SECONDS = 3
# A replica that has not checked in for so long no longer holds the journal back.
LEASE_SECONDS = 600
PIECE_BYTES = 1 << 20
# A tombstone holds the id of the last entry, which a script can read inside the append's transaction.
TOMBSTONE = """
local last = redis.call('XREVRANGE', KEYS[1], '+', '-', 'COUNT', 1)[1]
for _, user in ipairs(ARGV) do redis.call('HSET', KEYS[2], user, last and last[1] or '0-0') end
"""


def _stream_id(position: int) -> str:
    return f"{position >> SEQUENCE_BITS}-{position & (1 << SEQUENCE_BITS) - 1}"


def _position(stream_id: bytes) -> int:
    millisecond, sequence = stream_id.split(b"-")
    return (int(millisecond) << SEQUENCE_BITS) + int(sequence)


class RedisJournal(Journal):
    """Its keys start with `clickwise:`, or with the URL's `?prefix=`."""

    is_shared = True

    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            options = dict(parse_qsl(parts.query))
            self._prefix = options.pop("prefix", "clickwise")
            self.name = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"  # Without the password.
            # One retry gets past a connection that a restart of Redis left dead. A repeat counts once.
            self._client: Any = redis.Redis.from_url(
                f"{url.partition('?')[0]}?{urlencode(options)}",
                protocol=2,
                socket_timeout=TIMEOUT_SECONDS,
                socket_connect_timeout=TIMEOUT_SECONDS,
                retry=Retry(NoBackoff(), 1, (redis.ConnectionError,)),
            )
        except ValueError as error:
            raise UserError("--redis must be a URL such as redis://localhost:6379/0.") from error
        self._stream, self._replica = self._key("journal"), secrets.token_hex(8)
        self._has_checked_in = False
        self.check_format()

    def _key(self, name: str) -> str:
        return f"{self._prefix}:{name}"

    @contextmanager
    def _reaching(self) -> Iterator[Any]:
        try:
            yield self._client
        except redis.RedisError as error:
            raise UnavailableError(f"Cannot use Redis at {self.name}: {str(error).rstrip('.')}.") from error

    def append(self, bodies: Sequence[bytes], forgotten: Sequence[int] = ()) -> None:
        with self._reaching() as client, client.pipeline() as transaction:
            if forgotten:
                transaction.eval(TOMBSTONE, 2, self._stream, self._key("tombstones"), *forgotten)
            for body in bodies:
                transaction.execute_command("XADD", self._stream, "*", "e", body)
            transaction.execute()

    def read(self, after: int, limit: int) -> list[tuple[int, bytes]]:
        with self._reaching() as client:
            found = client.xrange(self._stream, min=_stream_id(after + 1), count=limit)
        return [(_position(stream_id), fields[b"e"]) for stream_id, fields in found]

    def wait(self, after: int, seconds: float) -> None:
        with self._reaching() as client:
            client.xread({self._stream: _stream_id(after)}, count=1, block=int(seconds * 1000))

    def remove(self, positions: Sequence[int]) -> None:
        with self._reaching() as client:
            client.xdel(self._stream, *map(_stream_id, positions))

    def trim(self, through: int) -> None:
        with self._reaching() as client:
            client.xtrim(self._stream, minid=_stream_id(through + 1), approximate=False)

    def tombstones(self) -> dict[int, int]:
        with self._reaching() as client:
            return {int(user): _position(last) for user, last in client.hscan_iter(self._key("tombstones"), count=1000)}

    def _table(self, name: str) -> dict[str, Any]:
        with self._reaching() as client:
            return {key.decode(): json.loads(value) for key, value in client.hgetall(self._key(name)).items()}

    def notes(self) -> dict[str, Any]:
        return self._table("notes")

    def note(self, **notes: Any) -> None:
        with self._reaching() as client:
            client.hset(self._key("notes"), mapping={name: json.dumps(value) for name, value in notes.items()})

    def snapshots(self) -> dict[str, int]:
        by_age = sorted(self._table("snapshots").items(), key=lambda item: item[1]["written"])
        return {model: snapshot["position"] for model, snapshot in by_age}

    def write_snapshot(self, model: str, position: int, parts: dict[str, Any]) -> None:
        """Upload a snapshot folder piece by piece, under a name that expires unless it is finished."""
        draft, key = self._key(f"draft:{self._replica}"), self._key(f"snapshot:{model}")
        with scratch_folder() as scratch, self._reaching() as client:
            write_folder(folder := scratch / "snapshot", "snapshot", parts)
            client.unlink(draft)
            count = 0
            for file in folder.iterdir():
                with file.open("rb") as stream:
                    while piece := stream.read(PIECE_BYTES):
                        client.pipeline().hset(draft, f"{count}/{file.name}", piece).expire(draft, 600).execute()
                        count += 1
            if client.hlen(draft) != count:
                raise UnavailableError(f"Redis at {self.name} lost part of a snapshot while it was written.")
            if position >= self.snapshots().get(model, 0):  # Or else another replica has written a later one.
                record = json.dumps({"position": position, "written": client.time()})
                client.pipeline().rename(draft, key).persist(key).hset(self._key("snapshots"), model, record).execute()
            client.unlink(draft)

    def read_snapshot(self, model: str) -> dict[str, Any]:
        key = self._key(f"snapshot:{model}")
        with scratch_folder() as scratch, self._reaching() as client:
            while True:
                version, folder = self._table("snapshots").get(model), Path(tempfile.mkdtemp(dir=scratch))
                for name in sorted(client.hkeys(key), key=lambda name: int(name.split(b"/")[0])):
                    with (folder / Path(name.decode()).name).open("ab") as stream:
                        stream.write(client.hget(key, name) or b"")
                if version == self._table("snapshots").get(model):  # Or else it was replaced on the way.
                    return read_folder(folder, "snapshot")

    def drop_snapshot(self, model: str) -> None:
        with self._reaching() as client:
            client.pipeline().hdel(self._key("snapshots"), model).unlink(self._key(f"snapshot:{model}")).execute()

    def check_in(self, model: str, position: int) -> list[tuple[str, int]]:
        with self._reaching() as client:
            with suppress(redis.ResponseError):  # Not every account may run INFO.
                if not self._has_checked_in and not client.info("persistence").get("aof_enabled", True):
                    logger.warning("Redis at %s has `appendonly no`: a restart of it would lose events.", self.name)
            self._has_checked_in, (second, _) = True, client.time()
            client.hset(self._key("replicas"), self._replica, json.dumps([model, position, second + LEASE_SECONDS]))
            replicas = self._table("replicas")
            if lapsed := [name for name, (_, _, until) in replicas.items() if until < second]:
                client.hdel(self._key("replicas"), *lapsed)
        return [(model, position) for model, position, until in replicas.values() if until >= second]

    def claim(self, chore: str, seconds: float) -> bool:
        with self._reaching() as client:
            key = self._key(f"claim:{chore}")
            client.set(key, self._replica, nx=True, px=max(int(seconds * 1000), 1))
            return client.get(key) in (self._replica.encode(), None)

    def close(self) -> None:
        if self._has_checked_in:
            with suppress(redis.RedisError):
                self._client.hdel(self._key("replicas"), self._replica)
        self._client.close()
