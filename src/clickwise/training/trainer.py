"""Fitting recipes. Each stage is fitted once, however many recipes share it."""

import time
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from msgspec import UNSET, structs

from clickwise.config import Config
from clickwise.features.factors import best_learner
from clickwise.features.feature import Trait
from clickwise.models.config import NetworkConfig
from clickwise.models.ensembles import Boost, Cascade, Stack, with_feature
from clickwise.models.network.layout import Shape
from clickwise.models.network.stage import Network
from clickwise.models.stage import Scores, Stage
from clickwise.models.trees import Trees
from clickwise.system.progress import progress
from clickwise.training.examples import Examples
from clickwise.training.gbdt import grow_trees, refit_leaves
from clickwise.training.grid_search import GRID, chosen_for, fit_best
from clickwise.training.presets import ZHANG_STYLES
from clickwise.training.recipes import (
    Bagged,
    Boosted,
    Cascaded,
    Leaves,
    Lr,
    Net,
    Prior,
    Recipe,
    Reseeded,
    Stacked,
    describe,
    network_settings,
)
from clickwise.training.regression import blend, fit_linear, fit_prior
from clickwise.training.sampling import whole
from clickwise.training.sgd import fit_network

EMBEDDING_BITS = 18
STACK_STRENGTH = 20.0
Key = tuple[Recipe, str]


@dataclass
class Fitted:
    stage: Stage
    data: Examples
    costs: dict[Key, float]  # The seconds that each fit took by itself: this one, and all that it builds on.

    @property
    def seconds(self) -> float:
        return sum(self.costs.values())

    @cached_property
    def scores(self) -> Scores:
        """Of every example."""
        return self.stage.fresh().score(self.data.batch, advance=True)


