"""`train`: train, validate and test on three successive spans, then train on over the last two."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from clickwise.api.backend import backend_at
from clickwise.api.model import Location, Model
from clickwise.config import DEFAULT_MEMORY, ConfigSource, make_config
from clickwise.evaluation.columns import discount_notes, free_name, scored, top_position
from clickwise.evaluation.report import Report, build_report
from clickwise.io.outputs import refuse_model_overwriting
from clickwise.models.influence import importance
from clickwise.models.stage import Stage
from clickwise.retrieval.learn import learn_matching
from clickwise.state.storage import check_replaceable
from clickwise.system.progress import logger, progress
from clickwise.training.auto import choose
from clickwise.training.backend import Backend
from clickwise.training.backtest import backtest, final_state, first_scorer
from clickwise.training.examples import Examples
from clickwise.training.feature_cache import FeatureCache
from clickwise.training.grid_search import choice_notes, chosen_for
from clickwise.training.recipes import Lr, Net, Plan, Recipe, describe, ingredients, network_settings, plan_of
from clickwise.training.resume import Checkpoints, ResumingTrainer, checkpoints_for, run_key
from clickwise.training.sampling import keep
from clickwise.training.trainer import Fitted, Trainer, has_sequences
from clickwise.training.training_set import TrainingSet, open_training_set


class Stages(NamedTuple):
    recipe: Recipe
    fitted: Fitted  # On the training span.
    lr: Fitted  # The same, to compare with.
    final: Stage


def train(
    log: Any,
    *,
    model: str | None = None,
    config: ConfigSource = None,
    seed: int | None = None,
    columns: Mapping[str, str] | None = None,
    features: str | Sequence[str] = (),
    numeric: str | Sequence[str] = (),
    vectors: str | Sequence[str] = (),
    test_from: str | datetime | None = None,
    baseline_column: str | None = None,
    skip_bad_rows: bool = False,
    memory: str | int = DEFAULT_MEMORY,
    output: Location | None = None,
    ray: str | None = None,
) -> Model:
    """Train a model on a log: a path, a folder, a glob or a list of them, or a Polars, pandas or Arrow table.

    `config` is the path of a TOML file, or a mapping like one. `columns` maps roles to column names. The model's
    `report` measures it on the rows from `test_from` on, beside the production score in `baseline_column`.

    With an `output` the model is saved there, and an interrupted call resumes when it is made again. `ray` is the
    address of a Ray cluster to share the work out on.
    """
    stated = {"columns": columns, "features": features, "numeric": numeric, "vectors": vectors}
    settings = make_config(config, model=model, seed=seed, skip_bad_rows=skip_bad_rows, **stated)  # type: ignore[arg-type]
    plan_of(settings.model)  # A wrong name is refused before the log is read.
    if output is not None:
        check_replaceable(Path(output), "model")
        refuse_model_overwriting(output, log, config, config=settings.log)
    with ExitStack() as stack:
        backend = stack.enter_context(backend_at(ray))
        training_set = stack.enter_context(open_training_set(log, settings, test_from, baseline_column, memory))
        key, checkpoints = None, Checkpoints()
        if output is not None:
            key = run_key(training_set.log, settings, training_set.spans, training_set.memory)
            checkpoints = stack.enter_context(checkpoints_for(Path(output), key))
        trained = _train(training_set, baseline_column, key, checkpoints, backend)
        if output is not None:
            trained.save(output)
    return trained


def _train(
    training_set: TrainingSet, baseline_column: str | None, key: str | None, checkpoints: Checkpoints, backend: Backend
) -> Model:
    settings, plan = training_set.config, plan_of(training_set.config.model)
    cache, data = training_set.fold(plan.features, key, backend)
    sequence = network_settings(Net("gru"), settings.network).sequence
    has_cell = any(isinstance(part, Net) and part.cell != "none" for part in ingredients(plan.recipe))
    if has_cell and not has_sequences(data, sequence):
        logger.info("The log has no %s column, so the network has no recurrent cell.", sequence.replace("_", " or "))
    backend.fit_ahead(partial(fit_stages, plan), settings, data, checkpoints)
    stages = fit_stages(plan, ResumingTrainer(settings, checkpoints), data)
    report = _report(training_set, cache, plan, stages, baseline_column)
    recipe, stage = stages.recipe, stages.final
    scorer, kept = first_scorer(stage, stages.fitted, cache, plan.calibrated), keep(data)
    del data, stages  # The examples make room for the state.
    with progress("Putting the model together"):
        matching = learn_matching(training_set.log, cache.discounts)
        state = final_state(cache, scorer, plan.calibrated)
    sources = [] if cache.layout.timed else [source.digest for source in training_set.log.sources()]
    parts = settings, cache.layout, msgspec.to_builtins(recipe), stage, state, sources, matching, kept, report
    return Model(*parts, deletions=training_set.log.deletions)


def fit_stages(plan: Plan, trainer: Trainer, data: Examples) -> Stages:
    recipe = choose(trainer, plan.recipe, data)
    fitted = trainer.fit(recipe, data)
    lr = trainer.fit(Net("none", "zhang-lr") if plan.features == "zhang" else Lr(), data)
    with progress("Training on over the last two spans"):
        return Stages(recipe, fitted, lr, trainer.fit_whole(recipe, data))


def _report(
    training_set: TrainingSet, cache: FeatureCache, plan: Plan, stages: Stages, baseline_column: str | None
) -> Report:
    name, lr_name = training_set.config.model, "zhang-lr" if plan.features == "zhang" else "lr"
    models = {name: stages.fitted, lr_name: stages.lr}
    scorers = [first_scorer(each.stage, each, cache, plan.calibrated) for each in models.values()]
    with progress("Measuring"):
        facts, found = backtest(cache, scorers, training_set.spans.test)
        scores = {name: prediction.pclick for name, prediction in zip(models, found, strict=True)}
        production = baseline_column and free_name(baseline_column, scores)
        notes = [
            f"{name} is {describe(stages.recipe, bool(scorers[0].networks))}.",
            f"It was {training_set.spans.describe(len(facts))}. The saved model has trained on over all of them.",
            *(note for each, fitted in models.items() for note in choice_notes(each, chosen_for(fitted.stage))),
            "A feature's importance is the mean change in log odds when its values are shuffled.",
            *discount_notes(cache.discounts),
        ]
        logger.info(notes[0])
        return build_report(
            scored(facts, scores, production),
            title=f"{name} on {training_set.log.name}",
            baseline=production or (lr_name if name != lr_name else None),
            top_position=top_position(cache.layout),
            importance=importance(scorers[0].stage, cache.layout, stages.fitted.data.batch),
            notes=notes,
        )
