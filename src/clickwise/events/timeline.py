"""The rules of time: turns events into the steps that every feature and online learner follows.

It owns the clock, the label windows, the position prior, and the rows that a click may still arrive for.
"""

from typing import Any

import numpy as np

from clickwise.events.allowances import ABSURD_ROW, ROW_HEADROOM
from clickwise.events.guard import NO_ROW, Guard, count_event, pair_place, prefetch_row, settle_credit
from clickwise.events.records import (
    CLICK,
    CLICKED,
    IN_TURN,
    LEARN,
    LEARNED,
    OPEN,
    PAGE,
    PEEK,
    RETURNED,
    SCORE,
    SHOW,
    SIDE_BY_SIDE,
    SKIPPED,
    SUSPECT,
    Context,
    Rows,
    Step,
)
from clickwise.kernels.jit import inlined, kernel, routine
from clickwise.schema.roles import DAY, SECOND

# So many clicks that were expected and did not come mean that clicks are not getting through.
OUTAGE_CLICKS = 40
NEVER = -(2**62)
PREFETCH_ROWS = 8

CLOCK = np.dtype(
    [
        ("time", "i8"),  # The latest time of any event.
        ("clock", "i8"),  # The time that has passed, with each silence cut to a day.
        ("window", "i8"),
        ("base", "i8"),  # Rows, counted from the start of the stream: the first that is held,
        ("closed", "i8"),  # the first whose window is open,
        ("shown", "i8"),  # the first that is yet to be shown,
        ("quiet_from", "i8"),  # and the first since the last click.
        ("missing_clicks", "f8"),
        ("clicks", "f8"),
        ("impressions", "f8"),
        ("skipped", "i8"),
        ("paused", "i8"),
    ]
)
SLOT = np.dtype([("impressions", "f8"), ("clicks", "f8"), ("random_impressions", "f8"), ("random_clicks", "f8")])


@inlined
def overall_rate(state: Any) -> float:
    return (state.clicks + 0.5) / (state.impressions + 5)


@inlined
def position_prior(state: Any, slot: Any) -> float:
    """The slot's click rate on randomised pages, leaning on all its traffic, and that on every slot's."""
    observed = (slot.clicks + 2) / (slot.impressions + 2 / overall_rate(state))
    return min(max((slot.random_clicks + 50) / (slot.random_impressions + 50 / observed), 1e-6), 0.999)


@kernel
def _list_priors(states: Any, slots: Any, priors: Any) -> None:
    for slot in range(len(slots)):
        priors[slot] = position_prior(states[0], slots[slot])


@inlined
def _size_credit(guard: Any, fact: Any) -> Any:
    room = guard.limits[0].row / max(fact.impressions * fact.weight, np.float32(1))
    return np.float32(1) if room >= 1 else room * max(room, np.float32(1 / ROW_HEADROOM)) * (room * ABSURD_ROW > 1)


@inlined
def _weight(guard: Any, fact: Any) -> float:
    """A row's weight, cut down to the largest usual size."""
    return fact.weight * _size_credit(guard, fact)


@inlined
def _step(step: Any, kind: int, row: int, scored: int, clock: int, slot: int, prior: float) -> None:
    step.kind, step.row, step.scored, step.now, step.slot, step.prior = kind, row, scored, clock // SECOND, slot, prior
    step.overall = step.impressions = step.clicks = step.dwell = 0


@routine
def _settle(guard: Any, ids: Any, fact: Any, row: int, now: int, impressions: float) -> None:
    """Lower a row's credit to what the guard leaves it, as these impressions and its clicks are about to be learned."""
    weight = _weight(guard, fact)
    credit = settle_credit(guard, ids, row, now, impressions * weight, fact.clicks * weight)
    fact.credit = min(fact.credit, credit * _size_credit(guard, fact))
    _discount(guard, fact, impressions, 1 - fact.credit)


