"""Logistic regression on a few scores, by Newton's method: to place the LR, weigh a stack or start the calibrator."""

import numpy as np

from clickwise.features.bayesian_lr import BAYESIAN_LR
from clickwise.kernels.scalar import FEATURE_UNIT
from clickwise.models.linear import Linear
from clickwise.models.stage import CLICKS, IMPRESSIONS
from clickwise.training.examples import Examples

MAX_ROWS = 100_000
SLOT_STRENGTH = 10.0


def regress(
    columns: np.ndarray, labels: np.ndarray, start: np.ndarray, strength: float, slots: np.ndarray, offsets: np.ndarray
) -> tuple[np.ndarray, float, np.ndarray]:
    """Weights for float [column, row], a bias, and slot offsets. Ridges hold them near `start`, 0 and `offsets`."""
    centres = columns.mean(axis=1) if columns.shape[1] else np.zeros(len(columns))
    x = np.vstack([columns - centres[:, None], np.ones(len(slots))])
    prior = np.append(start, start @ centres)
    weights, moved, ridge = prior.copy(), np.zeros(len(offsets)), np.full(len(x), strength)
    for _ in range(30):
        p = 1 / (1 + np.exp(-np.clip(np.einsum("i,ij->j", weights, x) + (offsets + moved)[slots], -30, 30)))
        error, curvature = labels[:, IMPRESSIONS] * p - labels[:, CLICKS], labels[:, IMPRESSIONS] * p * (1 - p)
        # The slots' part of the Hessian is diagonal, so they are eliminated first.
        by_slot = np.array([np.bincount(slots, row, len(offsets)) for row in (*(x * curvature), error)])
        cross, slot_slope, own = by_slot[:-1], by_slot[-1] + SLOT_STRENGTH * moved, by_slot[-2] + SLOT_STRENGTH
        hessian = np.einsum("ik,jk->ij", x * curvature, x) + np.diag(ridge) - (cross / own) @ cross.T
        slope = np.einsum("ij,j->i", x, error) + ridge * (weights - prior) - cross @ (slot_slope / own)
        step = np.linalg.solve(hessian, slope)
        slot_step = (slot_slope - step @ cross) / own
        size = max(np.abs(step).max(), np.abs(slot_step).max())
        weights, moved = weights - step / max(size, 1), moved - slot_step / max(size, 1)
        if size < 0.01:
            break
    return weights[:-1], float(weights[-1] - weights[:-1] @ centres), offsets + moved


def blend(logits: np.ndarray, labels: np.ndarray, start: np.ndarray, strength: float) -> tuple[np.ndarray, float]:
    """Weights and a bias for logits that already hold the position's effect."""
    return regress(logits, labels, start, strength, np.zeros(len(labels), int), np.zeros(1))[:2]


def recalibrated(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The logits with the level and slope that suit these labels, as the calibrator would come to give them."""
    (slope,), bias = blend(logits[None], labels, np.ones(1), 1)
    return slope * logits + bias


def log_odds(p: np.ndarray) -> np.ndarray:
    return np.log(p / (1 - p))


def fit_linear(data: Examples, learner: str = "lr") -> Linear:
    """The slots' offsets are fitted beside the LR's score, so that good ads in high slots do not inflate them."""
    rows, priors = data.last(data.train, MAX_ROWS), log_odds(data.priors)
    column = data.layout.column(learner if learner in data.layout.names else BAYESIAN_LR)  # Our own set has no FTRL.

    def fit(scores: np.ndarray, labels: np.ndarray, slots: np.ndarray) -> tuple[np.ndarray, float, np.ndarray]:
        return regress(
            scores[None] / FEATURE_UNIT, labels, np.ones(1), 20, slots, priors - priors[data.layout.top_slots]
        )

    weights, bias, offsets = data.communicator.on_first(
        fit, data.batch.x[rows, column], data.labels[rows], data.slots[rows]
    )
    return Linear(column, weights[0], bias, offsets)


def fit_prior(data: Examples, offsets: np.ndarray) -> Linear:
    rows, total = data.last(data.train, MAX_ROWS), data.communicator.total
    clicks, impressions = total(data.labels[rows].sum(axis=0, dtype=np.float64))
    expected = total((data.labels[rows, IMPRESSIONS] * np.exp(offsets[data.slots[rows]])).sum())
    rate = (clicks + 0.5) / (impressions + 1)
    return Linear(0, 0, log_odds(rate) - np.log((expected + 1) / (impressions + 1)), offsets)
