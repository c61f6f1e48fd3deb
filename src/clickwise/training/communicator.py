"""The machines that fit a stage together. Each runs the same code on the same examples, and learns from its share."""

from collections.abc import Sequence
from typing import Any

import numpy as np


class Communicator:
    """A machine alone. `clickwise.distributed` has the communicator of many."""

    rank, size = 0, 1

    def share(self, items: np.ndarray) -> np.ndarray:
        """This machine's part."""
        return items[self.rank :: self.size]

    def average(self, counts: Sequence[int], weights: Sequence[np.ndarray]) -> tuple[int, np.ndarray]:
        """The rows that all machines' shards have learned from, and the mean of their weights by those rows."""
        total = sum(counts)
        shares = [np.float32(count / max(total, 1)) for count in counts]
        return total, sum(map(np.multiply, weights, shares))  # type: ignore[return-value]

    def agree(self, copies: Sequence[np.ndarray]) -> None:
        """Set this machine's equal copies of an array to the mean over all machines."""

    def boost(self, settings: dict[str, Any], *arguments: Any, **options: Any) -> Any:
        """`lightgbm.train`, given this machine's share of the rows to learn from and all the validation rows."""
        import lightgbm

        return lightgbm.train(settings, *arguments, **options)