@inlined
def _discount(guard: Any, fact: Any, impressions: float, share: float) -> None:
    guard.tally[0].impressions += impressions * fact.weight * share
    guard.tally[0].clicks += fact.clicks * fact.weight * share


@routine
def _chain(state: Any, guard: Any, facts: Any, ids: Any, row: int) -> int:
    """Add a settled row to those of its user and ad. If it was refused, take off the last one, to undo, or give -1."""
    place = pair_place(guard, ids, row)
    if place < 0:
        return -1
    pair, fact = guard.pairs[place], facts[row]
    if fact.credit > 0:
        fact.earlier, pair.mark = pair.mark, (state.base + row) % NO_ROW
        return -1
    earlier = row - (state.base + row - pair.mark) % NO_ROW
    if pair.mark == NO_ROW or earlier < 0 or state.clock - facts[earlier].clock > DAY:
        return -1
    pair.mark = facts[earlier].earlier
    return earlier


@kernel
def _settle_all(states: Any, guard: Any, facts: Any, ids: Any) -> None:
    state = states[0]
    for row in range(state.closed - state.base, state.shown - state.base):
        _settle(guard, ids, facts[row], row, state.clock // SECOND, facts[row].impressions)
    state.closed = state.shown


@routine
def _learn(
    state: Any, slots: Any, fact: Any, step: Any, row: int, scored: int, impressions: float, credit: float
) -> None:
    _step(step, LEARN, row, scored, state.clock, fact.slot, fact.prior)
    weight = fact.weight * credit
    step.impressions, step.clicks = impressions * weight, fact.clicks * weight
    slot = slots[fact.slot]
    state.impressions += step.impressions
    state.clicks += step.clicks
    slot.impressions += step.impressions
    slot.clicks += step.clicks
    slot.random_impressions += step.impressions * fact.randomized
    slot.random_clicks += step.clicks * fact.randomized


@routine
def _judge_outage(facts: Any, first: int, end: int) -> None:
    """Learn the rows of an outage only if its clicks were delivered after all."""
    stop, clicks, expected = first, 0.0, 0.0
    while stop < end and facts[stop].status == SUSPECT and facts[stop].due == facts[first].due:
        weight = facts[stop].weight * facts[stop].credit
        clicks += facts[stop].clicks * weight
        expected += facts[stop].prior * facts[stop].impressions * weight
        stop += 1
    for row in range(first, stop):
        facts[row].status = OPEN if 2 * clicks > expected else SKIPPED


@routine
def _close_windows(
    state: Any, slots: Any, guard: Any, facts: Any, ids: Any, steps: Any, count: int, scored: int
) -> int:
    state.paused = 0
    while state.closed < state.shown and facts[state.closed - state.base].due <= state.clock:
        row = state.closed - state.base
        fact = facts[row]
        if state.closed >= state.quiet_from and state.missing_clicks > OUTAGE_CLICKS:
            state.paused = 1
            if state.clock - fact.clock <= DAY:
                break
            fact.status = SKIPPED
        if fact.status == SUSPECT:
            _judge_outage(facts, row, state.shown - state.base)
        if fact.status == OPEN:
            fact.status = LEARNED
            _settle(guard, ids, fact, row, state.clock // SECOND, fact.impressions)
            if fact.credit > 0:
                _learn(state, slots, fact, steps[count], row, scored, fact.impressions, fact.credit)
                count += 1
            earlier = _chain(state, guard, facts, ids, row)
            if earlier >= 0:
                old = facts[earlier]
                _learn(state, slots, old, steps[count], earlier, scored, old.impressions, -old.credit)
                _discount(guard, old, old.impressions, old.credit)
                old.credit, count = 0, count + 1
        else:
            state.skipped += 1
        state.closed += 1
    return count


@routine
def _hear_click(state: Any, facts: Any) -> None:
    """If this click ends an outage, hold the outage's rows for a window, since a backlog may follow."""
    first, end = max(state.quiet_from, state.closed) - state.base, state.shown - state.base
    if state.missing_clicks > OUTAGE_CLICKS and first < end and state.clock - facts[first].clock > state.window // 2:
        for row in range(first, end):
            facts[row].status, facts[row].due = SUSPECT, state.clock + state.window
    state.quiet_from, state.missing_clicks = state.shown, 0


@kernel
def _plan(states: Any, slots: Any, guard: Any, facts: Any, ids: Any, events: Any, steps: Any, shown: Any) -> int:
    state, count, scored = states[0], 0, 0
    for index in range(len(events)):
        event = events[index]
        clock = state.clock if state.time == NEVER else state.clock + min(max(event.time - state.time, 0), DAY)
        first = event.row if event.kind == PEEK else event.row - state.base
        if event.kind in (PAGE, PEEK):
            stop, order = first + int(event.value), IN_TURN
            for row in range(first, stop):
                order = order if facts[row].positioned else SIDE_BY_SIDE
            for row in range(first, stop):
                top, out = facts[row].top_slot, shown[scored]
                _step(steps[count], SCORE, row, scored, clock, top, position_prior(state, slots[top]))
                steps[count].overall = overall_rate(state)
                out.page, out.now, out.slot, out.order = event.row, clock // SECOND, facts[row].slot, order
                count, scored = count + 1, scored + 1
            if event.kind == PEEK:
                continue
            for row in range(first, stop):
                fact = facts[row]
                fact.clock, fact.due, fact.prior = clock, clock + state.window, position_prior(state, slots[fact.slot])
                _step(steps[count], SHOW, row, scored, clock, fact.slot, fact.prior)
                steps[count].impressions = impressions = fact.impressions * _weight(guard, fact)
                count += 1
                prefetch_row(guard, ids, min(row + PREFETCH_ROWS, len(ids) - 1))
                by_user, by_all = count_event(guard, ids, row, clock // SECOND, impressions, np.float32(0))
                fact.credit = by_user * _size_credit(guard, fact)
                if state.clicks > OUTAGE_CLICKS:  # Before that, the prior is a guess.
                    state.missing_clicks += fact.prior * by_all
            state.shown = state.base + stop
        state.clock, state.time = clock, max(state.time, event.time)
        if event.kind != PAGE and first >= 0 and clock - facts[first].clock <= DAY:
            fact = facts[first]
            if event.kind == CLICK and fact.clicks == 0:
                _hear_click(state, facts)
                fact.clicks = event.value
                _step(steps[count], CLICKED, first, scored, clock, fact.slot, fact.prior)
                steps[count].clicks = clicks = fact.clicks * _weight(guard, fact)
                count += 1
                count_event(guard, ids, first, clock // SECOND, np.float32(0), clicks)
                if fact.status == LEARNED:
                    _settle(guard, ids, fact, first, clock // SECOND, np.float32(0))
                    if fact.credit > 0:
                        _learn(state, slots, fact, steps[count], first, scored, np.float32(0), fact.credit)
                        count += 1
            elif event.kind != CLICK and fact.clicks > 0 and not fact.returned:
                fact.returned = 1
                _step(steps[count], RETURNED, first, scored, clock, fact.slot, fact.prior)
                steps[count].dwell = event.value
                count += 1
        count = _close_windows(state, slots, guard, facts, ids, steps, count, scored)
    return count


class Timeline:
    """`held` has the rows of the last day, from the stream's row `base` on, and spare room after them."""

    def __init__(self, no_rows: Rows, slots: int, window_seconds: float, guard: Guard) -> None:
        self.guard = guard
        self.clock = np.zeros(1, CLOCK)
        self.clock["time"], self.clock["window"] = NEVER, window_seconds * SECOND
        self.slots = np.zeros(slots, SLOT)
        self.held, self.term_count = no_rows, 0

    def read(self, name: str) -> int:
        """A field of CLOCK."""
        return int(self.clock[name][0])

    @property
    def now(self) -> int:
        return self.read("clock") // SECOND

    @property
    def size(self) -> int:
        return self.read("shown") - self.read("base")

    def peek(self, rows: Rows, events: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        steps, shown = np.empty(len(rows.facts), Step), np.empty(len(rows.facts), Context)
        _plan(self.clock, self.slots, self.guard.arrays(0, 0), rows.facts, rows.ids, events, steps, shown)
        return steps, shown

    def fold(self, rows: Rows, events: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The steps and scored rows of these events, whose pages are `rows`, in order."""
        self._hold(rows)
        most = 3 * len(rows.facts) + 2 * len(events) + self.read("shown") - self.read("closed")
        steps, shown = np.empty(most, Step), np.empty(len(rows.facts), Context)
        guard = self.guard.arrays(len(rows.facts) + len(events) + self.read("shown") - self.read("closed"), self.now)
        return steps[
            : _plan(self.clock, self.slots, guard, self.held.facts, self.held.ids, events, steps, shown)
        ], shown

    def settle_all(self) -> None:
        """Give the open rows their credits now. Nothing more can be folded after that."""
        _settle_all(self.clock, self.guard.arrays(self.size, self.now), self.held.facts, self.held.ids)

    def resume_guard(self, state: dict[str, Any]) -> None:
        """Go on from another timeline's clock and guard, with none of its rows."""
        clock = saved_clock(state)
        self.clock["time"], self.clock["clock"] = clock["time"], clock["clock"]
        self.guard.restore(state["guard"])
        self.guard.forget_rows()

    def priors(self) -> np.ndarray:
        priors = np.empty(len(self.slots))
        _list_priors(self.clock, self.slots, priors)
        return priors

    def state(self) -> dict[str, Any]:
        rows, dropped = self._living()
        clock = self.clock.copy()
        clock["base"] += dropped
        held = {name: part.copy() for name, part in rows._asdict().items()}
        return {"clock": clock, "slots": self.slots.copy(), "guard": self.guard.state(self.now)} | held

    def restore(self, state: dict[str, Any]) -> None:
        self.guard.restore(state["guard"])
        self.clock, self.slots = state["clock"].view(CLOCK).copy(), state["slots"].view(SLOT).copy()
        parts = self.held._asdict().items()
        self.held = Rows(*(state[name].view(part.dtype).copy() for name, part in parts))
        self.term_count = len(self.held.terms)

    def _living(self) -> tuple[Rows, int]:
        """The rows that an event can still matter to, and how many older ones are held."""
        size = self.size
        first = int(np.searchsorted(self.held.facts["clock"][:size], self.read("clock") - DAY))
        first = min(first, self.read("closed") - self.read("base"))
        facts, ids, numbers, spans = (part[first:size] for part in self.held[:4])
        first_term = int(spans.min(initial=self.term_count))
        return Rows(facts, ids, numbers, spans - first_term, self.held.terms[first_term : self.term_count]), first

    def _hold(self, rows: Rows) -> None:
        if self.size + len(rows.facts) > len(self.held.facts) or self.term_count + len(rows.terms) > len(
            self.held.terms
        ):
            living, dropped = self._living()
            self.held = Rows(*map(_with_room, living, rows))
            self.clock["base"] += dropped
            self.term_count = len(living.terms)
        size, terms = self.size, self.term_count
        for part, new, start in zip(
            self.held, rows._replace(spans=rows.spans + terms), [size] * 4 + [terms], strict=True
        ):
            part[start : start + len(new)] = new
        self.term_count += len(rows.terms)


def saved_clock(state: dict[str, np.ndarray]) -> dict[str, Any]:
    """The fields of CLOCK in a timeline's state."""
    return dict(zip(CLOCK.names or (), state["clock"].view(CLOCK)[0].item(), strict=True))


def _with_room(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    grown = np.empty((3 * len(old) // 2 + 2 * len(new) + 1024, *old.shape[1:]), old.dtype)
    grown[: len(old)] = old
    return grown
