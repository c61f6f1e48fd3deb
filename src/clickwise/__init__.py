"""Calibrated click prediction for sponsored search.

>>> import clickwise
>>> model = clickwise.train("week1.parquet", model="lr")
>>> pclick = model.predict("week2.parquet")
>>> bool(0 < pclick.min() < pclick.max() < 1)
True
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from clickwise.errors import UserError

if TYPE_CHECKING:
    from clickwise.api.model import Model, load
    from clickwise.api.train import train
    from clickwise.api.update import update
    from clickwise.studies import analyze, compare, explain, tune

__all__ = ["Model", "UserError", "analyze", "compare", "explain", "load", "train", "tune", "update"]

# Imported when first used, so that the command line starts at once.
_HOMES = {"Model": "api.model", "load": "api.model", "train": "api.train", "update": "api.update"}
_HOMES |= dict.fromkeys(("analyze", "compare", "explain", "tune"), "studies")


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'clickwise' has no attribute '{name}'")
    return getattr(import_module(f"clickwise.{_HOMES[name]}"), name)
