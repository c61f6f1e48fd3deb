"""Running fitted stages over cached features as production would: to report on them, and to update their state."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from clickwise.evaluation.columns import credited
from clickwise.models.calibrator import LEVEL, SLOPE, Calibrator
from clickwise.models.prediction import Prediction, concatenate
from clickwise.models.stage import Stage
from clickwise.models.stream import Scorer
from clickwise.state.stores import State
from clickwise.training.feature_cache import FeatureCache
from clickwise.training.regression import blend
from clickwise.training.trainer import Fitted

SLOPE_STRENGTH = 100.0
# A report measures the last so many rows at most.
MAX_REPORTED = 2_000_000


def first_scorer(stage: Stage, fitted: Fitted, cache: FeatureCache, calibrated: bool) -> Scorer:
    """A scorer with no state yet. On rows that it has learned, any model looks too timid.

    So the calibrator's slope comes from the validation rows of `fitted`, and is held until the log has been replayed.
    """
    data, centre, slope = fitted.data, 0.0, 0.0
    if calibrated and data.validation.any():
        logits = fitted.scores.logit[data.validation].astype(np.float64)
        slope = blend(logits[None], data.labels[data.validation], np.ones(1), SLOPE_STRENGTH)[0][0] - 1
        centre = np.average(logits, weights=1 / (1 + np.cosh(np.clip(logits, -30, 30))))
    calibrator = Calibrator(len(data.priors), centre, slope, cache.discounts.usual_weight, calibrated)
    calibrator.let_learn(SLOPE, False)
    return Scorer(stage.fresh(), calibrator)


def backtest(cache: FeatureCache, scorers: Sequence[Scorer], first: int) -> tuple[pl.DataFrame, list[Prediction]]:
    """The facts of the rows from `first` on, and each scorer's prediction for them."""
    first = max(first, cache.rows - MAX_REPORTED)
    facts: list[pl.DataFrame] = []
    predictions: list[list[Prediction]] = [[] for _ in scorers]
    for chunk in cache:
        skipped = max(first - chunk.first, 0)
        for scorer, found in zip(scorers, predictions, strict=True):
            found.append(scorer.fold(chunk.folded).take(np.arange(skipped, len(chunk.facts))))  # A view would hold all.
        if skipped < len(chunk.facts) or not facts:
            facts.append(chunk.facts[skipped:])
    return credited(pl.concat(facts)), list(map(concatenate, predictions))


def final_state(cache: FeatureCache, scorer: Scorer, calibrated: bool) -> State:
    """The state of the features and of the scorer, once it has followed the feature cache to its end."""
    backtest(cache, [scorer], cache.rows)
    # New weights will show other ads than the log's ranker did, so the level is in doubt again.
    for term in (SLOPE, LEVEL):
        scorer.calibrator.let_learn(term, calibrated)
    return {"features": cache.state, "scorer": scorer.state(cache.state)}
