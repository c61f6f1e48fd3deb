"""What the online LRs share: a row's one-hot, term and crossed inputs, each hashed to a place among the weights."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec
import numpy as np

from clickwise.events.layout import RowLayout
from clickwise.events.records import LEARN, SCORE, Rows, Step
from clickwise.features.bm25 import AD_TEXT
from clickwise.features.feature import Columns, Feature, Output, Survey, Trait, write
from clickwise.features.keyed import crosses
from clickwise.kernels.hashing import hash_ids
from clickwise.kernels.jit import inlined, routine
from clickwise.kernels.record import Record, f4, i4, u4, u8
from clickwise.kernels.scalar import f32, mix, u64
from clickwise.kernels.simd import prefetch
from clickwise.state.notes import Notes, note
from clickwise.state.sums import Sums
from clickwise.state.weights import HashedWeights

# So many steps' weights are fetched from memory together.
BLOCK = 8
# A cross takes so many terms from each side at most, which keeps long text linear.
CROSSED_TERMS = 12
# The first groups are no field's.
BIAS, SLOT, FIELDS = range(3)


class Group(msgspec.Struct, frozen=True):
    """Inputs from one field or a cross of two. A side is a field, and whether it is taken term by term."""

    sides: tuple[tuple[str, bool], ...]
    family: str

    @property
    def name(self) -> str:
        return "*".join(f"{field}.terms" if by_term else field for field, by_term in self.sides)


class GroupSpec(Record):
    """A side is a field's id, or each of its terms where `*_terms` is its place among the spans."""

    salt: u8
    left: i4
    left_terms: i4
    right: i4
    right_terms: i4
    column: i4


class Input(Record):
    place: u4
    group: u4
    value: f4
    weight: f4


class Inputs(NamedTuple):
    groups: np.ndarray  # GroupSpec
    active: np.ndarray  # Input: those of a block's steps, one step after another
    stops: np.ndarray  # Where each step's end.
    column: int  # Of the score.
    slot_input: float  # 0 for a learner that takes position through examination.


@inlined
def _activate(weights: np.ndarray, active: np.ndarray, at: int, hashed: Any, group: int, value: float) -> None:
    feature = active[u64(at)]
    feature.place, feature.group, feature.value = (hashed >> u64(32)) & u64(len(weights) - 1), group, value
    prefetch(weights, feature.place)


@inlined
def _extent(spans: np.ndarray, row: Any, field: int, most: int) -> tuple[Any, Any]:
    if field < 0:
        return 0, 1
    start = np.int64(spans[row, u64(field), 0])
    return start, min(spans[row, u64(field), 1] - start, most)


@inlined
def _expand_row(own: Inputs, weights: np.ndarray, rows: Rows, step: Step, at: int) -> int:
    row, active, ids, spans, terms = u64(step.row), own.active, rows.ids, rows.spans, rows.terms
    _activate(weights, active, at, mix(1, 0), BIAS, f32(1))
    _activate(weights, active, at + 1, mix(2, step.slot), SLOT, f32(own.slot_input))
    at += FIELDS
    for index in range(FIELDS, len(own.groups)):
        group = own.groups[index]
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
def expand(own: Inputs, weights: np.ndarray, notes: Notes, rows: Rows, block: np.ndarray) -> None:
    """List the inputs of a block's steps. Only SCORE and LEARN steps have any."""
    for index in range(len(block)):
        own.stops[index + 1] = own.stops[index]
        if block[index].kind in (SCORE, LEARN):
            own.stops[index + 1] = _expand_row(own, weights, rows, block[index], own.stops[index])
    for index in range(len(block) if len(notes.marks) else 0):
        for at in range(own.stops[index], own.stops[index + (block[index].kind == LEARN)]):
            note(notes, own.active[at].place)


@inlined
def write_score(own: Inputs, active: np.ndarray, score: float, x: np.ndarray, row: int) -> None:
    """Write the score, and each family's term of it. Groups that share a column are adjacent."""
    write(x, row, own.column, score)
    part, column = f32(0), -1
    for index in range(len(active)):
        feature = active[index]
        if own.groups[feature.group].column != column:
            write(x, row, column, part)
            part, column = f32(0), own.groups[feature.group].column
        part += feature.weight * feature.value
    write(x, row, column, part)


def usual_groups(survey: Survey) -> tuple[Group, ...]:
    def family(field: str) -> str:
        of_ad = field in ("ad", "campaign", "advertiser", *AD_TEXT)
        return field if field in ("user", "query") else "ad" if of_ad else "context"

    layout = survey.layout
    return (
        *(Group(((field, False),), family(field)) for field in layout.fields if field not in layout.multi),
        *(Group(((field, True),), family(field)) for field in layout.split_fields),
        *(Group(tuple((field, False) for field in cross), "crosses") for cross in crosses(survey)),
        *(Group((("query", True), (f, True)), "terms") for f in ("keyword", "title") if {"query", f} <= {*layout.text}),
    )


def usual_bits(survey: Survey) -> int:
    return survey.config.lr_bits or min(max(math.ceil(math.log2(4 * survey.rows)), 20), 24)


class HashedLr(Feature, frozen=True):
    """It offers its log odds at the top position, and each family's term of them. The prior's logit is an offset."""

    learner: str
    groups: tuple[Group, ...]
    bits: int

    @property
    def name(self) -> str:
        return self.learner

    def offers(self) -> Iterator[Output]:
        meaning = "the usual click rate at the time" if self.outputs is None else f"the score of {self.name}"
        yield Output(self.name, self.name, meaning, Trait.SCORE)
        for family in dict.fromkeys(group.family for group in self.groups):
            meaning = f"learned weights: {'query and ad terms' if family == 'terms' else family}"
            yield Output(f"{self.name}.{family}", self.name, meaning, Trait.TERM)

    def weights(self, schema: type[Record], sums: Sums) -> HashedWeights:
        def user_places(users: np.ndarray) -> np.ndarray:
            hashed = mix.py_func(mix.py_func(hash_ids(["user"]), users), np.zeros_like(users))
            return (hashed >> u64(32)) & u64(2**self.bits - 1)

        has_users = any(group.name == "user" for group in self.groups)
        return HashedWeights(schema, self.bits, sums, user_places if has_users else None)

    def inputs(self, layout: RowLayout, columns: Columns, by_slot: bool = True) -> Inputs:
        specs = [(0, -1, -1, -1, -1, -1)] * FIELDS
        for group in sorted(self.groups, key=lambda group: group.family):
            sides = [(layout.fields.index(f), layout.split_fields.index(f) if by else -1) for f, by in group.sides]
            left, right = sides if len(sides) == 2 else (sides[0], (-1, -1))
            specs.append((hash_ids([group.name])[0], *left, *right, columns[f"{self.name}.{group.family}"]))
        most = FIELDS + sum(CROSSED_TERMS**2 + 1 if any(by for _, by in g.sides) else 1 for g in self.groups)
        active, stops = np.empty(BLOCK * most, Input), np.zeros(BLOCK + 1, np.int64)
        return Inputs(np.array(specs, GroupSpec), active, stops, columns[self.name], float(by_slot))
