"""`auto`: a GRU on top of the Bayesian LR, boosted by trees. Each stage is kept only as far as it helps."""

from dataclasses import replace

import numpy as np

from clickwise.features.factors import best_learner
from clickwise.kernels.scalar import uniforms
from clickwise.models.config import TreeConfig
from clickwise.training.communicator import Communicator
from clickwise.training.examples import PROBE, Examples, losses, owners
from clickwise.training.gbdt import grow_trees
from clickwise.training.recipes import Auto, Boosted, Lr, Net, Recipe, Stacked
from clickwise.training.regression import recalibrated
from clickwise.training.trainer import Trainer, tree_columns

# A gain is clear if it is so many standard errors.
CLEAR = 3
PROBE_ROWS, PROBE_TREES = 45_000, 12
# The share of the loss that the quick trees must promise to save.
WORTH_TREES = 0.0015


def choose(trainer: Trainer, recipe: Recipe, data: Examples) -> Recipe:
    """What `recipe` stands for on these examples: itself, unless it is `Auto`."""
    if not isinstance(recipe, Auto):
        return recipe

    def logits(recipe: Recipe) -> np.ndarray:
        return trainer.fit(recipe, data).scores.logit

    def gain_of(new: Recipe, old: Recipe) -> float:
        return gain(data.labels[data.validation], logits(old)[data.validation], logits(new)[data.validation])

    best: Recipe = Net("gru")
    if gain_of(best, Lr(best_learner(data.layout))) < CLEAR:
        best = Stacked((best, Lr(best_learner(data.layout))))
    return Boosted(best) if trees_find_more(data, logits(best)) and gain_of(Boosted(best), best) > 0 else best


def gain(labels: np.ndarray, old: np.ndarray, new: np.ndarray) -> float:
    """The loss that new logits save, in standard errors."""
    saved = (losses(labels, old) - losses(labels, new)).astype(np.float64)
    return float(saved.sum() / np.sqrt(np.square(saved).sum() + 1e-9))


def trees_find_more(data: Examples, logits: np.ndarray) -> bool:
    """Boosting costs several times as much as the network, so a few quick trees first look for anything to mend.

    They learn from some of the validation users, whom the model has not learned from, and are judged on the rest.
    """
    rows = np.flatnonzero(data.validation)[-PROBE_ROWS:]
    batch, labels = data.batch.take(rows), data.labels[rows]
    logits = recalibrated(logits[rows], labels)  # The calibrator mends that much by itself.
    judged = uniforms(owners(batch), data.seed + PROBE) < 0.5
    probe = replace(data, batch=batch, labels=labels, train=~judged, validation=judged, negative_rate=1.0)
    quick = TreeConfig(rate=0.2, feature_share=1)
    trees = grow_trees(probe, logits, tree_columns(data, sees_lr=True), quick, PROBE_TREES, Communicator())
    # The slope of the loss toward their correction, so that it does not matter how far they overshoot.
    labels, logits = labels[judged], logits[judged]
    sureness = gain(labels, logits, logits + 0.05 * trees.sums(batch.x[judged]))
    # At its best size, the correction would save half the square of that.
    return sureness >= CLEAR and sureness**2 / 2 >= WORTH_TREES * losses(labels, logits).sum()
