"""The rules of time: turns events into the steps that every feature and online learner follows."""

from typing import NamedTuple

import numpy as np

from clickwise.events import records
from clickwise.events.clock import Clock, elapsed_at
from clickwise.events.encoder import Encoder
from clickwise.events.guard import Guard, GuardArrays, admit, chain, count_click, discount, settle
from clickwise.events.layout import RowLayout
from clickwise.events.outages import OUTAGE_CLICKS, Outage, hear_click, judge_outage
from clickwise.events.position_prior import Slot, count_in_slot, overall_rate, position_prior
from clickwise.events.records import Context, Event, Facts, Rows, Step
from clickwise.events.row_buffer import RowBuffer
from clickwise.kernels.jit import fixed_kernel, inlined
from clickwise.kernels.prepared import Prepared
from clickwise.kernels.record import Record, i8
from clickwise.kernels.scalar import f32
from clickwise.schema.events import NEVER
from clickwise.schema.roles import SECOND
from clickwise.schema.targets import CLICKS
from clickwise.state.stores import Array, State, Stores

CLICK_WINDOW = CLICKS.window


class Progress(Record):
    steps: i8
    scored: i8


class Plan(NamedTuple):
    """What is made of a run of events."""

    steps: np.ndarray  # Step
    context: np.ndarray  # Context
    progress: np.ndarray  # one Progress


class TimelineArrays(NamedTuple):
    clock: np.ndarray  # one Clock
    span: np.ndarray  # one Span
    outage: np.ndarray  # one Outage
    slots: np.ndarray  # Slot
    facts: np.ndarray  # Facts
    guard: GuardArrays


def _blank_plan(steps: int, scored: int) -> Plan:
    return Plan(np.empty(steps, Step.dtype), np.empty(scored, Context.dtype), np.zeros(1, Progress.dtype))


@inlined
def _add_step(plan: Plan, kind: int, row: int, elapsed: int, slot: int, prior: float) -> Step:
    progress = plan.progress[0]
    step = plan.steps[progress.steps]
    step.kind, step.row, step.scored, step.slot, step.prior = kind, row, progress.scored, slot, prior
    step.now, step.overall, step.impressions, step.clicks, step.dwell = elapsed // SECOND, 0, 0, 0, 0
    step.examination = step.credit = 1
    progress.steps += 1
    return step


@inlined
def _score_page(plan: Plan, slots: np.ndarray, facts: np.ndarray, event: Event, first: int, elapsed: int) -> None:
    stop, order = first + int(event.value), records.IN_TURN
    for row in range(first, stop):
        order = order if facts[row].positioned else records.SIDE_BY_SIDE
    for row in range(first, stop):
        top, out = facts[row].top_slot, plan.context[plan.progress[0].scored]
        _add_step(plan, records.SCORE, row, elapsed, top, position_prior(slots, top)).overall = overall_rate(slots)
        out.page, out.now, out.slot, out.order = event.row, elapsed // SECOND, facts[row].slot, order
        plan.progress[0].scored += 1


@inlined
def _show_page(plan: Plan, line: TimelineArrays, first: int, stop: int) -> None:
    clock, span = line.clock[0], line.span[0]
    for row in range(first, stop):
        fact = line.facts[row]
        fact.clock, fact.due = clock.elapsed, clock.elapsed + clock.label_window
        fact.prior = position_prior(line.slots, fact.slot)
        step = _add_step(plan, records.SHOW, row, clock.elapsed, fact.slot, fact.prior)
        step.impressions, credit = admit(line.guard, fact, row, step.now)
        if line.slots[-1].clicks > OUTAGE_CLICKS:  # Before that, the prior is a guess.
            line.outage[0].missing_clicks += fact.prior * credit
    span.end = span.base + stop


@inlined
def _learn(plan: Plan, line: TimelineArrays, row: int, impressions: float, credit: float) -> None:
    fact: Facts = line.facts[row]
    if credit != 0:
        step = _add_step(plan, records.LEARN, row, line.clock[0].elapsed, fact.slot, fact.prior)
        weight = fact.weight * credit
        step.impressions, step.clicks = impressions * weight, fact.clicks * weight
        step.examination = min(position_prior(line.slots, fact.slot) / position_prior(line.slots, fact.top_slot), 1)
        count_in_slot(line.slots, step, fact.randomized)


@inlined
def _hear_outcome(plan: Plan, line: TimelineArrays, event: Event, row: int) -> None:
    fact, clock = line.facts[row], line.clock[0]
    if event.kind == records.CLICK and fact.clicks == 0:
        hear_click(line.outage[0], clock, line.span[0], line.facts)
        fact.clicks = event.value
        step = _add_step(plan, records.CLICKED, row, clock.elapsed, fact.slot, fact.prior)
        step.clicks, step.credit = count_click(line.guard, fact, row, step.now)
        if fact.status == records.LEARNED:
            settle(line.guard, fact, row, step.now, f32(0))
            _learn(plan, line, row, f32(0), fact.credit)
    elif event.kind != records.CLICK and fact.clicks > 0 and not fact.returned:
        fact.returned = 1
        _add_step(plan, records.RETURNED, row, clock.elapsed, fact.slot, fact.prior).dwell = event.value


