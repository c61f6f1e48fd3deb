"""`auto`: a GRU on top of the Bayesian LR, with trees on top or beside it. Each stage is kept as far as it helps."""

from functools import partial

import numpy as np

from clickwise.features.factors import best_learner
from clickwise.features.feature import Trait
from clickwise.kernels.scalar import uniforms
from clickwise.state.communicator import ALONE, Communicator
from clickwise.training.examples import PROBE, Examples, losses, owners
from clickwise.training.probe import correction
from clickwise.training.recipes import GBDT, Auto, Boosted, Lr, Net, Prior, Recipe, Reseeded, Stacked, network_settings
from clickwise.training.regression import recalibrated
from clickwise.training.trainer import Trainer, has_sequences, stack_weights, tree_columns

# A gain is clear if it is so many standard errors.
CLEAR = 3
PROBE_ROWS = 45_000
# The share of the loss that the quick trees must promise to save: for boosting, and for trying every kind of model.
WORTH_TREES, WORTH_ALL = 0.0015, 0.01
# Up to so many rows every kind is tried anyway: on a log without sequences, and on one with a user's own columns.
SMALL_TABLE, SMALL_LOG = 200_000, 50_000
# A model with less of a stack's weight is not worth its time.
MIN_WEIGHT = 0.05
# Up to so many rows a network owes a part of its loss to its seed, and a second costs little.
FEW_ROWS = 200_000
NET = Net("gru")
TWO_NETS = Reseeded(NET, 2)
DEEP_TREES, TABULAR_NET = Boosted(Prior(), sees_lr=False, size=3), Net("none", "tabular")


def choose(trainer: Trainer, recipe: Recipe, data: Examples) -> Recipe:
    """What `recipe` stands for on these examples: itself, unless it is `Auto`."""
    if not isinstance(recipe, Auto):
        return recipe

    def logits(recipe: Recipe) -> np.ndarray:
        return trainer.fit(recipe, data).scores.logit

    def gain_of(new: Recipe, old: Recipe) -> float:
        rows = data.validation
        return gain(data.labels[rows], logits(old)[rows], logits(new)[rows], data.communicator)

    lr = Lr(best_learner(data.layout))
    best: Recipe = NET if gain_of(NET, lr) >= CLEAR else Stacked((NET, lr))
    promise = promise_of_trees(data, logits(best))
    if promise >= WORTH_TREES and gain_of(Boosted(best), best) > 0:
        best = Boosted(best)
    if not (small := is_small(trainer, data)) and promise < WORTH_ALL:
        return TWO_NETS if best == NET and data.count() <= FEW_ROWS and gain_of(TWO_NETS, NET) > -1 else best
    parts: list[Recipe] = [*(best.parts if isinstance(best, Stacked) else [best]), GBDT, DEEP_TREES]
    # Smooth functions of several numbers are where a deeper network wins, and then a few of them do better than one.
    if len(data.layout.knots) > 1 and gain_of(TABULAR_NET, NET) > 1:
        parts.append(Reseeded(TABULAR_NET) if small else TABULAR_NET)
    return stack_of(trainer, parts, data)


def is_small(trainer: Trainer, data: Examples) -> bool:
    """Whether the probe has too few rows to rule out that another kind of model is better, and trying is cheap."""
    if not has_sequences(data, network_settings(NET, trainer.config.network).sequence):
        return data.count() <= SMALL_TABLE
    return data.count() <= SMALL_LOG and bool(data.layout.knots or data.layout.columns_with(Trait.CODE))


def stack_of(trainer: Trainer, parts: list[Recipe], data: Examples) -> Recipe:
    """Those that earn a weight beside the others. Weighing them loses less to a short validation span than picking."""
    while len(parts) > 1:
        weights = stack_weights([trainer.fit(part, data) for part in parts], data)[0]
        if min(weights) >= MIN_WEIGHT:
            return Stacked(tuple(parts))
        parts = [part for index, part in enumerate(parts) if index != np.argmin(weights)]
    return parts[0]


def gain(labels: np.ndarray, old: np.ndarray, new: np.ndarray, communicator: Communicator = ALONE) -> float:
    """The loss that new logits save, in standard errors."""
    saved = (losses(labels, old) - losses(labels, new)).astype(np.float64)
    total, squares = communicator.total(np.array([saved.sum(), np.square(saved).sum()]))
    return float(total / np.sqrt(squares + 1e-9))


def promise_of_trees(data: Examples, logits: np.ndarray) -> float:
    """The share of the loss that a few quick trees clearly save, since boosting costs several times a network.

    They learn from some of the validation users, whom the model has not learned from, and are judged on the rest.
    """
    rows, columns = data.last(data.validation, PROBE_ROWS), tree_columns(data, sees_lr=True)
    batch, codes = data.batch.take(rows), np.isin(columns, data.layout.columns_with(Trait.CODE))
    judged, x = uniforms(owners(batch), data.seed + PROBE) < 0.5, batch.x.take(columns, axis=1)
    return data.communicator.on_first(partial(_promise, codes), x, data.labels[rows], logits[rows], judged)


def _promise(codes: np.ndarray, x: np.ndarray, labels: np.ndarray, logits: np.ndarray, judged: np.ndarray) -> float:
    if judged.all() or not judged.any():
        return 0
    logits = recalibrated(logits, labels)  # The calibrator mends that much by itself.
    added = correction(x, codes, labels, logits, judged)
    # The slope of the loss toward their correction, so that it does not matter how far they overshoot.
    labels, logits = labels[judged], logits[judged]
    sureness = gain(labels, logits, logits + 0.05 * added)
    # At its best size, the correction would save half the square of that.
    return sureness**2 / 2 / losses(labels, logits).sum() if sureness >= CLEAR else 0
