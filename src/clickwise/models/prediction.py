"""What a model says of some rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Prediction(NamedTuple):
    """An array for each output, with a value for each row."""

    pclick: np.ndarray
    # Where the model has learned them: the chance of a sale after a click, and that sale's value.
    pconversion: np.ndarray | None = None
    conversion_value: np.ndarray | None = None

    def outputs(self) -> dict[str, np.ndarray]:
        return {name: output for name, output in zip(self._fields, self, strict=True) if output is not None}

    def take(self, rows: np.ndarray) -> Prediction:
        return Prediction(**{name: output[rows] for name, output in self.outputs().items()})


def concatenate(parts: Sequence[Prediction]) -> Prediction:
    return Prediction(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in parts[0].outputs()})
