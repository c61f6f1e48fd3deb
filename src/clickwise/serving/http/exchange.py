"""The short way for a request to score: from the parser to its batch and back, with no task and no ASGI messages."""

import time
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from clickwise.errors import UserError
from clickwise.serving.http.app import SCORING, App, encode, json_headers, refusal_of
from clickwise.serving.http.guards import RefusedError

SHORT_PATHS = {path.encode(): path for path in SCORING}
CLOSE = [(b"connection", b"close")]
HEAD_END = b"\r\n\r\n"
KNOWN_HEADS, LONGEST_KNOWN_HEAD = 4096, 1024
FAULT = RefusedError(500, "The server failed. Its log says why.")


def head_of(first_line: bytes, headers: Sequence[tuple[bytes, bytes]]) -> bytes:
    return first_line + b"\r\n".join([*map(b": ".join, headers), b"\r\n"])


@lru_cache(16)
def _head_for(status: int, *headers: tuple[bytes, bytes]) -> bytes:
    """With a placeholder for the length."""
    return head_of(STATUS_LINE[status], [*headers, *json_headers(status, b"%d")])


def response(status: int, content: bytes, headers: list[tuple[bytes, bytes]]) -> bytes:
    return _head_for(status, *headers) % len(content) + content


class KnownHeads:
    """Heads of requests that took the short way. A client's differ only in the length, so most need no parsing."""

    def __init__(self) -> None:
        self._paths: dict[tuple[bytes, int], str] = {}

    def path_of(self, head: bytes, length: int) -> str | None:
        return self._paths.get((head, length))

    def add(self, head: bytes, length: int, path: str) -> None:
        if len(self._paths) >= KNOWN_HEADS:
            self._paths.clear()
        if len(head) <= LONGEST_KNOWN_HEAD:
            self._paths[head, length] = path


class Unheard:
    """An event for which no task waits."""

    def set(self) -> None:
        pass


class ShortExchange:
    """It stands in for Uvicorn's `RequestResponseCycle`, and has what the protocol reads and sets of one."""

    message_event = Unheard()
    keep_alive, disconnected, response_started, response_complete = True, False, False, False

    def __init__(self, protocol: HttpToolsProtocol, app: App, path: str, body: bytes = b"") -> None:
        self._protocol, self._app, self._started = protocol, app, time.perf_counter()
        self.path, self.body = path, body

    def ask(self, *, alone: bool = False) -> None:
        batches = self._app.batches
        (batches.answer_alone if alone else batches.add)(SCORING[self.path], self.body, self._reply)

    def _reply(self, reply: Any) -> None:
        protocol = self._protocol
        if isinstance(reply, Exception) and not isinstance(reply, UserError):
            protocol.logger.error("A request failed.", exc_info=reply)
            reply, self.keep_alive = FAULT, False
        status, content = refusal_of(reply) if isinstance(reply, UserError) else (200, encode(reply))
        if not (self.disconnected or protocol.transport.is_closing()):
            usual, self.response_complete = protocol.server_state.default_headers, True
            protocol.transport.write(response(status, content, usual if self.keep_alive else usual + CLOSE))
            if not self.keep_alive:
                protocol.transport.close()
            protocol.on_response_complete()
        self._app.metrics.count(self.path, status, time.perf_counter() - self._started)
