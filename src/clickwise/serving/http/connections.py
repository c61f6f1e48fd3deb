"""Which connections are dropped, and when, so that stalled clients use up neither sockets nor memory."""

import asyncio
import sys
from collections import OrderedDict
from contextlib import suppress
from typing import Protocol

from clickwise.serving.http.guards import RefusedError
from clickwise.serving.schemas import MAX_BODY_BYTES

# The time that a client has to send a request, or to read a reply.
CLIENT_SECONDS = 20
# Longer than the usual load balancer keeps an idle connection, so that it is never closed under a request.
KEEP_ALIVE_SECONDS = 75
MAX_CONNECTIONS, SPARE_FILES = 10_000, 128
# Of unfinished requests and unread replies, over all connections.
MAX_HELD_BYTES = 32 * MAX_BODY_BYTES

TOO_SLOW = RefusedError(408, f"The request did not arrive whole within {CLIENT_SECONDS} seconds.")
CROWDED = RefusedError(503, "Too many requests are unfinished, and this was the oldest. Send it again.")


class Droppable(Protocol):
    def unsent_bytes(self) -> int: ...

    def drop(self, refusal: RefusedError | None = None) -> None: ...


def make_room_for_connections() -> int:
    """Raise the limit on open files if need be, and give the number of connections that fit under it."""
    if sys.platform == "win32":
        return MAX_CONNECTIONS
    import resource

    wanted = MAX_CONNECTIONS + SPARE_FILES
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    files, most = (wanted if limit == resource.RLIM_INFINITY else min(limit, wanted) for limit in limits)
    if files < most:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, limits[1]))
            files = most
    return max(files - SPARE_FILES, files // 2)


class Connections:
    """A connection is pending while the server waits for its client, idle between requests, and otherwise busy.

    At a limit the oldest gives way and never the newest, so that stalled clients cannot keep others out.
    """

    def __init__(self, most: int = MAX_CONNECTIONS) -> None:
        self._most, self._held_bytes = most, 0
        # Seconds are counted by sweeps, so that a pause of the server is not blamed on its clients.
        self._now, self._is_sweeping = 0, False
        self._held: dict[Droppable, int] = {}
        # Each with the time since when, oldest first.
        self._pending: OrderedDict[Droppable, int] = OrderedDict()
        self._idle: OrderedDict[Droppable, int] = OrderedDict()

    def add(self, connection: Droppable) -> None:
        if not self._is_sweeping:
            self._is_sweeping = True
            self._keep_sweeping()
        self._held[connection], self._pending[connection] = 0, self._now
        if len(self._held) > self._most:
            # From the larger group, so that a flood of one kind leaves the other its half.
            group = max(self._pending, self._idle, key=len)
            self.drop(next(iter(group)), CROWDED)

    def remove(self, connection: Droppable) -> None:
        self.mark_busy(connection)
        self._held.pop(connection, None)

    def drop(self, connection: Droppable, refusal: RefusedError | None = None) -> None:
        self.remove(connection)
        connection.drop(refusal)

    def mark_busy(self, connection: Droppable) -> None:
        """This also stops the connection's clock."""
        if self._idle.pop(connection, None) is None and self._pending.pop(connection, None) is not None:
            self._held_bytes -= self._held[connection]
            self._held[connection] = 0

    def was_last(self, connection: Droppable) -> bool:
        """Whether this one was the last to be answered, and all are idle."""
        return len(self._idle) == len(self._held) and next(reversed(self._idle), None) is connection

    def mark_idle(self, connection: Droppable) -> None:
        if connection in self._pending:
            self.mark_busy(connection)
        if connection in self._held:
            self._idle.setdefault(connection, self._now)

    def mark_pending(self, connection: Droppable, held_bytes: int) -> None:
        if connection not in self._held:
            return
        self._idle.pop(connection, None)
        self._pending.setdefault(connection, self._now)
        self._held_bytes += held_bytes - self._held[connection]
        self._held[connection] = held_bytes
        while self._held_bytes > MAX_HELD_BYTES:
            self.drop(next(filter(self._held.get, self._pending)), CROWDED)

    def sweep(self) -> None:
        """Let a second pass."""
        self._now += 1
        for connection in self._older(self._pending, CLIENT_SECONDS):
            self.drop(connection, TOO_SLOW)
        for connection in self._older(self._idle, CLIENT_SECONDS):
            if connection.unsent_bytes() or self._now - self._idle[connection] > KEEP_ALIVE_SECONDS:
                self.drop(connection)

    def _older(self, group: dict[Droppable, int], seconds: int) -> list[Droppable]:
        return [connection for connection, since in group.items() if self._now - since > seconds]

    def _keep_sweeping(self) -> None:
        asyncio.get_running_loop().call_later(1, self._keep_sweeping)
        self.sweep()
