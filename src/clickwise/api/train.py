"""`train`: train, validate and test on three successive spans, then train on over the last two."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from clickwise.api.backend import backend_at
from clickwise.api.model import Location, Model
from clickwise.api.train_report import report_on_sales, report_task
from clickwise.config import DEFAULT_MEMORY, Config, ConfigSource, make_config, memory_bytes
from clickwise.errors import UserError
from clickwise.evaluation.report import Report
from clickwise.features.layout import Layout
from clickwise.io.outputs import refuse_model_overwriting
from clickwise.kernels.threads import both, capped
from clickwise.models.conversions.learner import CONVERSIONS
from clickwise.models.shard_states import join_states
from clickwise.models.stage import Packed, unpack
from clickwise.retrieval.learn import matching_task
from clickwise.state.storage import check_replaceable
from clickwise.state.stores import State
from clickwise.state.user_tables import Tables, with_users
from clickwise.system.progress import logger, progress
from clickwise.system.scratch import scratch_folder
from clickwise.training.backend import Shard, Shards
from clickwise.training.backtest import final_state, first_scorer
from clickwise.training.conversions import fit_conversions, has_clicks_only
from clickwise.training.recipes import Net, ingredients, network_settings, plan_of
from clickwise.training.resume import Checkpoints, ResumingTrainer, checkpoints_for, run_key
from clickwise.training.sampling import keep
from clickwise.training.stages import fit_stages
from clickwise.training.trainer import has_sequences
from clickwise.training.training_set import TrainingSet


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
            fit = partial(fit_stages, plan, ResumingTrainer(settings, self.finished, tell), data)
            stages, matching = both(fit, matching_task(log, cache.discounts, None, communicator))
            scorer = first_scorer(stages.final, stages.fitted, cache, plan.calibrated)
            sales, conversions = fit_conversions(
                log, cache.layout, cache.discounts, training_set.spans.test, communicator
            ) or (None, None)
            if all(communicator.gather(has_clicks_only(log))):
                if not communicator.gather(conversions)[0]:
                    raise UserError(f"{log.name} has neither non-clicks nor enough sales to learn from.")
                measure: Callable[[], Report | None] = partial(report_on_sales, log.name, cache, scorer, conversions)
            else:
                measure = report_task(training_set, cache, plan, stages, scorer, self.baseline_column, conversions)
            recipe, stage, kept = msgspec.to_builtins(stages.recipe), stages.final, keep(data)
            del data, stages, fit  # The examples make room for the state, which is read meanwhile.
            report, _ = both(measure, lambda: cache.state)
            with progress("Putting the model together"):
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
