"""Logistic regression on hashed inputs, learned online by FTRL-Proximal (McMahan et al. 2013, algorithm 1)."""

import math
from collections.abc import Iterator
from typing import Self

import numpy as np
from msgspec.structs import replace

from clickwise.events.layout import RowLayout
from clickwise.events.records import LEARN, SCORE, Step
from clickwise.features.feature import Bind, Chunk, Columns, Survey
from clickwise.features.hashed import BLOCK, HashedLr, Inputs, expand, usual_bits, usual_groups, write_score
from clickwise.kernels.jit import fixed_kernel, inlined
from clickwise.kernels.record import Record, f4
from clickwise.kernels.scalar import f32, logit, sigmoid
from clickwise.state.notes import Notes
from clickwise.state.stores import Stores
from clickwise.state.sums import Sums


class Weight(Record):
    z: f4
    root_n: f4


class Settings(Record):
    per_rate: f4
    beta: f4
    l1: f4
    l2: f4
    memory: f4  # The cap on `root_n`. It keeps the learning rate from falling further, so that old rows fade.


@inlined
def weight_of(entry: Weight, settings: Settings) -> float:
    shrunk = entry.z - min(max(entry.z, -settings.l1), settings.l1)
    return -shrunk / ((settings.beta + entry.root_n) * settings.per_rate + settings.l2)


@inlined
def update(entry: Weight, settings: Settings, weight: float, gradient: float) -> None:
    root_n = min(math.sqrt(entry.root_n * entry.root_n + gradient * gradient), settings.memory)
    step = min(max(gradient, -settings.memory), settings.memory)
    entry.z += step - (root_n - entry.root_n) * settings.per_rate * weight
    entry.root_n = root_n


@inlined
def _apply(own: Inputs, weights: np.ndarray, settings: Settings, active: np.ndarray, step: Step, x: np.ndarray) -> None:
    score = f32(logit(step.prior))
    for index in range(len(active)):
        feature = active[index]
        feature.weight = weight_of(weights[feature.place], settings)
        score += feature.weight * feature.value
    if step.kind == SCORE:
        write_score(own, active, score, x, step.scored)
        return
    error = f32(sigmoid(score)) * step.impressions - step.clicks
    for index in range(len(active)):
        feature = active[index]
        update(weights[feature.place], settings, feature.weight, error * feature.value)


@fixed_kernel
def _run(own: Inputs, weights: np.ndarray, notes: Notes, settings: np.ndarray, chunk: Chunk) -> None:
    for start in range(0, len(chunk.steps), BLOCK):
        block = chunk.steps[start : start + BLOCK]
        expand(own, weights, notes, chunk.rows, block)
        for index in range(len(block)):
            if block[index].kind in (SCORE, LEARN):
                active = own.active[own.stops[index] : own.stops[index + 1]]
                _apply(own, weights, settings[0], active, block[index], chunk.x)


class Ftrl(HashedLr, frozen=True):
    rate: float = 0.1
    beta: float = 1.0
    l1: float = 0.0
    l2: float = 0.0
    memory: float = 100.0

    @classmethod
    def design(cls, survey: Survey, terms: bool = True) -> Iterator[Self]:
        config, groups = survey.config, usual_groups(survey)
        rate, outputs = config.lr_rate or 0.3 / math.sqrt(len(groups) + 1), None if terms else ("lr",)
        yield cls("lr", groups, usual_bits(survey), rate, l1=config.lr_l1, l2=config.lr_l2, outputs=outputs)

    @classmethod
    def of_ling(cls, survey: Survey) -> Iterator[Self]:
        """An LR of all the data, one of the latest, and one of query terms x ad terms."""
        yield (lr := next(cls.design(survey, terms=False)))
        yield replace(lr, learner="recent_lr", rate=2 * lr.rate, memory=3, outputs=("recent_lr",))
        if terms := tuple(group for group in lr.groups if group.family == "terms"):
            yield cls("term_lr", terms, lr.bits, outputs=("term_lr",))

    def stores(self) -> Stores:
        return Stores(weights=self.weights(Weight, Sums.of(Weight, limit=("root_n", self.memory), roots=("root_n",))))

    def start(self, layout: RowLayout, columns: Columns, stores: Stores) -> Bind:
        own = self.inputs(layout, columns)
        settings = np.array([(1 / self.rate, self.beta, self.l1, self.l2, self.memory)], Settings)
        return lambda chunk, _: _run.bound(own, stores["weights"].values, stores["weights"].notes, settings, chunk)
