"""Each slot's usual click rate (Ling 2017), from a `Slot` for each, and a last one for all of them together."""

import numpy as np

from clickwise.events.records import Step
from clickwise.kernels.jit import inlined, kernel
from clickwise.kernels.record import Record, f8


class Slot(Record):
    impressions: f8
    clicks: f8
    random_impressions: f8
    random_clicks: f8


@inlined
def overall_rate(slots: np.ndarray) -> float:
    return (slots[-1].clicks + 0.5) / (slots[-1].impressions + 5)


@inlined
def position_prior(slots: np.ndarray, index: int) -> float:
    """The slot's click rate on randomised pages, leaning on all its traffic, and that on every slot's."""
    slot = slots[index]
    observed = (slot.clicks + 2) / (slot.impressions + 2 / overall_rate(slots))
    return min(max((slot.random_clicks + 50) / (slot.random_impressions + 50 / observed), 1e-6), 0.999)


@inlined
def count_in_slot(slots: np.ndarray, step: Step, randomized: int) -> None:
    for slot in (slots[step.slot], slots[-1]):
        slot.impressions += step.impressions
        slot.clicks += step.clicks
        slot.random_impressions += step.impressions * randomized
        slot.random_clicks += step.clicks * randomized


@kernel
def _list_priors(slots: np.ndarray, priors: np.ndarray) -> None:
    for slot in range(len(priors)):
        priors[slot] = position_prior(slots, slot)


def position_priors(slots: np.ndarray) -> np.ndarray:
    _list_priors(slots, priors := np.empty(len(slots) - 1))
    return priors
