"""What every request must pass before it is read: its token, host, content type and size."""

import ipaddress
from functools import lru_cache
from hmac import compare_digest

from starlette.types import Receive

from clickwise.errors import UserError
from clickwise.serving.decoding import TooLargeError
from clickwise.serving.schemas import MAX_BODY_BYTES

TOKEN, ADMIN_TOKEN = "CLICKWISE_TOKEN", "CLICKWISE_ADMIN_TOKEN"
OPEN_PATHS = ("/", "/healthz")
TOO_LARGE = f"The body is larger than the limit of {MAX_BODY_BYTES >> 20} MiB."
ADVICE = {401: [(b"www-authenticate", b"Bearer")], 405: [(b"allow", b"POST")], 503: [(b"retry-after", b"1")]}
JSON = (b"content-type", b"application/json")


class RefusedError(UserError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


@lru_cache(64)
def _names_loopback(header: bytes) -> bool:
    host = header.decode("latin-1")
    return is_loopback(host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0])


class Guards:
    def __init__(self, token: str | None = None, admin_token: str | None = None) -> None:
        self._token, self._admin_token = ((secret or "").strip().encode() for secret in (token, admin_token))
        if self._token and self._token == self._admin_token:
            raise UserError(f"{ADMIN_TOKEN} must differ from {TOKEN}, or every client could swap models.")
        self.has_token = bool(self._token)

    def check(self, method: str, path: str, headers: dict[bytes, bytes]) -> None:
        if method in ("PUT", "DELETE"):
            if not self._admin_token:
                raise RefusedError(403, f"{method} is switched off. Start the server with {ADMIN_TOKEN} set.")
            _demand(headers, ADMIN_TOKEN, self._admin_token)
        elif method != "POST" and path in OPEN_PATHS:
            pass
        elif self._token:
            _demand(headers, TOKEN, self._token, self._admin_token)
        elif not _names_loopback(headers.get(b"host", b"localhost")):  # As from a web page, through rebound DNS.
            raise RefusedError(403, f"Without {TOKEN}, the server answers only to localhost and 127.0.0.1.")
        # A web page can post any other type to any address unasked.
        content_type = headers.get(b"content-type", b"")
        if method in ("POST", "PUT") and content_type.partition(b";")[0].strip().lower() != b"application/json":
            raise RefusedError(415, "Send the header Content-Type: application/json.")
        if b"content-encoding" in headers and headers[b"content-encoding"].lower() != b"identity":
            raise RefusedError(415, "Send the body uncompressed, without Content-Encoding.")
        if int(headers.get(b"content-length", 0)) > MAX_BODY_BYTES:
            raise TooLargeError(TOO_LARGE)


def _demand(headers: dict[bytes, bytes], name: str, *tokens: bytes) -> None:
    scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
    if scheme.lower() != b"bearer" or not any(token and compare_digest(given.strip(), token) for token in tokens):
        raise RefusedError(401, f"Send the header Authorization: Bearer, with the server's {name}.")


async def read_body(receive: Receive) -> bytes:
    pieces, size = [], 0
    while True:
        message = await receive()
        if message["type"] != "http.request":
            raise RefusedError(400, "The client left before its request was whole.")
        pieces.append(message.get("body", b""))
        if (size := size + len(pieces[-1])) > MAX_BODY_BYTES:
            raise TooLargeError(TOO_LARGE)
        if not message.get("more_body"):
            return b"".join(pieces)