@inlined
def _close_windows(plan: Plan, line: TimelineArrays) -> None:
    elapsed, span, outage, facts = line.clock[0].elapsed, line.span[0], line.outage[0], line.facts
    outage.paused = 0
    while span.closed < span.end and facts[span.closed - span.base].due <= elapsed:
        row = span.closed - span.base
        fact = facts[row]
        if span.closed >= outage.quiet_from and outage.missing_clicks > OUTAGE_CLICKS:
            outage.paused = 1
            if elapsed - fact.clock <= CLICK_WINDOW:
                break
            fact.status = records.SKIPPED
        if fact.status == records.SUSPECT:
            judge_outage(facts, row, span.end - span.base)
        if fact.status == records.OPEN:
            fact.status = records.LEARNED
            settle(line.guard, fact, row, elapsed // SECOND, fact.impressions)
            _learn(plan, line, row, fact.impressions, fact.credit)
            undone = chain(line.guard, facts, row, span.base, elapsed - CLICK_WINDOW)
            if undone >= 0:
                _learn(plan, line, undone, facts[undone].impressions, -facts[undone].credit)
                discount(line.guard, facts[undone], facts[undone].impressions, facts[undone].credit)
                facts[undone].credit = 0
        else:
            outage.skipped += 1
        span.closed += 1


@fixed_kernel
def _peek(plan: Plan, clock: np.ndarray, slots: np.ndarray, facts: np.ndarray, events: np.ndarray) -> None:
    plan.progress[0].steps = plan.progress[0].scored = 0
    for index in range(len(events)):
        _score_page(plan, slots, facts, events[index], events[index].row, elapsed_at(clock[0], events[index].time))


@fixed_kernel
def _fold(plan: Plan, line: TimelineArrays, events: np.ndarray) -> None:
    clock = line.clock[0]
    for index in range(len(events)):
        event = events[index]
        clock.elapsed, clock.time = elapsed_at(clock, event.time), max(clock.time, event.time)
        first = event.row - line.span[0].base
        if event.kind == records.PAGE:
            _score_page(plan, line.slots, line.facts, event, first, clock.elapsed)
            _show_page(plan, line, first, first + int(event.value))
        elif first >= 0 and clock.elapsed - line.facts[first].clock <= CLICK_WINDOW:
            _hear_outcome(plan, line, event, first)
        _close_windows(plan, line)


class Timeline(Stores):
    """`owed` has the clicks and dwells that the last log knew of, and that had not happened by its last page."""

    def __init__(self, layout: RowLayout) -> None:
        self.layout, self.encoder, self.owed = layout, Encoder(layout), np.empty(0, Event)
        self.clock = Array(Clock, time=NEVER, label_window=layout.label_window * SECOND)
        self.outage, self.slots = Array(Outage), Array(Slot, len(layout.slots) + 1)
        self.slots.values["examination"][: len(layout.examination)] = layout.examination
        self.buffer, self.guard = RowBuffer(self.encoder.no_rows(), layout.field_or_none("user")), Guard(layout)
        super().__init__(clock=self.clock, outage=self.outage, slots=self.slots, buffer=self.buffer, guard=self.guard)
        self.update({f"vectors.{field}": known for field, known in self.encoder.ad_vectors.items()})

    @property
    def now(self) -> int:
        """The clock, in seconds."""
        return self.clock["elapsed"] // SECOND

    def peek(self, rows: Rows, events: np.ndarray) -> Prepared[tuple[np.ndarray, np.ndarray]]:
        plan = _blank_plan(len(rows.facts), len(rows.facts))
        call = _peek.bound(plan, self.clock.values, self.slots.values, rows.facts, events)
        return Prepared([call], (plan.steps, plan.context))

    def fold(self, rows: Rows, events: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The steps and scored rows of these events, whose pages are `rows`, in order."""
        events, span = self._with_owed(events), self.buffer.span
        self.buffer.add(rows, self.now)
        touched = self._most_touched(rows, events)
        plan, held = _blank_plan(touched + 2 * len(rows.facts) + len(events), len(rows.facts)), self.buffer.held
        guard = self.guard.arrays(held.ids, touched, self.now)
        line = TimelineArrays(self.clock.values, span.values, self.outage.values, self.slots.values, held.facts, guard)
        _fold(plan, line, events)
        return plan.steps[: plan.progress["steps"][0]], plan.context

    def reserve(self, rows: Rows, events: np.ndarray) -> int:
        """Grow now as `fold` would, and give the most steps of one kind that it will make. `peek` may run meanwhile."""
        touched = self._most_touched(rows, events) + len(self.owed)
        self.buffer.reserve(rows, self.now)
        self.guard.arrays(rows.ids, touched, self.now)
        return touched

    def _most_touched(self, rows: Rows, events: np.ndarray) -> int:
        return len(rows.facts) + len(events) + self.buffer.span["end"] - self.buffer.span["closed"]

    def state(self, now: int) -> State:
        return super().state(now) | {"owed": self.owed}

    def restore(self, state: State) -> None:
        super().restore(state)
        self.owed = state["owed"]

    def track(self) -> None:
        """Each shard's guard judges its own share of the strangers."""
        self.slots.track()

    def take_changes(self, now: int, shards: int) -> State:
        return {"slots": self.slots.take_changes(now, shards), "elapsed": self.clock["elapsed"]}

    def add_changes(self, changes: State, now: int) -> None:
        self.slots.add_changes(changes["slots"], now)
        self.clock["elapsed"] = max(self.clock["elapsed"], changes["elapsed"])  # A day's silence on one shard is none.

    def _with_owed(self, events: np.ndarray) -> np.ndarray:
        """Put each owed event just after the first event that passes its time, as a window's closing is."""
        if not len(self.owed):
            return events
        passing = np.searchsorted(np.maximum.accumulate(events["time"]), self.owed["time"], side="right")
        due = np.count_nonzero(passing < len(events))
        events, self.owed = np.insert(events, passing[:due] + 1, self.owed[:due]), self.owed[due:]
        return events


def saved_clock(state: State) -> dict[str, int]:
    """The fields of the `Clock` and the `Span` in a timeline's state."""
    arrays = state["clock"]["values"], state["buffer"]["span"]["values"]
    return {name: array[name].item(0) for array in arrays for name in array.dtype.names}
