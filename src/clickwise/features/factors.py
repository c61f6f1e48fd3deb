"""Learned factors between who is looking and what is shown, on top of the Bayesian LR's log odds.

interaction = (user + age + country + ...) . (ad + advertiser + topic + ...), where each id has a vector of normal
beliefs, which are updated as that LR's weights are. The first dimensions hold what is known of the ad: its numbers and
its vector. A viewer's factors there are slopes, which serve a new ad from its first impression. Each field and
dimension has a precision that follows the slope of the loss, so factors fade where they do not help.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from clickwise.events.layout import RowLayout
from clickwise.events.records import LEARN, SCORE, Step
from clickwise.features.bayesian_lr import BAYESIAN_LR, OPINIONS, likelihood
from clickwise.features.feature import Bind, Chunk, Columns, Feature, Output, Signals, Survey, Trait, write
from clickwise.features.layout import Layout
from clickwise.features.precisions import Precisions
from clickwise.features.sides import sides_of
from clickwise.kernels.hashing import hash_ids
from clickwise.kernels.jit import fixed_kernel, inlined, routine
from clickwise.kernels.prepared import Call
from clickwise.kernels.record import Record, i4, i8, u8
from clickwise.kernels.scalar import f32, mix, u64, uniforms
from clickwise.kernels.simd import LANES, aligned, floats, fma, if_greater, load, padded, prefetch, store, total
from clickwise.state.notes import Notes, note
from clickwise.state.stores import Scope, Stores
from clickwise.state.sums import Sums
from clickwise.state.table import HashTable, Places, claim, find, home, owned_key
from clickwise.state.weights import HashedWeights

FACTORS = "factors"
MAX_COMPONENTS, MIN_FREE = 32, 8
# Precisions at the start: of a viewer's factors, of an item's, and of an item's departure from what is known of it.
VIEWER_PRECISION, ITEM_PRECISION, KNOWN_PRECISION = 15.0, 4.0, 100.0
MIN_PRECISION, MAX_PRECISION, MAX_INFORMATION = 1.0, 3000.0, 3000.0
PRIOR_RATE, PRIOR_ROWS = 0.6, 128
# Items start from one of so many small random vectors, since factors that are all zero would stay so.
STARTS, START_SIZE = 1024, 0.05
IDLE, AHEAD = 60 * 86_400, 4
VIEWER, ITEM = range(2)


class Part(Record):
    """One field's share of a side."""

    salt: u8
    field: i4  # Or -1 for the part that all viewers have.
    side: i4


class User(Record):
    key: u8
    stamp: i8


class Priors(NamedTuple):
    """Flat [part, dimension], but for `rows`."""

    precision: np.ndarray
    slope: np.ndarray
    squares: np.ndarray
    rows: np.ndarray  # one int64


class Factorisation(NamedTuple):
    parts: np.ndarray  # Part; the user's is the last
    has_user: bool
    multiplied: bool
    width: int
    numbers: np.ndarray  # Which numeric fields fill the first dimensions.
    component_sides: np.ndarray  # The side of each component in the next.
    starts: np.ndarray  # Flat [start, dimension]; start 0 is zeros
    priors: Priors
    places: np.ndarray  # Of a row's parts: where their beliefs are, and their starts
    means: np.ndarray  # Flat [part or side, dimension]
    variances: np.ndarray
    score_column: int
    term_column: int


class Tables(NamedTuple):
    """An id has its evidence in every dimension, and then its information."""

    shared: np.ndarray
    users: Places
    of_users: np.ndarray
    notes: Notes


@inlined
def _hashed(part: Part, ids: np.ndarray, row: int) -> Any:
    return mix(part.salt, ids[u64(row), part.field] if part.field >= 0 else u64(0))


@inlined
def _shared_place(own: Factorisation, shared: np.ndarray, hashed: Any) -> Any:
    return (np.int64(hashed >> u64(32)) * 2 * own.width) % len(shared)


