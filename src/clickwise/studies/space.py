"""The settings that `tune` searches, and their ranges."""

from typing import Any

from clickwise.config import Config
from clickwise.training.examples import Examples
from clickwise.training.recipes import Boosted, Net, Recipe, ingredients, network_settings
from clickwise.training.trainer import has_sequences

Changes = dict[str, dict[str, Any]]  # By table, as in clickwise.toml.
SIZES = (8, 13, 16, 24, 32, 48, 64, 96, 128)
# Epochs are searched up to so many rows of work, within these bounds.
MAX_WORK, MAX_EPOCHS = 3_000_000, (5, 40)


def is_tunable(recipe: Recipe) -> bool:
    return any(isinstance(part, Net | Boosted) for part in ingredients(recipe))


def suggest(trial: Any, recipe: Recipe, start: Config, data: Examples) -> Changes:
    """An Optuna trial's values for the settings that this recipe uses."""
    changes = Changes()
    for part in ingredients(recipe):
        if isinstance(part, Net):
            changes["network"] = _network(trial, part, start, data)
        elif isinstance(part, Boosted):
            changes["trees"] = {
                "leaves": trial.suggest_int("leaves", 4, 64, log=True),
                "rate": _number(trial, "trees.rate", 0.03, 0.2),
                "min_rows": trial.suggest_int("min_rows", 20, 1000, log=True),
                "feature_share": _number(trial, "feature_share", 0.2, 1),
                "l2": _number(trial, "trees.l2", 1, 300),
            }
    return changes


def _number(trial: Any, name: str, low: float, high: float) -> float:
    """Rounded before it is tried, so that the file is easy to read and holds what was measured."""
    return float(f"{trial.suggest_float(name, low, high, log=True):.2g}")


def _network(trial: Any, net: Net, start: Config, data: Examples) -> dict[str, Any]:
    def size(name: str, largest: int) -> int:
        return SIZES[trial.suggest_int(name, 0, SIZES.index(largest))]

    usual, rows = network_settings(net, start.network), len(data.labels)
    epochs = min(max(MAX_WORK // rows, MAX_EPOCHS[0]), MAX_EPOCHS[1])
    values: dict[str, Any] = {
        "l2": _number(trial, "network.l2", 0.1 / rows, 1000 / rows),
        "epochs": trial.suggest_int("epochs", 1, epochs, log=True),
        "rate": _number(trial, "network.rate", usual.rate / 4, usual.rate * 4),
    }
    recurrent = net.cell != "none" and has_sequences(data, usual.sequence)
    if recurrent:
        values |= {"hidden": size("hidden", 64), "unfold": trial.suggest_int("unfold", 1, 48, log=True)}
    if usual.dense and net.style != "zhang-lr" and not (recurrent and net.style == "zhang"):
        values["dense"] = [size("dense", 128), *usual.dense[1:]]
    return values
