"""Logistic regression on hashed one-hot, term and crossed features, learned online by FTRL-Proximal.

Each weight keeps z and the root of n (McMahan et al. 2013). The position prior's logit is a fixed offset.
"""

import math
from typing import Any

import numpy as np

from clickwise.features.keyed import write
from clickwise.features.layout import Layout, Learner
from clickwise.features.records import LEARN, SCORE, Rows
from clickwise.features.text import hash_ids
from clickwise.kernels.jit import inlined, kernel, routine
from clickwise.kernels.scalar import f32, logit, mix, sigmoid, u64
from clickwise.kernels.simd import aligned, prefetch

BLOCK = 8
# A cross takes so many terms from each side at most, which keeps long text linear.
CROSSED_TERMS = 12
WEIGHT = np.dtype([("z", "f4"), ("root_n", "f4")])
SETTINGS = np.dtype(
    [("per_rate", "f4"), ("beta", "f4"), ("l1", "f4"), ("l2", "f4"), ("memory", "f4"), ("column", "i4")]
)
# One side of a feature group is a field's id, or each of its terms where `*_terms` is its place among the spans.
GROUP = np.dtype(
    [("salt", "u8"), ("left", "i4"), ("left_terms", "i4"), ("right", "i4"), ("right_terms", "i4"), ("column", "i4")],
    align=True,
)
ACTIVE = np.dtype([("place", "u4"), ("column", "i4"), ("value", "f4"), ("weight", "f4")])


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
def _activate(weights: Any, active: Any, at: int, hashed: Any, column: int, value: float) -> None:
    feature = active[u64(at)]
    feature.place, feature.column, feature.value = (hashed >> u64(32)) & u64(len(weights) - 1), column, value
    prefetch(weights, feature.place)


@inlined
def _extent(spans: Any, row: Any, field: int, most: int) -> tuple[Any, Any]:
    if field < 0:
        return 0, 1
    start = np.int64(spans[row, u64(field), 0])
    return start, min(spans[row, u64(field), 1] - start, most)


@routine
def _expand(weights: Any, groups: Any, ids: Any, spans: Any, terms: Any, step: Any, active: Any, at: int) -> int:
    """List a row's features from `at` on, and give where they stop."""
    row = u64(step.row)
    _activate(weights, active, at, mix(1, 0), -1, f32(1))
    _activate(weights, active, at + 1, mix(2, step.slot), -1, f32(1))
    at += 2
    for index in range(len(groups)):
        group = groups[index]
        left, right = ids[row, u64(group.left)], ids[row, u64(group.right)] if group.right >= 0 else u64(0)
        if group.left_terms < 0 and group.right_terms < 0:
            _activate(weights, active, at, mix(mix(group.salt, left), right), group.column, f32(1))
            at += 1
            continue
        left_start, lefts = _extent(spans, row, group.left_terms, CROSSED_TERMS ** (2 if group.right < 0 else 1))
        right_start, rights = _extent(spans, row, group.right_terms, CROSSED_TERMS)
        value = min(f32(1), f32(2) / math.sqrt(f32(lefts * rights)))  # Long text does not outweigh the ids.
        for i in range(lefts):
            stem = mix(group.salt, u64(terms[u64(left_start + i)]) if group.left_terms >= 0 else left)
            for j in range(rights):
                other = u64(terms[u64(right_start + j)]) if group.right_terms >= 0 else right
                _activate(weights, active, at, mix(stem, other), group.column, value)
                at += 1
    return at


@inlined
def _apply(weights: Any, settings: Any, active: Any, step: Any, x: Any) -> None:
    score, part = f32(logit(step.prior)), f32(0)
    for index in range(len(active)):
        feature = active[index]
        feature.weight = weight_of(weights[feature.place], settings)
        score += feature.weight * feature.value
    if step.kind == LEARN:
        error = f32(sigmoid(score)) * step.impressions - step.clicks
        for index in range(len(active)):
            feature = active[index]
            update(weights[feature.place], settings, feature.weight, error * feature.value)
        return
    write(x, step.scored, settings.column, score)
    for index in range(len(active)):  # Groups that share a column are adjacent.
        feature = active[index]
        part += feature.weight * feature.value
        if index + 1 == len(active) or active[u64(index + 1)].column != feature.column:
            write(x, step.scored, feature.column, part)
            part = f32(0)


@kernel
def _run(
    weights: Any,
    settings: Any,
    groups: Any,
    active: Any,
    stops: Any,
    ids: Any,
    spans: Any,
    terms: Any,
    steps: Any,
    x: Any,
) -> None:
    for start in range(0, len(steps), BLOCK):
        block = steps[start : start + BLOCK]
        for index in range(len(block)):
            stops[index + 1] = stops[index]
            if block[index].kind in (SCORE, LEARN):
                stops[index + 1] = _expand(weights, groups, ids, spans, terms, block[index], active, stops[index])
        for index in range(len(block)):
            if block[index].kind in (SCORE, LEARN):
                _apply(weights, settings[0], active[stops[index] : stops[index + 1]], block[index], x)


class Ftrl:
    """Writes the score at the top position, and each family of features' part in it."""

    def __init__(self, layout: Layout, learner: Learner) -> None:
        self.weights = aligned(2**learner.bits, WEIGHT)
        settings = 1 / learner.rate, learner.beta, learner.l1, learner.l2, learner.memory, layout.column(learner.name)
        self.settings = np.array([settings], SETTINGS)
        groups = []
        for group in sorted(learner.groups, key=lambda group: group.family):
            sides = [(layout.fields.index(f), layout.split_fields.index(f) if by else -1) for f, by in group.sides]
            left, right = sides if len(sides) == 2 else (sides[0], (-1, -1))
            groups.append((hash_ids([group.name])[0], *left, *right, layout.column(f"{learner.name}.{group.family}")))
        self.groups = np.array(groups, GROUP)
        most = 2 + sum(CROSSED_TERMS**2 if any(by for _, by in group.sides) else 1 for group in learner.groups)
        self.active, self.stops = np.empty(BLOCK * most, ACTIVE), np.zeros(BLOCK + 1, np.int64)
        self.user_salt = hash_ids(["user"])

    def reserve(self, steps: np.ndarray) -> None:
        """The weights have a fixed size."""

    def run(self, rows: Rows, steps: np.ndarray, x: np.ndarray) -> None:
        _run(
            self.weights,
            self.settings,
            self.groups,
            self.active,
            self.stops,
            rows.ids,
            rows.spans,
            rows.terms,
            steps,
            x,
        )

    def forget(self, users: np.ndarray) -> None:
        if self.user_salt[0] in self.groups["salt"]:
            hashed = mix.py_func(mix.py_func(self.user_salt, users), np.zeros_like(users))
            self.weights[(hashed >> u64(32)) & u64(len(self.weights) - 1)] = 0

    def state(self, now: int) -> dict[str, np.ndarray]:
        places = np.flatnonzero(self.weights.view(u64))
        return {"places": places.astype(np.uint32), "weights": self.weights.view(u64)[places]}

    def restore(self, state: dict[str, np.ndarray]) -> None:
        self.weights = aligned(len(self.weights), WEIGHT)
        self.weights.view(u64)[state["places"]] = state["weights"]