@inlined
def _locate(own: Factorisation, tables: Tables, ids: np.ndarray, step: Step) -> None:
    """A missing id, and a user who is not known, have the place -1."""
    for index in range(len(own.parts)):
        part = own.parts[index]
        id_, hashed = ids[u64(step.row), part.field], _hashed(part, ids, step.row)
        place = _shared_place(own, tables.shared, hashed) if part.field < 0 or id_ != u64(0) else -1
        if own.has_user and index == len(own.parts) - 1 and place >= 0:
            key = owned_key(part.salt, id_, id_)
            place = np.int64(find(tables.users.entries, key)) * 2 * own.width
            entry = tables.users.entries[find(tables.users.entries, key)]
            is_known = entry.key == key and step.now - entry.stamp <= IDLE
            if step.kind == LEARN:
                claim(tables.users, key).key, entry.stamp = key, step.now
                tables.of_users[place : place + 2 * own.width * (not is_known)] = 0
            elif not is_known:
                place = -1
        elif step.kind == LEARN and place >= 0 and len(tables.notes.marks):
            note(tables.notes, place // (2 * own.width))
        own.places[index, 0] = place
        own.places[index, 1] = (1 + np.int64(hashed & u64(STARTS - 1))) * own.width * (part.side == ITEM and place >= 0)


@inlined
def _interaction(own: Factorisation, tables: Tables, chunk: Chunk, step: Step) -> tuple[float, float]:
    """Its mean and variance. Leaves those of each part, and of each side, in `own`."""
    width, sides, rows = own.width, len(own.parts) * own.width, chunk.rows
    own.means[sides:], own.variances[sides:] = 0, 0
    for at in range(len(own.numbers)):
        rank = rows.numbers[u64(step.row), own.numbers[at]]
        own.means[sides + width + at] = f32(0) if math.isnan(rank) else (rank - f32(0.5)) * f32(3.5)
    for at in range(len(own.component_sides)):
        own.means[sides + own.component_sides[at] * width + len(own.numbers) + at] = rows.vectors[u64(step.row), at]
    for index in range(len(own.parts)):
        beliefs = tables.of_users if own.has_user and index == len(own.parts) - 1 else tables.shared
        place, side = own.places[index, 0], sides + own.parts[index].side * width
        for at in range(0, width if place >= 0 else 0, LANES):
            precision = load(own.priors.precision, index * width + at)
            variance = 1 / (load(beliefs, place + width + at) + precision)
            mean = fma(precision, load(own.starts, own.places[index, 1] + at), load(beliefs, place + at)) * variance
            store(own.means, index * width + at, mean)
            store(own.variances, index * width + at, variance)
            store(own.means, side + at, load(own.means, side + at) + mean)
            store(own.variances, side + at, load(own.variances, side + at) + variance)
    product, spread = floats(0), floats(0)
    for at in range(sides, sides + width, LANES):
        viewer, item, of_item = load(own.means, at), load(own.means, at + width), load(own.variances, at + width)
        product = fma(viewer, item, product)
        spread = spread + load(own.variances, at) * fma(item, item, of_item) + of_item * viewer * viewer
    return total(product), total(spread)


@inlined
def _learn(own: Factorisation, tables: Tables, residual: float, curvature: float, total_variance: float) -> None:
    width, priors = own.width, own.priors
    for index in range(len(own.parts)):
        beliefs = tables.of_users if own.has_user and index == len(own.parts) - 1 else tables.shared
        place, other = own.places[index, 0], (len(own.parts) + 1 - own.parts[index].side) * width
        for at in range(0, width if place >= 0 else 0, LANES):
            own_at, x = index * width + at, load(own.means, other + at)
            mean, variance = load(own.means, own_at), load(own.variances, own_at)
            pull = (mean - load(own.starts, own.places[index, 1] + at)) * load(priors.precision, own_at) * variance
            store(priors.slope, own_at, fma(x * residual, pull, load(priors.slope, own_at)))
            share = x / fma(total_variance - variance * x * x, curvature, 1)
            evidence = fma(share, fma(x * curvature, mean, residual), load(beliefs, place + at))
            information = fma(share * curvature, x, load(beliefs, place + width + at))
            kept = if_greater(information, MAX_INFORMATION, 1 - (information - MAX_INFORMATION) / MAX_INFORMATION, 1)
            kept = if_greater(kept, 0.5, kept, 0.5)
            store(beliefs, place + at, evidence * kept)
            store(beliefs, place + width + at, information * kept)


@routine
def _move_priors(priors: Priors) -> None:
    priors.rows[0] = 0
    for at in range(len(priors.precision)):
        priors.squares[at] += priors.slope[at] ** 2
        precision = priors.precision[at] * math.exp(
            -PRIOR_RATE * priors.slope[at] / math.sqrt(0.01 + priors.squares[at])
        )
        priors.precision[at], priors.slope[at] = min(max(precision, MIN_PRECISION), MAX_PRECISION), 0


@fixed_kernel
def _run(own: Factorisation, tables: Tables, opinions: np.ndarray, chunk: Chunk) -> None:
    ids = chunk.rows.ids
    for index in range(len(chunk.steps)):
        step, coming = chunk.steps[index], chunk.steps[min(index + AHEAD, len(chunk.steps) - 1)]
        for at in range(len(own.parts) if coming.kind in (SCORE, LEARN) else 0):
            beside, place = tables.shared, _shared_place(own, tables.shared, _hashed(own.parts[at], ids, coming.row))
            if own.has_user and at == len(own.parts) - 1:
                user = ids[u64(coming.row), own.parts[at].field]
                place = np.int64(home(tables.users.entries, owned_key(own.parts[at].salt, user, user)))
                prefetch(tables.users.entries, place)
                beside, place = tables.of_users, place * 2 * own.width
            for line in range(place, place + 2 * own.width, LANES):
                prefetch(beside, line)
        if step.kind not in (SCORE, LEARN):
            continue
        _locate(own, tables, ids, step)
        interaction, variance = _interaction(own, tables, chunk, step)
        if step.kind == SCORE:
            write(chunk.x, step.scored, own.score_column, opinions[index].logit + interaction)
            write(chunk.x, step.scored, own.term_column, interaction)
            continue
        residual, curvature = likelihood(
            opinions[index].logit + interaction, step, step.examination if own.multiplied else f32(1)
        )
        _learn(own, tables, residual, curvature, opinions[index].variance + variance)
        own.priors.rows[0] += 1
        if own.priors.rows[0] == PRIOR_ROWS:
            _move_priors(own.priors)


class Factors(Feature, frozen=True):
    viewer: tuple[str, ...]  # The user, if any, is the last.
    item: tuple[str, ...]
    numbers: tuple[str, ...]
    component_sides: tuple[int, ...]
    bits: int

    @classmethod
    def design(cls, survey: Survey) -> Iterator[Self]:
        viewer, item, numbers = sides_of(survey)
        sides = [ITEM if each.of_ad else VIEWER for each in survey.layout.vectors.values() for _ in range(each.width)]
        if item and (viewer or VIEWER in sides):
            bits = min(max(survey.rows.bit_length() - 1, 14), 19)
            yield cls(viewer, item, numbers, tuple(sides[:MAX_COMPONENTS]), bits)

    @property
    def _known(self) -> int:
        return len(self.numbers) + len(self.component_sides)

    @property
    def _width(self) -> int:
        return padded(self._known + MIN_FREE)

    @property
    def _parts(self) -> list[tuple[str, int]]:
        return [*((field, ITEM) for field in self.item), *((field, VIEWER) for field in ("", *self.viewer))]

    def offers(self) -> list[Output]:
        meaning = "learned factors: how this viewer takes to this kind of ad"
        return [
            Output(FACTORS, FACTORS, traits=Trait.SCORE, includes=BAYESIAN_LR),
            Output(f"{FACTORS}.interaction", FACTORS, meaning, Trait.TERM),
        ]

    def needs(self) -> tuple[str, ...]:
        return (OPINIONS,)

    def stores(self) -> Stores:
        width, sides = self._width, np.array([side for _, side in self._parts])[:, None]
        known_side = np.array([*[ITEM] * len(self.numbers), *self.component_sides, *[-1] * (width - self._known)])
        first = np.where(
            sides == known_side, KNOWN_PRECISION, np.where(sides == ITEM, ITEM_PRECISION, VIEWER_PRECISION)
        )
        schema = [*((name, "f4", first.size) for name in ("precision", "slope", "squares")), ("rows", "i8", (1,))]
        beliefs = [("evidence", "f4", width), ("information", "f4", width)]
        return Stores(
            shared=HashedWeights(beliefs, self.bits, Sums.of(beliefs, limit=("information", MAX_INFORMATION))),
            users=HashTable(User, Scope.USER, IDLE, width=2 * width, grows={LEARN: "user" in self.viewer}),
            priors=Precisions(schema, 1, first.ravel(), (MIN_PRECISION, MAX_PRECISION)),
        )

    def start(self, layout: RowLayout, columns: Columns, stores: Stores) -> Bind:
        width, count = self._width, len(self._parts)
        parts = [
            (hash_ids([f"{FACTORS}.{field}"])[0], layout.field_or_none(field), side) for field, side in self._parts
        ]
        starts = (uniforms(np.arange((1 + STARTS) * width), 0).reshape(-1, width) - 0.5) * START_SIZE * 12**0.5
        starts[0] = starts[:, : self._known] = 0
        own = Factorisation(
            np.array(parts, Part),
            "user" in self.viewer,
            bool(layout.examination),
            width,
            np.array([list(layout.knots).index(field) for field in self.numbers], np.int64),
            np.array(self.component_sides, np.int64),
            starts.astype(f32).ravel(),
            Priors(*(stores["priors"].values[name][0] for name in Priors._fields)),
            np.empty((count, 2), np.int64),
            aligned((count + 2) * width),
            aligned((count + 2) * width),
            columns[FACTORS],
            columns[f"{FACTORS}.interaction"],
        )

        def bind(chunk: Chunk, signals: Signals) -> Call:
            users, shared = stores["users"], stores["shared"]
            tables = Tables(shared.floats, users.places, users.payload.ravel(), shared.notes)
            return _run.bound(own, tables, signals[OPINIONS], chunk)

        return bind


def best_learner(layout: Layout) -> str:
    """The online score that has all the others in it."""
    return FACTORS if FACTORS in layout.names else BAYESIAN_LR
