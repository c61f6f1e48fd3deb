"""A Bayesian online LR: it knows the variance of each weight, and how far each group's weights spread.

A weight is evidence / (information + its group's precision): the mean of a normal belief. A row adds to both sums
by a Newton step, damped by the variance of the row's other weights. So a new ad starts from its campaign and its
advertiser, and gets only the residual that they leave. The precisions follow the slope of the loss.
"""

import math
from collections.abc import Iterator
from typing import ClassVar, NamedTuple, Self

import numpy as np

from clickwise.events.layout import RowLayout
from clickwise.events.records import LEARN, SCORE, Step
from clickwise.features.crosses import found_crosses
from clickwise.features.feature import Bind, Chunk, Columns, Signals, Survey
from clickwise.features.hashed import (
    BLOCK,
    FIELDS,
    Group,
    HashedLr,
    Inputs,
    expand,
    usual_bits,
    usual_groups,
    write_score,
)
from clickwise.features.precisions import Precisions
from clickwise.kernels.hashing import hash_ids
from clickwise.kernels.jit import fixed_kernel, inlined, routine
from clickwise.kernels.prepared import Call
from clickwise.kernels.record import Record, f4, i4
from clickwise.kernels.scalar import f32, logit, sigmoid
from clickwise.state.notes import Notes
from clickwise.state.stores import Stores
from clickwise.state.sums import Sums

BAYESIAN_LR = "bayesian_lr"
# An output, and a signal: the `Opinion` at each SCORE and LEARN step.
QUERY_WEIGHT, OPINIONS = f"{BAYESIAN_LR}.query", f"{BAYESIAN_LR}'s opinions"
FIRST_PRECISION, MIN_PRECISION, MAX_PRECISION = 30.0, 1.0, 1000.0
# The precisions' logarithms take an AdaGrad step of this size after so many rows.
PRIOR_RATE, PRIOR_ROWS = 0.3, 64
# Older evidence fades once a weight has this much information, so that it can follow a change.
MAX_INFORMATION = 1000.0


class Belief(Record):
    evidence: f4
    information: f4


class Prior(Record):
    precision: f4
    slope: f4
    squares: f4
    rows: i4


class Opinion(Record):
    logit: f4
    variance: f4
    user_weight: f4


class Learner(NamedTuple):
    inputs: Inputs
    priors: np.ndarray  # Prior, of each group
    variances: np.ndarray  # Of one row's weights.
    user_group: int  # Or 0.
    multiplied: bool


@routine
def _move_priors(priors: np.ndarray) -> None:
    for index in range(len(priors)):
        prior = priors[index]
        prior.squares += prior.slope * prior.slope
        precision = prior.precision * math.exp(-PRIOR_RATE * prior.slope / math.sqrt(0.01 + prior.squares))
        prior.precision, prior.slope, prior.rows = min(max(precision, MIN_PRECISION), MAX_PRECISION), 0, 0


@inlined
def likelihood(score: float, step: Step, examination: float) -> tuple[float, float]:
    """The residual and the curvature of a row whose click probability is examination x sigmoid(score)."""
    quality = f32(sigmoid(score))
    p = quality * examination
    slope = (f32(1) - quality) / (f32(1) - p) if examination < 1 else f32(1)
    # A merged row with far more clicks than expected is as sure as its clicks make it.
    curvature = max(step.impressions * p * (f32(1) - quality) * slope, step.clicks - f32(1), f32(0))
    return (step.clicks - p * step.impressions) * slope, curvature


@inlined
def weigh(
    weights: np.ndarray, priors: np.ndarray, active: np.ndarray, variances: np.ndarray, score: float
) -> tuple[float, float]:
    """Note each input's weight and variance. Gives `score` with the weights added, and its variance."""
    total_variance = f32(0)
    for index in range(len(active)):
        feature = active[index]
        entry = weights[feature.place]
        variances[index] = f32(1) / (entry.information + priors[feature.group].precision)
        feature.weight = entry.evidence * variances[index]
        score += feature.weight * feature.value
        total_variance += variances[index] * feature.value * feature.value
    return score, total_variance


