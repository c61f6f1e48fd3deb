"""An online logistic regression that knows how sure it is of each weight, and how far each group's weights spread.

A weight is evidence / (information + its group's precision): the mean of a normal belief. A row adds to both sums
by a Newton step, damped by the doubt in the row's other weights. So a new ad starts from its campaign and its
advertiser, and gets only the surprise that they leave. The precisions follow the slope of the loss.
"""

import math
from typing import Any

import numpy as np

from clickwise.events.records import LEARN, SCORE, Rows
from clickwise.features.hashed import BLOCK, HashedWeights, expand, write_families
from clickwise.features.keyed import write
from clickwise.features.layout import Layout, Learner
from clickwise.features.neighbour_means import Company
from clickwise.kernels.jit import inlined, kernel, routine
from clickwise.kernels.scalar import f32, logit, sigmoid

WEIGHT = np.dtype([("evidence", "f4"), ("information", "f4")])
PRIOR = np.dtype([("precision", "f4"), ("slope", "f4"), ("squares", "f4"), ("rows", "i4")])
FIRST_PRECISION, MIN_PRECISION, MAX_PRECISION = 30.0, 1.0, 1000.0
# The precisions' logarithms take an AdaGrad step of this size after so many rows.
PRIOR_RATE, PRIOR_ROWS = 0.3, 64
# Older evidence fades once a weight has this much information, so that it can follow a change.
MAX_INFORMATION = 1000.0


@routine
def _move_priors(priors: Any) -> None:
    for index in range(len(priors)):
        prior = priors[index]
        prior.squares += prior.slope * prior.slope
        precision = prior.precision * math.exp(-PRIOR_RATE * prior.slope / math.sqrt(0.01 + prior.squares))
        prior.precision, prior.slope, prior.rows = min(max(precision, MIN_PRECISION), MAX_PRECISION), 0, 0


@inlined
def _apply(weights: Any, priors: Any, column: int, groups: Any, active: Any, variances: Any, step: Any, x: Any) -> None:
    score, doubt = f32(logit(step.prior)), f32(0)
    for index in range(len(active)):
        feature = active[index]
        entry = weights[feature.place]
        variances[index] = f32(1) / (entry.information + priors[feature.group].precision)
        feature.weight = entry.evidence * variances[index]
        score += feature.weight * feature.value
        doubt += variances[index] * feature.value * feature.value
    if step.kind == SCORE:
        write(x, step.scored, column, score)
        write_families(groups, active, x, step.scored)
        return
    p = f32(sigmoid(score))
    # A merged row with far more clicks than expected is as sure as its clicks make it.
    curvature = max(step.impressions * p * (f32(1) - p), step.clicks - f32(1), f32(0))
    surprise = step.clicks - p * step.impressions
    for index in range(len(active)):
        feature, variance = active[index], variances[index]
        entry, prior, value = weights[feature.place], priors[feature.group], feature.value
        prior.slope += surprise * value * feature.weight * prior.precision * variance
        share = value / (f32(1) + curvature * (doubt - variance * value * value))
        entry.evidence += share * (surprise + curvature * value * feature.weight)
        entry.information += share * curvature * value
        if entry.information > f32(MAX_INFORMATION):
            entry.evidence *= f32(MAX_INFORMATION) / entry.information
            entry.information = f32(MAX_INFORMATION)
    priors[0].rows += 1
    if priors[0].rows == PRIOR_ROWS:
        _move_priors(priors)


@kernel
def _run(
    weights: Any, priors: Any, column: int, groups: Any, active: Any, stops: Any, variances: Any, user_group: int,
    keenness: Any, ids: Any, spans: Any, terms: Any, steps: Any, x: Any,
) -> None:  # fmt: skip
    for start in range(0, len(steps), BLOCK):
        block = steps[start : start + BLOCK]
        expand(weights, groups, active, stops, ids, spans, terms, block)
        for index in range(len(block)):
            if block[index].kind in (SCORE, LEARN):
                features = active[stops[index] : stops[index + 1]]
                _apply(weights, priors, column, groups, features, variances, block[index], x)
                for at in range(len(features) if user_group and block[index].kind == LEARN else 0):
                    if features[at].group == user_group:
                        keenness[start + index] = features[at].weight


class Effects(HashedWeights):
    """Writes the score at the top position, each family of features' part in it, and the company features."""

    def __init__(self, layout: Layout, learner: Learner) -> None:
        super().__init__(layout, learner, WEIGHT)
        self.priors, self.column = np.zeros(len(self.groups), PRIOR), layout.column(learner.name)
        self.priors["precision"] = FIRST_PRECISION
        self.variances = np.empty(len(self.active), np.float32)
        self.company = Company(layout)

    def reserve(self, steps: np.ndarray) -> None:
        self.company.reserve(steps)

    def run(self, rows: Rows, steps: np.ndarray, x: np.ndarray) -> None:
        tables = self.weights, self.priors, self.column, self.groups, self.active, self.stops, self.variances
        keenness = np.empty(len(steps), np.float32)
        _run(*tables, self.user_group, keenness, rows.ids, rows.spans, rows.terms, steps, x)
        self.company.run(rows, steps, keenness, x)

    def forget(self, users: np.ndarray) -> None:
        super().forget(users)
        self.company.forget(users)

    def state(self, now: int) -> dict[str, np.ndarray]:
        return super().state(now) | self.company.table.state(now) | {"priors": self.priors.copy()}

    def restore(self, state: dict[str, np.ndarray]) -> None:
        super().restore(state)
        self.company.table.restore(state)
        self.priors = state["priors"].view(PRIOR).copy()
