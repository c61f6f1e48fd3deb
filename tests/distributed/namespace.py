"""A real Ray cluster that nothing else can reach, and that can reach nothing else.

It lives in a network namespace with only loopback, and a process namespace, so that it ends with its first process.
That process runs the functions that it is sent.
"""

import logging
import os
import signal
import socket
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

UNSHARE = ("unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child")
LOOPBACK_UP = ("sh", "-c", 'ip link set lo up && exec "$@"', "sh")
LONGEST_SECONDS = 900
SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Ray keeps to loopback, and looks for no outward address.
    # A lost node is noticed in seconds.
    "RAY_health_check_period_ms": "500",
    "RAY_health_check_initial_delay_ms": "0",
    "RAY_enable_worker_prestart": "0",
}
cluster: Any = None  # Inside the namespace.
node_folders: list[Path] = []  # Each node has its scratch space apart.


def obstacle() -> str | None:
    """Why no namespace can be made here."""
    try:
        tried = subprocess.run([*UNSHARE, *LOOPBACK_UP, "true"], capture_output=True, text=True)
    except OSError as error:
        return str(error)
    return tried.stderr.strip() if tried.returncode else None


@contextmanager
def isolated() -> Iterator[Callable[..., Any]]:
    """Gives a function that calls `function(*arguments)` inside a new namespace."""
    ours, theirs = socket.socketpair()
    # The name is short, since the paths of Ray's sockets start with it.
    with tempfile.TemporaryDirectory(prefix="r") as folder, Connection(ours.detach()) as connection:
        serve = f"import {__name__} as namespace; namespace.serve({theirs.fileno()})"
        with theirs:
            first = subprocess.Popen(
                [*UNSHARE, *LOOPBACK_UP, sys.executable, "-c", serve],
                cwd=Path(__file__).parents[2],
                env=os.environ | SETTINGS | {"TMPDIR": folder, "RAY_TMPDIR": folder},
                pass_fds=[theirs.fileno()],
            )

        def inside(function: Callable[..., Any], *arguments: Any) -> Any:
            connection.send((function, arguments))
            if not connection.poll(LONGEST_SECONDS):
                first.kill()
            result, failure = connection.recv()
            assert failure is None, failure
            return result

        try:
            yield inside
        finally:
            connection.close()
            try:
                first.wait(10)  # It ends once all its processes have, so none then writes to the folder.
            finally:
                first.kill()


def serve(descriptor: int) -> None:
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "This is no namespace with only loopback."
    connection = Connection(descriptor)
    while True:
        try:
            function, arguments = connection.recv()
        except EOFError:
            os._exit(0)
        try:
            connection.send((function(*arguments), None))
        except Exception:
            connection.send((None, traceback.format_exc()))


def start_cluster(workers: int) -> str:
    """A head without CPUs, and worker nodes. Gives its address."""
    from ray.cluster_utils import Cluster

    global cluster
    assert os.getpid() == 1, "Ray starts only inside the namespace."
    cluster = Cluster(shutdown_at_exit=False)
    for cpus in (0, *[1] * workers):
        node_folders.append(Path(tempfile.mkdtemp()))
        own = {"TMPDIR": str(node_folders[-1])}
        cluster.add_node(num_cpus=cpus, object_store_memory=2**30, include_dashboard=False, wait=False, env_vars=own)
    cluster.wait_for_nodes()
    return cluster.address


def kill_a_worker() -> None:
    import ray

    actors = ray._private.state.actors().values()
    pids = [actor["Pid"] for actor in actors if actor["ActorClassName"] == "Worker" and actor["State"] == "ALIVE"]
    os.kill(pids[-1], signal.SIGKILL)


@contextmanager
def when_logged(actions: dict[str, Callable[[], Any]]) -> Iterator[list[str]]:
    """Do each action the first time that Clickwise logs a line with that start. Gives the lines."""
    lines: list[str] = []

    def hear(record: logging.LogRecord) -> bool:
        lines.append(record.getMessage())
        for start in [start for start in actions if lines[-1].startswith(start)]:
            actions.pop(start)()
        return True

    logger = logging.getLogger("clickwise")
    logger.setLevel(logging.INFO)
    logger.addFilter(hear)
    try:
        yield lines
    finally:
        logger.removeFilter(hear)
    assert not actions, f"Never logged: {list(actions)}"


def loopback_bytes() -> int:
    """All that the namespace's processes have sent each other over TCP."""
    (line,) = (line for line in Path("/proc/net/dev").read_text().splitlines() if line.split(":")[0].strip() == "lo")
    return int(line.split(":")[1].split()[0])
