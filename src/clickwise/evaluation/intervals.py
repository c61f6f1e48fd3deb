"""Gains and calibration with 95% intervals that resample users."""

from dataclasses import dataclass

import msgspec
import numpy as np

from clickwise.evaluation.metrics import Metrics, Ranked, constant_loss
from clickwise.evaluation.resampling import MIN_GROUPS, Estimate, Resampler
from clickwise.evaluation.scored import Scored


class Gain(msgspec.Struct, frozen=True):
    """A model's figures minus the baseline's, on the rows that both scored."""

    baseline: str
    rig: Estimate
    auc: Estimate
    rows: int


@dataclass(frozen=True)
class Tally:
    """One model on one set of rows: its figures, and the sums per group of users that gains need."""

    metrics: Metrics
    clicks: np.ndarray
    skips: np.ndarray
    loss: np.ndarray
    auc_influence: np.ndarray

    def vetted(self, estimate: Estimate) -> Estimate:
        """Resampling a handful of clicks gives an interval that is far too sure."""
        is_enough = min(np.count_nonzero(self.clicks), np.count_nonzero(self.skips)) >= MIN_GROUPS
        return estimate if is_enough else Estimate(estimate.value)


class Judge:
    """Measures the models of a `Scored`, holding one model's sorted rows at a time."""

    def __init__(self, scored: Scored, seed: int = 0) -> None:
        self.scored = scored
        self.resampler = Resampler(scored.column("user"), scored.column("page"), seed)
        self.with_gaps = {name for name, scores in scored.scores.items() if np.isnan(scores).any()}
        self._ranked: dict[str, Ranked] = {}
        self._tallies: dict[tuple[str, bool, str | None], Tally] = {}

    def ranked(self, model: str) -> Ranked:
        if model not in self._ranked:
            scored = self.scored
            self._ranked = {
                model: Ranked.of(scored.column("click"), scored.column("impressions"), scored.scores[model])
            }
        return self._ranked[model]

    def tally(self, model: str, *, top: bool = False, shared_with: str | None = None) -> Tally:
        other = shared_with if shared_with in self.with_gaps else None
        if (model, top, other) not in self._tallies:
            rows = self.ranked(model)
            if top:
                rows = rows.where(self.scored.flag("top"))
            if other is not None:
                rows = rows.where(~np.isnan(self.scored.scores[other]))
            metrics = rows.metrics()
            influence = np.zeros(metrics.rows) if metrics.auc is None else rows.auc_influence(metrics.auc)
            sums = self.resampler.sums(rows.row, rows.clicks, rows.skips, rows.loss, influence)
            self._tallies[model, top, other] = Tally(metrics, *sums)
        return self._tallies[model, top, other]

    def gain(self, model: str, baseline: str, *, top: bool = False) -> Gain:
        new, old = self.tally(model, top=top, shared_with=baseline), self.tally(baseline, top=top, shared_with=model)
        if new.metrics.auc is None or old.metrics.auc is None:
            return Gain(baseline, Estimate(), Estimate(), new.metrics.rows)
        auc = new.metrics.auc - old.metrics.auc
        estimate = self.resampler.estimate
        rig = estimate(
            lambda saved, *outcomes: saved / constant_loss(*outcomes), old.loss - new.loss, new.clicks, new.skips
        )
        ranking = estimate(lambda ours, theirs: auc + (ours - theirs), new.auc_influence, old.auc_influence)
        return Gain(baseline, new.vetted(rig), new.vetted(ranking), new.metrics.rows)

    def rig(self, model: str) -> Estimate:
        own = self.tally(model)
        sums = own.loss, own.clicks, own.skips
        return own.vetted(self.resampler.estimate(lambda loss, *outcomes: 1 - loss / constant_loss(*outcomes), *sums))

    def calibration(self, rows: Ranked) -> Estimate:
        """Predicted clicks over actual ones. Without a click it has a lower bound alone."""
        predicted, clicks = self.resampler.sums(rows.row, rows.predicted, rows.clicks)
        ratio, count = self.resampler.estimate(np.divide, predicted, clicks), int(np.count_nonzero(clicks))
        if count >= MIN_GROUPS or np.count_nonzero(predicted) < MIN_GROUPS:
            return ratio
        # Too few groups clicked to resample them, so their number is taken as a Poisson count.
        expected = float(predicted.sum() / (clicks.sum() / count if count else 1))
        high = expected / _poisson_bound(count, -1.96) if count else None
        return Estimate(ratio.value, expected / _poisson_bound(count + 1, 1.96), high)


def _poisson_bound(count: int, z: float) -> float:
    """Byar's approximation."""
    return float(count * (1 - 1 / (9 * count) + z / (3 * count**0.5)) ** 3)


def paired_gain(scored: Scored, model: str, baseline: str, seed: int = 0) -> Gain:
    return Judge(scored, seed).gain(model, baseline)


def predicted_over_actual(scored: Scored, model: str, seed: int = 0) -> Estimate:
    judge = Judge(scored, seed)
    return judge.calibration(judge.ranked(model))
