"""The connection to Redis: its URL, its errors, and whether it is set up to keep what it is given."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from clickwise.errors import UserError
from clickwise.serving.journal.contract import UnavailableError, UnwritableError

TIMEOUT_SECONDS = 3
OLDEST_VERSION = (6, 2)  # It brought XTRIM MINID.
# The client hands any option on as a keyword argument. These work as text, and leave replies as bytes.
OPTIONS = {"prefix", "db", "username", "password", "client_name", "protocol", "max_connections", "retry_on_timeout"}
OPTIONS |= {"socket_timeout", "socket_connect_timeout", "socket_keepalive", "socket_read_size", "health_check_interval"}
TLS_OPTIONS = {"ssl_keyfile", "ssl_certfile", "ssl_password", "ssl_cert_reqs", "ssl_check_hostname", "ssl_ciphers"}
TLS_OPTIONS |= {"ssl_ca_certs", "ssl_ca_path", "ssl_ca_data", "ssl_min_version"}
TLS_OPTIONS |= {"ssl_include_verify_flags", "ssl_exclude_verify_flags"}


class RedisLink:
    """After one timeout every call fails at once, until a `probe` is answered. So no queue forms behind a lock."""

    def __init__(self, url: str) -> None:
        self._silence: str | None = None
        try:
            parts = urlsplit(url)
            options = dict(parse_qsl(parts.query))
            _check_options(parts.scheme, options)
            self.prefix = options.pop("prefix", "clickwise")
            self.name = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"  # Without the password.
            # One retry gets past a connection that a restart of Redis left dead. A repeat counts once.
            self._client: Any = redis.Redis.from_url(
                f"{url.partition('?')[0]}?{urlencode(options)}",
                protocol=2,
                socket_timeout=TIMEOUT_SECONDS,
                socket_connect_timeout=TIMEOUT_SECONDS,
                retry=Retry(NoBackoff(), 1, (redis.ConnectionError,)),
            )
            with self.reaching() as client:  # Some values are first used when it connects.
                client.exists(self.prefix + ":notes")
        except UserError:
            raise
        except TypeError, ValueError:
            raise UserError("--redis must be a URL such as redis://localhost:6379/0, with valid options.") from None

    @contextmanager
    def reaching(self) -> Iterator[Any]:
        if silence := self._silence:
            raise UnavailableError(silence)
        with self._translating_errors():
            yield self._client

    def probe(self) -> None:
        if self._silence:
            with self._translating_errors():
                self._client.time()
            self._silence = None

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except redis.RedisError as error:
            # Both the client and Redis may quote a command's arguments, which hold users' ids and queries.
            reason = str(error).partition(", with args beginning")[0].rpartition("caused error: ")[2]
            message = f"Cannot use Redis at {self.name}: {reason.partition(' script: ')[0].rstrip('. ')}."
            if isinstance(error, redis.TimeoutError):
                self._silence = message
            raise (UnwritableError if isinstance(error, redis.ResponseError) else UnavailableError)(message) from None

    def _info(self) -> dict[str, Any]:
        """Hosted services often switch CONFIG off, and leave INFO. Empty if this account may not run that either."""
        with self.reaching() as client:
            try:
                return dict(client.info())
            except redis.ResponseError:
                return {}

    def check_settings(self, *, allow_event_loss: bool) -> None:
        info = self._info()
        version = str(info.get("redis_version", ""))
        if version and tuple(map(int, version.split(".")[:2])) < OLDEST_VERSION:
            raise UnwritableError(f"Redis at {self.name} is version {version}. Upgrade it to 6.2 or later.")
        if info.get("cluster_enabled"):
            raise UnwritableError(f"Redis at {self.name} is a cluster, which is not supported. Use a single server.")
        if not allow_event_loss and (risks := _risks(info)):
            raise UnwritableError(
                f"Redis at {self.name} could lose events that were acknowledged. {' '.join(risks)} "
                "To run with that risk, give --allow-event-loss."
            )

    def memory(self) -> tuple[float, float]:
        """The bytes that are free under `maxmemory`, which may be negative, and that limit."""
        info = self._info()
        if not (limit := info.get("maxmemory")):
            return math.inf, 0
        return limit - info["used_memory"] + info.get("mem_not_counted_for_evict", 0), limit

    def close(self) -> None:
        self._client.close()


def _check_options(scheme: str, options: dict[str, str]) -> None:
    known = OPTIONS | TLS_OPTIONS if scheme == "rediss" else OPTIONS
    if unknown := min(options.keys() - known, default=None):
        is_about_tls = unknown == "ssl" or unknown == "tls" or unknown in TLS_OPTIONS
        advice = "For TLS, start it with rediss://" if is_about_tls else f"It takes {', '.join(sorted(known))}"
        raise UserError(f"The URL of --redis cannot have the option '{unknown}'. {advice}.")


def _risks(info: dict[str, Any]) -> list[str]:
    if not info:
        return ["Let this account run INFO, so that its settings can be checked."]
    risks = [] if info.get("aof_enabled") else ["Set `appendonly yes`, so that they outlast its restart."]
    # The `volatile` policies evict only keys that expire, and the journal's do not.
    if info.get("maxmemory") and info.get("maxmemory_policy", "").startswith("allkeys"):
        risks.append("Set `maxmemory-policy noeviction`, so that it keeps them when it is full.")
    return risks