@inlined
def learn(
    weights: np.ndarray,
    priors: np.ndarray,
    active: np.ndarray,
    variances: np.ndarray,
    total_variance: float,
    residual: float,
    curvature: float,
    most: float,
) -> None:
    """From the row that was just weighed. No weight keeps more information than the `most`."""
    for index in range(len(active)):
        feature, variance = active[index], variances[index]
        entry, prior, value = weights[feature.place], priors[feature.group], feature.value
        prior.slope += residual * value * feature.weight * prior.precision * variance
        share = value / (f32(1) + curvature * (total_variance - variance * value * value))
        entry.evidence += share * (residual + curvature * value * feature.weight)
        entry.information += share * curvature * value
        if entry.information > most:
            entry.evidence *= most / entry.information
            entry.information = most
    priors[0].rows += 1
    if priors[0].rows == PRIOR_ROWS:
        _move_priors(priors)


@inlined
def _apply(own: Learner, weights: np.ndarray, active: np.ndarray, step: Step, opinion: Opinion, x: np.ndarray) -> None:
    examination = step.examination if own.multiplied else f32(1)
    start = f32(logit(min(step.prior / examination, f32(0.999))))
    score, total_variance = weigh(weights, own.priors, active, own.variances, start)
    for index in range(len(active)):
        if active[index].group == own.user_group:
            opinion.user_weight = active[index].weight
            break
    opinion.logit, opinion.variance = score, total_variance
    if step.kind == SCORE:
        write_score(own.inputs, active, score, x, step.scored)
    else:
        residual, curvature = likelihood(score, step, examination)
        learn(weights, own.priors, active, own.variances, total_variance, residual, curvature, f32(MAX_INFORMATION))


@fixed_kernel
def _run(own: Learner, weights: np.ndarray, notes: Notes, opinions: np.ndarray, chunk: Chunk) -> None:
    inputs = own.inputs
    for start in range(0, len(chunk.steps), BLOCK):
        block = chunk.steps[start : start + BLOCK]
        expand(inputs, weights, notes, chunk.rows, block)
        for index in range(len(block)):
            if block[index].kind in (SCORE, LEARN):
                active = inputs.active[inputs.stops[index] : inputs.stops[index + 1]]
                _apply(own, weights, active, block[index], opinions[start + index], chunk.x)


class BayesianLr(HashedLr, frozen=True):
    SIGNALS: ClassVar = (OPINIONS,)

    @classmethod
    def design(cls, survey: Survey) -> Iterator[Self]:
        groups = usual_groups(survey)
        found = (Group(((first, False), (second, False)), "crosses") for first, second in found_crosses(survey))
        known = {frozenset(group.sides) for group in groups}
        yield cls(
            BAYESIAN_LR, (*groups, *(each for each in found if frozenset(each.sides) not in known)), usual_bits(survey)
        )

    def stores(self) -> Stores:
        priors = Precisions(Prior, FIELDS + len(self.groups), FIRST_PRECISION, (MIN_PRECISION, MAX_PRECISION))
        return Stores(
            weights=self.weights(Belief, Sums.of(Belief, limit=("information", MAX_INFORMATION))), priors=priors
        )

    def start(self, layout: RowLayout, columns: Columns, stores: Stores) -> Bind:
        inputs = self.inputs(layout, columns, by_slot=not layout.examination)
        user_group = int(np.argmax(inputs.groups["salt"] == hash_ids(["user"])[0]))
        own = Learner(
            inputs, stores["priors"].values, np.empty(len(inputs.active), f32), user_group, bool(layout.examination)
        )

        def bind(chunk: Chunk, signals: Signals) -> Call:
            signals[OPINIONS] = np.empty(len(chunk.steps), Opinion.dtype)
            return _run.bound(own, stores["weights"].values, stores["weights"].notes, signals[OPINIONS], chunk)

        return bind
