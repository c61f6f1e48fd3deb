"""The one way in to `clickwise.cluster`, which is a plug-in: it needs the `ray` extra, and nothing else imports it."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from clickwise.errors import UserError


def cluster_at(address: str | None) -> AbstractContextManager[Any]:
    """Gives a `Cluster`, or None without an address."""
    if address is None:
        return nullcontext()
    try:
        from clickwise.cluster.connection import connect
    except ImportError as error:
        raise UserError(f"Running on Ray needs its extra: pip install 'clickwise[ray]' ({error}).") from error
    return connect(address)
