"""The fits that `train` makes: on the train span, to choose and to report, and then on all the rows."""

from typing import NamedTuple

from clickwise.models.stage import Stage
from clickwise.system.progress import progress
from clickwise.training.auto import choose
from clickwise.training.examples import Examples
from clickwise.training.recipes import Lr, Net, Plan, Recipe
from clickwise.training.trainer import Fitted, Trainer


class Stages(NamedTuple):
    recipe: Recipe
    fitted: Fitted  # On the training span.
    lr: Fitted  # The same, to compare with.
    final: Stage


def fit_stages(plan: Plan, trainer: Trainer, data: Examples) -> Stages:
    recipe = choose(trainer, plan.recipe, data)
    fitted = trainer.fit(recipe, data)
    lr = trainer.fit(Net("none", "zhang-lr") if plan.features == "zhang" else Lr(), data)
    with progress("Training on over the last two spans"):
        return Stages(recipe, fitted, lr, trainer.fit_whole(recipe, data))
