"""The precisions of an online learner's priors, whose logarithms take AdaGrad steps. Shards add up their steps."""

from typing import Any

import numpy as np

from clickwise.state.stores import Array

# A round's steps were all taken from one place, so together they may move a logarithm by this much at most.
MAX_MOVE = 2.0


class Precisions(Array):
    """Records with a `precision` within `bounds`, and AdaGrad's `squares`. Their other fields are each shard's own."""

    def __init__(self, schema: Any, size: int, start: Any, bounds: tuple[float, float]) -> None:
        super().__init__(schema, size, precision=start)
        self._bounds = bounds

    def take_changes(self, now: int, shards: int) -> Any:
        values, before = self.values, self._before
        steps, squares = np.log(values["precision"] / before["precision"]), values["squares"] - before["squares"]
        values["precision"], values["squares"] = before["precision"], before["squares"]
        return np.clip(steps, -MAX_MOVE / shards, MAX_MOVE / shards), squares

    def add_changes(self, changes: Any, now: int) -> None:
        steps, squares = changes
        self.values["precision"] = np.clip(self.values["precision"] * np.exp(steps), *self._bounds)
        self.values["squares"] += squares
        self.track()
