"""Two Bayesian LRs over clicks: of the log odds of a sale, and of the logarithm of its value.

A click is learned from at checkpoints of its age. If a share F0 of sales was due at the last and F1 is now, a click
with chance p and no sale so far has one between them with chance p (F1 - F0) / (1 - p F0). So a young click without
a sale counts as only a small part of a failure.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from clickwise.events.layout import RowLayout
from clickwise.events.records import CLICKED, SCORE, SHOW, Folded, Rows
from clickwise.features.bayesian_lr import FIRST_PRECISION, Belief, Prior, learn, weigh
from clickwise.features.hashed import Input
from clickwise.kernels.jit import fixed_kernel, inlined, routine
from clickwise.kernels.prepared import Prepared
from clickwise.kernels.record import Record, f4, f8, i8, u8
from clickwise.kernels.scalar import f32, sigmoid, u64
from clickwise.models.conversions.delay import Checkpoint, ages_within, sale_rates
from clickwise.models.conversions.inputs import BITS, UNIT, expand, places_of, sale_key, sources_of
from clickwise.models.conversions.open_clicks import OpenClicks
from clickwise.schema.roles import DAY, SECOND
from clickwise.state.stores import Array, Scope, State, Stores
from clickwise.state.sums import LOCAL
from clickwise.state.table import HashTable, find
from clickwise.state.weights import HashedWeights

CONVERSIONS = "conversions"  # Its name in a stream's state.
# If so many expected sales in a row fail to come, sales are taken to go unreported until one does.
OUTAGE_SALES = 7
# A checkpoint without a sale waits for the next unless at least this share of sales fell due.
MIN_STEP = 0.005
# The values' noise and their mean follow about the last 500 sales.
VALUE_MEMORY = 0.998


class Status(Record):
    time: i8  # Of the last page.
    window: i8
    inherited_at: i8  # The time of the model that it came with.
    memory: f8  # The most information that a weight keeps.
    clicks_only: i8  # Its log had no row without a click.
    log_odds: f8  # Of the usual click,
    log_value: f8  # and the mean of the usual sale, or NaN if sales have no values.
    noise: f8  # The variance of a value's logarithm.
    values: f8  # The sum of the last values, and that of e to their predicted logarithms.
    predicted: f8
    missing_inherited: f8  # Expected sales since the last that came: of the model's own clicks,
    missing: f8  # and of later ones.


class Sale(Record):
    key: u8
    stamp: i8  # Its time.
    count: f4
    taken: f4
    value: f4  # Of one, or NaN.


class Head(NamedTuple):
    weights: np.ndarray  # Belief
    priors: np.ndarray  # Prior


class Learner(NamedTuple):
    status: np.ndarray  # one Status
    sources: np.ndarray  # Source
    rate: Head
    value: Head
    places: np.ndarray  # Room for one row's inputs,
    values: np.ndarray
    active: np.ndarray  # and for their weights.
    variances: np.ndarray


class Waiting(NamedTuple):
    table: np.ndarray  # Checkpoint
    ends: np.ndarray  # one Ends
    clicks: np.ndarray  # OpenClick
    places: np.ndarray
    values: np.ndarray
    sales: np.ndarray  # Sale


@inlined
def _activate(own: Learner, places: np.ndarray, values: np.ndarray, row: int) -> None:
    for at in range(len(own.active)):
        feature = own.active[at]
        feature.place, feature.group, feature.value = places[row, at], own.sources[at].group, values[row, at] / UNIT


@routine
def _weigh(own: Learner, head: Head, start: float) -> tuple[float, float]:
    return weigh(head.weights, head.priors, own.active, own.variances, f32(start))


@routine
def _learn(own: Learner, head: Head, variance: float, residual: float, curvature: float) -> None:
    most = f32(own.status[0].memory)
    learn(head.weights, head.priors, own.active, own.variances, f32(variance), f32(residual), f32(curvature), most)


@routine
def _predict(own: Learner, outputs: np.ndarray, out: int) -> None:
    status = own.status[0]
    outputs[0, out] = sigmoid(_weigh(own, own.rate, status.log_odds)[0])
    if not math.isnan(status.log_value):
        outputs[1, out] = math.exp(_weigh(own, own.value, status.log_value)[0]) * status.values / status.predicted


@routine
def _learn_value(own: Learner, value: float, weight: float) -> None:
    status = own.status[0]
    mean, variance = _weigh(own, own.value, status.log_value)
    # A mistyped amount moves nothing far.
    error = min(max(math.log(max(value, 1e-30)) - mean, -4.0), 4.0)
    status.values = status.values * VALUE_MEMORY + weight * math.exp(mean + error) * (value > 0)
    status.predicted = status.predicted * VALUE_MEMORY + weight * math.exp(mean)
    if value > 0:
        _learn(own, own.value, variance, weight * error / status.noise, weight / status.noise)
        status.noise += (1 - VALUE_MEMORY) * (
            max(error * error * status.noise / (status.noise + variance), 0.02) - status.noise
        )


@routine
def _check(own: Learner, waiting: Waiting, at: int, checkpoint: Checkpoint, span: int) -> None:
    status, click = own.status[0], waiting.clicks[at]
    sale, sold = waiting.sales[find(waiting.sales, click.key)], 0.0
    if (
        sale.key == click.key
        and click.time - DAY <= sale.stamp <= click.time + checkpoint.age
        and sale.stamp < status.time
    ):
        sold = min(sale.count - sale.taken, click.unsold)
        sale.taken += sold
    is_inherited, step = at < waiting.ends[0].inherited, max(checkpoint.share - click.share, 0.0)
    # Of a click that came with the model, only what fell due afterwards shows whether sales are reported.
    since = status.inherited_at if is_inherited else -(2**60)
    is_reported, fresh = sold > 0 and sale.stamp > since, min((click.time + checkpoint.age - since) / span, 1.0)
    missing = 0.0 if is_reported else status.missing_inherited if is_inherited else status.missing
    if missing > OUTAGE_SALES:
        click.share = checkpoint.share
        return
    checkpoint.clicks += click.clicks * click.weight
    checkpoint.sales += sold * click.weight
    if sold or (click.unsold and step >= MIN_STEP):
        _activate(own, waiting.places, waiting.values, at)
        score, variance = _weigh(own, own.rate, status.log_odds)
        p = min(sigmoid(score), 0.9999)
        chance, slope = p * step / (1 - p * click.share), (1 - p) / (1 - p * checkpoint.share)
        curvature = max(click.unsold * chance * (1 - chance) * slope * slope, sold - 1)
        _learn(own, own.rate, variance, click.weight * (sold - click.unsold * chance) * slope, click.weight * curvature)
        missing += 0.0 if is_reported else fresh * click.unsold * chance * min(click.weight, 1)
        click.unsold, click.share = click.unsold - sold, checkpoint.share
    if sold and not (math.isnan(sale.value) or math.isnan(status.log_value)):
        _learn_value(own, sale.value, sold * click.weight)
    status.missing_inherited, status.missing = (
        (missing, status.missing) if is_inherited else (status.missing_inherited, missing)
    )


@routine
def _advance(own: Learner, waiting: Waiting, time: int) -> None:
    if time > own.status[0].time:
        own.status[0].time = time
        before = 0
        for checkpoint in waiting.table:
            span, before = checkpoint.age - before, checkpoint.age
            while (
                checkpoint.cursor < waiting.ends[0].end
                and waiting.clicks[checkpoint.cursor].time + checkpoint.age < time
            ):
                _check(own, waiting, checkpoint.cursor, checkpoint, span)
                checkpoint.cursor += 1


@fixed_kernel
def _peek(own: Learner, rows: Rows, outputs: np.ndarray) -> None:
    for row in range(outputs.shape[1]):
        expand(own.sources, rows, row, own.places, own.values, 0)
        _activate(own, own.places, own.values, 0)
        _predict(own, outputs, row)


@fixed_kernel
def _fold(
    own: Learner, waiting: Waiting, fields: np.ndarray, rows: Rows, steps: np.ndarray, outputs: np.ndarray
) -> None:
    """`fields` has the places of the user and the ad."""
    for step in steps:
        fact, ends = rows.facts[step.row], waiting.ends[0]
        if step.kind == SCORE:
            expand(own.sources, rows, step.row, own.places, own.values, 0)
            _activate(own, own.places, own.values, 0)
            _predict(own, outputs, step.scored)
        elif step.kind == SHOW:
            _advance(own, waiting, fact.time)
        elif step.kind == CLICKED and step.credit > 0:
            click = waiting.clicks[ends.end]
            expand(own.sources, rows, step.row, waiting.places, waiting.values, ends.end)
            click.key, click.time = (
                sale_key(rows, step.row, fields[1]),
                fact.time + (step.now - fact.clock // SECOND) * SECOND,
            )
            click.user = rows.ids[step.row, fields[0]] if fields[0] >= 0 else u64(0)
            click.ad = rows.ids[step.row, fields[1]] if fields[1] >= 0 else u64(0)
            click.clicks = click.unsold = fact.clicks
            click.weight, click.share, ends.end = step.credit * step.clicks / fact.clicks, 0, ends.end + 1


@fixed_kernel
def _replay(own: Learner, waiting: Waiting, end_time: int, outputs: np.ndarray) -> None:
    for at in range(outputs.shape[1]):
        _activate(own, waiting.places, waiting.values, at)
        _predict(own, outputs, at)
        _advance(own, waiting, waiting.clicks[at].time)
        waiting.ends[0].end = at + 1
    _advance(own, waiting, end_time)


@fixed_kernel
def _hear(table: np.ndarray, used: np.ndarray, sales: np.ndarray, oldest: int) -> None:
    """A click's first sale stands, so that one which is sent again counts once."""
    for sale in sales:
        entry = table[find(table, sale.key)]
        used[0] += entry.key != sale.key
        if entry.key != sale.key or entry.stamp < oldest:
            entry.key, entry.stamp, entry.count, entry.taken, entry.value = sale.key, sale.stamp, 0, 0, sale.value
        entry.count = max(entry.count, sale.count)


