"""Running fitted stages over cached features as production would: to report on them, and to update their state."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import polars as pl

from clickwise.evaluation.columns import credited
from clickwise.kernels.threads import together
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
    if calibrated and data.count(data.validation):
        logits = fitted.scores.logit[data.validation]
        centre, slope = data.communicator.on_first(_centre_and_slope, logits, data.labels[data.validation])
    calibrator = Calibrator(len(data.priors), centre, slope, cache.all_discounts.usual_weight, calibrated)
    calibrator.let_learn(SLOPE, False)
    return Scorer(stage.fresh(), calibrator)


def _centre_and_slope(logits: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    logits = logits.astype(np.float64)
    centre = np.average(logits, weights=1 / (1 + np.cosh(np.clip(logits, -30, 30))))
    return centre, blend(logits[None], labels, np.ones(1), SLOPE_STRENGTH)[0][0] - 1


def backtest(cache: FeatureCache, scorers: Sequence[Scorer], first: int) -> tuple[pl.DataFrame, list[Prediction]]:
    """The facts of the rows from `first` on, and each scorer's prediction for them.

    The first shard gets those of all, and the others their own.
    """
    communicator = cache.communicator
    first = max(first, cache.rows - communicator.share(MAX_REPORTED))
    facts: list[pl.DataFrame] = []
    predictions: list[list[Prediction]] = [[] for _ in scorers]
    for chunk in cache:
        skipped = max(first - chunk.first, 0)
        scored = together([partial(scorer.fold, chunk.folded) for scorer in scorers])
        for prediction, found in zip(scored, predictions, strict=True):
            found.append(prediction.take(np.arange(skipped, len(chunk.facts))))  # A view would hold all.
        if skipped < len(chunk.facts) or not facts:
            facts.append(chunk.facts[skipped:])
    own = pl.concat(facts).with_columns(pl.col("page") * communicator.size + communicator.rank)
    shards = communicator.collect((own, *map(concatenate, predictions))) or [(own, *map(concatenate, predictions))]
    facts, *predictions = map(list, zip(*shards, strict=True))
    order = pl.concat(facts).select(pl.arg_sort_by("time" if cache.layout.timed else "page", maintain_order=True))
    places = order.to_series().to_numpy()
    return credited(pl.concat(facts)[places]), [concatenate(parts).take(places) for parts in predictions]


def final_state(cache: FeatureCache, scorer: Scorer, calibrated: bool) -> State:
    """The state of the features and of the scorer, once a backtest has taken it through the feature cache."""
    # New weights will show other ads than the log's ranker did, so the level is in doubt again.
    for term in (SLOPE, LEVEL):
        scorer.calibrator.let_learn(term, calibrated)
    return {"features": cache.state, "scorer": scorer.state(cache.state)}
