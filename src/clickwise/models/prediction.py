"""What a model says of some rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Prediction(NamedTuple):
    """An array for each output, with a value for each row."""

    pclick: np.ndarray

    def take(self, rows: np.ndarray) -> Prediction:
        return Prediction(*(output[rows] for output in self))


def concatenate(parts: Sequence[Prediction]) -> Prediction:
    return Prediction(*map(np.concatenate, zip(*parts, strict=True)))