class ConversionModel(Stores):
    """Scoring reads only the weights. A model without time cannot tell a late sale, so only training moves it."""

    def __init__(self, layout: RowLayout, window: int) -> None:
        self.layout, self._sources, user = layout, sources_of(layout), layout.field_or_none("user")
        self._fields = np.array([user, layout.field_or_none("ad")])
        self.status = Array(Status, window=window, time=-(2**60), log_value=np.nan, noise=1)
        self.table = Array(Checkpoint, len(ages := ages_within(window) if layout.timed else [1]))
        self.table["age"] = ages
        self.open = OpenClicks(len(self._sources), self.table.values["cursor"], user + 1 if user >= 0 else -1)
        self.sales = HashTable(Sale, Scope.ENTITY, window + DAY)
        super().__init__(status=self.status, open=self.open, table=self.table, sales=self.sales)
        for head in ("rate", "value"):
            self[f"{head}.priors"] = Array(Prior, self._sources["group"][-1] + 1, precision=FIRST_PRECISION)
        self.clear_weights()

    @classmethod
    def of(cls, layout: RowLayout, state: State) -> Self:
        model = cls(layout, int(state["status"]["values"]["window"][0]))
        model.restore(state)
        return model

    @property
    def has_values(self) -> bool:
        return not math.isnan(self.status["log_value"])

    def clear_weights(self) -> None:
        def of_users(users: np.ndarray) -> np.ndarray:
            return places_of(self._fields[0] + 1, users if self._fields[0] >= 0 else users[:0])

        self.update({head: HashedWeights(Belief, BITS, LOCAL, of_users) for head in ("rate", "value")})

    def refit_delay(self) -> float:
        """Gives the share of clicks that lead to a sale in the end."""
        rates = sale_rates(self.table.values)
        self.table["share"] = rates.cumsum() / max(rates.sum(), 1e-300)
        return float(rates.sum())

    def hear(self, sales: np.ndarray) -> None:
        """`Sale`s, in any order with their clicks. None is learned from before its time."""
        self.sales.reserve(len(sales), now := self.status["time"])
        _hear(self.sales.entries, self.sales.used, sales, now - self.status["window"] - DAY)

    def peek(self, rows: Rows) -> Prepared[list[np.ndarray | None]]:
        outputs = np.empty((2, len(rows.facts)))
        return Prepared([_peek.bound(self._learner(), rows, outputs)], self._named(outputs))

    def fold(self, folded: Folded) -> list[np.ndarray | None]:
        steps, rows = folded.steps, folded.rows
        steps = steps if self.layout.timed else steps[steps["kind"] == SCORE]
        self.open.reserve(int(np.count_nonzero(steps["kind"] == CLICKED)))
        outputs = np.empty((2, np.count_nonzero(steps["kind"] == SCORE)))
        _fold(self._learner(), self._waiting(), self._fields, rows, steps, outputs)
        return self._named(outputs)

    def replay(self, end_time: int) -> list[np.ndarray | None]:
        """Predict and then learn each click that `open` has been given."""
        _replay(self._learner(), self._waiting(), end_time, outputs := np.empty((2, len(self.open.records))))
        return self._named(outputs)

    def bequeath(self) -> State:
        """The state for a model. Whoever serves it may never report the sales of the clicks so far."""
        self.open.ends["inherited"], self.status["missing_inherited"] = self.open.ends["end"], self.status["missing"]
        self.status["inherited_at"] = self.status["time"]
        return self.state(0)

    def state(self, now: int) -> State:
        return super().state(self.status["time"])

    def _named(self, outputs: np.ndarray) -> list[np.ndarray | None]:
        return [outputs[0], outputs[1] if self.has_values else None]

    def _learner(self) -> Learner:
        rate, value = (Head(self[head].values, self[f"{head}.priors"].values) for head in ("rate", "value"))
        count = len(self._sources)
        room = np.empty((1, count), np.uint32), np.empty((1, count), np.int8), np.empty(count, Input.dtype)
        return Learner(self.status.values, self._sources, rate, value, *room, np.empty(count, f32))

    def _waiting(self) -> Waiting:
        clicks = self.open
        return Waiting(
            self.table.values, clicks.ends.values, clicks.records, clicks.places, clicks.values, self.sales.entries
        )


def usual_sale(state: State | None) -> tuple[float, float]:
    """The chance and the value of a usual click's sale, from a stored state. Either is 0 if it is not known."""
    if state is None:
        return 0, 0
    status = state["status"]["values"][0]
    value = np.exp(status["log_value"]) * status["values"] / status["predicted"]
    return float(1 / (1 + np.exp(-status["log_odds"]))), float(np.nan_to_num(value))
