"""A row's one-hot, term and crossed features, each hashed to a place among a linear learner's weights."""

import math
from typing import Any

import numpy as np

from clickwise.events.records import LEARN, SCORE
from clickwise.events.text import hash_ids
from clickwise.features.keyed import write
from clickwise.features.layout import Layout, Learner
from clickwise.kernels.jit import inlined, routine
from clickwise.kernels.scalar import f32, mix, u64
from clickwise.kernels.simd import aligned, prefetch

# So many steps' weights are fetched from memory together.
BLOCK = 8
# A cross takes so many terms from each side at most, which keeps long text linear.
CROSSED_TERMS = 12
# One side of a feature group is a field's id, or each of its terms where `*_terms` is its place among the spans.
GROUP = np.dtype(
    [("salt", "u8"), ("left", "i4"), ("left_terms", "i4"), ("right", "i4"), ("right_terms", "i4"), ("column", "i4")],
    align=True,
)
# The first groups are no field's.
BIAS, SLOT, FIELDS = range(3)
ACTIVE = np.dtype([("place", "u4"), ("group", "u4"), ("value", "f4"), ("weight", "f4")])


@inlined
def _activate(weights: Any, active: Any, at: int, hashed: Any, group: int, value: float) -> None:
    feature = active[u64(at)]
    feature.place, feature.group, feature.value = (hashed >> u64(32)) & u64(len(weights) - 1), group, value
    prefetch(weights, feature.place)


@inlined
def _extent(spans: Any, row: Any, field: int, most: int) -> tuple[Any, Any]:
    if field < 0:
        return 0, 1
    start = np.int64(spans[row, u64(field), 0])
    return start, min(spans[row, u64(field), 1] - start, most)


@inlined
def _expand_row(weights: Any, groups: Any, ids: Any, spans: Any, terms: Any, step: Any, active: Any, at: int) -> int:
    row = u64(step.row)
    _activate(weights, active, at, mix(1, 0), BIAS, f32(1))
    _activate(weights, active, at + 1, mix(2, step.slot), SLOT, f32(1))
    at += 2
    for index in range(FIELDS, len(groups)):
        group = groups[index]
        left, right = ids[row, u64(group.left)], ids[row, u64(group.right)] if group.right >= 0 else u64(0)
        if group.left_terms < 0 and group.right_terms < 0:
            _activate(weights, active, at, mix(mix(group.salt, left), right), index, f32(1))
            at += 1
            continue
        left_start, lefts = _extent(spans, row, group.left_terms, CROSSED_TERMS ** (2 if group.right < 0 else 1))
        right_start, rights = _extent(spans, row, group.right_terms, CROSSED_TERMS)
        value, same = min(f32(1), f32(2) / math.sqrt(f32(lefts * rights))), 0  # Long text does not outweigh the ids.
        for i in range(lefts):
            term = u64(terms[u64(left_start + i)]) if group.left_terms >= 0 else left
            stem = mix(group.salt, term)
            for j in range(rights):
                other = u64(terms[u64(right_start + j)]) if group.right_terms >= 0 else right
                _activate(weights, active, at, mix(stem, other), index, value)
                at, same = at + 1, same + (term == other)
        if same:  # That a term is on both sides is a feature of its own, whichever the term.
            _activate(weights, active, at, mix(group.salt, 0), index, f32(min(same, CROSSED_TERMS)) * value)
            at += 1
    return at


@routine
def expand(weights: Any, groups: Any, active: Any, stops: Any, ids: Any, spans: Any, terms: Any, block: Any) -> None:
    """List the features of a block's steps, one after another. Only SCORE and LEARN steps have any."""
    for index in range(len(block)):
        stops[index + 1] = stops[index]
        if block[index].kind in (SCORE, LEARN):
            stops[index + 1] = _expand_row(weights, groups, ids, spans, terms, block[index], active, stops[index])


@inlined
def write_families(groups: Any, active: Any, x: Any, row: int) -> None:
    """Write each family's part of the score. Groups that share a column are adjacent."""
    part, column = f32(0), -1
    for index in range(len(active)):
        feature = active[index]
        if groups[feature.group].column != column:
            write(x, row, column, part)
            part, column = f32(0), groups[feature.group].column
        part += feature.weight * feature.value
    write(x, row, column, part)


class HashedWeights:
    """The weights of a learner, each a record of 8 bytes that starts as zeros."""

    def __init__(self, layout: Layout, learner: Learner, dtype: np.dtype) -> None:
        self.weights = aligned(2**learner.bits, dtype)
        groups = [(0, -1, -1, -1, -1, -1)] * FIELDS
        for group in sorted(learner.groups, key=lambda group: group.family):
            sides = [(layout.fields.index(f), layout.split_fields.index(f) if by else -1) for f, by in group.sides]
            left, right = sides if len(sides) == 2 else (sides[0], (-1, -1))
            groups.append((hash_ids([group.name])[0], *left, *right, layout.column(f"{learner.name}.{group.family}")))
        self.groups = np.array(groups, GROUP)
        most = FIELDS + sum(CROSSED_TERMS**2 + 1 if any(by for _, by in g.sides) else 1 for g in learner.groups)
        self.active, self.stops = np.empty(BLOCK * most, ACTIVE), np.zeros(BLOCK + 1, np.int64)
        self.user_group = int(np.argmax(self.groups["salt"] == hash_ids(["user"])[0]))  # Or 0.

    def reserve(self, steps: np.ndarray) -> None:
        """The weights have a fixed size."""

    def forget(self, users: np.ndarray) -> None:
        if self.user_group:
            hashed = mix.py_func(mix.py_func(self.groups["salt"][[self.user_group]], users), np.zeros_like(users))
            self.weights[(hashed >> u64(32)) & u64(len(self.weights) - 1)] = 0

    def state(self, now: int) -> dict[str, np.ndarray]:
        places = np.flatnonzero(self.weights.view(u64))
        return {"places": places.astype(np.uint32), "weights": self.weights.view(u64)[places]}

    def restore(self, state: dict[str, np.ndarray]) -> None:
        self.weights = aligned(len(self.weights), self.weights.dtype)
        self.weights.view(u64)[state["places"]] = state["weights"]