class Trainer:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.fitted: dict[Key, Fitted] = {}
        self._spent = 0.0
        self._costs: dict[Key, float] = {}  # Of the fit that is under way.

    def fit(self, recipe: Recipe, data: Examples, earlier: Any = None, warm: bool = True) -> Fitted:
        """`earlier` is a stage of the same recipe. It says how long to train, and a `warm` network goes on from it."""
        key, outer = (recipe, data.name), self._costs
        if key not in self.fitted:
            start, self._costs = time.perf_counter() - self._spent, {}
            stage = self._fit(recipe, data, earlier, warm)
            own = time.perf_counter() - self._spent - start
            self._spent += own
            self.fitted[key] = Fitted(stage, data, self._costs | {key: own})
        self._costs = outer | self.fitted[key].costs
        return self.fitted[key]

    def fit_whole(self, recipe: Recipe, data: Examples) -> Stage:
        """Train on over all the rows. A stack is first weighed anew, on all that its parts have not learned from."""
        earlier = self.fit(recipe, data).stage
        if isinstance(recipe, Stacked):
            parts = [self.fit(part, data) for part in recipe.parts]
            weights, bias = stack_weights(parts, replace(data, validation=~data.train))
            earlier = Stack(*earlier.parts, weights=weights, bias=bias)
        return self.fit(recipe, whole(data), earlier).stage

    def out_of_fold_scores(self, recipe: Recipe, data: Examples, earlier: Any, warm: bool) -> Scores:
        """Scores to fit a later stage on: each row to learn from is scored by a model that has not seen its user."""
        scores = self.fit(recipe, data, earlier, warm).scores
        if isinstance(recipe, Lr | Prior):  # The fold scores each row before it learns it.
            return scores
        out_of_fold = np.array(scores)
        for half, left_out in data.halves():
            np.copyto(out_of_fold, self.fit(recipe, half, earlier, warm=False).scores, where=left_out)
        return Scores(*out_of_fold)

    def _fit(self, recipe: Recipe, data: Examples, earlier: Any, warm: bool) -> Stage:
        def before(part: int) -> Any:
            return earlier and earlier.parts[part]

        match recipe:
            case Lr(learner):
                return fit_linear(data, learner)
            case Prior():
                return fit_prior(data, fit_linear(data).offsets)
            case Net():
                return self._network(recipe, data, earlier, warm)
            case Boosted(base, sees_lr, size):
                logits = self.out_of_fold_scores(base, data, before(0), warm).logit
                rounds = len(before(1).values) if earlier else None
                with progress("Growing trees"):
                    settings = self.config.trees.enlarged(size)
                    trees = grow_trees(data, logits, tree_columns(data, sees_lr), settings, rounds)
                return Boost(self.fit(base, data).stage, trees)
            case Leaves(boosted):
                prior, grown = self.fit(boosted, data, earlier, warm).stage.parts
                assert isinstance(grown, Trees)
                return Boost(prior, refit_leaves(data, self.fit(boosted.base, data).scores.logit, grown))
            case Cascaded(first, second):
                quality = self.out_of_fold_scores(first, data, before(0), warm).quality
                column = data.layout.cascade_column
                fed = replace(data, batch=with_feature(data.batch, column, quality), name=f"{data.name}<{first}")
                return Cascade(self.fit(first, data).stage, self.fit(second, fed, before(1), warm).stage, column)
            case Stacked(recipes):
                parts = [self.fit(part, data, before(index), warm) for index, part in enumerate(recipes)]
                weights, bias = (earlier.weights, earlier.bias) if earlier else stack_weights(parts, data)
                return Stack(*(part.stage for part in parts), weights=weights, bias=bias)
            case Bagged(net, members):
                nets = [Net(net.cell, net.style, member + 1) for member in range(members)]
                parts = [self.fit(part, data, before(index), warm) for index, part in enumerate(nets)]
                return Stack(*(part.stage for part in parts), weights=[1 / members] * members)
            case Reseeded(net, members):
                runs = [replace(data, seed=data.seed + run, name=f"{data.name}#{run}") for run in range(1, members)]
                parts = [self.fit(net, run, before(index), warm) for index, run in enumerate((data, *runs))]
                return Stack(*(part.stage for part in parts), weights=[1 / members] * members)
        raise TypeError(f"{recipe} has to be chosen before it is fitted.")

    def _network(self, net: Net, data: Examples, earlier: Any, warm: bool) -> Stage:
        settings, layout = network_settings(net, self.config.network), data.layout
        layers: list[tuple[str, int]] = [(settings.activation, units) for units in settings.dense]
        if net.cell != "none" and has_sequences(data, settings.sequence):
            cells = [(net.cell, settings.hidden)] * settings.recurrent_layers
            layers = [*layers * (net.style != "zhang"), *cells]
        if net.style == "zhang-lr" or not layers:
            layers = [("linear", 1)]
        start = {"standard": best_learner(layout), "deep": "lr"}.get(net.style)
        skip = layout.column(start) if start in layout.names else -1
        embeddings = 2**EMBEDDING_BITS if data.batch.tokens.shape[1] and net.style != "bing" else 0
        embeddings = min(embeddings, 1 << max(data.count().bit_length(), 10))
        shape = Shape(
            layout.width, len(layout.slots), tuple(layers), settings.position, settings.sequence, skip, embeddings
        )
        zhang = net.style in ZHANG_STYLES
        # Zhang's settings suit 3 epochs, and more overfit the ids. So the final fit starts afresh, and an update, whose
        # pace is slower, makes one pass.
        warm = warm and earlier is not None and not (zhang and data.pace == 1)
        if zhang and warm and self.config.network.epochs is UNSET:
            settings = structs.replace(settings, epochs=1)
        free = [name for name in GRID if zhang and getattr(self.config.network, name) is UNSET]

        def fit(config: NetworkConfig) -> Network:
            return fit_network(data, shape, config, net.member, earlier, warm, mean_step=zhang)

        with progress(f"Training {describe(net) if shape.recurrent else 'a network'}"):
            return fit_best(fit, data, settings, free, chosen_for(earlier))


def has_sequences(data: Examples, key: str) -> bool:
    return key == "system" or set(key.split("_")) <= set(data.layout.fields)


def tree_columns(data: Examples, sees_lr: bool) -> np.ndarray:
    """A category that has a code needs no column for each value."""
    layout = data.layout
    coded = tuple(f"{layout.outputs[column].family}=" for column in layout.columns_with(Trait.CODE))
    hidden = [column for column, name in enumerate(layout.names) if name.startswith(coded)]
    hidden += [] if sees_lr else layout.columns_with(Trait.SCORE | Trait.TERM)
    return np.delete(np.arange(layout.cascade_column + 1), hidden)


def stack_weights(parts: list[Fitted], data: Examples) -> tuple[list[float], float]:
    """Learned on the validation rows, which no part has learned from."""

    def fit(labels: np.ndarray, *logits: np.ndarray) -> tuple[np.ndarray, float]:
        return blend(np.array(logits, np.float64), labels, np.full(len(parts), 1 / len(parts)), STACK_STRENGTH)

    logits = (part.scores.logit[data.validation] for part in parts)
    weights, bias = data.communicator.on_first(fit, data.labels[data.validation], *logits)
    return weights.tolist(), bias
