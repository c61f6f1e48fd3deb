"""One HTTP/1.1 connection: Uvicorn's, with limits on what a client can hold, and with upgrades declined."""

import asyncio
from typing import Any, Literal

import httptools
from uvicorn.protocols.http.flow_control import HIGH_WATER_LIMIT
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from clickwise.errors import UserError
from clickwise.serving.http.app import App, refusal_of
from clickwise.serving.http.connections import Connections
from clickwise.serving.http.exchange import CLOSE, HEAD_END, SHORT_PATHS, KnownHeads, ShortExchange, head_of, response
from clickwise.serving.http.guards import TOO_LARGE, RefusedError
from clickwise.serving.schemas import MAX_BODY_BYTES

MAX_HEAD_BYTES, MAX_HEADERS, MAX_PIPELINED = 32 << 10, 100, 100
# So much of a refused request is read and discarded, since many clients look for a reply only when they have sent all.
MAX_REQUEST_BYTES = 4 * MAX_BODY_BYTES
WRITE_BUFFER_BYTES = 16 << 10

NOT_HTTP = RefusedError(
    400, "The request is not HTTP/1.1 with one Host header. This server speaks neither TLS nor HTTP/2."
)
LARGE_HEAD = RefusedError(431, f"The URL and headers are over {MAX_HEAD_BYTES >> 10} KiB, or {MAX_HEADERS} lines.")


