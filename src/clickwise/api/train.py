"""`train`: train, validate and test on three successive spans, then train on over the last two."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from clickwise.api.backend import backend_at
from clickwise.api.model import Location, Model
from clickwise.config import DEFAULT_MEMORY, Config, ConfigSource, make_config, memory_bytes
from clickwise.errors import UserError
from clickwise.evaluation.columns import discount_notes, free_name, scored, top_position
from clickwise.evaluation.conversions import Conversions
from clickwise.evaluation.report import Report, build_report, conversion_report
from clickwise.features.layout import Layout
from clickwise.io.outputs import refuse_model_overwriting
from clickwise.kernels.threads import capped
from clickwise.models.conversions.learner import CONVERSIONS
from clickwise.models.influence import importance
from clickwise.models.shard_states import join_states
from clickwise.models.stage import Packed, Stage, unpack
from clickwise.retrieval.learn import learn_matching
from clickwise.state.storage import check_replaceable
from clickwise.state.stores import State
from clickwise.state.user_tables import Tables, with_users
from clickwise.system.progress import logger, progress
from clickwise.system.scratch import scratch_folder
from clickwise.training.auto import choose
from clickwise.training.backend import Shard, Shards
from clickwise.training.backtest import backtest, final_state, first_scorer
from clickwise.training.conversions import fit_conversions, has_clicks_only
from clickwise.training.examples import Examples
from clickwise.training.feature_cache import FeatureCache
from clickwise.training.grid_search import choice_notes, chosen_for
from clickwise.training.recipes import Lr, Net, Plan, Recipe, describe, ingredients, network_settings, plan_of
from clickwise.training.resume import Checkpoints, ResumingTrainer, checkpoints_for, run_key
from clickwise.training.sampling import keep
from clickwise.training.spans import Spans
from clickwise.training.trainer import Fitted, Trainer, has_sequences
from clickwise.training.training_set import TrainingSet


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
    threads: int | None = None,
) -> Model:
    """Train a model on a log: a path, a folder, a glob or a list of them, or a Polars, pandas or Arrow table.

    `config` is the path of a TOML file, or a mapping like one. `columns` maps roles to column names. The model's
    `report` measures it on the rows from `test_from` on, beside the production score in `baseline_column`.

    With an `output` the model is saved there, and an interrupted call resumes when it is made again. `ray` is the
    address of a Ray cluster to share the work out on. At most so many `threads` work at once.
    """
    stated = {"columns": columns, "features": features, "numeric": numeric, "vectors": vectors}
    settings = make_config(config, model=model, seed=seed, skip_bad_rows=skip_bad_rows, **stated)  # type: ignore[arg-type]
    plan_of(settings.model)  # A wrong name is refused before the log is read.
    if output is not None:
        check_replaceable(Path(output), "model")
        refuse_model_overwriting(output, log, config, config=settings.log)
    budget, checkpoints = memory_bytes(memory), Checkpoints()
    reading = {"need": ("click",), "baseline": baseline_column, "memory": budget // 2}
    with capped(threads), backend_at(ray) as backend, ExitStack() as stack:

        def attempt() -> Model:
            nonlocal checkpoints, settings
            with backend.open(log, settings.log, settings.shards, **reading) as shards:
                if all(shards.run([_has_clicks_only] * shards.count)):  # There is nothing for a network to learn.
                    settings = msgspec.structs.replace(settings, model="lr")
                key, share = None, budget * shards.machines // shards.count
                if output is not None:
                    key = run_key(shards.run([_digest] * shards.count), settings, str(test_from), share)
                    checkpoints = stack.enter_context(checkpoints_for(Path(output), key))
                job = Job(settings, test_from, baseline_column, share, key, dict(checkpoints.stages))
                learned = shards.run([job.run] * shards.count, lambda stage: checkpoints.add(*stage))
                return _put_together(settings, shards, learned)

        trained = backend.retrying(attempt)
        if output is not None:
            trained.save(output)
    return trained


class Learned(NamedTuple):
    """What a shard hands in. All but its users' state is the first shard's to give."""

    users: list[Tables]
    layout: Layout
    recipe: dict[str, Any]
    stage: Packed
    state: State | None
    matching: dict[str, Any]
    kept: dict[str, np.ndarray]
    report: Report | None


class Job(NamedTuple):
    """What each shard does."""

    settings: Config
    test_from: str | datetime | None
    baseline_column: str | None
    memory: int
    key: str | None
    finished: dict[str, Packed]  # Stages, by an interrupted run.

    def run(self, shard: Shard) -> Learned:
        (log, communicator, tell), settings, plan = shard, self.settings, plan_of(self.settings.model)
        with scratch_folder() as scratch:
            training_set = TrainingSet(log, settings, self.test_from, self.memory, scratch, communicator)
            cache, data = training_set.fold(plan.features, self.key)
            sequence = network_settings(Net("gru"), settings.network).sequence
            has_cell = any(isinstance(part, Net) and part.cell != "none" for part in ingredients(plan.recipe))
            if has_cell and not has_sequences(data, sequence):
                columns = sequence.replace("_", " or ")
                logger.info("The log has no %s column, so the network has no recurrent cell.", columns)
            stages = fit_stages(plan, ResumingTrainer(settings, self.finished, tell), data)
            sales, conversions = fit_conversions(
                log, cache.layout, cache.discounts, training_set.spans.test, communicator
            ) or (None, None)
            if all(communicator.gather(has_clicks_only(log))):
                if not communicator.gather(conversions)[0]:
                    raise UserError(f"{log.name} has neither non-clicks nor enough sales to learn from.")
                report = conversion_report(conversions, f"Conversions on {log.name}") if conversions else None
            else:
                report = _report(training_set, cache, plan, stages, self.baseline_column, conversions)
            recipe, stage = msgspec.to_builtins(stages.recipe), stages.final
            scorer, kept = first_scorer(stage, stages.fitted, cache, plan.calibrated), keep(data)
            del data, stages  # The examples make room for the state.
            with progress("Putting the model together"):
                matching = learn_matching(log, cache.discounts, None, communicator)
                state, users = join_states(final_state(cache, scorer, plan.calibrated), communicator)
                state = state | {CONVERSIONS: sales} if state and sales else state
        return Learned(users, cache.layout, recipe, stage.pack(), state, matching, kept, report)


def _has_clicks_only(shard: Shard) -> bool:
    return has_clicks_only(shard.log)


def _digest(shard: Shard) -> str:
    return shard.log.digest()


def _put_together(settings: Config, shards: Shards, learned: list[Learned]) -> Model:
    _, layout, recipe, stage, rest, matching, kept, report = learned[0]
    assert rest
    state = with_users(rest, [part for shard in learned for part in shard.users])
    sources = [] if layout.timed else [source.digest for source in shards.sources]
    parts = settings, layout, recipe, unpack(stage), state, sources, matching, kept, report
    return Model(*parts, deletions=shards.deletions)


def fit_stages(plan: Plan, trainer: Trainer, data: Examples) -> Stages:
    recipe = choose(trainer, plan.recipe, data)
    fitted = trainer.fit(recipe, data)
    lr = trainer.fit(Net("none", "zhang-lr") if plan.features == "zhang" else Lr(), data)
    with progress("Training on over the last two spans"):
        return Stages(recipe, fitted, lr, trainer.fit_whole(recipe, data))


def _report(
    training_set: TrainingSet,
    cache: FeatureCache,
    plan: Plan,
    stages: Stages,
    baseline_column: str | None,
    conversions: Conversions | None,
) -> Report | None:
    """Only the first shard makes it."""
    name, lr_name = training_set.config.model, "zhang-lr" if plan.features == "zhang" else "lr"
    models = {name: stages.fitted, lr_name: stages.lr}
    scorers = [first_scorer(each.stage, each, cache, plan.calibrated) for each in models.values()]
    with progress("Measuring"):
        facts, found = backtest(cache, scorers, training_set.spans.test)
        spans, shards = Spans(*cache.communicator.total(np.array(training_set.spans))), cache.communicator.size
        if cache.communicator.rank:
            return None
        scores = {name: prediction.pclick for name, prediction in zip(models, found, strict=True)}
        production = baseline_column and free_name(baseline_column, scores)
        notes = [
            f"{name} is {describe(stages.recipe, bool(scorers[0].networks))}.",
            f"It was {spans.describe(len(facts))}. The saved model has trained on over all of them.",
            *["lr is the Bayesian LR among its features, and not `--model lr`."] * (plan.features == "standard"),
            *[f"The log was folded in {shards} shards, by user."] * (shards > 1),
            *(note for each, fitted in models.items() for note in choice_notes(each, chosen_for(fitted.stage))),
            "A feature's importance is the mean change in log odds when its values are shuffled.",
            *discount_notes(cache.all_discounts),
        ]
        logger.info(notes[0])
        return build_report(
            scored(facts, scores, production),
            title=f"{name} on {training_set.log.name}",
            baseline=production or (lr_name if name != lr_name else None),
            top_position=top_position(cache.layout),
            importance=importance(scorers[0].stage, cache.layout, stages.fitted.data.batch),
            notes=notes,
            conversions=conversions,
            is_test_span=True,
        )
