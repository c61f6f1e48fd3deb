"""An online LR's score as a model of its own: the fold gives it at the top position, and this moves it to the row's."""

import numpy as np

from clickwise.events.records import Batch
from clickwise.kernels.scalar import FEATURE_UNIT, f32
from clickwise.models.stage import Scores, Stage


class Linear(Stage):
    """One feature times a weight, plus a bias and an offset for each slot. With no weight it is the position prior."""

    stored = ("column", "weight", "bias", "offsets")

    def __init__(self, column: int, weight: float, bias: float, offsets: np.ndarray) -> None:
        self.column, self.weight, self.bias, self.offsets = column, float(weight), float(bias), offsets.astype(f32)

    def score(self, batch: Batch, advance: bool) -> Scores:
        quality = batch.x[:, self.column] * f32(self.weight / FEATURE_UNIT) + f32(self.bias)
        return Scores(quality, quality + self.offsets[batch.context["slot"]])
