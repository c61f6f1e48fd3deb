"""The process that serves an engine over HTTP."""

import gc
import os
import signal
import socket
import sys
from collections.abc import Callable
from functools import partial

import uvicorn

from clickwise.errors import UserError
from clickwise.serving.engine import Engine
from clickwise.serving.http.app import App
from clickwise.serving.http.connections import Connections, make_room_for_connections
from clickwise.serving.http.exchange import KnownHeads
from clickwise.serving.http.guards import ADMIN_TOKEN, TOKEN, Guards, is_loopback
from clickwise.serving.http.protocol import HttpProtocol
from clickwise.system.progress import logger

# A request gives up the interpreter at every kernel, and must soon have it back from a thread that does chores.
SWITCH_SECONDS = 0.0002
GRACE_SECONDS = 10


def serve(start_engine: Callable[[], Engine], host: str, port: int) -> None:
    """Serve until SIGTERM or Ctrl-C. Connections are refused until the engine is ready."""
    guards = Guards(os.environ.get(TOKEN), os.environ.get(ADMIN_TOKEN))
    if not is_loopback(host) and not guards.has_token:
        raise UserError(f"Other machines could reach {host or 'that address'}. Set {TOKEN} to a secret for clients.")
    with _bound(host, port) as listener, start_engine() as engine:
        connections = Connections(make_room_for_connections())
        config = uvicorn.Config(
            app := App(engine, guards),
            http=partial(HttpProtocol, app, connections, KnownHeads()),  # type: ignore[arg-type]
            lifespan="off",
            ws="none",
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=GRACE_SECONDS,
        )
        server = uvicorn.Server(config)
        for stop in (signal.SIGTERM, signal.SIGINT):  # Uvicorn raises the signal again once it has stopped.
            signal.signal(stop, server.handle_exit)
        sys.setswitchinterval(SWITCH_SECONDS)
        gc.freeze()  # Or each full collection would walk all that the libraries hold.
        try:
            listener.listen(config.backlog)
        except OSError as error:
            raise _cannot_listen(host, port, error) from error
        name = f"[{host}]" if ":" in host else host
        logger.info("Serving model %s on http://%s:%d", engine.model.id, name, listener.getsockname()[1])
        server.run([listener])
    logger.info("Stopped.")


def _bound(host: str, port: int) -> socket.socket:
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise _cannot_listen(host, port, error) from error
    return listener


def _cannot_listen(host: str, port: int, error: OSError) -> UserError:
    return UserError(f"Cannot listen on {host} port {port}: {error.strerror}. Choose another --host or --port.")
