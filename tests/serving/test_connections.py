"""Clients that ask for an upgrade, stall or crowd a real server, and a journal that hangs."""

import asyncio
import http.client
import json
import re
import select
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from clickwise.serving.schemas import MAX_BODY_BYTES
from tests.serving import traffic
from tests.serving.traffic import Server, wait_for

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The server is watched through /proc.")
ASKED = json.dumps({"ads": [{"ad": "a1"}]}).encode()
TOKEN = "Authorization: Bearer secret"
H2C = ("Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAMAAABkAAQAAP__")
CHUNKED = "Transfer-Encoding: chunked"
HEALTH = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"
OPEN_FILES = 400


def head(*headers, path="/v1/predict"):
    return "\r\n".join(
        [f"POST {path} HTTP/1.1", "Host: localhost", "Content-Type: application/json", *headers, "", ""]
    ).encode()


def post(body, *headers, path="/v1/predict"):
    return head(TOKEN, f"Content-Length: {len(body)}", *headers, path=path) + body


@pytest.fixture(scope="module")
def server(model_path, tmp_path_factory):
    """It has a token, and few files to open."""
    limited = ["sh", "-c", f'ulimit -n {OPEN_FILES} && exec "$@"', "sh", *traffic.command()]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(traffic, "command", lambda *arguments: [*limited, *map(str, arguments)])
        server = Server(tmp_path_factory.mktemp("server"), model_path, CLICKWISE_TOKEN="secret")
    try:
        yield server.ready()
        assert server.output.read_text().splitlines()[-1].startswith("Serving model")
    finally:
        server.kill()


class Client:
    def __init__(self, server, sent=b""):
        self.socket = socket.socket()
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        self.socket.settimeout(15)
        self.socket.connect(("127.0.0.1", server.http.base_url.port))
        self.replies = self.socket.makefile("rb")
        self.send(sent)

    def send(self, data):
        with suppress(ConnectionError):
            self.socket.sendall(data)
        return self

    def reply(self):
        status = int(self.replies.readline().split()[1])
        self.headers = http.client.parse_headers(self.replies)
        return status, json.loads(self.replies.read(int(self.headers.get("content-length", 0))) or "null")

    def has_reply(self):
        watch = select.poll()
        watch.register(self.socket, select.POLLIN)
        return bool(watch.poll(0))

    def is_held(self):
        """Whether a process has the other end open. A client that does not read cannot tell by itself."""
        with suppress(OSError):
            ends = rf":{self.socket.getpeername()[1]:04X} \w+:{self.socket.getsockname()[1]:04X} 01 "
            return bool(re.search(ends, Path("/proc/net/tcp").read_text()))
        return False

    def close(self):
        self.replies.close()
        self.socket.close()


@pytest.fixture
def connect():
    with ExitStack() as opened:

        def connect(server, sent=b""):
            opened.callback((client := Client(server, sent)).close)
            return client

        yield connect


def megabytes(server):
    return int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]) / 1024


@pytest.mark.parametrize("is_chunked", [False, True])
@pytest.mark.parametrize("cut", [0, 30, -len(ASKED), -7])
def test_an_upgrade_is_declined_and_its_body_is_read(server, connect, is_chunked, cut):
    client = connect(server, post(ASKED))
    expected = client.reply()
    chunked = head(TOKEN, CHUNKED, *H2C) + b"%x\r\n%b\r\n0\r\n\r\n" % (len(ASKED), ASKED)
    request = chunked if is_chunked else post(ASKED, *H2C)
    client.send(request[:cut])
    time.sleep(0.02)
    client.send(request[cut:] + request + post(ASKED))
    assert expected[0] == 200 and [client.reply() for _ in range(3)] == [expected] * 3
    assert client.send(post(ASKED, *H2C, "Connection: close")).reply() == expected


def test_an_upgrade_may_wait_for_leave_to_send_a_large_body(server, connect):
    client = connect(server, head(TOKEN, "Content-Length: 1000000", "Expect: 100-continue", *H2C))
    assert client.reply()[0] == 100
    assert client.send(ASKED.ljust(1_000_000)).reply()[0] == 200


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed.")
def test_curl_may_ask_for_http2(server):
    url = f"{server.http.base_url}/v1/predict"
    asked = ["curl", "-sS", "--noproxy", "*", "--http2", "-H", TOKEN, "--json", ASKED, url, url]
    assert subprocess.run(asked, capture_output=True, text=True, timeout=30).stdout.count("pclick") == 2


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (post(ASKED, "Cookie: " + "x" * 40_000), 431),
        (post(ASKED, *["A: b"] * 101), 431),
        (b"GET /healthz HTTP/1.1\r\nCookie: " + b"x" * 40_000, 431),
        (b"GET /" + b"x" * 40_000, 431),
        (head(TOKEN, CHUNKED) + b"0\r\n" + b"A: b\r\n" * 200, 431),
        (head(TOKEN, CHUNKED) + b"0\r\nA: " + b"x" * 5 * MAX_BODY_BYTES, 413),
        (head(TOKEN, CHUNKED) + b"no size\r\n", 400),
        (b"CONNECT / HTTP/1.1\r\n\r\n", 400),
        (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 400),
        (b"\x16\x03\x01", 400),
    ],
    ids=lambda value: value if isinstance(value, int) else len(value),
)
def test_what_cannot_be_read_is_refused_and_closed(server, connect, sent, status):
    client = connect(server, sent)
    found, body = client.reply()
    assert found == status and body["error"]
    wait_for(lambda: not client.is_held(), 5)


