"""Logistic regression on hashed features, learned online by FTRL-Proximal.

Each weight keeps z and the root of n (McMahan et al. 2013). The position prior's logit is a fixed offset.
"""

import math
from typing import Any

import numpy as np

from clickwise.events.records import LEARN, SCORE, Rows
from clickwise.features.hashed import BLOCK, HashedWeights, expand, write_families
from clickwise.features.keyed import write
from clickwise.features.layout import Layout, Learner
from clickwise.kernels.jit import inlined, kernel
from clickwise.kernels.scalar import f32, logit, sigmoid

WEIGHT = np.dtype([("z", "f4"), ("root_n", "f4")])
SETTINGS = np.dtype(
    [("per_rate", "f4"), ("beta", "f4"), ("l1", "f4"), ("l2", "f4"), ("memory", "f4"), ("column", "i4")]
)


@inlined
def weight_of(entry: Any, settings: Any) -> float:
    shrunk = entry.z - min(max(entry.z, -settings.l1), settings.l1)
    return -shrunk / ((settings.beta + entry.root_n) * settings.per_rate + settings.l2)


@inlined
def update(entry: Any, settings: Any, weight: float, gradient: float) -> None:
    # Capping n keeps the learning rate from falling further, so that old rows fade.
    root_n = min(math.sqrt(entry.root_n * entry.root_n + gradient * gradient), settings.memory)
    step = min(max(gradient, -settings.memory), settings.memory)
    entry.z += step - (root_n - entry.root_n) * settings.per_rate * weight
    entry.root_n = root_n


@inlined
def _apply(weights: Any, settings: Any, groups: Any, active: Any, step: Any, x: Any) -> None:
    score = f32(logit(step.prior))
    for index in range(len(active)):
        feature = active[index]
        feature.weight = weight_of(weights[feature.place], settings)
        score += feature.weight * feature.value
    if step.kind == SCORE:
        write(x, step.scored, settings.column, score)
        write_families(groups, active, x, step.scored)
        return
    error = f32(sigmoid(score)) * step.impressions - step.clicks
    for index in range(len(active)):
        feature = active[index]
        update(weights[feature.place], settings, feature.weight, error * feature.value)


@kernel
def _run(
    weights: Any, settings: Any, groups: Any, active: Any, stops: Any,
    ids: Any, spans: Any, terms: Any, steps: Any, x: Any,
) -> None:  # fmt: skip
    for start in range(0, len(steps), BLOCK):
        block = steps[start : start + BLOCK]
        expand(weights, groups, active, stops, ids, spans, terms, block)
        for index in range(len(block)):
            if block[index].kind in (SCORE, LEARN):
                _apply(weights, settings[0], groups, active[stops[index] : stops[index + 1]], block[index], x)


class Ftrl(HashedWeights):
    """Writes the score at the top position."""

    def __init__(self, layout: Layout, learner: Learner) -> None:
        super().__init__(layout, learner, WEIGHT)
        settings = 1 / learner.rate, learner.beta, learner.l1, learner.l2, learner.memory, layout.column(learner.name)
        self.settings = np.array([settings], SETTINGS)

    def run(self, rows: Rows, steps: np.ndarray, x: np.ndarray) -> None:
        tables = self.weights, self.settings, self.groups, self.active, self.stops
        _run(*tables, rows.ids, rows.spans, rows.terms, steps, x)
