"""The one way in to `clickwise.distributed`, a plug-in that needs the `ray` extra."""

from contextlib import AbstractContextManager, nullcontext

from clickwise.errors import UserError
from clickwise.training.backend import Backend


def backend_at(address: str | None) -> AbstractContextManager[Backend]:
    """The Ray cluster at an address, or without one this machine."""
    if address is None:
        return nullcontext(Backend())
    try:
        from clickwise.distributed.connection import connect
    except ImportError as error:
        raise UserError(f"Running on Ray needs its extra: pip install 'clickwise[ray]' ({error}).") from error
    return connect(address)
