"""Where heavy work runs."""

from collections.abc import Callable
from typing import Any, TypeVar

from clickwise.features.pipeline import Fold
from clickwise.models.stream import Scorer

T = TypeVar("T")


class Backend:
    """This machine alone. `clickwise.distributed` has the backend for a cluster."""

    def run(self, work: Callable[[], T]) -> T:
        """Do work that can be started over, as it is when a worker dies."""
        return work()

    def spread(self, fold: Fold, scorer: Scorer | None = None) -> None:
        """Hand their keyed state to the workers, until `run` ends. The scorer's cannot be read back."""

    def fit_ahead(self, fit: Callable[[Any, Any], Any], config: Any, data: Any, checkpoints: Any) -> None:
        """Have the workers run `fit(trainer, data)`, so that the checkpoints hold every stage that it asks for."""