def test_a_large_head_and_body_within_the_limits_are_served(server, connect):
    request = post(ASKED.ljust(MAX_BODY_BYTES), "Cookie: " + "x" * 30_000)
    client = connect(server, request * 2)
    assert [client.reply()[0] for _ in range(2)] == [200, 200]


@pytest.mark.parametrize("body", [ASKED, b"{", b'{"ads": [{"add": 1}]}'])
def test_a_request_gets_one_reply_however_it_arrives(server, connect, body):
    """Whole or in two packets it takes the short way. Chunked, or behind another, it goes through ASGI."""
    client, request = connect(server, post(body)), post(body)
    expected, names = client.reply(), client.headers.keys()
    client.send(request[:-1])
    time.sleep(0.02)
    client.send(request[-1:] + HEALTH + request)
    assert [client.reply() for _ in range(3)] == [expected, (200, {"status": "ok"}), expected]
    client.send(head(TOKEN, CHUNKED) + b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body))
    assert (client.reply(), client.headers.keys()) == (expected, names)
    assert expected[0] == {ASKED: 200, b"{": 400}.get(body, 422)


def test_a_head_that_is_known_changes_no_reply(server, connect):
    """From its second time on, a head is not parsed, unless the packet has more or less than its body."""
    client, request, other = connect(server), post(ASKED), post(ASKED.replace(b"ad", b"AD"))
    first, *later = [client.send(request).reply() for _ in range(4)]
    assert first[0] == 200 and later == [first] * 3
    assert [client.send(each).reply()[0] for each in (other, request.replace(b"secret", b"public"))] == [422, 401]
    client.send(request + request[:-1])
    time.sleep(0.02)
    assert [client.reply(), client.send(request[-1:]).reply(), connect(server, request).reply()] == [first] * 3
    client.send(request).send(HEALTH).send(request)
    assert [client.reply() for _ in range(3)] == [first, (200, {"status": "ok"}), first]


def test_a_fault_in_scoring_gets_a_500_and_the_server_goes_on(model_path, tmp_path, connect, monkeypatch):
    faulty = "import runpy, clickwise.serving.auctioneer as a; a.run_auction = None; runpy.run_module('clickwise')"
    monkeypatch.setattr(traffic, "command", lambda *arguments: [sys.executable, "-c", faulty, *map(str, arguments)])
    server = Server(tmp_path, model_path, CLICKWISE_TOKEN="secret")
    try:
        client = connect(server.ready(), post(b'{"ads": [{"ad": "a1", "bid": 1}]}', path="/v1/auction"))
        assert client.reply() == (500, {"error": "The server failed. Its log says why."})
        assert client.headers["connection"] == "close" and "TypeError" in server.output.read_text()
        assert connect(server, post(ASKED)).reply()[0] == 200
    finally:
        server.kill()


def test_a_long_pipeline_is_answered_up_to_the_limit(server, connect):
    client = connect(server, HEALTH * 500)
    assert [client.reply()[0] for _ in range(101)] == [200] * 101
    assert client.replies.read() == b""


