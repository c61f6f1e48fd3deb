"""Choosing a network's rate and L2 penalty on the validation rows, as Zhang et al. (2014) do for each model.

Only a path through the grid is fitted: one setting at a time moves to a neighbouring value, while that lowers the loss.
"""

import math
from collections import deque
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from clickwise.errors import UserError
from clickwise.models.config import NetworkConfig
from clickwise.models.network.sequences import link
from clickwise.models.network.stage import Network
from clickwise.models.stage import Stage
from clickwise.training.examples import Examples, losses

GRID = {
    "rate": (0.001, 0.002, 0.004, 0.008, 0.015, 0.03, 0.06, 0.12, 0.25, 0.5),
    "l2": (1e-6, 1e-4, 0.001, 0.003, 0.01, 0.03, 0.1),
}
# A move must save so much log loss in all. A small log seldom shows that much, so its search is short.
MIN_SAVING = 1.0
Choice = dict[str, float]
Fit = Callable[[NetworkConfig], Network]


class Trial(NamedTuple):
    choice: Choice
    loss: float
    network: Network | None = None


def chosen_for(stage: Stage | None) -> Choice:
    """The settings that were chosen for a stage, if any."""
    return dict(stage.shape.chosen) if isinstance(stage, Network) else {}


def choice_notes(name: str, choice: Choice) -> list[str]:
    values = " and ".join(f"{setting} = {value:g}" for setting, value in choice.items())
    return [f"For {name}, the validation rows chose {values}."] if choice else []


def fit_best(fit: Fit, data: Examples, config: NetworkConfig, free: Collection[str], earlier: Choice) -> Network:
    """The network with the best `free` settings, which its shape records. An `earlier` choice is not made again."""

    def attempt(choice: Choice) -> Trial:
        with suppress(UserError):  # The weights overflowed.
            network = fit(replace(config, **choice))
            return Trial(choice, validation_loss(network, data), network)
        return Trial(choice, math.inf)

    choice, network = {name: value for name, value in earlier.items() if name in free}, None
    if free and not choice and data.count(data.validation):
        choice, _, network = walk(attempt, {name: getattr(config, name) for name in free})
    network = network or fit(replace(config, **choice))  # If every trial overflowed, this says so.
    network.shape = replace(network.shape, chosen=tuple(choice.items()))
    return network


def walk(attempt: Callable[[Choice], Trial], start: Choice) -> Trial:
    """From `start` to a point of the grid that no neighbour beats. No point is tried twice."""
    best, tried = attempt(start), [start]
    moves = deque((name, step) for name in start for step in (1, -1))
    failures = 0
    while failures < len(moves):
        name, step = moves[0]
        place = GRID[name].index(best.choice[name]) + step
        if 0 <= place < len(GRID[name]) and (choice := best.choice | {name: GRID[name][place]}) not in tried:
            tried.append(choice)
            trial = attempt(choice)
            # Lower values are the way out of an overflow.
            if trial.loss < best.loss - MIN_SAVING or (best.loss == math.inf and step < 0):
                best, failures = trial, 0
                continue
        moves.rotate(-1)
        failures += 1
    return best


def validation_loss(network: Network, data: Examples) -> float:
    """Recurrent states run on from the training rows, as they do in production."""
    rows = np.flatnonzero(data.validation | data.train & network.shape.recurrent).astype(np.int32)
    logits = network.run(data.batch, link(network.flat, data.batch, rows, True)[0], advance=True).logit
    own = losses(data.labels[data.validation], logits[data.validation])
    return float(data.communicator.total(own.sum(dtype=np.float64)))
