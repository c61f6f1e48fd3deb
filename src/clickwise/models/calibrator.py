"""The last stage: log odds = logit + slope * (logit - centre) + level + a term for the slot, learned online.

Each term is a belief with a variance, as in a Kalman filter. Evidence narrows it and time widens it again, so the
calibrator follows drift at a pace that suits the traffic, with no learning rate to set.
"""

from typing import Any

import numpy as np

from clickwise.events.records import LEARN, Folded, Step
from clickwise.kernels.jit import fixed_kernel, inlined
from clickwise.kernels.prepared import Prepared
from clickwise.kernels.record import Record, f8
from clickwise.kernels.scalar import sigmoid
from clickwise.models.stage import MAX_LOGIT
from clickwise.state.stores import conform

CENTRE, SLOPE, LEVEL, SLOTS = range(4)
# Standard deviations: at the start, and of a day's drift.
SPREADS = {SLOPE: (0.1, 0.02), LEVEL: (0.1, 0.025), SLOTS: (0.05, 0.015)}
NO_STEPS, NO_LOGITS = np.empty(0, Step), np.empty(0, np.float32)


class Belief(Record):
    value: f8
    variance: f8
    drift: f8  # The variance that a second adds,
    widest: f8  # up to this.
    stamp: f8


@inlined
def _calibrated(beliefs: np.ndarray, logit: float, slot: int) -> float:
    shift = beliefs[SLOPE].value * (logit - beliefs[CENTRE].value) + beliefs[LEVEL].value + beliefs[SLOTS + slot].value
    return sigmoid(min(max(logit + shift, -MAX_LOGIT), MAX_LOGIT))


@inlined
def _learn(beliefs: np.ndarray, logit: float, step: Step, unit: float) -> None:
    p, spread = _calibrated(beliefs, logit, step.slot), 0.0
    terms = (SLOPE, logit - beliefs[CENTRE].value), (LEVEL, 1.0), (SLOTS + step.slot, 1.0)
    for index, value in terms:
        belief = beliefs[index]
        belief.variance = min(belief.variance + belief.drift * max(step.now - belief.stamp, 0), belief.widest)
        belief.stamp = step.now
        spread += belief.variance * value * value
    impressions, clicks = step.impressions / unit, step.clicks / unit
    # A merged row with far more clicks than expected is as sure as its clicks make it.
    curvature = max(impressions * p * (1 - p), clicks - 1, 0.0)
    damping = 1 / (1 + curvature * spread)
    for index, value in terms:
        belief = beliefs[index]
        belief.value += belief.variance * value * (clicks - impressions * p) * damping
        belief.variance -= curvature * damping * (belief.variance * value) ** 2


@fixed_kernel
def _run(
    beliefs: np.ndarray,
    unit: float,
    held: np.ndarray,
    steps: np.ndarray,
    logits: np.ndarray,
    context: np.ndarray,
    out: np.ndarray,
) -> None:
    done = 0
    for index in range(len(steps) + 1):
        if index < len(steps) and steps[index].kind != LEARN:
            continue
        while done < (steps[index].scored if index < len(steps) else len(out)):
            out[done] = _calibrated(beliefs, np.float64(logits[done]), context[done].slot)
            done += 1
        if index < len(steps) and not np.isnan(held[steps[index].row]):
            _learn(beliefs, np.float64(held[steps[index].row]), steps[index], unit)


class Calibrator:
    """`unit` is the log's usual sampling weight. One that is not `learning` stays as it starts."""

    def __init__(self, slots: int, centre: float = 0, slope: float = 0, unit: float = 1, learning: bool = True) -> None:
        self.beliefs, self.unit = np.zeros(SLOTS + slots, Belief), float(unit)
        self.beliefs["value"][[CENTRE, SLOPE]] = centre, slope
        # The logits of the stream's rows from `base` on, until their labels come.
        self.held, self.base, self.size = np.empty(0, np.float32), 0, 0
        for term in SPREADS if learning else ():
            self.let_learn(term)

    def let_learn(self, term: int, learning: bool = True) -> None:
        start, daily = SPREADS[term]
        beliefs = self.beliefs[term : None if term == SLOTS else term + 1]
        beliefs["variance"] = beliefs["widest"] = start**2 * learning
        beliefs["drift"] = daily**2 / 86_400

    def peek(self, logits: np.ndarray, context: np.ndarray) -> Prepared[np.ndarray]:
        out = np.empty(len(logits))
        return Prepared([_run.bound(self.beliefs, self.unit, NO_LOGITS, NO_STEPS, logits, context, out)], out)

    def fold(
        self, folded: Folded, logits: np.ndarray, asked: tuple[np.ndarray, np.ndarray] | None = None
    ) -> np.ndarray:
        """Learn as the steps say, and give each row's probability as of its scoring.

        `asked` are other logits and slots to calibrate in the rows' place.
        """
        self.reserve(len(logits), folded.base)
        self.held[self.size : self.size + len(logits)] = logits
        self.size += len(logits)
        out, held = np.empty(len(logits)), self.held[folded.base - self.base :]
        _run(self.beliefs, self.unit, held, folded.steps, *(asked or (logits, folded.batch.context)), out)
        return out

    def reserve(self, rows: int, base: int) -> None:
        """Make room for more logits. Those before the stream's row `base` may go."""
        if self.size + rows > len(self.held):
            kept = self.held[base - self.base : self.size]
            self.held = np.concatenate([kept, np.empty(len(kept) + 2 * rows, np.float32)])
            self.base, self.size = base, len(kept)

    def state(self, base: int) -> dict[str, Any]:
        held = self.held[base - self.base : self.size].copy()
        return {"beliefs": self.beliefs.copy(), "unit": self.unit, "held": held, "base": base}

    def restore(self, state: dict[str, Any]) -> None:
        self.beliefs, self.unit = conform(state["beliefs"], Belief).copy(), float(state["unit"])
        self.held, self.base, self.size = state["held"].copy(), state["base"], len(state["held"])
