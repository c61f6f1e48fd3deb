"""`update`: carry a model forward over new days, without the old log."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec
import numpy as np

from clickwise.api.model import Model
from clickwise.api.scoring import forget
from clickwise.config import DEFAULT_MEMORY, memory_bytes
from clickwise.events.discounts import discounts_of
from clickwise.events.records import KEY_FIELDS
from clickwise.io.reader import Log
from clickwise.models.calibrator import SLOPE
from clickwise.models.conversions.learner import CONVERSIONS
from clickwise.models.conversions.sales import sales_in
from clickwise.models.stream import Scorer
from clickwise.retrieval.learn import learn_matching
from clickwise.system.progress import logger
from clickwise.system.scratch import scratch_folder
from clickwise.training.backtest import backtest, final_state
from clickwise.training.feature_cache import FeatureCache
from clickwise.training.recipes import Recipe, plan_of
from clickwise.training.sampling import gather, keep, whole
from clickwise.training.spans import Spans
from clickwise.training.trainer import Trainer
from clickwise.training.training_set import refuse_bad_labels

# The kept rows are seen again every day, and at the full rate a network would learn them by heart.
PACE = 0.2


def update(
    model: Model, log: Any, *, columns: Mapping[str, str] | None = None, memory: str | int = DEFAULT_MEMORY
) -> Model:
    """A new model that has also learned the rows of `log` after the cut-off of `model`. Earlier rows are skipped."""
    config, budget = model.config, memory_bytes(memory)
    with (
        model.open_to_learn(log, columns=columns, memory=memory) as opened,
        scratch_folder() as scratch,
    ):
        model = _without_deleted(replace(model, report=None, folder=""), opened)
        stream = model.start()
        rows_met = stream.fold.timeline.buffer.span["end"]
        unseen = partial(model.seen(stream, opened).frames, opened, seen=False)
        if conversions := stream.conversions:
            conversions.hear(sales_in(opened, conversions))
        if next(unseen(), None) is None:
            logger.warning("Skipped all %s rows, which the model already holds.", f"{opened.rows:,}")
            return (
                replace(model, id="", state=model.state | {CONVERSIONS: conversions.bequeath()})
                if conversions
                else model
            )
        refuse_bad_labels(opened)
        cache = FeatureCache(
            stream.fold, opened, budget // 4, scratch, only=unseen, follow=conversions.fold if conversions else id
        )
        cache.discounts.announce()
        skipped = f"{opened.rows - cache.rows:,}"
        logger.info("Learning %s new rows. Skipped %s that the model already holds.", f"{cache.rows:,}", skipped)
        data = gather(cache, Spans(0, 0), budget // 3, config.seed, config.negative_rate, model.kept)
        coverage = min(len(data.labels) / (rows_met + cache.rows), 1)
        # Each update visits the examples in an order of its own.
        shuffled = replace(whole(data), seed=int(model.id, 16) % 2**31, pace=PACE, coverage=coverage)
        stage = Trainer(config).fit(msgspec.convert(model.recipe, Recipe), shuffled, model.stage).stage
        # Only the old weights have not learned the new rows, so only they can tell the calibrator's slope.
        backtest(cache, [stream.scorer], cache.rows)
        slope = stream.scorer.calibrator.beliefs["value"][SLOPE]
        # The weights have moved a little, so the old recurrent states are the best start that there is.
        scorer = Scorer(stage.fresh(), stream.scorer.calibrator)
        scorer.restore(model.state["scorer"])
        scorer.calibrator.beliefs["value"][SLOPE] = slope
        scorer.calibrator.let_learn(SLOPE, False)
        backtest(cache, [scorer], cache.rows)
        state = final_state(cache, scorer, plan_of(model.name).calibrated)
        if conversions:
            conversions.refit_delay()
            state[CONVERSIONS] = conversions.bequeath()
        digests = [] if model.layout.timed else [source.digest for source in opened.sources()]
        # It reads the skipped rows too, which the cache's discounts do not cover.
        discounts = cache.discounts if cache.rows == opened.rows else discounts_of(opened, model.layout.label_window)
        matching = learn_matching(opened, discounts, model.matching)
    sources = list(dict.fromkeys((*model.sources, *digests)))
    return replace(
        model, id="", stage=stage, state=state, sources=sources, matching=matching, kept=keep(data), report_files={}
    )


def _without_deleted(model: Model, log: Log) -> Model:
    """The model without the users whom the log deletes, in its state and in its sample."""
    if not len(deletions := model.new_deletions(log)):
        return replace(model, deletions=log.deletions)
    logger.info("Forgetting %s deleted users.", f"{len(deletions):,}")
    forget(stream := model.start(), deletions)
    kept = model.kept
    if kept:
        stays = ~np.isin(kept["keys"][:, KEY_FIELDS.index("user")], deletions["user"])
        kept = {name: array[stays] for name, array in kept.items()}
    return replace(model, id="", state=stream.state(), kept=kept, deletions=log.deletions)
