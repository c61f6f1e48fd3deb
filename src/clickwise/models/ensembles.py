"""The ways to join models. Bagging is a stack with equal weights, so only its training differs."""

from collections.abc import Sequence

import numpy as np

from clickwise.events.records import Batch
from clickwise.kernels.scalar import FEATURE_UNIT, f32
from clickwise.models.stage import Packed, Scores, Stage


def weighted_sum(scores: Sequence[Scores], weights: Sequence[float], bias: float) -> Scores:
    sums = np.full((2, len(scores[0].logit)), bias, f32)
    for part, weight in zip(scores, weights, strict=True):
        sums += np.array(part) * f32(weight)
    return Scores(*sums)


def with_feature(batch: Batch, column: int, quality: np.ndarray) -> Batch:
    x = batch.x.copy()
    x[:, column] = np.rint(np.clip(quality, -30, 30) * FEATURE_UNIT)
    return batch._replace(x=x)


class Boost(Stage):
    """Trees that correct a model's log odds."""

    def __init__(self, base: Stage, trees: Stage) -> None:
        self.parts = base, trees

    def arguments(self) -> Packed:
        return {}

    def score(self, batch: Batch, advance: bool) -> Scores:
        base, correction = self.parts[0].score(batch, advance), self.parts[1].score(batch, advance).logit
        return Scores(base.quality + correction, base.logit + correction)


class Cascade(Stage):
    """One model's score is a feature of the next."""

    def __init__(self, first: Stage, second: Stage, column: int) -> None:
        self.parts, self.column = (first, second), column

    def arguments(self) -> Packed:
        return {"column": self.column}

    def score(self, batch: Batch, advance: bool) -> Scores:
        first, second = self.parts
        return second.score(with_feature(batch, self.column, first.score(batch, advance).quality), advance)


class Stack(Stage):
    """A weighted sum of models' log odds."""

    def __init__(self, *parts: Stage, weights: Sequence[float], bias: float = 0.0) -> None:
        self.parts, self.weights, self.bias = parts, [float(weight) for weight in weights], float(bias)

    def arguments(self) -> Packed:
        return {"weights": self.weights, "bias": self.bias}

    def score(self, batch: Batch, advance: bool) -> Scores:
        return weighted_sum([part.score(batch, advance) for part in self.parts], self.weights, self.bias)