def test_stalled_connections_are_dropped_and_idle_ones_are_kept(server, connect):
    idle, refused_and_idle = connect(server, post(ASKED)), connect(server, head("Content-Length: 2"))
    assert (idle.reply()[0], refused_and_idle.reply()[0]) == (200, 401)
    refused_and_idle.send(b"{}")
    ads = [{"ad": str(number).ljust(3000, "x"), "bid": 1} for number in range(1000)]
    large_reply = json.dumps({"ads": ads, "explain": True}).encode()
    stalled = {
        "silent": connect(server),
        "half a head": connect(server, post(ASKED)[:40]),
        "half a body": connect(server, post(ASKED)[:-5]),
        "half an upgrade": connect(server, post(ASKED, *H2C)[:-5]),
        "half a second request": connect(server, HEALTH + HEALTH[:10]),
        "never reads": connect(server, post(large_reply, path="/v1/auction") * 3),
        "never reads its last": connect(
            server, post(large_reply, path="/v1/auction") + post(large_reply, "Connection: close", path="/v1/auction")
        ),
    }
    trickling = {
        "blank lines": connect(server),
        "head": connect(server, b"GET /healthz HTTP/1.1\r\nA: "),
        "body": connect(server, head(TOKEN, "Content-Length: 100000")),
        "refused body": connect(server, head("Content-Length: 100000")),
    }
    clients, deadline = stalled | trickling, time.monotonic() + 30
    assert all(client.is_held() for client in clients.values())
    while (held := [name for name, client in clients.items() if client.is_held()]) and time.monotonic() < deadline:
        for name, client in trickling.items():
            client.send(b"x" if name == "head" else b"\r\n")
        time.sleep(0.25)
    assert held == []
    assert [clients[name].reply()[0] for name in ("half a head", "half a body", "refused body")] == [408, 408, 401]
    assert [client.send(post(ASKED)).reply()[0] for client in (idle, refused_and_idle)] == [200, 200]


def test_an_idle_connection_is_closed_after_75_seconds():
    from clickwise.serving.http.connections import Connections

    class Idle:
        is_dropped = False

        def unsent_bytes(self):
            return 0

        def drop(self, refusal):
            self.is_dropped = True

    async def seconds_kept():
        connections, idle = Connections(), Idle()
        connections.add(idle)
        connections.mark_idle(idle)
        return next(second for second in range(100) if connections.sweep() or idle.is_dropped)

    assert asyncio.run(seconds_kept()) == 75


def test_unfinished_uploads_hold_bounded_memory_and_keep_nobody_out(server, connect):
    request, before = post(ASKED.ljust(MAX_BODY_BYTES)), megabytes(server)
    uploads = [connect(server, request[:-500_000]) for _ in range(120)]
    assert connect(server, request).reply()[0] == 200
    assert megabytes(server) - before < 220
    assert (uploads[0].reply()[0], uploads[0].headers["retry-after"]) == (503, "1")
    assert uploads[-1].send(request[-500_000:]).reply()[0] == 200


@pytest.mark.parametrize("sent", [b"", HEALTH[:10], HEALTH], ids=["silent", "half sent", "idle"])
def test_a_crowd_of_connections_keeps_nobody_out(server, connect, sent):
    balancer = connect(server, HEALTH)
    assert balancer.reply()[0] == 200
    for _ in range(OPEN_FILES + 50):
        connect(server, sent)
    newcomer = connect(server)
    assert [connect(server, post(ASKED)).reply()[0] for _ in range(20)] == [200] * 20
    assert newcomer.send(post(ASKED)).reply()[0] == 200
    if sent != HEALTH:
        assert balancer.send(post(ASKED)).reply()[0] == 200


def test_a_frozen_redis_delays_no_score_and_every_post_gets_a_503(model_path, redis_server, start_server, connect):
    server = start_server(model_path, "--redis", redis_server.url).ready()
    batch = json.dumps({"events": [{"type": "click", "page": "p", "ad": "a"}]}).encode()
    large = post(ASKED.ljust(300_000))
    assert [connect(server, sent).reply()[0] for sent in (post(batch, path="/v1/events"), large)] == [200, 200]
    redis_server.process.send_signal(signal.SIGSTOP)
    deadline = time.monotonic() + 15
    posts = [connect(server, post(batch, path="/v1/events")) for _ in range(200)]
    assert connect(server, large).reply()[0] == 200
    assert [server.http.get(path).status_code for path in ("/healthz", "/metrics")] == [200, 200]
    assert not all(client.has_reply() for client in posts[:16]), "Scoring waited for the journal."
    wait_for(lambda: all(client.has_reply() for client in posts), deadline - time.monotonic())
    assert {client.reply()[0] for client in posts} == {503}
    redis_server.process.send_signal(signal.SIGCONT)
    wait_for(lambda: connect(server, post(batch, path="/v1/events")).reply()[0] == 200)
    assert "Traceback" not in server.output.read_text()


@pytest.mark.parametrize(("size", "taken"), [(1, 1000), (MAX_BODY_BYTES, 16)])
def test_a_queue_of_work_that_hangs_is_bounded_and_recovers(size, taken):
    from clickwise.serving.http.workers import Workers

    async def crowd():
        workers, thaw = Workers("journal", 2, 0.3), threading.Event()
        jobs = [workers.run(thaw.wait, 10, size=size) for _ in range(taken + 3)]
        refusals = await asyncio.gather(*jobs, return_exceptions=True)
        thaw.set()
        assert {refusal.status for refusal in refusals} == {503}
        assert ["full" in str(refusal) for refusal in refusals] == [False] * taken + [True] * 3
        assert await workers.run(len, "abc", size=size) == 3

    asyncio.run(crowd())