class HttpProtocol(HttpToolsProtocol):
    def __init__(self, app: App, connections: Connections, known_heads: KnownHeads, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._app, self._connections, self._known_heads = app, connections, known_heads
        self._owed: Literal["head", "body"] | None = "head"
        # Bytes of the unfinished request: in packets of its own, and at most in one shared with the request before.
        self._received = self._shared = 0
        self._answering: RequestResponseCycle | None = None
        self._refusal = NOT_HTTP
        self._takes_requests = True

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        transport.set_write_buffer_limits(WRITE_BUFFER_BYTES)
        self._connections.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._connections.remove(self)
        if self._answering:  # Uvicorn tells only the last of pipelined requests.
            self._answering.disconnected = True
        super().connection_lost(exc)
        self._forget_requests()

    def data_received(self, data: bytes) -> None:  # type: ignore[override]
        if self._owed or self._answering or self.pipeline or self.flow.write_paused or not self._takes_requests:
            self._parse(data)
            return
        head, _, body = data.partition(HEAD_END)
        if body and (path := self._known_heads.path_of(head, len(body))):
            self._answering = self.cycle = exchange = ShortExchange(self, self._app, path, body)  # type: ignore[assignment]
            is_alone = self._connections.was_last(self)
            self._connections.mark_busy(self)
            exchange.ask(alone=is_alone)
        else:
            self._parse(data)
            if not self._owed and type(self.cycle) is ShortExchange and self.cycle.body == body:
                self._known_heads.add(head, len(body), self.cycle.path)

    def _parse(self, data: bytes) -> None:
        self._received += len(data)
        while data and self._takes_requests:
            try:
                self.parser.feed_data(data)
                break
            except httptools.HttpParserUpgrade as upgrade:
                data = self._decline_upgrade() + data[upgrade.args[0] :]
            except httptools.HttpParserError:
                self._refuse(self._refusal)
        if self._owed:
            if not self._received:
                self._shared = len(data)
            if len(self.headers or ()) > MAX_HEADERS or (self._owed == "head" and self._received > MAX_HEAD_BYTES):
                self._refuse(LARGE_HEAD)
            elif self._received > MAX_REQUEST_BYTES:
                self._refuse(RefusedError(413, TOO_LARGE))
        self._report()

    def on_message_begin(self) -> None:
        self._owed = "head"
        HttpToolsProtocol.on_message_begin(self)

    def on_headers_complete(self) -> None:
        if len(self.headers) > MAX_HEADERS or (self._received > MAX_HEAD_BYTES and len(self._head()) > MAX_HEAD_BYTES):
            self._refusal = LARGE_HEAD
            raise ValueError  # This stops the parser.
        if len(self.pipeline) >= MAX_PIPELINED:
            raise ValueError
        if not self.parser.should_upgrade():
            if exchange := self._short_exchange():
                self.cycle = exchange
            else:
                HttpToolsProtocol.on_headers_complete(self)
            self._owed = "body"
            if not self.pipeline:
                self._answering = self.cycle
        elif self.parser.get_method() == b"CONNECT":
            raise ValueError

    def on_message_complete(self) -> None:
        if self._owed == "body":  # Or else it is the head of an upgrade, which is parsed again.
            self._owed, self._received, self._shared = None, 0, 0
            if type(self.cycle) is ShortExchange:
                self.cycle.ask()
            else:
                self.cycle.more_body = False
                self.cycle.message_event.set()

    def on_response_complete(self) -> None:
        self._answering = None
        if self.pipeline or self._owed == "head":
            self._connections.mark_busy(self)  # The next request has its own time.
        if self.pipeline:
            self._answering = self.pipeline[-1][0]
            super().on_response_complete()
        elif not self.transport.is_closing():  # The sweep stands in for Uvicorn's keep-alive timer.
            self.flow.resume_reading()
        self._report()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._report()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._report()

    def unsent_bytes(self) -> int:
        return self.transport.get_write_buffer_size()

    def drop(self, refusal: RefusedError | None = None) -> None:
        """Close at once, and say why if the client would take that as the reply to its unfinished request."""
        self._takes_requests = False
        is_next = self._answering is (self.cycle if self._owed == "body" else None) and not self.pipeline
        if refusal and self._owed and self.headers is not None and is_next and not self.transport.is_closing():
            self.transport.set_write_buffer_limits(0)  # Or uvloop would put the write off.
            self.transport.write(response(*refusal_of(refusal), CLOSE))
        self.transport.abort()

    def _short_exchange(self) -> Any:
        """Unless the request is refused, has to wait, or is anything but a small one to score."""
        parser, headers = self.parser, dict(self.headers)
        if self.url not in SHORT_PATHS or self._answering or self.flow.write_paused or self.expect_100_continue:
            return None
        if parser.get_method() != b"POST" or parser.get_http_version() != "1.1" or not parser.should_keep_alive():
            return None
        if len(headers) < len(self.headers) or b"host" not in headers or b"transfer-encoding" in headers:
            return None
        try:
            self._app.guards.check("POST", path := SHORT_PATHS[self.url], headers)
        except UserError:
            return None
        return (
            ShortExchange(self, self._app, path) if int(headers.get(b"content-length", 0)) <= HIGH_WATER_LIMIT else None
        )

    def _refuse(self, refusal: RefusedError) -> None:
        if self._answering and self._owed != "body":  # The whole requests before this one are still answered.
            self._takes_requests, self._owed, self.cycle.keep_alive = False, None, False
        else:
            self._connections.drop(self, refusal)

    def _report(self) -> None:
        if self._owed or self.pipeline or self.flow.write_paused:
            in_line = sum(len(cycle.body) + MAX_HEAD_BYTES for cycle, _ in self.pipeline)
            self._connections.mark_pending(self, self._received + self._shared + in_line + self.unsent_bytes())
        elif self._answering:
            self._connections.mark_busy(self)
        else:
            self._connections.mark_idle(self)
            self._forget_requests()

    def _forget_requests(self) -> None:
        self.cycle = self.scope = self.headers = self._answering = None  # type: ignore[assignment]
        self.url, self._received = b"", 0
        self.pipeline.clear()

    def _decline_upgrade(self) -> bytes:
        """The parser takes all after `Upgrade` for another protocol. So start anew, with a head that lacks it."""
        head = self._head()
        self.parser = httptools.HttpRequestParser(self)
        return head

    def _head(self) -> bytes:
        start = b"%b %b HTTP/%b" % (self.parser.get_method(), self.url, self.parser.get_http_version().encode())
        return head_of(start + b"\r\n", [header for header in self.headers if header[0] != b"upgrade"])
