"""`tune`: a search for settings on time-ordered folds, and a check of the winner on rows that it never saw."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import tomli_w

from clickwise.api.model import Location
from clickwise.config import DEFAULT_MEMORY, Config, ConfigSource, make_config
from clickwise.errors import UserError
from clickwise.evaluation.intervals import paired_gain
from clickwise.evaluation.resampling import Estimate
from clickwise.evaluation.scored import Scored
from clickwise.evaluation.sections import show
from clickwise.models.stage import CLICKS
from clickwise.studies.runner import Entry, ExperimentRunner, with_settings
from clickwise.studies.space import Changes, is_tunable, suggest
from clickwise.system.files import staged
from clickwise.system.progress import logger
from clickwise.training.auto import choose
from clickwise.training.examples import Examples, losses
from clickwise.training.recipes import Recipe, plan_of
from clickwise.training.regression import recalibrated
from clickwise.training.trainer import Trainer
from clickwise.training.training_set import open_training_set

FOLDS, FOLD_SHARE = 3, 1 / 7
RANDOM_TRIALS = 6


@dataclass(frozen=True)
class Tuning:
    config: Config  # For `train`. It has the `best` settings only if they won the check.
    best: Changes  # Empty if no trial beat the starting settings on the folds.
    gain: Estimate  # In RIG, of the best settings over the starting ones, on the held-out rows.
    trials: int
    verdict: str

    def __str__(self) -> str:
        found = [f"  {table}.{name} = {value}" for table, values in self.best.items() for name, value in values.items()]
        return "\n".join([*["The best trial:"] * bool(found), *found, self.verdict])

    def write(self, path: Location) -> None:
        settings = _stated(msgspec.to_builtins(self.config), msgspec.to_builtins(make_config()))
        with staged(Path(path)) as draft:
            draft.write_text(f"# {self.verdict}\n{tomli_w.dumps({'model': self.config.model} | settings)}", "utf-8")


def _stated(settings: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """What differs from the defaults. TOML has no null."""
    return {
        name: _stated(value, defaults.get(name, {})) if isinstance(value, dict) else value
        for name, value in settings.items()
        if value != defaults.get(name) and value is not None
    }


def tune(
    log: Any,
    *,
    model: str | None = None,
    minutes: float = 5,
    trials: int | None = None,
    config: ConfigSource = None,
    seed: int | None = None,
    columns: Mapping[str, str] | None = None,
    features: str | Sequence[str] = (),
    numeric: str | Sequence[str] = (),
    vectors: str | Sequence[str] = (),
    test_from: str | datetime | None = None,
    skip_bad_rows: bool = False,
    memory: str | int = DEFAULT_MEMORY,
) -> Tuning:
    """Search until `minutes` or `trials` are spent. The other options are those of `train`.

    The settings in `config` are the ones to beat. A fit that has begun is finished, so the budget can be overrun.
    """
    deadline = time.monotonic() + 60 * minutes
    if not 0 < minutes < math.inf or (trials is not None and trials < 1):
        raise UserError("The budget must be over 0 minutes, and at least 1 trial.")
    stated: dict[str, Any] = {"columns": columns, "features": features, "numeric": numeric, "vectors": vectors}
    start = make_config(config, model=model, seed=seed, skip_bad_rows=skip_bad_rows, **stated)
    plan = plan_of(start.model)
    if not is_tunable(plan.recipe):
        raise UserError(f"{start.model} has no network and no trees, so there is nothing to tune.")
    search = Search(start, plan.recipe)
    with open_training_set(log, start, test_from, None, memory) as training_set:
        runner = ExperimentRunner(training_set, plan.features)
        folds, began = time_folds(runner.data), time.monotonic()
        before = runner.run(Entry(plan))[0].pclick
        # The winner's check will take about as long as this did.
        best, count = search.run(folds, deadline - (time.monotonic() - began), trials)
        tried = f"{count} trial{'s' * (count != 1)}"
        if not best:
            outcome = (
                f"Nothing beat the starting settings in {tried}"
                if count
                else "The budget in minutes ran out before a trial ended"
            )
            return Tuning(start, {}, Estimate(), count, f"{outcome}, so the settings are unchanged.")
        logger.info("Checking the best trial on the last %s rows ...", f"{len(before):,}")
        tuned = with_settings(start, best)
        scores = {"tuned": runner.run(Entry(plan), tuned)[0].pclick, "start": before}
        gain = paired_gain(Scored(runner.facts, scores), "tuned", "start").rig
    verdict = f"On held-out rows, the best of {tried} changes RIG by {show(gain, '+.4f')}"
    if (gain.value or 0) <= 0:
        return Tuning(start, best, gain, count, f"{verdict}, so the settings are unchanged.")
    return Tuning(tuned, best, gain, count, f"{verdict}{'' if gain.side_of(0) else ', which may be noise'}.")


def time_folds(data: Examples) -> list[Examples]:
    """Each learns from all rows before its own span. The test rows are in none."""
    count, pages = np.count_nonzero(data.train | data.validation), data.batch.context["page"]
    inner = (count * (1 - FOLD_SHARE * np.arange(FOLDS, 0, -1))).astype(int)
    edges, place = [*np.searchsorted(pages, pages[inner]), count], np.arange(len(pages))
    folds = [
        replace(data, train=place < first, validation=(first <= place) & (place < stop), name=f"fold {first}")
        for first, stop in pairwise(edges)
    ]
    if not all(data.labels[rows, CLICKS].any() for fold in folds for rows in (fold.train, fold.validation)):
        raise UserError(f"The log has too few pages or clicks to tune on: each of {FOLDS} folds needs some.")
    return folds


class Search:
    def __init__(self, start: Config, recipe: Recipe) -> None:
        try:
            import optuna
        except ImportError:
            raise UserError("`tune` needs Optuna. Install it with: pip install 'clickwise[tune]'") from None
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self.start, self.recipe, self.states = start, recipe, optuna.trial.TrialState
        sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=start.seed)
        self.study = optuna.create_study(sampler=sampler, pruner=optuna.pruners.MedianPruner(RANDOM_TRIALS // 2))

    def run(self, folds: Sequence[Examples], deadline: float, trials: int | None) -> tuple[Changes, int]:
        """The best changes to the starting settings, and how many trials ended in time."""
        best, count = Changes(), 0
        usual = list(self._losses(self.start, folds, deadline))
        least = usual[-1] if len(usual) == len(folds) else math.nan
        while count != trials and time.monotonic() < deadline:
            trial = self.study.ask()
            changes, state, loss = suggest(trial, self.recipe, self.start, folds[0]), self.states.FAIL, math.inf
            for step, loss in enumerate(self._losses(with_settings(self.start, changes), folds, deadline), 1):
                trial.report(loss, step)
                if step == len(folds) or trial.should_prune():
                    state = self.states.COMPLETE if step == len(folds) else self.states.PRUNED
                    break
            self.study.tell(trial, loss if state == self.states.COMPLETE else None, state)
            if state == self.states.FAIL:
                break
            count += 1
            if state == self.states.COMPLETE and loss < least:
                best, least = changes, loss
            logger.info("Trials: %d. The best saves %.2f%% of the log loss.", count, 100 * (1 - least / usual[-1]))
        return best, count

    def _losses(self, config: Config, folds: Sequence[Examples], deadline: float) -> Iterator[float]:
        """The log loss of the folds so far, while there is time."""
        total = 0.0
        for fold in folds:
            if time.monotonic() >= deadline:
                return
            total += _loss(Trainer(config), self.recipe, fold, plan_of(config.model).calibrated)
            yield total


def _loss(trainer: Trainer, recipe: Recipe, fold: Examples, calibrated: bool) -> float:
    fitted = trainer.fit(choose(trainer, recipe, fold), fold)
    logits, labels = fitted.scores.logit[fold.validation].astype(np.float64), fold.labels[fold.validation]
    if calibrated:  # The calibrator will set the level and the slope, so they must not decide the search.
        logits = recalibrated(logits, labels)
    return float(losses(labels, logits).sum())
