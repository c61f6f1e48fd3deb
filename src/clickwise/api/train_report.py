"""The report of a training. Its pass over the log also brings the `final` scorer's state up to date."""

from collections.abc import Callable

import numpy as np

from clickwise.evaluation.columns import discount_notes, free_name, scored, top_position
from clickwise.evaluation.conversions import Conversions
from clickwise.evaluation.report import Report, build_report, conversion_report
from clickwise.models.influence import importance, latest_rows
from clickwise.models.stream import Scorer
from clickwise.system.progress import logger, progress
from clickwise.training.backtest import backtest, first_scorer
from clickwise.training.feature_cache import FeatureCache
from clickwise.training.grid_search import choice_notes, chosen_for
from clickwise.training.recipes import Plan, describe
from clickwise.training.spans import Spans
from clickwise.training.stages import Stages
from clickwise.training.training_set import TrainingSet


def report_task(
    training_set: TrainingSet,
    cache: FeatureCache,
    plan: Plan,
    stages: Stages,
    final: Scorer,
    baseline_column: str | None,
    conversions: Conversions | None,
) -> Callable[[], Report | None]:
    """It holds none of the examples. Only the first shard's gives the report."""
    name, lr_name = training_set.config.model, "zhang-lr" if plan.features == "zhang" else "lr"
    models = {name: stages.fitted, lr_name: stages.lr}
    scorers = {key: first_scorer(each.stage, each, cache, plan.calibrated) for key, each in models.items()}
    choices = [note for key, each in models.items() for note in choice_notes(key, chosen_for(each.stage))]
    what, sample = describe(stages.recipe, bool(scorers[name].networks)), latest_rows(stages.fitted.data.batch)

    @progress("Measuring")
    def measure() -> Report | None:
        facts, found = backtest(cache, [*scorers.values(), final], training_set.spans.test)
        spans, shards = Spans(*cache.communicator.total(np.array(training_set.spans))), cache.communicator.size
        if cache.communicator.rank:
            return None
        scores = {key: prediction.pclick for key, prediction in zip(scorers, found, strict=False)}
        production = baseline_column and free_name(baseline_column, scores)
        notes = [
            f"{name} is {what}.",
            f"It was {spans.describe(len(facts))}. The saved model has trained on over all of them.",
            *["lr is the Bayesian LR among its features, and not `--model lr`."] * (plan.features == "standard"),
            *[f"The log was folded in {shards} shards, by user."] * (shards > 1),
            *choices,
            "A feature's importance is the mean change in log odds when its values are shuffled.",
            *discount_notes(cache.all_discounts),
        ]
        logger.info(notes[0])
        return build_report(
            scored(facts, scores, production),
            title=f"{name} on {training_set.log.name}",
            baseline=production or (lr_name if name != lr_name else None),
            top_position=top_position(cache.layout),
            importance=importance(scorers[name].stage, cache.layout, sample),
            notes=notes,
            conversions=conversions,
            is_test_span=True,
        )

    return measure


def report_on_sales(name: str, cache: FeatureCache, final: Scorer, conversions: Conversions | None) -> Report | None:
    """For a log of clicks alone."""
    backtest(cache, [final], cache.rows)
    return conversion_report(conversions, f"Conversions on {name}") if conversions else None
