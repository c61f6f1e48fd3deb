"""Load for a server on loopback, from bare sockets so that the client is never the limit."""

import selectors
import socket
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import islice

import numpy as np

TIMEOUT_SECONDS = 30


def post(path: str, body: bytes) -> bytes:
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
    return f"{head}\r\n\r\n".encode() + body


def load(port: int, requests: Iterable[bytes], connections: int, rate: float | None = None) -> tuple[float, np.ndarray]:
    """Send every request, and give the requests a second and the seconds that each took.

    With a `rate`, they fall due at even steps, and a request's time counts from then, however long it had to queue.
    """
    with ExitStack() as opened:
        selector = opened.enter_context(selectors.DefaultSelector())
        idle = [opened.enter_context(socket.create_connection(("127.0.0.1", port))) for _ in range(connections)]
        for connection in idle:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            selector.register(connection, selectors.EVENT_READ)
        busy: dict[socket.socket, tuple[float, bytes]] = {}
        waiting, took, start = iter(requests), [], time.perf_counter()
        request = next(waiting, None)
        while request or busy:
            now = time.perf_counter()
            due = start + (len(took) + len(busy)) / rate if rate else now
            if request and idle and due <= now:
                (connection := idle.pop()).sendall(request)
                busy[connection], request = (due, b""), next(waiting, None)
                continue
            is_pacing = bool(request and idle)  # Sleeping is too coarse for that.
            ready = selector.select(0 if is_pacing else TIMEOUT_SECONDS)
            if not ready and not is_pacing:
                raise TimeoutError("The server does not answer.")
            for key, _ in ready:
                since, reply = busy.pop(connection := key.fileobj)
                if _is_whole(reply := reply + _receive(connection)):
                    took.append(time.perf_counter() - since)
                    idle.append(connection)
                else:
                    busy[connection] = since, reply
        return len(took) / (time.perf_counter() - start), np.array(took)


def for_seconds(requests: Iterator[bytes], seconds: float) -> Iterator[bytes]:
    stop = time.perf_counter() + seconds
    while time.perf_counter() < stop:
        yield from islice(requests, 32)


def _receive(connection: socket.socket) -> bytes:
    if not (data := connection.recv(1 << 16)):
        raise ConnectionError("The server closed a connection.")
    return data


def _is_whole(reply: bytes) -> bool:
    head, _, body = reply.partition(b"\r\n\r\n")
    if not body or len(body) < int(head.partition(b"content-length: ")[2].partition(b"\r")[0]):
        return False
    if not head.startswith(b"HTTP/1.1 200"):
        raise RuntimeError(f"A request failed: {reply!r}")
    return True
