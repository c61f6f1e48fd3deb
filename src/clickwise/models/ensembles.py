"""The ways to join models. Bagging is a stack with equal weights, so only its training differs."""

from collections.abc import Sequence

import numpy as np

from clickwise.events.records import Batch
from clickwise.kernels.scalar import FEATURE_UNIT, f32
from clickwise.models.stage import Scores, Stage


def with_feature(batch: Batch, column: int, quality: np.ndarray) -> Batch:
    x = batch.x.copy()
    x[:, column] = np.rint(np.clip(quality, -30, 30) * FEATURE_UNIT)
    return batch._replace(x=x)


class Boost(Stage):
    """Trees that correct a model's log odds."""

    def __init__(self, base: Stage, trees: Stage) -> None:
        self.parts = base, trees

    def score(self, batch: Batch, advance: bool) -> Scores:
        base, correction = self.parts[0].score(batch, advance), self.parts[1].score(batch, advance).logit
        return Scores(base.quality + correction, base.logit + correction)


class Cascade(Stage):
    """One model's score is a feature of the next."""

    stored = ("column",)

    def __init__(self, first: Stage, second: Stage, column: int) -> None:
        self.parts, self.column = (first, second), column

    def score(self, batch: Batch, advance: bool) -> Scores:
        first, second = self.parts
        return second.score(with_feature(batch, self.column, first.score(batch, advance).quality), advance)


class Stack(Stage):
    """A weighted sum of models' log odds."""

    stored = ("weights", "bias")

    def __init__(self, *parts: Stage, weights: Sequence[float], bias: float = 0.0) -> None:
        self.parts, self.weights, self.bias = parts, [float(weight) for weight in weights], float(bias)

    def score(self, batch: Batch, advance: bool) -> Scores:
        sums = np.full((len(Scores._fields), len(batch.x)), self.bias, f32)
        for part, weight in zip(self.parts, self.weights, strict=True):
            sums += np.array(part.score(batch, advance)) * f32(weight)
        return Scores(*sums)
