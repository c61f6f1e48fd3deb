"""Joining a Ray cluster, or saying soon why not."""

import logging
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import ray

from clickwise.distributed.backend import Cluster, last_line
from clickwise.errors import UserError

ANSWER_SECONDS = 15
# `ray.init` has no time limit, and keeps trying for many minutes. So a process that can be ended goes first.
PROBE = """
import socket, sys
host, _, port = sys.argv[1].rpartition(":")
if host:
    socket.create_connection((host.strip("[]"), int(port))).close()
import ray
ray.init(sys.argv[1])
"""


@contextmanager
def connect(address: str) -> Iterator[Cluster]:
    """A program that has called `ray.init` itself says `auto`, and stays connected."""
    if not re.fullmatch(r"auto|([\w.-]+|\[[\w:]+\]):\d+", address):
        raise UserError(f"'{address}' is not the address of a Ray cluster. Give its head's HOST:PORT, or auto.")
    if ray.is_initialized():
        if address != "auto":
            raise UserError(f"This program is already connected to Ray. Give auto instead of {address}.")
        yield Cluster()
        return
    _check_reachable(address)
    ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    try:
        yield Cluster()
    finally:
        ray.shutdown()


def _check_reachable(address: str) -> None:
    try:
        command = [sys.executable, "-P", "-c", PROBE, address]
        subprocess.run(command, capture_output=True, text=True, check=True, timeout=ANSWER_SECONDS)
        return
    except subprocess.TimeoutExpired:
        cause = f"no answer in {ANSWER_SECONDS} seconds"
    except subprocess.CalledProcessError as error:
        cause = last_line(error.stderr)
    raise UserError(
        f"Cannot reach a Ray cluster at {address} ({cause}). Check `ray status`, and run this on one of its nodes."
    )
