"""The ways to join models. Bagging is a stack with equal weights, so only its training differs."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from clickwise.events.records import Batch
from clickwise.kernels.jit import fixed_kernel
from clickwise.kernels.prepared import Prepared
from clickwise.kernels.scalar import FEATURE_UNIT, f32
from clickwise.models.stage import Scores, Stage, blank_scores


def _feed(fed: np.ndarray, x: np.ndarray, column: int, quality: np.ndarray) -> None:
    fed[:] = x
    fed[:, column] = np.rint(np.clip(quality, -30, 30) * FEATURE_UNIT)


def with_feature(batch: Batch, column: int, quality: np.ndarray) -> Batch:
    _feed(fed := np.empty_like(batch.x), batch.x, column, quality)
    return batch._replace(x=fed)


@fixed_kernel
def _add(sums: Scores, part: Scores, weight: float, is_first: bool, bias: float) -> None:
    for kind in range(len(sums)):
        for row in range(len(sums[kind])):
            sums[kind][row] = (f32(bias) if is_first else sums[kind][row]) + part[kind][row] * f32(weight)


def _weighted_sum(
    parts: Sequence[Stage], weights: Sequence[float], bias: float, batch: Batch, advance: bool
) -> Prepared[Scores]:
    sums = Prepared[Scores]([], blank_scores(len(batch.x)))
    for part, weight in zip(parts, weights, strict=True):
        calls, scores = part.prepare(batch, advance)
        sums.calls.extend([*calls, _add.bound(sums.result, scores, weight, not sums.calls, bias)])
    return sums


class Boost(Stage):
    """Trees that correct a model's log odds."""

    def __init__(self, base: Stage, trees: Stage) -> None:
        self.parts = base, trees

    def prepare(self, batch: Batch, advance: bool) -> Prepared[Scores]:
        return _weighted_sum(self.parts, (1.0, 1.0), 0.0, batch, advance)


class Cascade(Stage):
    """One model's score is a feature of the next."""

    stored = ("column",)

    def __init__(self, first: Stage, second: Stage, column: int) -> None:
        self.parts, self.column = (first, second), column

    def prepare(self, batch: Batch, advance: bool) -> Prepared[Scores]:
        first, fed = self.parts[0].prepare(batch, advance), batch._replace(x=np.empty_like(batch.x))
        second = self.parts[1].prepare(fed, advance)
        feeding = partial(_feed, fed.x, batch.x, self.column, first.result.quality)
        return Prepared([*first.calls, feeding, *second.calls], second.result)


class Stack(Stage):
    """A weighted sum of models' log odds."""

    stored = ("weights", "bias")

    def __init__(self, *parts: Stage, weights: Sequence[float], bias: float = 0.0) -> None:
        self.parts, self.weights, self.bias = parts, [float(weight) for weight in weights], float(bias)

    def prepare(self, batch: Batch, advance: bool) -> Prepared[Scores]:
        return _weighted_sum(self.parts, self.weights, self.bias, batch, advance)
