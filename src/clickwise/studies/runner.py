"""Many models on one fold of a log, each measured on the same late rows as production would have scored them."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import msgspec
import numpy as np
import polars as pl

from clickwise.config import Config, make_config
from clickwise.features.config import FeatureSet
from clickwise.kernels.scalar import uniforms
from clickwise.models.network.stage import Network
from clickwise.models.stream import Scorer
from clickwise.models.trees import Trees
from clickwise.state.storage import split_arrays
from clickwise.training.auto import choose
from clickwise.training.backtest import backtest, first_scorer
from clickwise.training.examples import owners
from clickwise.training.grid_search import Choice, chosen_for
from clickwise.training.presets import ZHANG_STYLES
from clickwise.training.recipes import Net, Plan, Recipe
from clickwise.training.trainer import Trainer
from clickwise.training.training_set import TrainingSet

SHARE_SEED = 2**40


@dataclass(frozen=True)
class Entry:
    """A model, and how a study varies it."""

    plan: Plan
    network: tuple[tuple[str, Any], ...] = ()  # Settings that win over the user's.
    share: float = 1  # Of the users to learn from. The features see every row all the same.
    reseeded: bool = False  # Trained from the next seed, to show how much luck there is in training.
    stateless: bool = False  # Trained with its recurrent state, and scored without.


class Result(NamedTuple):
    pclick: np.ndarray
    recipe: Recipe
    stages: int  # Networks and sets of trees: what serving has to run.
    seconds: float  # Features and every stage count in full, though they are shared.
    bytes: int  # Weights and state.
    chosen: Choice


def with_settings(config: Config, changes: Mapping[str, Mapping[str, Any]]) -> Config:
    """`changes` go by table, as in clickwise.toml."""
    settings = msgspec.to_builtins(config)
    return make_config(settings | {table: settings[table] | dict(values) for table, values in changes.items()})


class ExperimentRunner:
    def __init__(self, training_set: TrainingSet, features: FeatureSet) -> None:
        start = time.perf_counter()
        self.training_set, (self.cache, self.data) = training_set, training_set.fold(features)
        self.fold_seconds = time.perf_counter() - start
        self._trainer, self._results = Trainer(training_set.config), dict[Entry, Result]()

    @cached_property
    def facts(self) -> pl.DataFrame:
        """The rows that are measured."""
        return backtest(self.cache, [], self.training_set.spans.test)[0]

    def result(self, entry: Entry) -> Result:
        if entry not in self._results:
            self._results[entry] = self.run(entry)[0]
        return self._results[entry]

    def run(self, entry: Entry, config: Config | None = None) -> tuple[Result, Scorer]:
        """Also gives the scorer, with its state at the end of the log."""
        trainer, data, recipe = self._trainer, self.data, entry.plan.recipe
        if config or entry.network or entry.share < 1 or entry.reseeded:
            stated = ({} if config else self._chosen(recipe)) | dict(entry.network)
            trainer = Trainer(with_settings(config or self.training_set.config, {"network": stated}))
        if entry.share < 1:
            data = replace(data, train=data.train & self.drawn(entry.share))
        data = replace(data, seed=data.seed + 1) if entry.reseeded else data
        start = time.perf_counter()
        recipe = choose(trainer, recipe, data)
        fitted = trainer.fit(recipe, data)
        seconds = self.fold_seconds + max(time.perf_counter() - start, fitted.seconds)
        # Each cascade has a copy of the examples, which no other model uses.
        trainer.fitted = {key: kept for key, kept in trainer.fitted.items() if kept.data.batch is data.batch}
        scorer = first_scorer(fitted.stage, fitted, self.cache, entry.plan.calibrated)
        for network in scorer.networks if entry.stateless else ():
            network.switch_off_state()
        (prediction,) = backtest(self.cache, [scorer], self.training_set.spans.test)[1]
        arrays = split_arrays([fitted.stage.pack(), self.cache.state, scorer.state(self.cache.state)])[1]
        stages = sum(isinstance(part, Network | Trees) for part in fitted.stage.walk())
        size = sum(array.nbytes for array in arrays.values())
        return Result(prediction.pclick, recipe, stages, seconds, size, chosen_for(fitted.stage)), scorer

    def _chosen(self, recipe: Recipe) -> Choice:
        """A variant keeps its model's rate and penalty, so that it differs in one thing and costs one fit."""
        searches = isinstance(recipe, Net) and recipe.style in ZHANG_STYLES
        return chosen_for(self._trainer.fit(recipe, self.data).stage) if searches else {}

    def drawn(self, share: float) -> np.ndarray:
        """The examples of this share of the users. A smaller share lies within a larger."""
        return uniforms(owners(self.data.batch), self.data.seed + SHARE_SEED) < share
