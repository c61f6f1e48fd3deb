"""An online LR's score as a model of its own: the fold gives it at the top position, and this moves it to the row's."""

import numpy as np

from clickwise.events.records import Batch
from clickwise.kernels.jit import fixed_kernel
from clickwise.kernels.prepared import Prepared
from clickwise.kernels.scalar import FEATURE_UNIT, f32
from clickwise.models.stage import Scores, Stage, blank_scores


@fixed_kernel
def _score(column: int, weight: float, bias: float, offsets: np.ndarray, batch: Batch, scores: Scores) -> None:
    for row in range(len(batch.x)):
        scores.quality[row] = f32(batch.x[row, column]) * f32(weight) + f32(bias)
        scores.logit[row] = scores.quality[row] + offsets[batch.context[row].slot]


class Linear(Stage):
    """One feature times a weight, plus a bias and an offset for each slot. With no weight it is the position prior."""

    stored = ("column", "weight", "bias", "offsets")

    def __init__(self, column: int, weight: float, bias: float, offsets: np.ndarray) -> None:
        self.column, self.weight, self.bias, self.offsets = column, float(weight), float(bias), offsets.astype(f32)

    def prepare(self, batch: Batch, advance: bool) -> Prepared[Scores]:
        scores, weight = blank_scores(len(batch.x)), self.weight / FEATURE_UNIT
        return Prepared([_score.bound(self.column, weight, self.bias, self.offsets, batch, scores)], scores)
