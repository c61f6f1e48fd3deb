"""What each model name stands for: a feature set, and a recipe made of the ensemble operators."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from clickwise.errors import UserError
from clickwise.features.config import FeatureSet
from clickwise.models.config import Cell, NetworkConfig, StatedNetwork
from clickwise.system.settings import suggestion
from clickwise.training.presets import STYLES


class Ingredient(msgspec.Struct, frozen=True, tag=True):
    pass


class Lr(Ingredient, frozen=True):
    learner: str = "lr"


class Prior(Ingredient, frozen=True):
    """The position prior alone."""


class Net(Ingredient, frozen=True):
    cell: Cell
    style: Literal["standard", "zhang", "zhang-lr", "bing", "deep", "tabular"] = "standard"
    member: int = 0  # Of a bag, from 1.


class Boosted(Ingredient, frozen=True):
    """Trees that start from a model's logit. They see the LRs' scores only if `sees_lr`."""

    base: Recipe
    sees_lr: bool = True
    size: int = 1  # They have so many times the leaves that the settings say.


class Cascaded(Ingredient, frozen=True):
    first: Recipe
    second: Recipe


class Leaves(Ingredient, frozen=True):
    """A cascade from trees to an LR, by their leaves."""

    trees: Boosted


class Stacked(Ingredient, frozen=True):
    parts: tuple[Recipe, ...]


class Bagged(Ingredient, frozen=True):
    net: Net
    members: int = 4


class Reseeded(Ingredient, frozen=True):
    """The mean of networks that learn from the same rows, each from a start of its own."""

    net: Net
    members: int = 4


class Auto(Ingredient, frozen=True):
    """Stands for whichever recipe the log bears out."""


Recipe = Lr | Prior | Net | Boosted | Cascaded | Leaves | Stacked | Bagged | Reseeded | Auto


@dataclass(frozen=True)
class Plan:
    recipe: Recipe
    features: FeatureSet = "standard"
    calibrated: bool = True


GBDT = Boosted(Prior(), sees_lr=False)
CELLS: dict[str, Cell] = {"nn": "none", "rnn": "rnn", "gru": "gru"}
MODELS: dict[str, Plan] = {
    "auto": Plan(Auto()),
    "lr": Plan(Lr(), "linear"),
    "gbdt": Plan(GBDT),
    "lr2gbdt": Plan(Cascaded(Lr(), GBDT)),
    "gbdt2lr": Plan(Leaves(GBDT)),
    "lr+gbdt": Plan(Boosted(Lr())),
    "zhang-lr": Plan(Net("none", "zhang-lr"), "zhang", calibrated=False),
    "zhang-nn": Plan(Net("none", "zhang"), "zhang", calibrated=False),
    "zhang-rnn": Plan(Net("rnn", "zhang"), "zhang", calibrated=False),
    "bing-nn": Plan(Net("none", "bing"), "bing"),
    "dnn": Plan(Net("none", "deep"), "bing"),
}
for _name, _cell in CELLS.items():
    _net, _prefix = Net(_cell), "" if _name == "nn" else f"{_name}-"
    MODELS |= {
        _name: Plan(_net),
        f"{_name}2gbdt": Plan(Cascaded(_net, GBDT)),
        f"gbdt2{_name}": Plan(Cascaded(GBDT, _net)),
        f"{_name}+gbdt": Plan(Boosted(_net)),
        f"{_prefix}stack": Plan(Stacked((_net, Boosted(Lr())))),
        f"{_prefix}bag": Plan(Bagged(_net)),
    }


def plan_of(name: str) -> Plan:
    if name not in MODELS:
        raise UserError(f"There is no model '{name}'.{suggestion(name, MODELS)} Choose from: {', '.join(MODELS)}.")
    return MODELS[name]


def network_settings(net: Net, stated: StatedNetwork) -> NetworkConfig:
    """The style's settings, but for those that the user has stated."""
    return msgspec.convert(msgspec.to_builtins(STYLES[net.style]) | msgspec.to_builtins(stated), NetworkConfig)


def ingredients(part: Any) -> Iterator[Ingredient]:
    """A recipe and all that it is made of. `Auto` counts as the most that it can come to."""
    if isinstance(part, Auto):
        part = Boosted(Net("gru"))
    if isinstance(part, Ingredient):
        yield part
        part = msgspec.structs.astuple(part)
    for inner in part if isinstance(part, tuple) else ():
        yield from ingredients(inner)


def describe(recipe: Recipe, cells: bool = True) -> str:
    """In words. Networks have no `cells` on a log without sequences."""
    match recipe:
        case Net(style="tabular"):
            return "a deeper network"
        case Boosted(Prior(), size=size):
            return "trees" if size == 1 else "larger trees"
        case Net(cell):
            return {"rnn": "a recurrent network", "gru": "a GRU network"}.get(cell if cells else "", "a network")
        case Boosted(base):
            return f"{describe(base, cells)} boosted by trees"
        case Cascaded(first, second):
            return f"{describe(second, cells)}, fed by {describe(first, cells)}"
        case Leaves():
            return "an LR on the leaves of trees"
        case Stacked(parts):
            *others, last = (describe(part, cells) for part in parts)
            return f"a stack of {', '.join(others)} and {last}"
        case Reseeded(net, members):
            return f"the mean of {members} runs of {describe(net, cells)}"
        case Bagged(net, members):
            return f"a bag of {members}, each {describe(net, cells)}"
    return "the LR" if isinstance(recipe, Lr) else "the position prior"
