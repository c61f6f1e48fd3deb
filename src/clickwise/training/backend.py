"""Where heavy work runs. This is the one way in to `clickwise.distributed`, a plug-in that needs the `ray` extra."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

from clickwise.errors import UserError
from clickwise.features.pipeline import Fold
from clickwise.models.stream import Scorer

T = TypeVar("T")


class Backend:
    """This machine alone. `clickwise.distributed` has the site of many."""

    def run(self, work: Callable[[], T]) -> T:
        """Do work that can be started over, as it is when a worker dies."""
        return work()

    def spread(self, fold: Fold, scorer: Scorer | None = None) -> None:
        """Hand their keyed state to the workers, until `run` ends. The scorer's cannot be read back."""

    def fit_ahead(self, fit: Callable[[Any, Any], Any], config: Any, data: Any, checkpoints: Any) -> None:
        """Have the workers run `fit(trainer, data)`, so that the checkpoints hold every stage that it asks for."""


def backend_at(address: str | None) -> AbstractContextManager[Backend]:
    """The Ray cluster at an address, or without one this machine."""
    if address is None:
        return nullcontext(Backend())
    try:
        from clickwise.distributed.connection import connect
    except ImportError as error:
        raise UserError(f"Running on Ray needs its extra: pip install 'clickwise[ray]' ({error}).") from error
    return connect(address)
